"""Copies, and changes of dtype and device."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from cldiff.dtypes import DType, Number
from cldiff.execution.pending import compute
from cldiff.graph.host import host_array
from cldiff.ops.arguments import assign, require_tensor
from cldiff.ops.options import (
    CHANNELS_LAST_RANKS,
    DeviceLike,
    MemoryFormat,
    chosen_dtype,
    distinct,
    filled,
    strides_in,
    wrap_copy,
)
from cldiff.ops.ordering import is_channels_last
from cldiff.runtime.devices import Device, find_device, get_default_device
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, constant, with_rule
from cldiff.tensors import hosting
from cldiff.tensors.core import TensorCore, unwrap, wrap, write

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def moved(value: Value, device: Device) -> Value:
    """Return a value on another device. Gradients flow back to where it came from."""
    source = value.device or get_default_device()
    # Under capture, what names no device is computed where it is wanted.
    follows = value.device is None and regime.capture is not None
    if source is not device and not follows and host_array(value) is None:
        compute(value)
    result = value.alias()
    result.device = device
    # Not a plain function, so never traced: it computes.
    return with_rule(result, functools.partial(_move_back, source), value)


def _move_back(source: Device, grad: Value, result: Value, x: Value) -> tuple[Value]:
    return (moved(grad, source),)


def beside(value: Value, tensor: TensorCore) -> Value:
    """Return a value where it can meet a tensor, moving it if both name different devices."""
    device = tensor._storage.value.device
    return value if device is None or value.device in (None, device) else moved(value, device)


def sorted_targets(targets: Iterable[Any], device: Any, dtype: Any) -> tuple[Any, Any, list[bool]]:
    """Return the device, the dtype and the flags among the arguments of `to`."""
    switches = []
    for target in targets:
        if isinstance(target, bool):
            switches.append(target)
        elif isinstance(target, TensorCore):
            device, dtype = target.device, target.dtype
        elif isinstance(target, (Device, str, int)):
            device = target
        elif target is not None:
            dtype = target
    return device, dtype, switches


def to(
    input: Tensor,
    *targets: Any,
    device: DeviceLike = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: MemoryFormat | None = None,
) -> Tensor:
    """Return the tensor with a device, a dtype, or those of another; itself if it has them."""
    is_simple = len(targets) == 1 and not copy and device is dtype is memory_format is None
    # Most loops send every batch to where it already is.
    if is_simple and isinstance(targets[0], (Device, str)) and Device(targets[0]) is input.device:
        return input
    device, dtype, switches = sorted_targets(targets, device, dtype)
    dtype = chosen_dtype("to", dtype, input.dtype)
    destination = None if device is None else find_device(device)
    moves = destination is not None and destination is not input.device
    strides = strides_in(memory_format, input)
    reorders = strides != input._strides and (
        memory_format in CHANNELS_LAST_RANKS
        or (memory_format is MemoryFormat.contiguous_format and is_channels_last(input))
    )
    if dtype is input.dtype and not (moves or reorders or copy or any(switches[1:])):
        return input
    if not moves and dtype is not input.dtype and (cast := hosting.cast(input, dtype)) is not None:
        return wrap(cast, strides)
    value = unwrap(input)
    if destination is not None and moves:
        return wrap(moved(value, destination).cast(dtype), strides)
    return wrap_copy(value, strides) if dtype is value.dtype else wrap(value.cast(dtype), strides)


def converter(dtype: Any) -> Callable[..., Tensor]:
    """Return a method such as `float`."""

    def convert(input: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
        if input._storage.value.dtype is dtype and memory_format is None:
            return input
        return to(input, dtype=dtype, memory_format=memory_format)

    convert.__doc__ = (
        f"Return the tensor as {dtype.name}; itself if it already is."
        if isinstance(dtype, DType)
        else f"Raise `TypeError`: no tensor can hold {dtype.name}."
    )
    return convert


def type_as(input: Tensor, other: Tensor) -> Tensor:
    """Return the tensor with another's dtype and device."""
    require_tensor("type_as", other)
    return to(input, other)


def cpu(input: Tensor, memory_format: MemoryFormat | None = None) -> Tensor:
    """Return the tensor on the CPU."""
    return to(input, "cpu", memory_format=memory_format)


def cuda(input: Tensor, device: DeviceLike = None, non_blocking: bool = False) -> Tensor:
    """Return the tensor on a GPU."""
    return to(input, "gpu" if device is None else device)


def pin_memory(input: Tensor) -> Tensor:
    """Return the tensor itself: pinning is only a hint."""
    return input


def clone(input: Tensor, *, memory_format: MemoryFormat | None = None) -> Tensor:
    """Return a copy that gradients flow through."""
    require_tensor("clone", input)
    return wrap_copy(unwrap(input), strides_in(memory_format, input))


def is_contiguous(
    input: Tensor, memory_format: MemoryFormat = MemoryFormat.contiguous_format
) -> bool:
    """Whether the strides are those of a memory format, by default row-major."""
    if CHANNELS_LAST_RANKS.get(memory_format, input.ndim) != input.ndim:
        return False
    wanted = strides_in(memory_format, input)
    if wanted is None or input._strides is None:
        return wanted is input._strides
    axes = zip(input._shape, input._strides, wanted, strict=True)
    return all(size == 1 or stride == expected for size, stride, expected in axes)


def contiguous(
    input: Tensor, memory_format: MemoryFormat = MemoryFormat.contiguous_format
) -> Tensor:
    """Return the tensor itself if it is contiguous, else a copy that is."""
    if is_contiguous(input, memory_format):
        return input
    return wrap_copy(unwrap(input), strides_in(memory_format, input))


def copy_(input: Tensor, other: Tensor | Number, non_blocking: bool = False) -> Tensor:
    """Overwrite the elements with another tensor's, broadcast, converted and moved to fit."""
    if not isinstance(other, TensorCore):
        return fill_(input, other)
    value = unwrap(other)
    if value.device not in (None, input.device):
        value = moved(value, input.device)
    return assign("copy_", input, distinct(value.cast(input.dtype)))


def fill_(input: Tensor, value: Tensor | Number) -> Tensor:
    """Set every element to a number, or to a tensor with no dimensions."""
    if not isinstance(value, TensorCore):
        write(input, filled("fill_", value, input.dtype, input._shape))
        return input
    if value._shape:
        raise RuntimeError(f"fill_: the value must have no dimensions, not shape {value._shape}")
    return copy_(input, value)


def fill(input: Tensor, value: Tensor | Number) -> Tensor:
    """Return a tensor like `input` that holds `value` everywhere."""
    return fill_(clone(input), value)


def zero_(input: Tensor) -> Tensor:
    """Set every element to zero."""
    write(input, constant(0, input.dtype, input._shape))
    return input

"""Padding the last dimensions with a number, or with the tensor's own elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cldiff.dtypes import Shape
from cldiff.graph.host import host_array, limits
from cldiff.ops.arguments import integers, require_tensor
from cldiff.ops.casting import with_casts
from cldiff.ops.indexing.positions import take_pixels
from cldiff.ops.options import filled, wrap_copy
from cldiff.ops.ordering import like_images
from cldiff.ops.shaping.rearranging import wrapped_around
from cldiff.tape import primitives
from cldiff.tape import value as tape
from cldiff.tape.value import Value, constant, scalar, select
from cldiff.tensors import hosting
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.live import Live

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Add `pad[0]` elements before and `pad[1]` after the last dimension, and so on backward.

    `mode` is "constant", "reflect", "replicate" or "circular". Negative amounts cut.
    """
    if tape.mode.autocast and mode in ("reflect", "replicate"):
        return with_casts(f"{mode}_pad", _pad, input, pad, mode, value)
    return _pad(input, pad, mode, value)


def _pad(input: Tensor, pad: Sequence[int], mode: str, value: float | None) -> Tensor:
    require_tensor("pad", input)
    x, amounts = unwrap(input), integers(pad)
    if len(amounts) % 2 or len(amounts) > 2 * len(x.shape):
        raise RuntimeError(f"pad: {amounts} is not a pair for each last dimension of {x.shape}")
    if mode not in _MODES:
        raise NotImplementedError(f"pad: the mode must be one of {list(_MODES)}, not {mode!r}")
    if mode != "constant" and value:
        raise RuntimeError(f"pad: mode {mode!r} takes no value")
    if mode == "constant" and (result := _lengthened_on_host(input, amounts, value)) is not None:
        return result
    inside = constant(1, x.dtype, x.shape)
    for pair, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        axis = len(x.shape) - 1 - pair
        length = before + x.shape[axis] + after
        if length < 0 or (mode != "constant" and length and not x.shape[axis]):
            raise RuntimeError(f"pad: cannot pad shape {input._shape} by {amounts}")
        if before or after:
            x = _MODES[mode](x, axis, before, length)
            inside = primitives.pad(inside, axis, before, length)
    if isinstance(value, Live) or value:
        x = select(inside.equals(1), x, filled("pad", value, x.dtype))
    return wrap_copy(x) if mode == "circular" else like_images(wrap_copy(x), input)


def _lengthened_on_host(input: Tensor, amounts: Shape, value: float | None) -> Tensor | None:
    """Pad the last axis of a sample at once, as a data set does for each of its items."""
    if len(amounts) != 2 or not 0 <= min(amounts) <= max(amounts) <= limits.tiny or input._strides:
        return None
    if not hosting.is_passing(input) or (array := hosting.elements(input)) is None:
        return None
    (before, after), held = amounts, input._storage.value
    shape = (*array.shape[:-1], before + array.shape[-1] + after)
    padded = np.zeros(shape, array.dtype)
    if value:
        padded[...] = host_array(filled("pad", value, held.dtype))
    padded[..., before : shape[-1] - after] = array
    return wrap(hosting.host_value(padded, held))


def _offsets(before: int, length: int, size: int) -> tuple[Value, Value]:
    """Return each result's position relative to the source, and the source's last position."""
    dtype = primitives.index_dtype(2 * (length + size))
    return primitives.iota((length,), 0, dtype) - scalar(before, dtype), scalar(size - 1, dtype)


def _reflect(x: Value, axis: int, before: int, length: int) -> Value:
    size = x.shape[axis]
    if max(before, length - size - before) >= size:
        raise RuntimeError(f"pad: reflection must be by less than the dimension's size, {size}")
    place, last = _offsets(before, length, size)
    return take_pixels(x, axis, last - abs(last - abs(place)))


def _replicate(x: Value, axis: int, before: int, length: int) -> Value:
    place, last = _offsets(before, length, x.shape[axis])
    return take_pixels(x, axis, place.maximum(0).minimum(last))


def _circular(x: Value, axis: int, before: int, length: int) -> Value:
    size = x.shape[axis]
    after = length - size - before
    if max(before, after) > size:
        raise RuntimeError(f"pad: circular padding cannot wrap size {size} more than once")
    kept = size + min(before, 0) + min(after, 0)
    if kept <= 0:
        raise RuntimeError(f"pad: cutting by {before} and {after} leaves nothing to wrap around")
    x = primitives.take_slice(x, axis, max(-before, 0), kept)
    return wrapped_around(x, axis, -max(before, 0), length)


_MODES: dict[str, Callable[[Value, int, int, int], Value]] = {
    "constant": primitives.pad,
    "reflect": _reflect,
    "replicate": _replicate,
    "circular": _circular,
}

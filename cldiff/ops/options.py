"""What a new tensor can be asked to be: its size, dtype, device and memory format."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias, TypedDict, cast

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import DType, Number, Shape
from cldiff.graph.host import Array
from cldiff.graph.index import row_major_strides
from cldiff.ops.arguments import NUMBERS, integers
from cldiff.runtime.devices import Device, find_device, is_meta
from cldiff.tape.value import Value, mode
from cldiff.tensors.aliasing import Strides, dense_strides, is_contiguous
from cldiff.tensors.core import TensorCore, wrap
from cldiff.tensors.live import current, number_value

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

DeviceLike: TypeAlias = Device | str | int | None
Sizes: TypeAlias = int | Sequence[int]

_HOST = Op.HOST


class MemoryFormat(enum.Enum):
    """An order of axes. It decides what aliases; the compiler chooses the real layout."""

    contiguous_format = enum.auto()
    preserve_format = enum.auto()
    channels_last = enum.auto()
    channels_last_3d = enum.auto()


CHANNELS_LAST_RANKS = {MemoryFormat.channels_last: 4, MemoryFormat.channels_last_3d: 5}


class UnsupportedDType:
    """A dtype of PyTorch's that no tensor has: it can be compared with, and any use raises."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"cldiff.{self.name}"

    def __getattr__(self, attribute: str) -> NoReturn:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        refuse_dtype("dtype", self)


class Options(TypedDict, total=False):
    """The keywords of the functions that make tensors. `pin_memory` is only a hint."""

    dtype: DType | None
    device: DeviceLike
    requires_grad: bool
    pin_memory: bool
    layout: str | None


class LikeOptions(Options, total=False):
    """The keywords of the functions that make a tensor like another."""

    memory_format: MemoryFormat


def refuse_dtype(operation: str, dtype: object) -> NoReturn:
    """Raise the error for something that is not a tensor's dtype."""
    known = ", ".join(map(repr, dtypes.TENSOR_DTYPES))
    raise TypeError(f"{operation}: {dtype!r} is not a supported dtype; use one of {known}")


def chosen_dtype(operation: str, dtype: Any, default: DType) -> DType:
    """Return the dtype that an argument names; Python's `float`, `int` and `bool` name one too."""
    if dtype is None:
        return default
    if isinstance(dtype, DType):
        return dtype
    if dtype is float or dtype is int or dtype is bool:
        return {float: dtypes.float64, int: dtypes.int64, bool: dtypes.bool_}[dtype]
    refuse_dtype(operation, dtype)


def checked_shape(operation: str, sizes: Sequence[Any]) -> Shape:
    """Return the shape in `f(2, 3)` or in `f((2, 3))`."""
    for size in sizes:
        if type(size) is not int or size < 0:
            break
    else:
        return tuple(sizes)
    try:
        shape = integers(sizes)
    except TypeError:
        raise TypeError(f"{operation}: the size must be integers, not {sizes}") from None
    if shape and min(shape) < 0:
        raise RuntimeError(f"{operation}: cannot make a tensor with a negative dimension: {shape}")
    return shape


def filled(operation: str, number: Any, dtype: DType, shape: Shape = ()) -> Value:
    """Return a user's number at every position, if the dtype can hold it."""
    if not isinstance(number, NUMBERS):
        raise TypeError(f"{operation}: expected a number, not {type(number).__name__}")
    present = current(number)
    if dtype.category == dtypes.INTEGER:
        fits = min(dtype.lowest, -dtype.highest) <= present <= dtype.highest
    else:
        fits = math.isfinite(dtype.rounded(present)) or not math.isfinite(present)
    if not fits:
        raise RuntimeError(
            f"{operation}: {present} cannot be converted to {dtype.name} without overflow"
        )
    if dtype.is_half:
        # As a number that meets a half tensor, it would not be rounded.
        return number_value(cast("Number", number), dtype.wide, shape).cast(dtype)
    return number_value(cast("Number", number), dtype, shape)


def hosted(array: Array, device: Device | None = None) -> Value:
    """Return a value that takes over a row-major array, which nothing else may change."""
    dtype = dtypes.from_numpy_dtype(array.dtype)
    return Value(_HOST, (), array.shape, dtype, None, device, array)


def new_tensor(
    operation: str, value: Value, options: Options, strides: Strides | None = None
) -> Tensor:
    """Return a tensor of a value that was made for it, placed and tracked as `options` ask."""
    if not options or (len(options) == 1 and "dtype" in options):
        return wrap(value, strides)
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"{operation}: unexpected keyword argument {unknown.pop()!r}")
    if options.get("layout") not in (None, "strided"):
        raise TypeError(f"{operation}: the layout must be `strided`, not {options['layout']!r}")
    # What is replaced before any use is never computed, so "meta" needs no device of its own.
    if (device := options.get("device")) is not None and not is_meta(device):
        value.device = find_device(device)
    result = wrap(value, strides)
    if options.get("requires_grad"):
        result.requires_grad = True
    return result


def inherited(tensor: TensorCore, options: Options) -> Options:
    """Return `options`, with the tensor's dtype and device where they name none."""
    merged = options.copy()
    if merged.get("dtype") is None:
        merged["dtype"] = tensor.dtype
    if merged.get("device") is None:
        merged["device"] = tensor._storage.value.device
    return merged


def strides_in(memory_format: MemoryFormat | None, tensor: TensorCore) -> Strides | None:
    """Return the strides of a copy of a tensor, or None if they are row-major."""
    shape = tensor._shape
    if memory_format is None or memory_format is MemoryFormat.preserve_format:
        return tensor._strides and dense_strides(shape, tensor._strides)
    if memory_format is MemoryFormat.contiguous_format:
        return None
    if (rank := CHANNELS_LAST_RANKS.get(memory_format)) is None:
        raise TypeError(f"unknown memory format {memory_format!r}")
    if len(shape) != rank:
        raise RuntimeError(
            f"the {memory_format.name} format needs {rank} dimensions, not shape {shape}"
        )
    return channels_last_strides(shape)


def channels_last_strides(shape: Shape) -> Strides | None:
    """Return the strides that put the second axis innermost, or None if they are row-major."""
    batch, *image, channel = row_major_strides((shape[0], *shape[2:], shape[1]))
    strides = (batch, channel, *image)
    return None if is_contiguous(shape, strides) else strides


def distinct(value: Value) -> Value:
    """Return a value that may be an operand's, with a history of its own."""
    if value.record is None:
        return value
    return value.apply(Op.IDENTITY) if mode.recording else value.detached()


def wrap_copy(value: Value, strides: Strides | None = None) -> Tensor:
    """Return a new tensor for a value that may be an operand's."""
    return wrap(distinct(value), strides)

"""Tensors from data: numbers, nested lists, NumPy arrays and other tensors."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import DType
from cldiff.execution.pending import read, submit
from cldiff.graph.host import Array, quietly
from cldiff.ops.arguments import as_value, get_default_dtype
from cldiff.ops.making import conversion
from cldiff.ops.options import (
    DeviceLike,
    Options,
    checked_shape,
    chosen_dtype,
    hosted,
    inherited,
    new_tensor,
)
from cldiff.tape import primitives
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, constant, recording
from cldiff.tensors import hosting
from cldiff.tensors.core import TensorCore, unwrap, wrap, wrap_hosted
from cldiff.tensors.live import Live, current
from cldiff.tensors.size import Size

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from cldiff.ops.tensor import Tensor

_NESTING = (list, tuple, range)
_PYTHON_NUMBERS = {bool, int, float}
_HOST = Op.HOST
_HELD = {dtype.numpy for dtype in dtypes.TENSOR_DTYPES if dtype is not dtypes.bfloat16}
_quiet_array = quietly(np.array)


def tensor(data: Any, **options: Unpack[Options]) -> Tensor:
    """Return a copy of a number, nested lists, a NumPy array or a tensor, with no history."""
    dtype = options.get("dtype")
    if len(options) == (dtype is not None) and (value := _of_plain_data(data, dtype)) is not None:
        return wrap_hosted(value)
    if isinstance(data, TensorCore):
        options = inherited(data, options)
        copy = conversion.to(data.detach(), options["device"], options["dtype"])  # type: ignore[attr-defined]
        return new_tensor("tensor", unwrap(copy).alias(), options)
    dtype = None if dtype is None else chosen_dtype("tensor", dtype, dtypes.float32)
    return new_tensor("tensor", value_of(data, dtype), options)


def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Return a tensor itself, converted if need be, and a copy of any other data."""
    if isinstance(data, TensorCore):
        return conversion.to(data, device, dtype)  # type: ignore[arg-type]
    return tensor(data, dtype=dtype, device=device)


def from_numpy(ndarray: Array) -> Tensor:
    """Return a copy of a NumPy array."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy: expected np.ndarray, not {type(ndarray).__name__}")
    return tensor(ndarray)


def new_tensor_like(input: Tensor, data: Any, **options: Unpack[Options]) -> Tensor:
    """Return a copy of `data`, by default with this tensor's dtype and device."""
    return tensor(data, **inherited(input, options))


def value_of(data: Any, dtype: DType | None = None) -> Value:
    """Return a copy of a number, nested lists or an array as a value."""
    if (value := _of_plain_data(data, dtype)) is not None:
        return value
    if isinstance(data, (*_NESTING, int, float, Live)):
        found: set[DType] = set()
        tensors = _survey(data, found, infer=dtype is None)
        dtype = dtype or functools.reduce(dtypes.promote_types, found or [get_default_dtype()])
        if tensors and regime.capture is not None:
            with recording(False):
                return _assembled(data, dtype).alias()
        if tensors > 1:
            submit()  # Together, and not in a launch for each.
        if tensors:
            data = _with_tensors_read(data)
    else:
        if not hasattr(data, "__array__") and not isinstance(data, (bytearray, memoryview)):
            data = _as_list(data)
            return value_of(data, dtype)
        data = np.asarray(data)
        if dtype is None or not holds_numbers(data):
            dtype = _dtype_for(data)
    try:
        if dtype.is_half and getattr(data, "dtype", None) is not dtype.numpy:
            data = _quiet_array(data, np.float32)  # As a cast does, and so it rounds alike.
        return hosted(_quiet_array(data, dtype.numpy, order="C"))
    except OverflowError as error:
        raise RuntimeError(f"tensor: a value would overflow {dtype.name}: {error}") from None
    except ValueError as error:
        raise ValueError(f"tensor: the data is not a regular array of numbers: {error}") from None


def holds_numbers(array: Array | np.generic) -> bool:
    """Whether an array's elements are real numbers or booleans."""
    return array.dtype.kind in "biuf" or array.dtype.name == dtypes.bfloat16.name


def _dtype_for(array: Array | np.generic) -> DType:
    """Return an array's dtype, or int32 for uint16, which no tensor holds."""
    return dtypes.int32 if array.dtype.char == "H" else dtypes.from_numpy_dtype(array.dtype)


def _of_plain_data(data: Any, dtype: Any) -> Value | None:
    """Copy an array, a Python number or a flat list of them. Errors are left to the general way."""
    kind = type(data)
    if kind is np.ndarray:
        if data.dtype not in _HELD or not (dtype is None or type(dtype) is DType):
            return None
        if dtype is None or dtype.numpy == data.dtype:
            return hosted(data.copy())
        return None if dtype.is_half else hosted(_quiet_array(data, dtype.numpy, order="C"))
    kinds = set(map(type, data)) if kind is list else {kind}
    if not kinds or not kinds <= _PYTHON_NUMBERS or not (dtype is None or type(dtype) is DType):
        return None
    if dtype is None:
        whole = dtypes.int64 if int in kinds else dtypes.bool_
        dtype = get_default_dtype() if float in kinds else whole
    if dtype.is_half:
        return None
    try:
        make = _quiet_array if dtype.is_floating_point or float in kinds else np.array
        array = make(data, dtype.numpy)
    except (OverflowError, ValueError):
        return None
    return Value(_HOST, (), array.shape, dtype, None, None, array)


def _as_list(data: Any) -> list[Any]:
    if isinstance(data, (str, bytes, dict)) or not hasattr(data, "__getitem__"):
        raise TypeError(f"tensor: could not infer the dtype of {type(data).__name__}")
    return list(data)


def _survey(data: Any, found: set[DType], *, infer: bool) -> int:
    """Collect the dtypes in nested lists; return how many tensors and live numbers they hold."""
    if isinstance(data, _NESTING):
        kinds = set(map(type, data))
        items = [kind() for kind in kinds] if kinds <= _PYTHON_NUMBERS else data
        return sum(_survey(item, found, infer=infer) for item in items)
    if isinstance(data, TensorCore):
        found.add(data.dtype)
    elif isinstance(data, (np.ndarray, np.generic)):
        if infer or not holds_numbers(data):
            found.add(_dtype_for(data))
    elif isinstance(number := current(data), float):
        found.add(get_default_dtype())
    elif isinstance(number, int):
        found.add(dtypes.bool_ if isinstance(number, bool) else dtypes.int64)
    else:
        return _survey(_as_list(data), found, infer=infer)
    return isinstance(data, (TensorCore, Live))


def _with_tensors_read(data: Any) -> Any:
    if isinstance(data, _NESTING):
        return [_with_tensors_read(item) for item in data]
    if isinstance(data, TensorCore):
        if math.prod(data._shape) != 1:
            raise ValueError(
                f"tensor: a list may hold only one-element tensors, not shape {data._shape}; "
                "use stack()"
            )
        array = hosting.peek(data) if data._steps else None
        return (read(unwrap(data)) if array is None else array).item()
    return current(data)


def _assembled(data: Any, dtype: DType) -> Value:
    """Join numbers that change between a capture's replays, without reading them."""
    if not isinstance(data, _NESTING):
        return primitives.reshape(as_value(data, dtype), ())
    items = [_assembled(item, dtype) for item in data]
    return primitives.concatenate([primitives.reshape(x, (1, *x.shape)) for x in items], 0)


def _from_sizes_or_data(arguments: tuple[Any, ...], dtype: DType, device: DeviceLike) -> Value:
    first = arguments[0] if arguments else 0
    if len(arguments) > 1 or isinstance(first, (int, np.integer, Size)):
        shape = checked_shape("Tensor", arguments or (0,))
        return unwrap(new_tensor("Tensor", constant(0, dtype, shape), {"device": device}))
    if isinstance(first, float):
        raise TypeError("Tensor: the data must be a sequence, not a float; use tensor()")
    if device is None and (value := _of_plain_data(first, dtype)) is not None:
        return value
    return unwrap(tensor(first, dtype=dtype, device=device))


def initialize(self: Tensor, *arguments: Any, device: DeviceLike = None) -> None:
    """Make a tensor of the default dtype from data, or of zeros from sizes."""
    if len(arguments) == 1 and isinstance(arguments[0], TensorCore):
        wrap(unwrap(conversion.to(arguments[0], device, copy=True)), blank=self)  # type: ignore[arg-type]
    else:
        wrap(_from_sizes_or_data(arguments, get_default_dtype(), device), blank=self)


def new(input: Tensor, *arguments: Any) -> Tensor:
    """Make a tensor with this one's dtype and device from data, or of zeros from sizes."""
    value = _from_sizes_or_data(arguments, input.dtype, input._storage.value.device)
    return new_tensor("new", value, {})


class TensorType:
    """A constructor such as `FloatTensor`, which also serves `isinstance` and `Tensor.type`."""

    def __init__(self, name: str, dtype: DType) -> None:
        self.name, self.dtype = f"cldiff.{name}", dtype

    def __call__(self, *arguments: Any, device: DeviceLike = None) -> Tensor:
        """Make a tensor from data, or of zeros from sizes."""
        return new_tensor(self.name, _from_sizes_or_data(arguments, self.dtype, device), {})

    def __instancecheck__(self, instance: object) -> bool:
        return isinstance(instance, TensorCore) and instance.dtype is self.dtype

    def __or__(self, other: Any) -> Any:
        """Serve annotations such as `LongTensor | None`."""
        return TensorCore._public_class | (TensorCore if isinstance(other, TensorType) else other)

    __ror__ = __or__

    def __repr__(self) -> str:
        return self.name


BoolTensor = TensorType("BoolTensor", dtypes.bool_)
ByteTensor = TensorType("ByteTensor", dtypes.uint8)
IntTensor = TensorType("IntTensor", dtypes.int32)
LongTensor = TensorType("LongTensor", dtypes.int64)
FloatTensor = TensorType("FloatTensor", dtypes.float32)
DoubleTensor = TensorType("DoubleTensor", dtypes.float64)
CharTensor = TensorType("CharTensor", dtypes.int8)
ShortTensor = TensorType("ShortTensor", dtypes.int16)
HalfTensor = TensorType("HalfTensor", dtypes.float16)
BFloat16Tensor = TensorType("BFloat16Tensor", dtypes.bfloat16)
_TYPES = (
    *(BoolTensor, ByteTensor, CharTensor, ShortTensor, IntTensor, LongTensor),
    *(HalfTensor, BFloat16Tensor, FloatTensor, DoubleTensor),
)


def type_(
    input: Tensor, dtype: DType | TensorType | str | None = None, non_blocking: bool = False
) -> Any:
    """Convert to a dtype or a tensor type; with no argument, return the type's name."""
    if isinstance(dtype, TensorType) and dtype not in _TYPES:  # one of `cuda`'s
        return conversion.to(input, "gpu", dtype.dtype)
    for known in _TYPES:
        if dtype is None and known.dtype is input.dtype:
            return known.name
        if dtype in (known, known.name, known.name.replace("cldiff", "torch")):
            return conversion.to(input, known.dtype)
    return conversion.to(input, chosen_dtype("type", dtype, input.dtype))

"""New tensors that hold one number, a range or an identity matrix."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import DType, Number, Shape
from cldiff.execution.pending import read
from cldiff.graph.host import limits
from cldiff.ops.arguments import dtype_of_number, get_default_dtype, require_tensor, result_type
from cldiff.ops.options import (
    LikeOptions,
    Options,
    Sizes,
    checked_shape,
    chosen_dtype,
    filled,
    inherited,
    new_tensor,
    strides_in,
)
from cldiff.tape.primitives import expand, iota
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, constant, make, scalar, select
from cldiff.tensors.core import TensorCore, unwrap, wrap_hosted
from cldiff.tensors.live import Live

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from cldiff.ops.tensor import Tensor

Maker = Callable[[DType, Shape], Value]

_HOST = Op.HOST


def create(operation: str, maker: Maker, size: Sequence[Any], options: Options) -> Tensor:
    """Return the tensor that `maker` fills, of the default dtype unless `options` name one."""
    dtype = chosen_dtype(operation, options.get("dtype"), get_default_dtype())
    return new_tensor(operation, maker(dtype, checked_shape(operation, size)), options)


def create_like(operation: str, maker: Maker, input: Tensor, options: LikeOptions) -> Tensor:
    """Return the tensor that `maker` fills, like `input` except as `options` say."""
    require_tensor(operation, input)
    strides = strides_in(options.pop("memory_format", None), input)
    dtype = chosen_dtype(operation, options.get("dtype"), input.dtype)
    return new_tensor(operation, maker(dtype, input._shape), inherited(input, options), strides)


def given_size(operation: str, sizes: Sequence[Any], size: Sequence[int] | None) -> Sequence[Any]:
    """Return the size of `f(2, 3)`, `f((2, 3))` or `f(size=(2, 3))`."""
    if (size is None) == (not sizes):
        raise TypeError(f"{operation}: expected one size, such as (2, 3) or ()")
    return sizes or (size,)


def _zeros(dtype: DType, shape: Shape) -> Value:
    return constant(0, dtype, shape)


def _ones(dtype: DType, shape: Shape) -> Value:
    return constant(1, dtype, shape)


def _filling(operation: str, number: Any) -> Maker:
    if isinstance(number, TensorCore) and not number._shape:
        return lambda dtype, shape: expand(unwrap(number).cast(dtype), shape).alias()
    return lambda dtype, shape: filled(operation, number, dtype, shape)


def _number(number: Any) -> Any:
    return read(unwrap(number)).item() if isinstance(number, TensorCore) else number


def zeros(*sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """Return a tensor of zeros."""
    shape = checked_shape("zeros", given_size("zeros", sizes, size))
    dtype: Any = options.get("dtype") if options else get_default_dtype()
    is_plain = len(options) < 2 and type(dtype) is DType and not (regime.capture or regime.tracing)
    if is_plain and shape and 0 < math.prod(shape) <= limits.tiny:
        # So few, with no device, are often a sample's, about to be written on the host.
        return wrap_hosted(Value(_HOST, (), shape, dtype, None, None, np.zeros(shape, dtype.numpy)))
    return create("zeros", _zeros, shape, options)


def ones(*sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """Return a tensor of ones."""
    return create("ones", _ones, given_size("ones", sizes, size), options)


def empty(*sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]) -> Tensor:
    """Return a tensor to be filled later. Until then it holds zeros, and takes no memory."""
    return create("empty", _zeros, given_size("empty", sizes, size), options)


def full(size: Sequence[int], fill_value: Number | Tensor, **options: Unpack[Options]) -> Tensor:
    """Return a tensor that holds one number everywhere, by default in that number's dtype."""
    if options.get("dtype") is None:
        options["dtype"] = result_type(fill_value)
    return create("full", _filling("full", fill_value), (size,), options)


def scalar_tensor(s: Number, **options: Unpack[Options]) -> Tensor:
    """Return a number as a tensor with no dimensions, by default of the default dtype."""
    return create("scalar_tensor", _filling("scalar_tensor", s), (), options)


def zeros_like(input: Tensor, **options: Unpack[LikeOptions]) -> Tensor:
    """Return zeros with a tensor's shape, dtype and device."""
    return create_like("zeros_like", _zeros, input, options)


def ones_like(input: Tensor, **options: Unpack[LikeOptions]) -> Tensor:
    """Return ones with a tensor's shape, dtype and device."""
    return create_like("ones_like", _ones, input, options)


def empty_like(input: Tensor, **options: Unpack[LikeOptions]) -> Tensor:
    """Return a tensor to be filled later, with another's shape, dtype and device."""
    return create_like("empty_like", _zeros, input, options)


def full_like(input: Tensor, fill_value: Number, **options: Unpack[LikeOptions]) -> Tensor:
    """Return one number everywhere, with a tensor's shape, dtype and device."""
    return create_like("full_like", _filling("full_like", fill_value), input, options)


def new_zeros(
    input: Tensor, *sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]
) -> Tensor:
    """Return zeros with this tensor's dtype and device."""
    return create("zeros", _zeros, given_size("zeros", sizes, size), inherited(input, options))


def new_ones(
    input: Tensor, *sizes: Sizes, size: Sequence[int] | None = None, **options: Unpack[Options]
) -> Tensor:
    """Return ones with this tensor's dtype and device."""
    return ones(*sizes, size=size, **inherited(input, options))


def new_full(
    input: Tensor, size: Sequence[int], fill_value: Number, **options: Unpack[Options]
) -> Tensor:
    """Return one number everywhere, with this tensor's dtype and device."""
    return full(size, fill_value, **inherited(input, options))


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """Return a matrix with ones on its diagonal and zeros elsewhere."""

    def identity(dtype: DType, shape: Shape) -> Value:
        return iota(shape, 0).equals(iota(shape, 1)).cast(dtype)

    return create("eye", identity, (n, n if m is None else m), options)


def arange(start: Any = 0, end: Any = None, step: Any = 1, **options: Unpack[Options]) -> Tensor:
    """Return `start`, `start + step`, ... up to but without `end`. One argument is `end`."""
    bounds = [_fixed(x) for x in ((0, start, step) if end is None else (start, end, step))]
    whole = all(isinstance(bound, int) for bound in bounds)
    natural = dtypes.int64 if whole else get_default_dtype()
    dtype = chosen_dtype("arange", options.get("dtype"), natural)
    if not all(map(math.isfinite, bounds)) or dtype is dtypes.bool_:
        raise RuntimeError(f"arange: unsupported range {bounds} of {dtype.name}")
    start, end, step = map(int, bounds) if dtype is dtypes.int64 else bounds
    if step == 0 or (end - start) * step < 0:
        raise RuntimeError(f"arange: a step of {step} does not lead from {start} to {end}")
    count = -((start - end) // step) if whole else math.ceil((end - start) / step)
    if (start, step) == (0, 1):
        value = iota((count,), 0).cast(dtype)
    elif dtype.is_floating_point:
        value = _progression(iota((count,), 0).cast(dtype.wide), start, step).cast(dtype)
    else:
        value = iota((count,), 0).cast(dtype) * scalar(step, dtype) + scalar(start, dtype)
    return new_tensor("arange", value, options)


def linspace(start: Any, end: Any, steps: int, **options: Unpack[Options]) -> Tensor:
    """Return `steps` evenly spaced numbers from `start` to `end`, both included."""
    dtype = chosen_dtype("linspace", options.get("dtype"), get_default_dtype())
    return new_tensor(
        "linspace", _spaced("linspace", start, end, steps, dtype.wide).cast(dtype), options
    )


def logspace(
    start: Any, end: Any, steps: int, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    """Return `base` to the power of each number of `linspace(start, end, steps)`."""
    dtype = chosen_dtype("logspace", options.get("dtype"), get_default_dtype())
    if not dtype.is_floating_point:
        start, end = int(_fixed(start)), int(_fixed(end))
    working = dtype.wide if dtype.is_floating_point else dtypes.float64
    powers = scalar(base, working).power(_spaced("logspace", start, end, steps, working))
    return new_tensor("logspace", powers.cast(dtype), options)


def _fixed(number: Any) -> Any:
    """Return a plain number. A capture is repeated if it changes."""
    number = _number(number)
    if isinstance(number, Live):
        return type(number.value)(cast("Any", number))
    dtype_of_number(number)
    return number.item() if isinstance(number, np.generic) else number


def _spaced(operation: str, start: Any, end: Any, steps: int, dtype: DType) -> Value:
    start, end, shape = _fixed(start), _fixed(end), checked_shape(operation, (steps,))
    gaps = max(shape[0] - 1, 1)
    if not dtype.is_floating_point:
        first, span, divisor = (
            scalar(x, dtypes.int64) for x in (int(start) * gaps, int(end) - int(start), gaps)
        )
        return ((iota(shape, 0).cast(dtypes.int64) * span + first) / divisor).cast(dtype)
    # Counting from the nearer end makes both ends exact.
    place, step = iota(shape, 0), (end - start) / gaps
    rising = _progression(place.cast(dtype), start, step)
    falling = _progression((scalar(gaps, place.dtype) - place).cast(dtype), end, -step)
    return select(place <= scalar(gaps // 2, place.dtype), rising, falling)


def _progression(count: Value, start: float, step: float) -> Value:
    """Return `start + count * step`, with the digits that rounding `start` and `step` loses."""
    dtype = count.dtype
    rounded = [float(dtype.numpy.type(dtype.convert(x))) for x in (start, step)]
    start_high, step_high = (scalar(x, dtype) for x in rounded)
    lost = scalar(start - rounded[0], dtype) + count * scalar(step - rounded[1], dtype)
    return make(Op.FMA, (count, step_high, start_high), count.shape, dtype) + lost

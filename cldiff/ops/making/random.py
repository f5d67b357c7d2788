"""Random tensors. Each element is a function of its position and its draw's key."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import DType, Shape
from cldiff.ops.arguments import as_value
from cldiff.ops.limits import finfo
from cldiff.ops.making.creation import Maker, create, create_like, given_size
from cldiff.ops.making.generators import Generator, draw_bits, draw_key
from cldiff.ops.options import LikeOptions, Options, Sizes
from cldiff.runtime.faults import Fault
from cldiff.tape import primitives
from cldiff.tape.value import Value, binary, broadcast_shapes, constant, scalar, select
from cldiff.tensors.core import TensorCore, unwrap, write
from cldiff.tensors.fusing import one_node
from cldiff.tensors.live import derive, number_value

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from cldiff.ops.tensor import Tensor

LOW_WORD = 2**32 - 1
# The remainders of 63 random bits by anything larger are uneven, so the low bits are drawn apart.
_WIDEST_REMAINDER = 2**48
_LOW_BITS = 16


def wide_bits(shape: Shape, generator: Generator | None) -> Value:
    """Return random int64 values that are not negative."""
    return _wide_bits_from([draw_key(generator), draw_key(generator)], shape)


def _wide_bits_from(keys: Sequence[Value], shape: Shape) -> Value:
    high, low = (primitives.random_bits(key, shape).cast(dtypes.int64) for key in keys)
    return ((high & (LOW_WORD >> 1)) << 32) | (low & LOW_WORD)


def uniform(dtype: DType, shape: Shape, generator: Generator | None = None) -> Value:
    """Return values from 0 up to but without 1. For a half type they are still float32."""
    return _uniform_from_keys(_keys_for(dtype, generator), shape)


def _keys_for(dtype: DType, generator: Generator | None) -> list[Value]:
    """Draw a key for each 32 bits of a float."""
    if not dtype.is_floating_point:
        raise NotImplementedError(f"random floats cannot be drawn as {dtype}; use randint()")
    return [draw_key(generator) for _ in range(dtype.wide.itemsize // 4)]


def _uniform_from_keys(keys: Sequence[Value], shape: Shape) -> Value:
    if len(keys) == 1:
        return uniform_from(keys[0], shape)
    return (_wide_bits_from(keys, shape) >> 10).cast(dtypes.float64) * 2.0**-53


def _fractions(dtype: DType, shape: Shape, generator: Generator | None) -> Value:
    """Return `uniform` in the dtype itself. A half type is cut off, since rounding can give 1."""
    drawn = uniform(dtype, shape, generator)
    if not dtype.is_half:
        return drawn
    steps = _largest_exact(dtype)
    return ((drawn * steps).apply(Op.FLOOR) * (1 / steps)).cast(dtype)


def uniform_from(key: Value, shape: Shape) -> Value:
    """Return the float32 values, from 0 up to but without 1, that follow from a key."""
    return (primitives.random_bits(key, shape) & (2**24 - 1)).cast(dtypes.float32) * 2.0**-24


def exponential(dtype: DType, shape: Shape, generator: Generator | None) -> Value:
    """Return exponentially distributed values, which are finite and above zero."""
    return waiting_times(uniform(dtype, shape, generator))


def waiting_times(even: Value) -> Value:
    """Turn evenly distributed values into exponentially distributed ones."""
    return -even.maximum(2.0**-54 if even.dtype is dtypes.float64 else 2.0**-25).apply(Op.LOG)


def _gaussian(dtype: DType, shape: Shape, generator: Generator | None) -> Value:
    """Return standard normal values."""
    return _box_muller(*_keys_for(dtype, generator), *_keys_for(dtype, generator), shape=shape)


@one_node
def _box_muller(*keys: Value, shape: Shape) -> Value:
    half = len(keys) // 2
    radius = (waiting_times(_uniform_from_keys(keys[:half], shape)) * 2).apply(Op.SQRT)
    return radius * _sine((_uniform_from_keys(keys[half:], shape) - 0.5) * math.pi)


def _sine(angle: Value) -> Value:
    """Return the sine of at most a right angle. Its series is far quicker than a general sine."""
    terms = 11 if angle.dtype is dtypes.float64 else 6
    squared, total = angle * angle, constant(0, angle.dtype)
    for term in reversed(range(terms)):
        total = total * squared + (-1) ** term / math.factorial(2 * term + 1)
    return total * angle


def _integers(operation: str, low: int, high: int, generator: Generator | None) -> Maker:
    low, high = operator.index(low), operator.index(high)

    def draw(dtype: DType, shape: Shape) -> Value:
        if low >= high:
            raise RuntimeError(f"{operation}: low must be less than high, not {low} and {high}")
        if low < dtype.lowest or high - 1 > dtype.highest or low < -(2**63) or high > 2**63:
            raise RuntimeError(f"{operation}: {low} to {high} is out of bounds for {dtype}")
        return (_below(high - low, shape, generator) + scalar(low, dtypes.int64)).cast(dtype)

    return draw


def _below(span: int, shape: Shape, generator: Generator | None) -> Value:
    """Return integers below `span`, which wrap around if int64 cannot hold them."""
    if span <= _WIDEST_REMAINDER:
        return binary(Op.FMOD, wide_bits(shape, generator), scalar(span, dtypes.int64))
    last_high, last_low = divmod(span - 1, 1 << _LOW_BITS)
    high = _below(last_high + 1, shape, generator)
    low = draw_bits(shape, generator).cast(dtypes.int64) & ((1 << _LOW_BITS) - 1)
    beyond = high.equals(scalar(last_high, high.dtype)) & (low > scalar(last_low, low.dtype))
    return (select(beyond, 0, high) << _LOW_BITS) | low


def _using(sampler: Any, generator: Generator | None) -> Maker:
    return lambda dtype, shape: sampler(dtype, shape, generator).cast(dtype)


def rand(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return numbers drawn evenly from 0 up to but without 1."""
    return create("rand", _using(_fractions, generator), given_size("rand", sizes, size), options)


def randn(
    *sizes: Sizes,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return numbers drawn from the standard normal distribution."""
    return create("randn", _using(_gaussian, generator), given_size("randn", sizes, size), options)


def rand_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[LikeOptions]
) -> Tensor:
    """Return `rand` with a tensor's shape, dtype and device."""
    return create_like("rand_like", _using(_fractions, generator), input, options)


def randn_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[LikeOptions]
) -> Tensor:
    """Return `randn` with a tensor's shape, dtype and device."""
    return create_like("randn_like", _using(_gaussian, generator), input, options)


def _bounds(operation: str, low: Any, high: Any) -> tuple[int, int]:
    """Return the bounds of `f(high)` or of `f(low, high)`."""
    if low is None and high is None:
        raise TypeError(f"{operation}: expected high, or low and high")
    return (0, low) if high is None else (0 if low is None else low, high)


def randint(
    low: int | None = None,
    high: int | Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return integers from `low` up to but without `high`. `low` may be left out."""
    if size is None:
        if not isinstance(high, Sequence):
            raise TypeError("randint: expected a size, such as (2, 3), after the bounds")
        high, size = None, high
    options["dtype"] = options.get("dtype") or dtypes.int64
    draw = _integers("randint", *_bounds("randint", low, high), generator)
    return create("randint", draw, (size,), options)


def randint_like(
    input: Tensor,
    low: int | None = None,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[LikeOptions],
) -> Tensor:
    """Return `randint` with a tensor's shape, dtype and device."""
    draw = _integers("randint_like", *_bounds("randint_like", low, high), generator)
    return create_like("randint_like", draw, input, options)


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """Return the integers below `n` in a random order."""

    def shuffled(dtype: DType, shape: Shape) -> Value:
        (count,), row = shape, (1, *shape)
        if count - 1 > _largest_exact(dtype):
            raise RuntimeError(f"randperm: {dtype} cannot hold all the integers below {count}")
        place_bits = scalar((1 << count.bit_length()) - 1, dtypes.int64)
        keys = (wide_bits(row, generator) & ~place_bits) | primitives.iota(row, 1, dtypes.int64)
        return primitives.reshape(primitives.smallest(keys, count) & place_bits, shape).cast(dtype)

    options["dtype"] = options.get("dtype") or dtypes.int64
    return create("randperm", shuffled, (n,), options)


def _largest_exact(dtype: DType) -> int:
    """Return the integer up to which a dtype holds them all."""
    return int(2 / finfo(dtype).eps if dtype.is_floating_point else dtype.highest)


def _check_deviation(std: Any) -> Any:
    if not std >= 0:
        raise RuntimeError(f"normal: expects std >= 0.0, but found {std}")
    return std


def _normal(mean: Any, std: Any, generator: Generator | None) -> Maker:
    def draw(dtype: DType, shape: Shape) -> Value:
        spread: Any = std if isinstance(std, TensorCore) else derive(_check_deviation, std)
        scale, shift = (as_value(x, dtype.wide).detached() for x in (spread, mean))
        return (_gaussian(dtype, shape, generator) * scale + shift).cast(dtype)

    return draw


def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Return normal numbers: of a `size`, or one for each element of `mean` and `std`."""
    tensors = [x for x in (mean, std) if isinstance(x, TensorCore)]
    if bool(tensors) == (size is not None):
        raise TypeError("normal: expected either tensors, or two numbers and a size")
    if tensors:
        size = broadcast_shapes("normal", *(x._shape for x in tensors))
        options["dtype"] = options.get("dtype") or tensors[0].dtype
    return create("normal", _normal(mean, std, generator), (size,), options)


def _check_probability(p: Any) -> Any:
    if not 0 <= p <= 1:
        raise RuntimeError(f"bernoulli: expects p to be in [0, 1], but got {p}")
    return p


def _coins(p: Tensor | float, generator: Generator | None) -> Maker:
    def draw(dtype: DType, shape: Shape) -> Value:
        if not isinstance(p, TensorCore):
            chance = number_value(derive(_check_probability, p), dtypes.float32)
            return (uniform(chance.dtype, shape, generator) < chance).cast(dtype)
        chance = unwrap(p.expand(shape)).cast(p.dtype.wide)
        valid = primitives.require((chance >= 0) & (chance <= 1), Fault.PROBABILITY)
        return ((uniform(chance.dtype, shape, generator) < chance) & valid).cast(dtype)

    return draw


def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Return 1 with the probability that each element, or `p`, gives, and else 0."""
    return create_like("bernoulli", _coins(input if p is None else p, generator), input, {})


def _refill(input: Tensor, maker: Maker) -> Tensor:
    write(input, maker(input.dtype, input._shape))
    return input


def uniform_(
    input: Tensor, low: float = 0.0, to: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers drawn evenly from `low` up to `to`."""
    if low > to:
        raise RuntimeError(f"uniform_: expects a range from low to high, not {low} to {to}")
    drawn = uniform(input.dtype, input._shape, generator)
    if not math.isfinite(input.dtype.rounded(float(to) - float(low))):
        raise RuntimeError(f"uniform_: the range from {low} to {to} is too wide for {input.dtype}")
    start, end = as_value(low, drawn.dtype), as_value(to, drawn.dtype)
    drawn, start, end = (x.cast(input.dtype) for x in (drawn * (end - start) + start, start, end))
    # Rounding can reach the end, which is left out.
    write(input, select(drawn < end, drawn, start))
    return input


def normal_(
    input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers drawn from a normal distribution."""
    return _refill(input, _normal(mean, std, generator))


def bernoulli_(
    input: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None
) -> Tensor:
    """Fill with 1 with probability `p`, and else 0."""
    return _refill(input, _coins(p, generator))


def exponential_(
    input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers drawn from the exponential distribution of rate `lambd`."""
    if not lambd > 0:
        raise RuntimeError(f"exponential_: expects lambd > 0, but found {lambd}")
    drawn = exponential(input.dtype, input._shape, generator) / as_value(lambd, input.dtype.wide)
    if input.dtype is dtypes.float16:
        drawn = drawn.maximum(2.0**-24)  # Anything less could round to zero.
    write(input, drawn.cast(input.dtype))
    return input


def random_(
    input: Tensor,
    low: int | None = None,
    to: int | None = None,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Fill with integers below `to`; by default, with any that the dtype holds exactly."""
    if low is None and to is None:
        to = _largest_exact(input.dtype) + 1
    return _refill(input, _integers("random_", *_bounds("random_", low, to), generator))

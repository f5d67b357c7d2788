"""The parts and neighbours of floats, and the common factors of integers."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.execution.pending import read
from cldiff.ops.arguments import as_value, floating, promote, require_tensor, result_type, wrap_like
from cldiff.ops.reducing.reductions import floats_only
from cldiff.ops.widening import rounds_once
from cldiff.tape.primitives import expand, reduce
from cldiff.tape.value import Value, binary, broadcast_shapes, constant, make, select, with_rule

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

_DIVISIONS_PER_READ = 8
_INTEGERS = {2: dtypes.int16, 4: dtypes.int32, 8: dtypes.int64}


class Decomposed(NamedTuple):
    """The result of `frexp`."""

    mantissa: Tensor
    exponent: Tensor


def _bits(x: Value) -> Value:
    return make(Op.BITCAST, (x,), x.shape, _INTEGERS[x.dtype.itemsize])


def _times_power_of_two(x: Value, exponent: Value) -> Value:
    """Multiply in three steps, since the whole power can be out of range when the result is not."""
    limit = 3 * (np.finfo(x.dtype.numpy).maxexp - 4)
    bounded = select(exponent < -limit, -limit, select(exponent > limit, limit, exponent))
    third = (bounded.detached() / 3).apply(Op.TRUNC)
    factor = third.apply(Op.EXP2)
    return x * factor * factor * (bounded - 2 * third).apply(Op.EXP2)


@rounds_once
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """Return `input * 2 ** other`."""
    require_tensor("ldexp", input, other)
    return wrap_like(_times_power_of_two(*promote(input, other, to_float=True)), input, other)


@rounds_once
def frexp(input: Tensor) -> Decomposed:
    """Return mantissas of a magnitude in [0.5, 1), and the exponents that `ldexp` needs."""
    require_tensor("frexp", input)
    x = floats_only("frexp", input)
    limits, size = np.finfo(x.dtype.numpy), abs(x)
    is_subnormal = size < float(limits.tiny)
    stored = _bits(select(is_subnormal, size * 2.0**limits.nmant, size)) >> limits.nmant
    exponent = select(is_subnormal, stored - limits.nmant, stored) + limits.minexp
    exponent = select((size > 0) & (size < math.inf), exponent, 0).cast(dtypes.int32)
    mantissa = _times_power_of_two(x, -exponent.cast(x.dtype))
    return Decomposed(wrap_like(mantissa, input), wrap_like(exponent, input))


def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """Return the float that follows `input` in the direction of `other`."""
    require_tensor("nextafter", input, other)
    dtype = floating(result_type(input, other))
    x, goal = as_value(input, dtype), as_value(other, dtype)
    bits = _bits(abs(x))
    bits = select(x.equals(0) | (x < goal).equals(x > 0), bits + 1, bits - 1)
    size = make(Op.BITCAST, (bits,), bits.shape, dtype)
    moved = binary(Op.COPYSIGN, size, select(x.equals(0), goal, x))
    result = select((x < goal) | (x > goal), moved, select(x.equals(goal), goal, math.nan))
    return wrap_like(with_rule(result, _nextafter_gradient, x, goal), input, other)


def _nextafter_gradient(grad: Value, result: Value, x: Value, goal: Value) -> tuple[Value, Value]:
    return select(x.equals(goal), 0, grad), constant(0, goal.dtype, goal.shape)


def gcd(input: Tensor, other: Tensor) -> Tensor:
    """Return the greatest common divisor. This waits for the device."""
    return wrap_like(_common_divisor(*_magnitudes("gcd", input, other)), input, other)


def lcm(input: Tensor, other: Tensor) -> Tensor:
    """Return the least common multiple. This waits for the device."""
    left, right = _magnitudes("lcm", input, other)
    return wrap_like(abs(left / _common_divisor(left, right).maximum(1) * right), input, other)


def _magnitudes(operation: str, input: Tensor, other: Tensor) -> list[Value]:
    require_tensor(operation, input, other)
    values = promote(input, other)
    if values[0].dtype.category != dtypes.INTEGER:
        raise NotImplementedError(
            f"{operation}: not implemented for {values[0].dtype.name} tensors"
        )
    shape = broadcast_shapes(operation, input._shape, other._shape)
    return [expand(abs(x), shape) for x in values]


def _common_divisor(left: Value, right: Value) -> Value:
    """Follow Euclid until every remainder is zero."""
    while right.size and read(reduce(Op.MAX, right.differs(0), range(len(right.shape)))).item():
        for _ in range(_DIVISIONS_PER_READ):
            is_done = right.equals(0)
            rest = abs(binary(Op.FMOD, left, select(is_done, 1, right)))
            left, right = select(is_done, left, right), rest
    return left

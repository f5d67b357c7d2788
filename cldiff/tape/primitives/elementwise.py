"""The primitives that treat each element by itself."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import TypeVar

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import DType, Shape
from cldiff.runtime.faults import Fault
from cldiff.tape import primitives as p
from cldiff.tape.primitives.declaration import One, Three, Trait, Two, declare
from cldiff.tape.value import (
    Rule,
    Value,
    broadcast_shapes,
    constant,
    make,
    mode,
    scalar,
    select,
    with_rule,
)

_Rule = TypeVar("_Rule", bound=Rule)
_FUNCTION_COST = 8


def sign(x: Value) -> Value:
    """Return -1, 0 or 1, and 0 for NaN."""
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def flat(grad: Value, result: Value) -> Value:
    """Return `grad` for a piecewise linear rule: it depends on `result`, with a slope of zero."""
    return with_rule(grad.alias(), _flat, grad, result) if mode.recording else grad


def _flat(grad: Value, tied: Value, original: Value, result: Value) -> Two:
    return grad, constant(0, result.dtype, result.shape)


def broadcasting(op: Op, inputs: tuple[Value, ...], dtype: DType, arg: Hashable = None) -> Value:
    """Apply an elementwise primitive to any number of operands."""
    return make(
        op, inputs, broadcast_shapes(op.name.lower(), *[x.shape for x in inputs]), dtype, arg
    )


def _pointwise(op: Op, traits: Trait = Trait.NONE, cost: int = 1) -> Callable[[_Rule], _Rule]:
    """Declare an elementwise primitive whose gradient is the decorated function."""

    def register(gradient: _Rule) -> _Rule:
        declare(op, Trait.ELEMENTWISE | traits, make=broadcasting, gradient=gradient, cost=cost)
        return gradient

    return register


@_pointwise(Op.IDENTITY, Trait.LINEAR, cost=0)
def _identity(grad: Value, result: Value, x: Value) -> One:
    return (grad,)


@_pointwise(Op.CAST, Trait.LINEAR)
def _cast(grad: Value, result: Value, x: Value) -> One:
    return (grad.cast(x.dtype),)


@_pointwise(Op.FLOOR)
@_pointwise(Op.CEIL)
@_pointwise(Op.TRUNC)
@_pointwise(Op.RINT)
def _stepwise(grad: Value, result: Value, x: Value) -> One:
    return (constant(0, x.dtype, x.shape),)


@_pointwise(Op.NEG, Trait.LINEAR)
def _negative(grad: Value, result: Value, x: Value) -> One:
    return (-grad,)


@_pointwise(Op.ABS)
def _absolute(grad: Value, result: Value, x: Value) -> One:
    return (flat(grad, result) * sign(x),)


@_pointwise(Op.SQRT, cost=3)
def _sqrt(grad: Value, result: Value, x: Value) -> One:
    return (grad / (2 * result),)


@_pointwise(Op.EXP, cost=_FUNCTION_COST)
def _exp(grad: Value, result: Value, x: Value) -> One:
    return (grad * result,)


@_pointwise(Op.EXP2, cost=_FUNCTION_COST)
def _exp2(grad: Value, result: Value, x: Value) -> One:
    return (grad * result * math.log(2),)


@_pointwise(Op.EXPM1, cost=_FUNCTION_COST)
def _expm1(grad: Value, result: Value, x: Value) -> One:
    return (grad * (result + 1),)


@_pointwise(Op.LOG, cost=_FUNCTION_COST)
def _log(grad: Value, result: Value, x: Value) -> One:
    return (grad / x,)


@_pointwise(Op.LOG2, cost=_FUNCTION_COST)
def _log2(grad: Value, result: Value, x: Value) -> One:
    return (grad / (x * math.log(2)),)


@_pointwise(Op.LOG10, cost=_FUNCTION_COST)
def _log10(grad: Value, result: Value, x: Value) -> One:
    return (grad / (x * math.log(10)),)


@_pointwise(Op.LOG1P, cost=_FUNCTION_COST)
def _log1p(grad: Value, result: Value, x: Value) -> One:
    return (grad / (x + 1),)


@_pointwise(Op.SIN, cost=_FUNCTION_COST)
def _sin(grad: Value, result: Value, x: Value) -> One:
    return (grad * x.apply(Op.COS),)


@_pointwise(Op.COS, cost=_FUNCTION_COST)
def _cos(grad: Value, result: Value, x: Value) -> One:
    return (grad * -x.apply(Op.SIN),)


@_pointwise(Op.TAN, cost=_FUNCTION_COST)
def _tan(grad: Value, result: Value, x: Value) -> One:
    return (grad * (1 + result * result),)


@_pointwise(Op.ASIN, cost=_FUNCTION_COST)
def _asin(grad: Value, result: Value, x: Value) -> One:
    return (grad / (1 - x * x).apply(Op.SQRT),)


@_pointwise(Op.ACOS, cost=_FUNCTION_COST)
def _acos(grad: Value, result: Value, x: Value) -> One:
    return (-grad / (1 - x * x).apply(Op.SQRT),)


@_pointwise(Op.ATAN, cost=_FUNCTION_COST)
def _atan(grad: Value, result: Value, x: Value) -> One:
    return (grad / (1 + x * x),)


@_pointwise(Op.SINH, cost=_FUNCTION_COST)
def _sinh(grad: Value, result: Value, x: Value) -> One:
    return (grad * x.apply(Op.COSH),)


@_pointwise(Op.COSH, cost=_FUNCTION_COST)
def _cosh(grad: Value, result: Value, x: Value) -> One:
    return (grad * x.apply(Op.SINH),)


@_pointwise(Op.TANH, cost=_FUNCTION_COST)
def _tanh(grad: Value, result: Value, x: Value) -> One:
    return (grad * (1 - result * result),)


@_pointwise(Op.ASINH, cost=_FUNCTION_COST)
def _asinh(grad: Value, result: Value, x: Value) -> One:
    return (grad / (x * x + 1).apply(Op.SQRT),)


@_pointwise(Op.ACOSH, cost=_FUNCTION_COST)
def _acosh(grad: Value, result: Value, x: Value) -> One:
    return (grad / (x * x - 1).apply(Op.SQRT),)


@_pointwise(Op.ATANH, cost=_FUNCTION_COST)
def _atanh(grad: Value, result: Value, x: Value) -> One:
    return (grad / (1 - x * x),)


@_pointwise(Op.ERF, cost=_FUNCTION_COST)
def _erf(grad: Value, result: Value, x: Value) -> One:
    return (grad * (-x * x).apply(Op.EXP) * (2 / math.sqrt(math.pi)),)


@_pointwise(Op.ERFC, cost=_FUNCTION_COST)
def _erfc(grad: Value, result: Value, x: Value) -> One:
    return _erf(-grad, result, x)


@_pointwise(Op.ADD, Trait.LINEAR)
def _add(grad: Value, result: Value, left: Value, right: Value) -> Two:
    return grad, grad


@_pointwise(Op.SUB, Trait.LINEAR)
def _subtract(grad: Value, result: Value, left: Value, right: Value) -> Two:
    return grad, -grad if right.record else None


@_pointwise(Op.MUL)
def _multiply(grad: Value, result: Value, left: Value, right: Value) -> Two:
    return grad * right if left.record else None, grad * left if right.record else None


@_pointwise(Op.DIV, cost=3)
def _divide(grad: Value, result: Value, left: Value, right: Value) -> Two:
    return grad / right, -grad * (result / right) if right.record else None


@_pointwise(Op.FMOD)
def _fmod(grad: Value, result: Value, left: Value, right: Value) -> Two:
    return grad, -grad * (left / right).apply(Op.TRUNC)


@_pointwise(Op.POW, cost=_FUNCTION_COST)
def _power(grad: Value, result: Value, base: Value, exponent: Value) -> Two:
    by_base = select(exponent.equals(0), 0, exponent * base.power(exponent - 1))
    by_exponent = select(base.equals(0) & (exponent >= 0), 0, result * base.apply(Op.LOG))
    return grad * by_base, grad * by_exponent


@_pointwise(Op.ATAN2, cost=_FUNCTION_COST)
def _atan2(grad: Value, result: Value, y: Value, x: Value) -> Two:
    squared = x * x + y * y
    scaled = select(squared.equals(0), 0, grad / squared)
    return scaled * x, -scaled * y


@_pointwise(Op.COPYSIGN)
def _copysign(grad: Value, result: Value, x: Value, other: Value) -> Two:
    return flat(grad, result) * sign(x) * sign(result), constant(0, other.dtype, other.shape)


@_pointwise(Op.MAX)
def _maximum(grad: Value, result: Value, left: Value, right: Value) -> Two:
    grad = flat(grad, result)
    shared = select(left.equals(right), grad * 0.5, grad)
    return select(left < right, 0, shared), select(left > right, 0, shared)


@_pointwise(Op.MIN)
def _minimum(grad: Value, result: Value, left: Value, right: Value) -> Two:
    return _maximum(grad, result, right, left)


@_pointwise(Op.SELECT)
def _select(grad: Value, result: Value, condition: Value, chosen: Value, other: Value) -> Three:
    return None, select(condition, grad, 0), select(condition, 0, grad)


# No gradient passes through these.
for _op in (
    *(Op.BITCAST, Op.NOT, Op.AND, Op.OR, Op.XOR, Op.SHIFT_LEFT, Op.SHIFT_RIGHT),
    *(Op.LESS, Op.LESS_EQUAL, Op.EQUAL, Op.NOT_EQUAL, Op.FMA, Op.RAW),
):
    declare(_op, Trait.ELEMENTWISE, make=broadcasting)
declare(Op.LGAMMA, Trait.ELEMENTWISE, make=broadcasting, cost=_FUNCTION_COST)


def require(holds: Value, fault: Fault, value: Value | None = None, limit: int = 0) -> Value:
    """Return `holds`. If any element is false, the next read raises `fault`."""
    value = constant(0, dtypes.int32) if value is None else value
    inputs = (holds, value, scalar(limit, dtypes.int64))
    return make(Op.REQUIRE, inputs, holds.shape, dtypes.bool_, fault)


declare(Op.REQUIRE, Trait.ELEMENTWISE, make=require)


def random_bits(key: Value, shape: Shape) -> Value:
    """Return 32 random bits, as int32, for each element. They depend on the int64 key alone."""
    return make(Op.RANDOM, (key, p.positions(shape)), shape, dtypes.int32)


declare(Op.RANDOM, Trait.ELEMENTWISE, make=random_bits, cost=30)

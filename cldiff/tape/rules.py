"""The gradient of each primitive, written in primitives, so it fuses and differentiates again."""

from __future__ import annotations

import math

from cldiff.builder.ops import Op
from cldiff.graph.node import Reduction, Scattering
from cldiff.graph.views import Affine, Steps
from cldiff.tape import primitives as p
from cldiff.tape.value import RULES, Value, binary, constant, mode, rule, scalar, select, with_rule

One = tuple[Value]
Two = tuple[Value | None, Value | None]
Three = tuple[Value | None, Value | None, Value | None]


def sign(x: Value) -> Value:
    """Return -1, 0 or 1, and 0 for NaN."""
    return (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def flat(grad: Value, result: Value) -> Value:
    """Return `grad` for a piecewise linear rule: it depends on `result`, with a slope of zero."""
    return with_rule(grad.alias(), _flat, grad, result) if mode.recording else grad


def _flat(grad: Value, tied: Value, original: Value, result: Value) -> Two:
    return grad, constant(0, result.dtype, result.shape)


@rule(Op.IDENTITY)
@rule(Op.BARRIER)
def _identity(grad: Value, result: Value, x: Value) -> One:
    return (grad,)


@rule(Op.CAST)
def _cast(grad: Value, result: Value, x: Value) -> One:
    return (grad.cast(x.dtype),)


@rule(Op.FLOOR)
@rule(Op.CEIL)
@rule(Op.TRUNC)
@rule(Op.RINT)
def _stepwise(grad: Value, result: Value, x: Value) -> One:
    return (constant(0, x.dtype, x.shape),)


@rule(Op.NEG)
def _negative(grad: Value, result: Value, x: Value) -> One:
    return (-grad,)


@rule(Op.ABS)
def _absolute(grad: Value, result: Value, x: Value) -> One:
    return (flat(grad, result) * sign(x),)


@rule(Op.SQRT)
def _sqrt(grad: Value, result: Value, x: Value) -> One:
    return (grad / (2 * result),)


@rule(Op.EXP)
def _exp(grad: Value, result: Value, x: Value) -> One:
    return (grad * result,)


@rule(Op.EXP2)
def _exp2(grad: Value, result: Value, x: Value) -> One:
    return (grad * result * math.log(2),)


@rule(Op.EXPM1)
def _expm1(grad: Value, result: Value, x: Value) -> One:
    return (grad * (result + 1),)


@rule(Op.LOG)
def _log(grad: Value, result: Value, x: Value) -> One:
    return (grad / x,)


@rule(Op.LOG2)
def _log2(grad: Value, result: Value, x: Value) -> One:
    return (grad / (x * math.log(2)),)


@rule(Op.LOG10)
def _log10(grad: Value, result: Value, x: Value) -> One:
    return (grad / (x * math.log(10)),)


@rule(Op.LOG1P)
def _log1p(grad: Value, result: Value, x: Value) -> One:
    return (grad / (x + 1),)


@rule(Op.SIN)
def _sin(grad: Value, result: Value, x: Value) -> One:
    return (grad * x.apply(Op.COS),)


@rule(Op.COS)
def _cos(grad: Value, result: Value, x: Value) -> One:
    return (grad * -x.apply(Op.SIN),)


@rule(Op.TAN)
def _tan(grad: Value, result: Value, x: Value) -> One:
    return (grad * (1 + result * result),)


@rule(Op.ASIN)
def _asin(grad: Value, result: Value, x: Value) -> One:
    return (grad / (1 - x * x).apply(Op.SQRT),)


@rule(Op.ACOS)
def _acos(grad: Value, result: Value, x: Value) -> One:
    return (-grad / (1 - x * x).apply(Op.SQRT),)


@rule(Op.ATAN)
def _atan(grad: Value, result: Value, x: Value) -> One:
    return (grad / (1 + x * x),)


@rule(Op.SINH)
def _sinh(grad: Value, result: Value, x: Value) -> One:
    return (grad * x.apply(Op.COSH),)


@rule(Op.COSH)
def _cosh(grad: Value, result: Value, x: Value) -> One:
    return (grad * x.apply(Op.SINH),)


@rule(Op.TANH)
def _tanh(grad: Value, result: Value, x: Value) -> One:
    return (grad * (1 - result * result),)


@rule(Op.ASINH)
def _asinh(grad: Value, result: Value, x: Value) -> One:
    return (grad / (x * x + 1).apply(Op.SQRT),)


@rule(Op.ACOSH)
def _acosh(grad: Value, result: Value, x: Value) -> One:
    return (grad / (x * x - 1).apply(Op.SQRT),)


@rule(Op.ATANH)
def _atanh(grad: Value, result: Value, x: Value) -> One:
    return (grad / (1 - x * x),)


@rule(Op.ERF)
def _erf(grad: Value, result: Value, x: Value) -> One:
    return (grad * (-x * x).apply(Op.EXP) * (2 / math.sqrt(math.pi)),)


@rule(Op.ERFC)
def _erfc(grad: Value, result: Value, x: Value) -> One:
    return _erf(-grad, result, x)


@rule(Op.ADD)
def _add(grad: Value, result: Value, left: Value, right: Value) -> Two:
    return grad, grad


@rule(Op.SUB)
def _subtract(grad: Value, result: Value, left: Value, right: Value) -> Two:
    return grad, -grad if right.record else None


@rule(Op.MUL)
def _multiply(grad: Value, result: Value, left: Value, right: Value) -> Two:
    return grad * right if left.record else None, grad * left if right.record else None


@rule(Op.DIV)
def _divide(grad: Value, result: Value, left: Value, right: Value) -> Two:
    return grad / right, -grad * (result / right) if right.record else None


@rule(Op.FMOD)
def _fmod(grad: Value, result: Value, left: Value, right: Value) -> Two:
    return grad, -grad * (left / right).apply(Op.TRUNC)


@rule(Op.POW)
def _power(grad: Value, result: Value, base: Value, exponent: Value) -> Two:
    by_base = select(exponent.equals(0), 0, exponent * base.power(exponent - 1))
    by_exponent = select(base.equals(0) & (exponent >= 0), 0, result * base.apply(Op.LOG))
    return grad * by_base, grad * by_exponent


@rule(Op.ATAN2)
def _atan2(grad: Value, result: Value, y: Value, x: Value) -> Two:
    squared = x * x + y * y
    scaled = select(squared.equals(0), 0, grad / squared)
    return scaled * x, -scaled * y


@rule(Op.COPYSIGN)
def _copysign(grad: Value, result: Value, x: Value, other: Value) -> Two:
    return flat(grad, result) * sign(x) * sign(result), constant(0, other.dtype, other.shape)


@rule(Op.MAX)
def _maximum(grad: Value, result: Value, left: Value, right: Value) -> Two:
    grad = flat(grad, result)
    shared = select(left.equals(right), grad * 0.5, grad)
    return select(left < right, 0, shared), select(left > right, 0, shared)


@rule(Op.MIN)
def _minimum(grad: Value, result: Value, left: Value, right: Value) -> Two:
    return _maximum(grad, result, right, left)


@rule(Op.SELECT)
def _select(grad: Value, result: Value, condition: Value, chosen: Value, other: Value) -> Three:
    return None, select(condition, grad, 0), select(condition, 0, grad)


@rule(Op.RESHAPE)
def _reshape(grad: Value, result: Value, x: Value) -> One:
    return (p.reshape(grad, x.shape),)


@rule(Op.PERMUTE)
def _permute(grad: Value, result: Value, x: Value, order: tuple[int, ...]) -> One:
    return (p.permute(grad, tuple(map(order.index, range(len(order))))),)


@rule(Op.EXPAND)
def _expand(grad: Value, result: Value, x: Value) -> One:
    return (p.sum_to(grad, x.shape),)


@rule(Op.SLICE)
def _slice(grad: Value, result: Value, x: Value, steps: Steps) -> One:
    return (p.pad(grad, steps.axis, steps.start, x.shape[steps.axis], steps.step),)


@rule(Op.PAD)
def _pad(grad: Value, result: Value, x: Value, steps: Steps) -> One:
    axis, start, step, _ = steps
    length = x.shape[axis]
    ends = (start, start + (length - 1) * step)
    before, after = max(-min(ends), 0), max(max(ends) + 1 - grad.shape[axis], 0)
    # Elements that the pad cut off get zeros.
    whole = p.pad(grad, axis, before, before + grad.shape[axis] + after)
    return (p.take_slice(whole, axis, start + before, length, step),)


@rule(Op.AFFINE)
def _affine(grad: Value, result: Value, x: Value, view: Affine) -> One:
    index = p.reshape(p.affine(p.positions(x.shape), view.rows, grad.shape, -1), (grad.size,))
    zeros = constant(0, x.dtype, (x.size,))
    return (p.reshape(p.scatter(zeros, 0, index, p.reshape(grad, index.shape), add=True), x.shape),)


@rule(Op.GATHER)
def _gather(grad: Value, result: Value, x: Value, index: Value, axis: int) -> Two:
    return p.scatter(constant(0, x.dtype, x.shape), axis, index, grad, add=True), None


@rule(Op.SCATTER)
def _scatter(
    grad: Value, result: Value, base: Value, index: Value, source: Value, how: Scattering
) -> Three:
    picked = p.gather(grad, how.axis, index)
    if not how.add and base.record:
        zeros = constant(0, grad.dtype, index.shape)
        grad = p.scatter(grad, how.axis, index, zeros, add=False, unique=how.unique)
    return grad, None, picked


@rule(Op.REDUCE)
def _reduce(grad: Value, result: Value, x: Value, reduction: Reduction) -> One:
    op, axes, _ = reduction
    if op is Op.ADD:
        return (p.expand(grad, x.shape),)
    if op is Op.MUL:
        return (grad * _product_of_others(x, axes),)
    attains = (x.equals(result) | x.differs(x)).cast(x.dtype)
    return (attains * (flat(grad, result) / p.reduce(Op.ADD, attains, axes)),)


def _product_of_others(x: Value, axes: tuple[int, ...]) -> Value:
    """Multiply what lies before and after each element; dividing would fail at zeros."""
    others = constant(1, x.dtype)
    for axis in axes:
        length = x.shape[axis]
        before = p.pad(p.scan(Op.MUL, x, axis), axis, 1, length, padding=1)
        after = _flip(p.pad(p.scan(Op.MUL, _flip(x, axis), axis), axis, 1, length, padding=1), axis)
        others, x = others * before * after, p.reduce(Op.MUL, x, [axis])
    return others


@rule(Op.SCAN)
def _scan(grad: Value, result: Value, x: Value, reduction: Reduction) -> One:
    op, (axis,), _ = reduction
    length = x.shape[axis]
    if op is Op.ADD:
        return (_flip(p.scan(Op.ADD, _flip(grad, axis), axis), axis),)
    if op is Op.MUL:
        # Solves total[i] = grad[i] + x[i + 1] * total[i + 1] by doubling, with no division.
        total, factor, place = grad, p.pad(x, axis, -1, length), p.iota(x.shape, axis)
        for distance in (1 << level for level in range((length - 1).bit_length())):
            # Past the end, an infinite factor would meet a zero.
            reaching = select(place < scalar(length - distance, place.dtype), factor, 0)
            total = total + reaching * p.pad(total, axis, -distance, length)
            factor = factor * p.pad(factor, axis, -distance, length)
        return (total * p.pad(result, axis, 1, length, padding=1),)
    place = p.iota(x.shape, axis)
    latest = p.scan(Op.MAX, select(binary(Op.EQUAL, x, result) | x.differs(x), place, 0), axis)
    return (p.scatter(constant(0, x.dtype, x.shape), axis, latest, grad, add=True),)


def _flip(x: Value, axis: int) -> Value:
    return p.take_slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


@rule(Op.CONTRACT)
def _contract(grad: Value, result: Value, left: Value, right: Value, reduction: Reduction) -> Two:
    def toward(operand: Value, other: Value) -> Value | None:
        if operand.record is None:
            return None
        axes = [axis for axis, size in enumerate(operand.shape) if size == 1]
        return p.expand(p.contract(grad, other, axes), operand.shape)

    # The second operand is usually a weight: its gradient first frees the activation sooner.
    toward_right = toward(right, left)
    return toward(left, right), toward_right


# These need no values, so a graph made of them alone can be differentiated any number of times.
LINEAR_RULES = frozenset(
    RULES[op]
    for op in (Op.IDENTITY, Op.CAST, Op.NEG, Op.ADD, Op.SUB, Op.RESHAPE, Op.PERMUTE, Op.EXPAND)
) | {_slice, _pad, p.narrow_slice_gradient}

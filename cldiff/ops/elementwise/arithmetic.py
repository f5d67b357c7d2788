"""Arithmetic on two or three operands, which broadcast and may be numbers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import Number
from cldiff.ops.arguments import Operand, as_value, dtype_of_number, promote, wrap_like
from cldiff.ops.casting import follows_autocast
from cldiff.ops.elementwise.unary import flat_gradient, logistic, refuse_bool
from cldiff.ops.widening import rounds_once
from cldiff.runtime.faults import Fault
from cldiff.tape.primitives import require
from cldiff.tape.value import Value, binary, constant, scalar, select, with_rule
from cldiff.tensors.core import TensorCore, unwrap, wrap
from cldiff.tensors.live import current

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def _times(left: Value, right: Value) -> Value:
    return binary(Op.AND if left.dtype is dtypes.bool_ else Op.MUL, left, right)


def scaled(operation: str, x: Value, factor: Number) -> Value:
    """Return `x` times a user's number, which must not be of a higher kind."""
    if type(factor) is int and factor == 1:
        return x
    if not x.dtype.is_floating_point:
        kind = factor.dtype if isinstance(factor, TensorCore) else dtype_of_number(factor)
        if kind.is_floating_point:
            raise RuntimeError(
                f"{operation}: for integral tensors, the factor must not be a floating point number"
            )
    return _times(x, as_value(factor, x.dtype))


def _with_scaled(operation: str, op: Op, left: Value, right: Value, factor: Number) -> Value:
    if type(factor) is int and factor == 1:
        return binary(op, left, right)
    wide = left.dtype.wide
    return binary(op, left.cast(wide), scaled(operation, right.cast(wide), factor)).cast(left.dtype)


def of_floats(op: Op, tensor: Tensor, other: object, reflected: bool) -> Tensor | None:
    """Return `tensor op other` by a short way, if it needs no promotion and no strides."""
    dtype = tensor._storage.value.dtype
    if tensor._strides or not (dtype is dtypes.float32 or dtype is dtypes.float64):
        return None
    if type(other) is float or type(other) is int:
        right = scalar(other, dtype)
    elif (
        isinstance(other, TensorCore) and other._storage.value.dtype is dtype and not other._strides
    ):
        right = unwrap(other)
    else:
        return None
    left = unwrap(tensor)
    return wrap(binary(op, right, left) if reflected else binary(op, left, right))


def add(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """Return `input + alpha * other`."""
    left, right = promote(input, other)
    op = Op.OR if left.dtype is dtypes.bool_ else Op.ADD
    return wrap_like(_with_scaled("add", op, left, right, alpha), input, other)


def sub(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """Return `input - alpha * other`."""
    left, right = promote(input, other)
    for operand in (input, other):
        if type(operand) is bool or getattr(operand, "dtype", None) is dtypes.bool_:
            raise NotImplementedError(
                "sub: subtraction with a bool operand is not supported; to invert a mask use `~`"
            )
    return wrap_like(_with_scaled("sub", Op.SUB, left, right, alpha), input, other)


def rsub(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    """Return `other - alpha * input`."""
    return sub(other, input, alpha=alpha)


def mul(input: Operand, other: Operand) -> Tensor:
    """Return `input * other`."""
    return wrap_like(_times(*promote(input, other)), input, other)


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """Return `input / other`, rounded if `rounding_mode` is "floor" or "trunc"."""
    if rounding_mode is None:
        return wrap_like(binary(Op.DIV, *promote(input, other, to_float=True)), input, other)
    if rounding_mode not in ("floor", "trunc"):
        raise RuntimeError(
            f"div: expected rounding_mode to be None, 'trunc' or 'floor', not {rounding_mode!r}"
        )
    left, right = promote(input, other)
    if rounding_mode == "floor":
        quotient = _divide_downward(left, right)
    else:
        quotient, _ = _divide_toward_zero("div", left, right)
    return wrap_like(with_rule(quotient, flat_gradient, left, right), input, other)


def true_divide(input: Operand, other: Operand) -> Tensor:
    """Return `input / other`."""
    return div(input, other)


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """Return `input / other`, rounded down."""
    return div(input, other, rounding_mode="floor")


def fmod(input: Operand, other: Operand) -> Tensor:
    """Return the remainder that has the sign of `input`."""
    return wrap_like(_divide_toward_zero("fmod", *promote(input, other))[1], input, other)


@rounds_once
def remainder(input: Operand, other: Operand) -> Tensor:
    """Return the remainder that has the sign of `other`, as Python's `%` does."""
    left, right = promote(input, other)
    _, rest = _divide_toward_zero("remainder", left, right)
    result = select(_overshoots(rest, right), rest + right, rest)
    return wrap_like(with_rule(result, _remainder_gradient, left, right), input, other)


def _remainder_gradient(
    grad: Value, result: Value, left: Value, right: Value
) -> tuple[Value, Value]:
    return grad, -grad * _divide_downward(left, right)


def _divide_downward(left: Value, right: Value) -> Value:
    if left.dtype.is_half:
        return _divide_downward(left.cast(dtypes.float32), right.cast(dtypes.float32)).cast(
            left.dtype
        )
    quotient, rest = _divide_toward_zero("div", left, right)
    if left.dtype.is_floating_point:
        # The rounded quotient can reach a whole number that the exact one falls short of.
        exact = ((left - rest) / right).apply(Op.RINT)
        quotient = select(right.equals(0) | exact.equals(0), quotient, exact)
    return select(_overshoots(rest, right), quotient - 1, quotient)


def _divide_toward_zero(operation: str, left: Value, right: Value) -> tuple[Value, Value]:
    """Return C's quotient and remainder, with no integer division that could trap."""
    if refuse_bool(operation, left).dtype.is_floating_point:
        return (left / right).apply(Op.TRUNC), binary(Op.FMOD, left, right)
    if right.op is Op.SCALAR and right.arg is None and right.data == 0:
        raise Fault.ZERO_DIVISION.error()
    divisor = select(require(right.differs(0), Fault.ZERO_DIVISION), right, 1)
    if left.dtype.is_signed:
        negates = divisor.equals(-1)
        left, divisor = select(negates, -left, left), select(negates, 1, divisor)
    return left / divisor, binary(Op.FMOD, left, divisor)


def _overshoots(rest: Value, divisor: Value) -> Value:
    """Return where rounding toward zero has rounded a quotient up."""
    return ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))


def whole_power(x: Value, exponent: int) -> Value:
    """Return a value to a fixed power that is not negative, by multiplying."""
    if exponent == 0:
        return with_rule(constant(1, x.dtype, x.shape), flat_gradient, x)
    if exponent == 1:
        return x
    half = whole_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


# These are many times quicker than the general power.
_PLAIN_POWERS: dict[float, Callable[[Value], Value]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: x.apply(Op.SQRT),
    -0.5: lambda x: 1 / x.apply(Op.SQRT),
    -1: lambda x: 1 / x,
    -2: lambda x: whole_power(1 / x, 2),
    4: lambda x: whole_power(x, 4),
    1: lambda x: x.apply(Op.IDENTITY),
}
_PLAIN_EXPONENTS = tuple(_PLAIN_POWERS)


def power(x: Value, exponent: Number) -> Value:
    """Return a floating value to the power of a user's number."""
    # Comparing, unlike hashing, lets an exponent that is not plain change without a new capture.
    if exponent in _PLAIN_EXPONENTS:
        return _PLAIN_POWERS[current(exponent)](x)
    return x.power(as_value(exponent, x.dtype))


def _integer_power(base: Value, exponent: Value) -> Value:
    result, factor = constant(1, base.dtype), base
    for bit in range(8 * base.dtype.itemsize - base.dtype.is_signed):
        result = select((exponent & (1 << bit)).differs(0), result * factor, result)
        factor = factor * factor
    return select((exponent < 0) & abs(base).differs(1), 0, result)


@follows_autocast
@rounds_once
def pow(input: Operand, exponent: Operand) -> Tensor:
    """Return `input` to the power of `exponent`."""
    base, times = promote(input, exponent)
    if isinstance(exponent, TensorCore):
        floats = refuse_bool("pow", base).dtype.is_floating_point
        result = base.power(times) if floats else _integer_power(base, times)
    elif base.dtype.is_floating_point:
        result = power(base, exponent)
    elif exponent < 0:
        raise RuntimeError("pow: integers to negative integer powers are not allowed")
    else:
        result = whole_power(base, int(exponent))
    return wrap_like(result, input, exponent)


def float_power(input: Operand, exponent: Operand) -> Tensor:
    """Return `input` to the power of `exponent`, in float64."""
    base, times = (as_value(operand, dtypes.float64) for operand in (input, exponent))
    return wrap_like(base.power(times), input, exponent)


@rounds_once
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """Return `input + value * tensor1 * tensor2`."""
    base, left, right = promote(input, tensor1, tensor2)
    return wrap_like(
        base + refuse_bool("addcmul", left) * as_value(value, base.dtype) * right, input
    )


@rounds_once
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Number = 1) -> Tensor:
    """Return `input + value * tensor1 / tensor2`."""
    base, left, right = promote(input, tensor1, tensor2)
    if not (tensor1.dtype.is_floating_point or tensor2.dtype.is_floating_point):
        raise RuntimeError("addcdiv: integer division is not supported; use div")
    return wrap_like(base + scaled("addcdiv", left, value) / right, input)


@rounds_once
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """Return `input + weight * (end - input)`, exactly `end` where the weight is 1."""
    if end.dtype is not input.dtype or not input.dtype.is_floating_point:
        raise RuntimeError(
            f"lerp: expected two tensors of one floating dtype, not {input.dtype} and {end.dtype}"
        )
    start, stop, share = (as_value(operand, input.dtype) for operand in (input, end, weight))
    span = stop - start
    result = select(abs(share) < 0.5, start + share * span, stop - span * (1 - share))
    return wrap_like(result, input, end)


def atan2(input: Tensor, other: Tensor) -> Tensor:
    """Return the angle of the point whose y is `input` and whose x is `other`."""
    return wrap_like(binary(Op.ATAN2, *promote(input, other, to_float=True)), input, other)


def copysign(input: Tensor, other: Operand) -> Tensor:
    """Return the magnitude of `input` with the sign of `other`."""
    return wrap_like(binary(Op.COPYSIGN, *promote(input, other, to_float=True)), input, other)


@rounds_once
def hypot(input: Tensor, other: Tensor) -> Tensor:
    """Return `sqrt(input**2 + other**2)`, without overflow on the way."""
    left, right = promote(input, other, to_float=True)
    large, small = abs(left).maximum(abs(right)), abs(left).minimum(abs(right))
    ratio = select(large.equals(0), 0, small / large)
    infinite = abs(left).equals(math.inf) | abs(right).equals(math.inf)
    result = select(infinite, math.inf, large * (1 + ratio * ratio).apply(Op.SQRT))
    return wrap_like(with_rule(result, _hypot_gradient, left, right), input, other)


def _hypot_gradient(grad: Value, result: Value, left: Value, right: Value) -> tuple[Value, Value]:
    return grad * (left / result), grad * (right / result)


@rounds_once
def logaddexp(input: Tensor, other: Tensor) -> Tensor:
    """Return `log(exp(input) + exp(other))`, without overflow on the way."""
    left, right = promote(input, other, to_float=True)
    result = with_rule(log_of_sum(left, right), _logaddexp_gradient, left, right)
    return wrap_like(result, input, other)


def log_of_sum(left: Value, right: Value) -> Value:
    """Return the formula of `logaddexp`, which needs a gradient rule."""
    # Equal infinities have no difference.
    gap = select(left.equals(right), 0, abs(left - right))
    return left.maximum(right) + (-gap).apply(Op.EXP).apply(Op.LOG1P)


def _logaddexp_gradient(
    grad: Value, result: Value, left: Value, right: Value
) -> tuple[Value, Value]:
    return grad * logistic(left - right), grad * logistic(right - left)


@rounds_once
def logaddexp2(input: Tensor, other: Tensor) -> Tensor:
    """Return `log2(2 ** input + 2 ** other)`, without overflow on the way."""
    left, right = promote(input, other, to_float=True)
    gap = select(left.equals(right), 0, abs(left - right))
    result = left.maximum(right) + (-gap).apply(Op.EXP2).apply(Op.LOG1P) / math.log(2)
    return wrap_like(with_rule(result, _logaddexp2_gradient, left, right), input, other)


def _logaddexp2_gradient(
    grad: Value, result: Value, left: Value, right: Value
) -> tuple[Value, Value]:
    return _logaddexp_gradient(grad, result, left * math.log(2), right * math.log(2))


@rounds_once
def xlogy(input: Operand, other: Operand) -> Tensor:
    """Return `input * log(other)`, and zero where `input` is zero."""
    x, y = promote(input, other, to_float=True)
    result = select(x.equals(0) & y.equals(y), 0, x * y.apply(Op.LOG))
    return wrap_like(with_rule(result, _xlogy_gradient, x, y), input, other)


def _xlogy_gradient(grad: Value, result: Value, x: Value, y: Value) -> tuple[Value, Value]:
    return select(x.equals(0) & (y <= 0), 0, grad * y.apply(Op.LOG)), grad * x / y

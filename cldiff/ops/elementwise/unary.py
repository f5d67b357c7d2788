"""Functions of one element: exponential, trigonometric, rounding and sign."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.ops.arguments import floating, require_tensor, wrap_like
from cldiff.ops.casting import follows_autocast, with_casts
from cldiff.ops.special.formulas import sine_over_angle
from cldiff.ops.widening import rounds_once
from cldiff.tape import primitives
from cldiff.tape.value import Value, binary, constant, mode, select, with_rule
from cldiff.tensors.core import unwrap
from cldiff.tensors.fusing import one_node
from cldiff.tensors.live import number_value

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def _on_tensors(
    formula: Callable[[Value], Value], *, to_float: bool = False
) -> Callable[[Tensor], Tensor]:
    """Return the operation that applies a formula, under the formula's name and docstring."""
    name = formula.__name__

    def operation(input: Tensor) -> Tensor:
        if mode.autocast:
            return with_casts(name, operation, input)
        require_tensor(name, input)
        x = unwrap(input)
        if not to_float:
            return wrap_like(formula(x), input)
        dtype = floating(x.dtype)
        result = formula(x.cast(dtype.wide))
        is_widened = dtype.is_half and result.dtype.is_floating_point
        return wrap_like(result.cast(dtype) if is_widened else result, input)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = formula.__doc__
    return operation


def _in_floats(formula: Callable[[Value], Value]) -> Callable[[Tensor], Tensor]:
    return _on_tensors(formula, to_float=True)


def _primitive(op: Op, meaning: str) -> Callable[[Tensor], Tensor]:
    def formula(x: Value) -> Value:
        return x.apply(op)

    formula.__name__, formula.__doc__ = op.name.lower(), f"Return {meaning} each element."
    return _in_floats(formula)


def refuse_bool(operation: str, x: Value) -> Value:
    """Return `x`, unless it is a mask."""
    if x.dtype is dtypes.bool_:
        raise NotImplementedError(f"{operation}: not implemented for bool tensors")
    return x


sqrt = _primitive(Op.SQRT, "the square root of")
exp = _primitive(Op.EXP, "e to the power of")
exp2 = _primitive(Op.EXP2, "2 to the power of")
expm1 = _primitive(Op.EXPM1, "`exp(x) - 1`, accurate near zero, for")
log = _primitive(Op.LOG, "the natural logarithm of")
log2 = _primitive(Op.LOG2, "the logarithm to base 2 of")
log10 = _primitive(Op.LOG10, "the logarithm to base 10 of")
log1p = _primitive(Op.LOG1P, "`log(1 + x)`, accurate near zero, for")
sin = _primitive(Op.SIN, "the sine of")
cos = _primitive(Op.COS, "the cosine of")
tan = _primitive(Op.TAN, "the tangent of")
asin = _primitive(Op.ASIN, "the inverse sine of")
acos = _primitive(Op.ACOS, "the inverse cosine of")
atan = _primitive(Op.ATAN, "the inverse tangent of")
sinh = _primitive(Op.SINH, "the hyperbolic sine of")
cosh = _primitive(Op.COSH, "the hyperbolic cosine of")
tanh = _primitive(Op.TANH, "the hyperbolic tangent of")
asinh = _primitive(Op.ASINH, "the inverse hyperbolic sine of")
acosh = _primitive(Op.ACOSH, "the inverse hyperbolic cosine of")
atanh = _primitive(Op.ATANH, "the inverse hyperbolic tangent of")
erf = _primitive(Op.ERF, "the error function of")
erfc = _primitive(Op.ERFC, "the complementary error function of")


@_in_floats
@follows_autocast
def rsqrt(x: Value) -> Value:
    """Return one over the square root of each element."""
    return 1 / x.apply(Op.SQRT)


@_in_floats
@follows_autocast
def reciprocal(x: Value) -> Value:
    """Return one over each element."""
    return 1 / x


def logistic(x: Value) -> Value:
    """Return the sigmoid of a value. Its gradient uses only the result, so it cannot overflow."""
    return with_rule(1 / (1 + (-x).apply(Op.EXP)), _logistic_gradient, x)


_traced_logistic = one_node(logistic)


def _logistic_gradient(grad: Value, result: Value, x: Value) -> tuple[Value]:
    return (grad * (1 - result) * result,)


@_in_floats
def sigmoid(x: Value) -> Value:
    """Return `1 / (1 + exp(-x))` for each element."""
    return with_rule(_traced_logistic(x.detached()), _logistic_gradient, x)


@rounds_once
def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """Return the inverse of `sigmoid`, after clamping to `[eps, 1 - eps]` if `eps` is given."""
    require_tensor("logit", input)
    x = unwrap(input).cast(floating(input.dtype))
    if eps is not None:
        low = number_value(eps, x.dtype)
        x = select(x < low, low, select(x > 1 - low, 1 - low, x))
    return wrap_like(with_rule((x / (1 - x)).apply(Op.LOG), _logit_gradient, x), input)


def _logit_gradient(grad: Value, result: Value, x: Value) -> tuple[Value]:
    return (select((x < 0) | (x > 1), math.nan, grad / (x * (1 - x))),)


@_in_floats
def sinc(x: Value) -> Value:
    """Return `sin(pi x) / (pi x)` for each element, and 1 at zero."""
    is_small = abs(x) < 0.25
    far = select(is_small, 1, x)
    # Whole turns are dropped first, since multiplying by pi would round what is left.
    sine = ((far - (far * 0.5).apply(Op.RINT) * 2) * math.pi).apply(Op.SIN)
    return select(is_small, sine_over_angle(select(is_small, x, 0) * math.pi), sine / math.pi / far)


@_in_floats
def deg2rad(x: Value) -> Value:
    """Convert degrees to radians."""
    return x * (math.pi / 180)


@_in_floats
def rad2deg(x: Value) -> Value:
    """Convert radians to degrees."""
    return x * (180 / math.pi)


@_on_tensors
def neg(x: Value) -> Value:
    """Return the negative of each element."""
    return -refuse_bool("neg", x)


def positive(input: Tensor) -> Tensor:
    """Return the tensor itself."""
    require_tensor("positive", input)
    refuse_bool("positive", unwrap(input))
    return input


@_on_tensors
def absolute(x: Value) -> Value:
    """Return the magnitude of each element."""
    return abs(refuse_bool("abs", x))


@_on_tensors
def square(x: Value) -> Value:
    """Return the square of each element."""
    x = x.cast(dtypes.int64) if x.dtype is dtypes.bool_ else x
    return x * x


@_on_tensors
def sign(x: Value) -> Value:
    """Return -1, 0 or 1 for each element."""
    return x if x.dtype is dtypes.bool_ else with_rule(primitives.sign(x), flat_gradient, x)


def flat_gradient(grad: Value, result: Value, *inputs: Value) -> list[Value]:
    """Return the gradient of a function that only jumps."""
    return [constant(0, x.dtype, x.shape) for x in inputs]


@_in_floats
def signbit(x: Value) -> Value:
    """Return whether each element is negative, counting -0.0."""
    return binary(Op.COPYSIGN, constant(1, x.dtype), x) < 0


def _whole(operation: str, op: Op, x: Value) -> Value:
    return x.apply(op) if x.dtype.is_floating_point else refuse_bool(operation, x)


@_on_tensors
def floor(x: Value) -> Value:
    """Round each element down."""
    return _whole("floor", Op.FLOOR, x)


@_on_tensors
def ceil(x: Value) -> Value:
    """Round each element up."""
    return _whole("ceil", Op.CEIL, x)


@_on_tensors
def trunc(x: Value) -> Value:
    """Round each element toward zero."""
    return _whole("trunc", Op.TRUNC, x)


@_on_tensors
def frac(x: Value) -> Value:
    """Return what `trunc` drops."""
    if not x.dtype.is_floating_point:
        raise NotImplementedError(f"frac: not implemented for {x.dtype.name} tensors")
    return x - x.apply(Op.TRUNC)


@rounds_once
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round each element to a number of decimal places; halves go to the even neighbour."""
    require_tensor("round", input)
    x, decimals = unwrap(input), operator.index(decimals)
    if not decimals:
        return wrap_like(_whole("round", Op.RINT, x), input)
    if not x.dtype.is_floating_point:
        raise NotImplementedError(f"round: decimals is not implemented for {x.dtype.name} tensors")
    scale = number_value(10.0 ** abs(decimals), x.dtype)
    if decimals > 0:
        return wrap_like((x * scale).apply(Op.RINT) / scale, input)
    return wrap_like((x / scale).apply(Op.RINT) * scale, input)


@_on_tensors
def isnan(x: Value) -> Value:
    """Return whether each element is NaN."""
    return x.differs(x)


@_in_floats
def isinf(x: Value) -> Value:
    """Return whether each element is infinite."""
    return abs(x).equals(math.inf)


@_in_floats
def isposinf(x: Value) -> Value:
    """Return whether each element is positive infinity."""
    return x.equals(math.inf)


@_in_floats
def isneginf(x: Value) -> Value:
    """Return whether each element is negative infinity."""
    return x.equals(-math.inf)


@_in_floats
def isfinite(x: Value) -> Value:
    """Return whether each element is neither infinite nor NaN."""
    return abs(x) < math.inf

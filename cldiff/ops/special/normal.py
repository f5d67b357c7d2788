"""The normal distribution's integral, and the error function's relatives and inverse."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from cldiff.builder.ops import Op
from cldiff.ops.casting import follows_autocast
from cldiff.ops.special.formulas import by_precision, evaluate, exp, log, sqrt
from cldiff.tape.value import Value, binary, select, with_rule
from cldiff.tensors.fusing import one_node

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

_ROOT_PI, _ROOT_HALF = math.sqrt(math.pi), math.sqrt(0.5)
_FRACTION_TERMS = 14
_WINITZKI = 0.147


def erfcx(input: Tensor) -> Tensor:
    """Return `exp(x ** 2) * erfc(x)`, which does not underflow."""
    return evaluate("erfcx", _erfcx, input)


@follows_autocast
def erfinv(input: Tensor) -> Tensor:
    """Return the inverse of `erf`."""
    return evaluate("erfinv", _erfinv, input)


def ndtr(input: Tensor) -> Tensor:
    """Return the standard normal distribution's probability below each element."""
    return evaluate("ndtr", _ndtr, input)


def log_ndtr(input: Tensor) -> Tensor:
    """Return the logarithm of `ndtr`, accurate in both tails."""
    return evaluate("log_ndtr", _log_ndtr, input)


def ndtri(input: Tensor) -> Tensor:
    """Return the inverse of `ndtr`: the standard normal distribution's quantiles."""
    return evaluate("ndtri", _ndtri, input)


@one_node
def _erfcx(x: Value) -> Value:
    """Far out, use Laplace's continued fraction, whose derivatives do not cancel."""
    start = by_precision(x, 2.5, 8.0)
    is_far = x > start
    fraction = far = select(is_far, x, start)
    for term in range(_FRACTION_TERMS, 0, -1):
        fraction = far + term / 2 / fraction
    return select(is_far, 1 / _ROOT_PI / fraction, _near_erfcx(select(is_far, 0, x)))


def _near_erfcx(x: Value) -> Value:
    # The square of so few bits is exact, and the exponential would magnify its rounding.
    coarse = (x.maximum(-32) * 64).apply(Op.TRUNC) / 64
    result = exp(coarse * coarse) * (exp((x - coarse) * (x + coarse)) * x.apply(Op.ERFC))
    return with_rule(result, _near_erfcx_gradient, x)


def _near_erfcx_gradient(grad: Value, result: Value, x: Value) -> tuple[Value]:
    return (grad * 2 * (x * result - 1 / _ROOT_PI),)


def _ndtr(x: Value) -> Value:
    return (x * -_ROOT_HALF).apply(Op.ERFC) * 0.5


@one_node
def _log_ndtr(x: Value) -> Value:
    lower = log(_erfcx(x * -_ROOT_HALF) * 0.5) - x * 0.5 * x
    result = select(x < 0, lower, (-_ndtr(-x)).apply(Op.LOG1P))
    return with_rule(result, _log_ndtr_gradient, x)


def _log_ndtr_gradient(grad: Value, result: Value, x: Value) -> tuple[Value]:
    below, above = select(x < 0, x, 0), select(x < 0, 0, x)
    lower = 2 / _erfcx(below * -_ROOT_HALF)
    upper = exp(above * -0.5 * above) / _ndtr(above)
    return (grad * (select(x < 0, lower, upper) * (_ROOT_HALF / _ROOT_PI)),)


@one_node
def _erfinv(y: Value) -> Value:
    result = binary(Op.COPYSIGN, _inverse(abs(y), 1 - abs(y)), y)
    return with_rule(result, _erfinv_gradient, y)


def _erfinv_gradient(grad: Value, result: Value, y: Value) -> tuple[Value]:
    return (grad * exp(result * result) * (_ROOT_PI / 2),)


@one_node
def _ndtri(p: Value) -> Value:
    size = _inverse(abs(2 * p - 1), 2 * p.minimum(1 - p)) * math.sqrt(2)
    return with_rule(select(p < 0.5, -size, size), _ndtri_gradient, p)


def _ndtri_gradient(grad: Value, result: Value, p: Value) -> tuple[Value]:
    return (grad * exp(result * result * 0.5) * math.sqrt(2 * math.pi),)


def _inverse(inside: Value, outside: Value) -> Value:
    """Return the point whose `erf` and `erfc` are given. The smaller of the two is trusted.

    Winitzki's approximation has nearly three digits, and each of Halley's steps on the logarithm
    of `erfc` triples them.
    """
    log_outside = log(outside)
    logarithm = log_outside + log(1 + inside)
    middle = 2 / (math.pi * _WINITZKI) + logarithm / 2
    x = sqrt(sqrt(middle * middle - logarithm / _WINITZKI) - middle)
    x = select(inside < 0.25, inside * (_ROOT_PI / 2) * (1 + inside * inside * (math.pi / 12)), x)
    for _ in range(by_precision(x, 1, 2)):
        scaled = _erfcx(x)
        central = ((inside - x.apply(Op.ERF)) / outside).apply(Op.LOG1P)
        excess = select(inside < 0.5, central, log(scaled) - x * x - log_outside)
        slope = 2 / _ROOT_PI / scaled
        x = x + excess / (slope + excess * (slope / 2 - x))
    return select(outside.equals(0), math.inf, x)

"""The gamma function's logarithm and its derivatives, and the zeta function."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.ops.arguments import Operand, require_tensor
from cldiff.ops.elementwise.arithmetic import whole_power
from cldiff.ops.special.formulas import (
    at_each_point,
    by_precision,
    evaluate,
    is_whole,
    log,
    points,
    polynomial,
    refuse_gradient,
    sum_over_points,
)
from cldiff.tape.value import Value, select, with_rule
from cldiff.tensors.fusing import one_node

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

# The Bernoulli numbers B(2), B(4) and so on.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def lgamma(input: Tensor) -> Tensor:
    """Return the logarithm of the gamma function's magnitude."""
    return evaluate("lgamma", _lgamma, input)


def digamma(input: Tensor) -> Tensor:
    """Return the derivative of `lgamma`."""
    return evaluate("digamma", _polygamma, input, order=0)


def polygamma(n: int, input: Tensor) -> Tensor:
    """Return the `n`th derivative of `digamma`."""
    if (order := operator.index(n)) < 0:
        raise RuntimeError(f"polygamma: n must not be negative, but is {order}")
    return evaluate("polygamma", _polygamma, input, order=order)


def mvlgamma(input: Tensor, p: int) -> Tensor:
    """Return the logarithm of the multivariate gamma function of dimension `p`."""
    require_tensor("mvlgamma", input)
    if (count := operator.index(p)) < 1:
        raise RuntimeError(f"mvlgamma: p must be at least 1, but is {count}")
    if input.dtype is dtypes.bool_:
        raise RuntimeError("mvlgamma: not implemented for bool tensors")
    return evaluate("mvlgamma", _mvlgamma, input, count=count).contiguous()


def zeta(input: Operand, other: Operand) -> Tensor:
    """Return the sum of `(other + k) ** -input` over all whole `k` from 0: Hurwitz's function."""
    return evaluate("zeta", _zeta, input, other)


def asymptotic_series(x: Value) -> tuple[int, tuple[float, ...]]:
    """Return from where series in Bernoulli's numbers are exact to rounding, and the numbers."""
    return by_precision(x, (5, _BERNOULLI[:4]), (10, _BERNOULLI))


def _total(terms: Iterable[Value]) -> Value:
    return functools.reduce(operator.add, terms)


def _lgamma(x: Value) -> Value:
    return with_rule(x.apply(Op.LGAMMA), _lgamma_gradient, x)


def _lgamma_gradient(grad: Value, result: Value, x: Value) -> tuple[Value]:
    return (grad * _polygamma(x, order=0),)


@one_node
def _mvlgamma(x: Value, *, count: int) -> Value:
    total = _total(_lgamma(x - step / 2) for step in range(count))
    return total + count * (count - 1) * math.log(math.pi) / 4


@one_node
def _polygamma(x: Value, *, order: int) -> Value:
    """Reflect a negative operand: the two sides differ by a derivative of the cotangent."""
    mirrored = select(x < 0, 1 - x, x)
    right = _positive_polygamma(mirrored, order) if order else _positive_digamma(mirrored)
    left = (-right if order % 2 else right) - _cotangent_derivative(x, order)
    if order:
        pole = math.inf if order % 2 else -math.inf
        result = select(x <= 0, select(is_whole(x), pole, left), right)
    else:
        result = select(x < 0, select(is_whole(x), math.nan, left), right)
    return with_rule(result, _polygamma_gradient, x, arg=order + 1)


def _polygamma_gradient(grad: Value, result: Value, x: Value, order: int) -> tuple[Value]:
    return (grad * _polygamma(x, order=order),)


def _positive_digamma(x: Value) -> Value:
    shift, numbers = asymptotic_series(x)
    inverse = 1 / (x + shift)
    series = polynomial(inverse * inverse, tuple(b / (2 * k) for k, b in enumerate(numbers, 1)))
    steps = _total(1 / (x + step) for step in range(shift - 1, 0, -1))
    return log(x + shift) - inverse * (0.5 + inverse * series) - steps - 1 / x


def _positive_polygamma(x: Value, order: int) -> Value:
    # With a root of the factorial inside each power, neither is out of range by itself.
    root = math.exp(math.lgamma(order + 1) / (order + 1))
    shift, numbers = asymptotic_series(x)
    scaled = root / (x + shift)
    weights = tuple(
        b * math.comb(order + 2 * k - 1, order) / (2 * k * root ** (2 * k))
        for k, b in enumerate(numbers, 1)
    )
    series = scaled * (0.5 + scaled * root * polynomial(scaled * scaled, weights))
    tail = whole_power(scaled, order) * (root / order + series)
    steps = (whole_power(root / (x + step), order + 1) for step in reversed(range(shift)))
    total = _total([tail, *steps])
    return total if order % 2 else -total


def _cotangent_derivative(x: Value, order: int) -> Value:
    """Return a derivative of `pi * cot(pi * x)`, which is a polynomial in the cotangent."""
    fraction = x - x.apply(Op.RINT)
    is_near_pole = abs(fraction) < 0.25
    # The angle is measured from the nearest pole or zero, so that it is exact there.
    angle = select(is_near_pole, fraction, select(fraction < 0, -0.5 - fraction, 0.5 - fraction))
    tangent = (angle * math.pi).apply(Op.TAN)
    cotangent = select(is_near_pole, 1 / tangent, tangent)
    terms = [0.0, math.pi]
    for _ in range(order):
        slopes = [power * term for power, term in enumerate(terms)][1:]
        terms = [-math.pi * (a + b) for a, b in zip([*slopes, 0, 0], [0, 0, *slopes], strict=True)]
    even = polynomial(cotangent * cotangent, tuple(terms[1 - order % 2 :: 2]))
    # At a high order the coefficients overflow, and must not meet a zero.
    return select(cotangent.equals(0), terms[0], even if order % 2 else even * cotangent)


@one_node
def _zeta(s: Value, q: Value) -> Value:
    """Below zero, add the sums that run outward from the origin, less the part beyond `q`."""
    right = _positive_zeta(s, select(q > 0, q, q - q.apply(Op.FLOOR)))
    left = _positive_zeta(s, q.apply(Op.CEIL) - q) - _positive_zeta(s, 1 - q)
    below = select(is_whole(s), right + select(is_whole(s / 2), left, -left), math.nan)
    result = select(q <= 0, select(is_whole(q), math.inf, below), right)
    result = select(s.equals(1), math.inf, select(s < 1, math.nan, result))
    return with_rule(result, _zeta_gradient, s, q)


def _zeta_gradient(grad: Value, result: Value, s: Value, q: Value) -> tuple[None, Value]:
    refuse_gradient("zeta", s)
    return None, -grad * s * _zeta(s + 1, q)


def _positive_zeta(s: Value, q: Value) -> Value:
    """Add the first terms, and the rest by the Euler-Maclaurin formula."""
    shift, numbers = asymptotic_series(q)
    far = q + shift
    inverse, power = 1 / far, far.power(1 - s)
    weights = [b / math.factorial(2 * k) for k, b in enumerate(numbers, 1)]
    series: Value | float = weights.pop()
    for k, weight in reversed(list(enumerate(weights, 1))):
        series = (s + (2 * k - 1)) * (s + 2 * k) * (inverse * inverse) * series + weight
    tail = power * (1 / (s - 1) + inverse * (0.5 + s * inverse * series))
    steps = (at_each_point(q) + points(q, shift)).power(at_each_point(-s))
    return select(power.equals(0), 0, tail) + sum_over_points(steps)

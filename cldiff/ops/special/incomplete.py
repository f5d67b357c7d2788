"""The regularised incomplete gamma functions.

The usual series and continued fractions need more terms as the shape grows. Here the smaller tail
is integrated by one fixed rule, scaled to the integrand's width, so every element costs the same.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from cldiff.builder.ops import Op
from cldiff.ops.arguments import require_tensor
from cldiff.ops.special.formulas import (
    EULER,
    at_each_point,
    by_precision,
    evaluate,
    exp,
    log,
    points,
    polynomial,
    refuse_gradient,
    sqrt,
    sum_over_points,
)
from cldiff.ops.special.gamma import asymptotic_series
from cldiff.tape.value import Value, select, with_rule
from cldiff.tensors.fusing import one_node

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

_SERIES_END = 1.0


def igamma(input: Tensor, other: Tensor) -> Tensor:
    """Return the probability below `other` of the gamma distribution whose shape is `input`."""
    require_tensor("igamma", input, other)
    return evaluate("igamma", _incomplete, input, other, upper=False)


def igammac(input: Tensor, other: Tensor) -> Tensor:
    """Return `1 - igamma(input, other)`, accurate where that is small."""
    require_tensor("igammac", input, other)
    return evaluate("igammac", _incomplete, input, other, upper=True)


@one_node
def _incomplete(a: Value, x: Value, *, upper: bool) -> Value:
    tail = exp(_log_weight(a, x)) * _tail_integral(a, x)
    result = select(x < a, 1 - tail, tail) if upper else select(x < a, tail, 1 - tail)
    result = select(x < _SERIES_END, _near_zero(a, x, upper), result)
    is_none_below, is_all_below = x.equals(0) | a.equals(math.inf), a.equals(0) | x.equals(math.inf)
    result = select(is_none_below, float(upper), select(is_all_below, float(not upper), result))
    is_defined = (a >= 0) & (x >= 0) & ~(is_none_below & is_all_below)
    return with_rule(select(is_defined, result, math.nan), _incomplete_gradient, a, x, arg=upper)


def _incomplete_gradient(
    grad: Value, result: Value, a: Value, x: Value, upper: bool
) -> tuple[None, Value]:
    refuse_gradient("igammac" if upper else "igamma", a)
    return None, (-grad if upper else grad) * _density(a, x)


def _density(a: Value, x: Value) -> Value:
    at_zero = select(a < 1, math.inf, a.equals(1).cast(a.dtype))
    result = select(x.equals(0), at_zero, exp(_log_weight(a, x) - log(x)))
    return with_rule(select(x.equals(math.inf), 0, result), _density_gradient, a, x)


def _density_gradient(grad: Value, result: Value, a: Value, x: Value) -> tuple[None, Value]:
    return None, grad * result * ((a - x - 1) / x)


def _above_tangent(u: Value, grown: Value) -> Value:
    """Return `exp(u) - 1 - u`, given `grown`, which is `exp(u) - 1`."""
    terms = tuple(1 / math.factorial(k) for k in range(2, by_precision(u, 9, 16)))
    return select(abs(u) < 0.5, u * u * polynomial(u, terms), grown - u)


def _log_weight(a: Value, x: Value) -> Value:
    """Return `a * log(x) - x - lgamma(a)`. For a large shape, Stirling's series spares the loss."""
    start, numbers = asymptotic_series(a)
    terms = tuple(b / (2 * k * (2 * k - 1)) for k, b in enumerate(numbers, 1))
    grown = (x - a) / a
    log_ratio = select(grown < -0.5, log(x / a), grown.apply(Op.LOG1P))
    at_peak = log(a / (2 * math.pi)) / 2 - polynomial(1 / (a * a), terms) / a
    large = at_peak - a * _above_tangent(log_ratio, grown)
    return select(a < start, a * log(x) - x - a.apply(Op.LGAMMA), large)


def _tail_integral(a: Value, x: Value) -> Value:
    """Integrate the density away from its peak, over `u = log(t / x)`, in units of the weight.

    The rule is the trapezoidal one, after a double exponential change of variable.
    """
    gap, reach = abs(x - a), 1 / x + sqrt(2 / x)
    # Over this width, the integrand falls by a factor between e and its square.
    width = select(x < a, reach, reach.apply(Op.LOG1P)).minimum(1 / gap)
    count, first, step = by_precision(x, (40, -2.875, 0.15625), (128, -3.625, 0.05859375))
    position = points(x, count) * step + first
    point = exp(position - exp(-position))
    u = at_each_point(select(x < a, -width, width)) * point
    fall = at_each_point(gap) * abs(u) + at_each_point(x) * _above_tangent(u, u.apply(Op.EXPM1))
    terms = exp(-fall) * (point * (1 + exp(-position)))
    return sum_over_points(terms) * width * step


def _near_zero(a: Value, x: Value, upper: bool) -> Value:
    """Sum the alternating power series, apart from its first term, which may be nearly 1."""
    series: Value | float = 0.0
    for k in range(by_precision(x, 10, 18), 0, -1):
        series = x * ((-1) ** k / math.factorial(k) / (a + k) + series)
    # What `1 + a` rounds away is all that a tiny shape has.
    lost = select(a < 1, a - ((1 + a) - 1), 0)
    log_first = a * log(x) - ((1 + a).apply(Op.LGAMMA) - EULER * lost)
    rest = exp(log_first) * a * series
    return -log_first.apply(Op.EXPM1) - rest if upper else exp(log_first) + rest

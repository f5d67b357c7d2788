"""Bessel functions."""

from __future__ import annotations

import itertools
import math
import operator
from typing import TYPE_CHECKING

from cldiff.builder.ops import Op
from cldiff.ops.special.formulas import (
    EULER,
    at_each_point,
    by_precision,
    evaluate,
    exp,
    log,
    points,
    polynomial,
    sine_over_angle,
    sqrt,
    sum_over_points,
)
from cldiff.tape.value import Value, select
from cldiff.tensors.fusing import one_node

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def i0(input: Tensor) -> Tensor:
    """Return the modified Bessel function of the first kind, of order 0."""
    return evaluate("i0", _growing, input, order=0, scaled=False)


def i0e(input: Tensor) -> Tensor:
    """Return `exp(-abs(x)) * i0(x)`, which does not overflow."""
    return evaluate("i0e", _growing, input, order=0, scaled=True)


def i1(input: Tensor) -> Tensor:
    """Return the modified Bessel function of the first kind, of order 1."""
    return evaluate("i1", _growing, input, order=1, scaled=False)


def i1e(input: Tensor) -> Tensor:
    """Return `exp(-abs(x)) * i1(x)`, which does not overflow."""
    return evaluate("i1e", _growing, input, order=1, scaled=True)


def bessel_j0(input: Tensor) -> Tensor:
    """Return the Bessel function of the first kind, of order 0."""
    return evaluate("bessel_j0", _waving, input, order=0, second_kind=False)


def bessel_j1(input: Tensor) -> Tensor:
    """Return the Bessel function of the first kind, of order 1."""
    return evaluate("bessel_j1", _waving, input, order=1, second_kind=False)


def bessel_y0(input: Tensor) -> Tensor:
    """Return the Bessel function of the second kind, of order 0."""
    return evaluate("bessel_y0", _waving, input, order=0, second_kind=True)


def bessel_y1(input: Tensor) -> Tensor:
    """Return the Bessel function of the second kind, of order 1."""
    return evaluate("bessel_y1", _waving, input, order=1, second_kind=True)


def modified_bessel_k0(input: Tensor) -> Tensor:
    """Return the modified Bessel function of the second kind, of order 0."""
    return evaluate("modified_bessel_k0", _decaying, input, order=0, scaled=False)


def scaled_modified_bessel_k0(input: Tensor) -> Tensor:
    """Return `exp(x) * modified_bessel_k0(x)`, which does not underflow."""
    return evaluate("scaled_modified_bessel_k0", _decaying, input, order=0, scaled=True)


def modified_bessel_k1(input: Tensor) -> Tensor:
    """Return the modified Bessel function of the second kind, of order 1."""
    return evaluate("modified_bessel_k1", _decaying, input, order=1, scaled=False)


def scaled_modified_bessel_k1(input: Tensor) -> Tensor:
    """Return `exp(x) * modified_bessel_k1(x)`, which does not underflow."""
    return evaluate("scaled_modified_bessel_k1", _decaying, input, order=1, scaled=True)


def spherical_bessel_j0(input: Tensor) -> Tensor:
    """Return `sin(x) / x`, and 1 at zero."""
    return evaluate("spherical_bessel_j0", _spherical, input)


def _power_series(order: int, count: int) -> tuple[float, ...]:
    """Return the coefficients near zero, in powers of `x * x / 4`."""
    return tuple(1 / (math.factorial(k) * math.factorial(k + order)) for k in range(count))


def _hankel_series(order: int, count: int) -> tuple[float, ...]:
    """Return the coefficients far from zero, in powers of `1 / x`."""
    ratios = (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, count))
    return tuple(itertools.accumulate(ratios, operator.mul, initial=1.0))


@one_node
def _growing(x: Value, *, order: int, scaled: bool) -> Value:
    start, near_terms, far_terms = by_precision(x, (10, 18, 10), (20, 37, 24))
    is_far = abs(x) > start
    near, far = select(is_far, 0, x), select(is_far, abs(x), start)
    inner = polynomial(near * near * 0.25, _power_series(order, near_terms))
    outer = polynomial(1 / far, _hankel_series(order, far_terms)) / sqrt(far)
    outer = outer / math.sqrt(2 * math.pi)
    if scaled:
        inner = inner * exp(-abs(near))
    else:
        # The whole exponential overflows before the result does.
        half = exp(far * 0.5)
        outer = select(far.equals(math.inf), far, outer * half * half)
    if order:
        inner, outer = inner * near * 0.5, select(x < 0, -outer, outer)
    return select(is_far, outer, inner)


@one_node
def _decaying(x: Value, *, order: int, scaled: bool) -> Value:
    is_far = x > 1
    near, far = select(is_far, 1, x), select(is_far, x, 1)
    singular = _logarithmic_series(near, near * near * 0.25, order)
    inner = singular + 1 / near if order else -singular
    weights, ratio = _hankel_rule(far, order)
    root = sqrt(1 + ratio)
    outer = sum_over_points(weights * root if order else weights / root) / sqrt(far)
    outer = outer * math.sqrt(math.pi / 2)
    inner, outer = (inner * exp(near), outer) if scaled else (inner, outer * exp(-far))
    return select(x.equals(0), math.inf, select(is_far, outer, inner))


@one_node
def _waving(x: Value, *, order: int, second_kind: bool) -> Value:
    size = x if second_kind else abs(x)
    is_far = size > 3
    near, far = select(is_far, 1, x), select(is_far, size, 3)
    first, second = _hankel_function(far, order)
    if second_kind:
        inner = _logarithmic_series(near, near * near * -0.25, order)
        inner = (inner - 1 / near if order else inner) * (2 / math.pi)
        return select(x.equals(0), -math.inf, select(is_far, second, inner))
    inner = polynomial(near * near * -0.25, _power_series(order, by_precision(x, 11, 16)))
    if order:
        inner, first = inner * near * 0.5, select(x < 0, -first, first)
    return select(is_far, first, inner)


def _logarithmic_series(x: Value, argument: Value, order: int) -> Value:
    """Return what the functions of the second kind share near zero, apart from a pole."""
    plain = _power_series(order, by_precision(x, 11, 16))
    digammas = [sum(1 / j for j in range(1, k + 1)) - EULER for k in range(len(plain) + 1)]
    weighted = tuple(c * (digammas[k] + digammas[k + order]) / 2 for k, c in enumerate(plain))
    total = (log(x) - math.log(2)) * polynomial(argument, plain) - polynomial(argument, weighted)
    return total * x * 0.5 if order else total


def _hankel_rule(x: Value, order: int) -> tuple[Value, Value]:
    """Return the weights and the `t` of a rule for the mean of `(1 + t) ** (order - 1/2)`.

    This is Hankel's integral: `t` is `v * v / (2 * x)`, and `v` has a Gaussian weight, under which
    the trapezoidal rule converges very quickly.
    """
    count, step = by_precision(x, (12, 0.40625), (32, 0.203125))
    v = (points(x, count) + 0.5) * step
    weights = exp(-v * v) * (2 * step / math.gamma(order + 0.5))
    return weights * v * v if order else weights, v * v * at_each_point(0.5 / x)


def _hankel_function(x: Value, order: int) -> tuple[Value, Value]:
    """Return J and Y, from Hankel's integral with an imaginary `t`."""
    weights, ratio = _hankel_rule(x, order)
    modulus = sqrt(1 + ratio * ratio)
    root = sqrt((modulus + 1) * 0.5)
    if not order:
        weights, ratio = weights / modulus, -ratio
    real, imaginary = sum_over_points(weights * root), sum_over_points(weights * ratio / (2 * root))
    sine, cosine, scale = x.apply(Op.SIN), x.apply(Op.COS), 1 / math.sqrt(math.pi) / sqrt(x)
    # The phase is turned back without subtracting from `x`, which would round.
    along, across = (sine - cosine, -sine - cosine) if order else (sine + cosine, sine - cosine)
    return (real * along - imaginary * across) * scale, (real * across + imaginary * along) * scale


def _spherical(x: Value) -> Value:
    is_small = abs(x) < 1
    far = select(is_small, 1, x)
    quotient = select(abs(x).equals(math.inf), 0, far.apply(Op.SIN) / far)
    return select(is_small, sine_over_angle(select(is_small, x, 0)), quotient)

"""The hyperbolic sine and cosine, and the inverse functions, by way of `exponentials`."""

from __future__ import annotations

import math

from cldiff.builder.exponentials import FORMATS, at_most, exp, expm1, log1p, with_sign_of
from cldiff.builder.ops import Op
from cldiff.builder.terms import Term, apply, fma, select

# Past this, 1 is nothing beside a number's square, which may overflow.
_HUGE = 2.0**60


def sinh(x: Term) -> Term:
    """Return the hyperbolic sine."""
    size, limit = abs(x), FORMATS[x.dtype].expm1_range[1]
    grown = expm1(at_most(size, limit))
    moderate = (grown + grown / (grown + 1.0)) * 0.5
    return with_sign_of(x, select(size > limit, _half_of_exp(size), moderate))


def cosh(x: Term) -> Term:
    """Return the hyperbolic cosine."""
    half = _half_of_exp(abs(x))
    return half + 0.25 / half


def _half_of_exp(x: Term) -> Term:
    """Return `exp(x) / 2`, also where only the half is finite."""
    is_large = x > FORMATS[x.dtype].expm1_range[1]
    power = exp(select(is_large, x - 1.0, x))
    return select(is_large, power * (math.e / 2), power * 0.5)


def asinh(x: Term) -> Term:
    """Return the inverse of `sinh`."""
    size = abs(x)
    excess = size + size * size / (apply(Op.SQRT, fma(size, size, 1.0)) + 1.0)
    return with_sign_of(x, _logarithm(size, excess))


def acosh(x: Term) -> Term:
    """Return the inverse of `cosh`."""
    above = x - 1.0
    excess = above + apply(Op.SQRT, fma(above, above, above + above))
    return select(x < 1.0, math.nan, _logarithm(x, excess))


def _logarithm(x: Term, excess: Term) -> Term:
    """Return `log(1 + excess)`, which for a huge `x` is `log(2 x)`."""
    logarithm = log1p(select(x > _HUGE, x, excess))
    return select(x > _HUGE, logarithm + math.log(2), logarithm)


def atanh(x: Term) -> Term:
    """Return the inverse of `tanh`."""
    size = abs(x)
    return with_sign_of(x, log1p((size + size) / (1.0 - size)) * 0.5)

"""Exponentials, logarithms and their kin, in arithmetic that any device and any width does alike.

The float32 polynomials are minimax fits, and the float64 ones are the plain series.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from cldiff.builder.terms import Term, fma, literal, select
from cldiff.dtypes import DType, float32, float64, int32, int64, uint32, uint64


class Format(NamedTuple):
    """A floating type's layout, and the numbers that depend on its precision."""

    dtype: DType
    signed: DType
    unsigned: DType
    mantissa: int
    bias: int
    # The first has so few digits that its product with an exponent is exact.
    ln2: tuple[float, float]
    expm1_tail: Sequence[float]
    # Outside the first range exp is 0 or infinite. Outside the second, expm1 is -1 or exp.
    exp_range: tuple[float, float]
    expm1_range: tuple[float, float]
    root_of_half_bits: int


FORMATS = {
    float32: Format(
        *(float32, int32, uint32, 23, 127),
        ln2=(0.693145751953125, math.log(2) - 0.693145751953125),
        expm1_tail=(0.00139460352, 0.00836636499, 0.0416662917, 0.16666545, 0.5),
        exp_range=(-104.0, 89.0),
        expm1_range=(-20.0, 80.0),
        root_of_half_bits=0x3F3504F3,
    ),
    float64: Format(
        *(float64, int64, uint64, 52, 1023),
        ln2=(0.6931471803691238, 1.9082149292705877e-10),
        expm1_tail=[1 / math.factorial(power) for power in range(13, 1, -1)],
        exp_range=(-746.0, 710.0),
        expm1_range=(-40.0, 700.0),
        root_of_half_bits=0x3FE6A09E667F3BCD,
    ),
}
_LOG1P_TAIL = (
    *(-0.0786221772, 0.128835782, -0.131286606, 0.1418093),
    *(-0.166245446, 0.200022966, -0.250008106, 0.333333164),
)
_DOUBLED_ATANH_TAIL = [2 / power for power in range(21, 1, -2)]
_ERF_NEAR_ZERO = (
    *(7.88912294e-05, -0.000802084222, 0.00518953567, -0.0268544443),
    *(0.112836003, -0.37612626, 0.128379166),
)
_LOG_ERFC_PAST_ONE = (
    *(0.000166680155, -0.00176051201, 0.00981067773, -0.0414586402),
    *(-0.843127549, -2.63896608, -1.84960556),
)
# Of (1 + 2 x) exp(x^2) erfc(x) - 1, in (x - 2) / (x + 2).
_SCALED_ERFC = (
    *(-0.000400852558, -0.00123078132, 0.00131329813, 0.00863253232, -0.00805955008),
    *(-0.0542045869, 0.164055258, -0.16603139, -0.0927639753, 0.276978403),
)
_ERFC_VANISHES = 10.1


def exp(x: Term) -> Term:
    """Return e to the power `x`."""
    form = FORMATS[x.dtype]
    lowest, highest = form.exp_range
    # Choosing zero is much quicker than underflowing to it.
    vanishes = x < lowest
    bounded = select(vanishes, 0.0, at_most(x, highest))
    exponent, fraction = _reduced(bounded, 2 * form.bias)
    half, rest = factors_of_power(exponent, form)
    return select(vanishes, 0.0, fma(fraction, half, half) * rest)


def factors_of_power(exponent: Term, form: Format) -> tuple[Term, Term]:
    """Return two factors of 2^n, which itself may be out of range. n has twice the bias."""
    half = _power_of_two(exponent >> 1, form)
    return half, ((exponent << form.mantissa) - half.bitcast(form.unsigned)).bitcast(form.dtype)


def expm1(x: Term) -> Term:
    """Return `exp(x) - 1`, with all its digits near zero."""
    lowest, highest = FORMATS[x.dtype].expm1_range
    # Near the overflow threshold 2^n is out of range, and the -1 no longer matters.
    moderate = _expm1_in_range(select(x < lowest, lowest, at_most(x, highest)))
    return select(x > highest, exp(x), select(x.equals(0.0), x, moderate))


def tanh(x: Term) -> Term:
    """Return the hyperbolic tangent."""
    saturated = -FORMATS[x.dtype].expm1_range[0] / 2
    grown = _expm1_in_range(at_most(abs(x), saturated) * 2.0)
    return with_sign_of(x, grown / (grown + 2.0))


def log(x: Term) -> Term:
    """Return the natural logarithm."""
    ln2, ln2_rest = FORMATS[x.dtype].ln2
    exponent, near_zero = taken_apart(x)
    small = fma(near_zero * near_zero, _log1p_tail(near_zero), exponent * ln2_rest)
    return with_special_logarithms(x, fma(exponent, ln2, near_zero + small))


def taken_apart(x: Term) -> tuple[Term, Term]:
    """Return (n, f), where `x` is 2^n (1 + f) and 1 + f is between the roots of 1/2 and 2."""
    dtype, signed, unsigned, mantissa, bias, *_, root = FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - bias)
    bits = select(subnormal, x * 2.0**mantissa, x).bitcast(unsigned)
    shift = (bits - root).bitcast(signed)
    near_zero = ((shift & (1 << mantissa) - 1) + root).bitcast(dtype) - 1.0
    scaled = select(subnormal, literal(mantissa, dtype), 0.0)
    return (shift >> mantissa).cast(int32).cast(dtype) - scaled, near_zero


def with_special_logarithms(x: Term, logarithm: Term) -> Term:
    """Return a logarithm, put right where `x` is not positive and finite."""
    special = select(x.equals(0.0), -math.inf, select(x < 0.0, math.nan, x))
    return select((x > 0.0) & (x < math.inf), logarithm, special)


def log1p(x: Term) -> Term:
    """Return `log(1 + x)`, with all its digits near zero."""
    total = x + 1.0
    lost = (x - (total - 1.0)) / total
    feels_one = total < 2.0 ** (FORMATS[x.dtype].mantissa + 1)
    corrected = log(total) + select((total > 0.0) & feels_one, lost, 0.0)
    return select(x.equals(0.0), x, corrected)


def erf(x: Term) -> Term:
    """Return the error function of a float32."""
    near = fma(x, polynomial(x * x, _ERF_NEAR_ZERO), x)
    log_erfc = polynomial(at_most(abs(x), 4.0) - 1.0, _LOG_ERFC_PAST_ONE)
    exponent, fraction = _reduced(log_erfc)
    far = fma(-_power_of_two(exponent, FORMATS[float32]), fraction + 1.0, 1.0)
    return select(abs(x) >= 1.0, with_sign_of(x, far), near)


def erfc(x: Term) -> Term:
    """Return `1 - erf(x)` of a float32, with all its digits far out."""
    size = at_most(abs(x), _ERFC_VANISHES)
    scaled = polynomial((size - 2.0) / (size + 2.0), _SCALED_ERFC)
    factor = (scaled + 1.0) / fma(size, 2.0, 1.0)
    square = size * size
    # What the square lost to rounding would be many units of its exponential.
    tail = exp(-square) * fma(factor, fma(-size, size, square), factor)
    return select(x.equals(0.0), 1.0, select(x < 0.0, 2.0 - tail, tail))


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """Evaluate by Horner's rule, highest power first."""
    total = literal(coefficients[0], x.dtype)
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


def _log1p_tail(x: Term) -> Term:
    """Return `(log(1 + x) - x) / x**2` for a small `x`."""
    if x.dtype is float32:
        return fma(x, polynomial(x, _LOG1P_TAIL), -0.5)
    # The logarithm is twice the atanh of this ratio, whose series is far shorter.
    inverse = 1.0 / (x + 2.0)
    ratio = x * inverse
    series = polynomial(ratio * ratio, _DOUBLED_ATANH_TAIL)
    return fma(ratio, fma(inverse * inverse, series, 0.5), -0.5)


def _power_of_two(biased_exponent: Term, form: Format) -> Term:
    return (biased_exponent << form.mantissa).bitcast(form.dtype)


def _reduced(x: Term, bias: int | None = None) -> tuple[Term, Term]:
    """Return (bits, p), where exp(x) is 2^n (1 + p) and the lowest of the bits hold n + bias."""
    form = FORMATS[x.dtype]
    bits, whole = doublings_in(x, bias or form.bias)
    rest = fma(whole, -form.ln2[1], fma(whole, -form.ln2[0], x))
    tail = polynomial(rest, form.expm1_tail)
    return bits, fma(rest * rest, tail, rest)


def doublings_in(x: Term, bias: int) -> tuple[Term, Term]:
    """Return (bits, n), where n is the nearest to x / log(2), and the lowest bits are n + bias."""
    form = FORMATS[x.dtype]
    # Adding so large a number leaves the nearest integer in the lowest bits.
    rounder = 1.5 * 2**form.mantissa + bias
    shifted = fma(x, 1 / math.log(2), rounder)
    return shifted.bitcast(form.unsigned), shifted - rounder


def _expm1_in_range(x: Term) -> Term:
    exponent, fraction = _reduced(x)
    scale = _power_of_two(exponent, FORMATS[x.dtype])
    return fma(scale, fraction, scale - 1.0)


def at_most(x: Term, limit: float) -> Term:
    """Return `x`, or the limit if it is larger. NaN stays."""
    return select(x > limit, limit, x)


def with_sign_of(x: Term, magnitude: Term) -> Term:
    """Return a number that is not negative, negated where `x` has its sign set."""
    signed = FORMATS[x.dtype].signed
    return (magnitude.bitcast(signed) | (x.bitcast(signed) & signed.lowest)).bitcast(x.dtype)

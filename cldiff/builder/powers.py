"""Powers, and logarithms to other bases.

An error in `log(x)` is multiplied by the exponent, so these carry each number as a sum of two.
That also makes a result exact where it can be, as for `10 ** 3` and `log2(8)`.
"""

from __future__ import annotations

import math
from decimal import Context, Decimal
from typing import NamedTuple

from cldiff.builder import exponentials
from cldiff.builder.exponentials import FORMATS, at_most, polynomial
from cldiff.builder.terms import Term, fma, literal, select
from cldiff.dtypes import DType, float32, float64, int64

_DIGITS = Context(prec=40)
# The highest power in the series of atanh, and in that of exp.
_ORDERS = {float32: (13, 8), float64: (25, 14)}


class _Pair(NamedTuple):
    """A number, and what rounding took from it."""

    high: Term
    low: Term


def power(x: Term, y: Term) -> Term:
    """Return `x` to the power `y`, with the special cases of C's `pow`."""
    form, base = FORMATS[x.dtype], abs(x)
    high, low = _log(base)
    high = exponentials.with_special_logarithms(base, high)
    magnitude = _exp(_scaled(y, _Pair(high, low)))
    magnitude = select(base.equals(1.0) & y.equals(y), 1.0, magnitude)
    # From here on floats are whole, and the lowest bit is the last digit.
    unit = 2.0**form.mantissa
    shifted = select(abs(y) < unit, abs(y) + unit, abs(y))
    is_whole = (abs(y) >= unit) | (shifted - unit).equals(abs(y))
    is_odd = is_whole & (abs(y) < 2 * unit) & (shifted.bitcast(form.signed) & 1).differs(0)
    signed = select(is_odd & (x.bitcast(form.signed) < 0), -magnitude, magnitude)
    result = select((x < 0.0) & (x > -math.inf) & ~is_whole, math.nan, signed)
    return select(x.equals(1.0) | y.equals(0.0), 1.0, result)


def exp2(x: Term) -> Term:
    """Return 2 to the power `x`."""
    return _exp(_scaled(x, _constant(_DIGITS.ln(2), x.dtype)))


def logarithm(base: int, x: Term) -> Term:
    """Return the logarithm to a base."""
    factor = _constant(_DIGITS.divide(1, _DIGITS.ln(base)), x.dtype)
    high, low = _log(x)
    result = _scaled(high, factor)
    return exponentials.with_special_logarithms(x, result.high + fma(low, factor.high, result.low))


def _log(x: Term) -> _Pair:
    """Return the logarithm of a positive number: n log(2) + 2 atanh(f / (f + 2))."""
    ln2, ln2_rest = FORMATS[x.dtype].ln2
    exponent, fraction = exponentials.taken_apart(x)
    divisor = _sum(literal(2, x.dtype), fraction)
    inverse = 1.0 / divisor.high
    ratio = fraction * inverse
    back = _scaled(ratio, divisor)
    ratio_low = ((fraction - back.high) - back.low) * inverse
    square, square_low = _product(ratio, ratio)
    cube = _scaled(ratio, _Pair(square, square_low))
    series = [2 / odd for odd in range(_ORDERS[x.dtype][0], 3, -2)]
    two_thirds = _constant(_DIGITS.divide(2, 3), x.dtype)
    factor = _sum(two_thirds.high, fma(square, polynomial(square, series), two_thirds.low))
    tail = _scaled(cube.high, factor)
    near = _sum(ratio * 2.0, tail.high)
    whole = _sum(exponent * ln2, near.high)
    # What the ratio lost counts by the slope of 2 atanh.
    lost = fma(
        ratio_low * 2.0, fma(square, square + 1.0, 1.0), fma(cube.low, factor.high, tail.low)
    )
    return _sum(whole.high, fma(exponent, ln2_rest, lost + near.low + whole.low))


def _exp(x: _Pair) -> Term:
    form = FORMATS[x.high.dtype]
    (lowest, highest), (ln2, ln2_rest) = form.exp_range, form.ln2
    vanishes = x.high < lowest
    bounded = select(vanishes, 0.0, at_most(x.high, highest))
    bits, whole = exponentials.doublings_in(bounded, 2 * form.bias)
    low = select(bounded.equals(x.high), x.low, 0.0)
    rest = _sum(fma(whole, -ln2, bounded), fma(whole, -ln2_rest, low))
    series = [1 / math.factorial(order) for order in range(_ORDERS[form.dtype][1], 1, -1)]
    first = _sum(literal(1, form.dtype), rest.high)
    lost = fma(rest.low, first.high, first.low)
    result = first.high + fma(rest.high * rest.high, polynomial(rest.high, series), lost)
    half, other_half = exponentials.factors_of_power(bits, form)
    return select(vanishes, 0.0, result * half * other_half)


def _sum(larger: Term, smaller: Term) -> _Pair:
    total = larger + smaller
    return _Pair(total, (larger - total) + smaller)


def _scaled(factor: Term, x: _Pair) -> _Pair:
    high, low = _product(factor, x.high)
    return _Pair(high, fma(factor, x.low, low))


def _product(x: Term, y: Term) -> _Pair:
    product = x * y
    if x.dtype is float32:
        return _Pair(product, fma(x, y, -product))
    # Mesa's float64 fma rounds twice, so this multiplies halves, which is exact (Dekker, 1971).
    x_high, y_high = ((z.bitcast(int64) & -(2**27)).bitcast(float64) for z in (x, y))
    x_low, y_low = x - x_high, y - y_high
    lost = fma(x_low, y_high, fma(x_high, y_low, fma(x_high, y_high, -product)))
    return _Pair(product, fma(x_low, y_low, lost))


def _constant(number: Decimal, dtype: DType) -> _Pair:
    high = float(dtype.numpy.type(number))
    return _Pair(
        literal(high, dtype), literal(float(_DIGITS.subtract(number, Decimal(high))), dtype)
    )

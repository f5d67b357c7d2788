"""The sine, its kin and their inverses in float32, with no branch however large the angle."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from cldiff.builder.exponentials import polynomial, with_sign_of
from cldiff.builder.ops import Op
from cldiff.builder.terms import Term, apply, fma, literal, select
from cldiff.dtypes import float32, int32, int64, uint32, uint64

# The first 224 binary digits of 2 / pi, and as words with the binary point 25 digits into them.
_TWO_OVER_PI = 0xA2F9836E_4E441529_FC2757D1_F534DDC0_DB629599_3C439041_FE5163AB
_WORDS = [(_TWO_OVER_PI >> 217 - 32 * word) % 2**32 for word in range(7)]
_RIGHT_ANGLE = float(float32.rounded(math.pi / 2))
_SINE = [(-1) ** term / math.factorial(2 * term + 1) for term in range(5, 0, -1)]
_COSINE = [(-1) ** term / math.factorial(2 * term) for term in range(5, -1, -1)]
# Minimax fits of (f(x) - x) / x^3 in x^2, up to 1 and up to 1/2.
_ARCTANGENT = (
    *(0.0029206886, -0.0163679142, 0.0432118364, -0.0755221248),
    *(0.106660038, -0.142110556, 0.199937731, -0.333331525),
)
_ARCSINE = (0.0422185659, 0.0241476018, 0.0454770997, 0.0749524161, 0.166667536)


def sin(x: Term) -> Term:
    """Return the sine."""
    quarters, sine, cosine = _in_quarters(x)
    return _odd(x, _turned(quarters, sine, cosine))


def cos(x: Term) -> Term:
    """Return the cosine."""
    quarters, sine, cosine = _in_quarters(x)
    return _turned(quarters + 1, sine, cosine)


def tan(x: Term) -> Term:
    """Return the tangent."""
    quarters, sine, cosine = _in_quarters(x)
    return _odd(x, _turned(quarters, sine, cosine) / _turned(quarters + 1, sine, cosine))


def atan(x: Term) -> Term:
    """Return the arctangent."""
    size = abs(x)
    angle = _odd_polynomial(select(size > 1.0, 1.0 / size, size), _ARCTANGENT)
    return with_sign_of(x, select(size > 1.0, _short_of(1, angle), angle))


def atan2(y: Term, x: Term) -> Term:
    """Return the angle of the point (x, y)."""
    is_steep = abs(y) > abs(x)
    smaller, larger = select(is_steep, abs(x), abs(y)), select(is_steep, abs(y), abs(x))
    slope = select(smaller.equals(larger), (larger > 0.0).cast(float32), smaller / larger)
    angle = _odd_polynomial(slope, _ARCTANGENT)
    angle = select(is_steep, _short_of(1, angle), angle)
    return with_sign_of(y, select(x.bitcast(int32) < 0, _short_of(2, angle), angle))


def asin(x: Term) -> Term:
    """Return the arcsine."""
    is_far, angle = _from_nearer_axis(abs(x))
    return with_sign_of(x, select(is_far, _short_of(1, angle), angle))


def acos(x: Term) -> Term:
    """Return the arccosine."""
    is_far, angle = _from_nearer_axis(abs(x))
    far = select(x < 0.0, _short_of(2, angle), angle)
    return select(is_far, far, _short_of(1, with_sign_of(x, angle)))


def _from_nearer_axis(size: Term) -> tuple[Term, Term]:
    """Return whether a number is above 1/2, and if so its arccosine, or else its arcsine."""
    is_far = size > 0.5
    sine = select(is_far, apply(Op.SQRT, fma(size, -0.5, 0.5)), size)
    angle = _odd_polynomial(sine, _ARCSINE)
    return is_far, select(is_far, angle + angle, angle)


def _odd_polynomial(x: Term, tail: Sequence[float]) -> Term:
    """Evaluate at a number that is not negative. Mesa's fma would make a zero negative."""
    square = x * x
    return abs(fma(x * square, polynomial(square, tail), x))


def _short_of(right_angles: int, angle: Term) -> Term:
    return right_angles * _RIGHT_ANGLE - (angle - right_angles * (math.pi / 2 - _RIGHT_ANGLE))


def _turned(quarters: Term, sine: Term, cosine: Term) -> Term:
    """Return the sine of an angle that is some quarter turns further on."""
    value = select((quarters & 1).differs(0), cosine, sine)
    return select((quarters & 2).differs(0), -value, value)


def _odd(x: Term, of_magnitude: Term) -> Term:
    return select(x.bitcast(int32) < 0, -of_magnitude, of_magnitude)


def _in_quarters(x: Term) -> tuple[Term, Term, Term]:
    """Return the quarter turns in `abs(x)`, and the sine and the cosine of what is left."""
    size = abs(x)
    turns = _turns(size.bitcast(uint32))
    quarters = ((turns + 2**61).bitcast(int64) >> 62).cast(int32)
    rest = select(size < math.inf, _radians((turns << 2).bitcast(int64)), math.nan)
    quarters, rest = select(size < 1.0, 0, quarters), select(size < 1.0, size, rest)
    square = rest * rest
    # Mesa's fma would give a zero the sign of the product.
    sine = select(square > 0.0, fma(rest * square, polynomial(square, _SINE), rest), rest)
    return quarters, sine, polynomial(square, _COSINE)


def _turns(bits: Term) -> Term:
    """Return 64 bits of the fraction of a turn, for an angle of 1 or more (Payne and Hanek, 1983).

    Earlier digits of 2 / pi give whole turns, and later ones too little, so 96 of them suffice.
    """
    exponent = (bits >> 23) - 127
    words = [literal(word, uint32) for word in _WORDS]
    for skipped in (2, 1):
        skips = (exponent & 32 * skipped).differs(0)
        words = [select(skips, *pair) for pair in zip(words[skipped:], words, strict=False)]
    shift, mantissa = exponent & 31, ((bits & 2**23 - 1) | 2**23).cast(int64)
    first, second, third = (
        mantissa * ((word << shift) | (following >> 1 >> (shift ^ 31))).cast(int64)
        for word, following in itertools.pairwise(words)
    )
    return (first.bitcast(uint64) << 32) + (second + (third >> 32)).bitcast(uint64)


def _radians(fraction: Term) -> Term:
    """Return the angle of a signed fraction of a quarter turn, rounded only once."""
    upper = (fraction >> 40).cast(int32).cast(float32) * 2.0**-24
    middle = ((fraction >> 16).cast(int32) & 2**24 - 1).cast(float32) * 2.0**-48
    high = upper + middle
    low = fma((fraction.cast(int32) & 2**16 - 1).cast(float32), 2.0**-64, (upper - high) + middle)
    return fma(high, _RIGHT_ANGLE, fma(low, _RIGHT_ANGLE, high * (math.pi / 2 - _RIGHT_ANGLE)))

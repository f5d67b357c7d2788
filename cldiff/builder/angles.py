"""The sine and its kin in float32, with no branch however large the angle."""

from __future__ import annotations

import itertools
import math

from cldiff.builder.exponentials import polynomial
from cldiff.builder.terms import Term, fma, literal, select
from cldiff.dtypes import float32, int32, int64, uint32, uint64

# The first 224 binary digits of 2 / pi, and as words with the binary point 25 digits into them.
_TWO_OVER_PI = 0xA2F9836E_4E441529_FC2757D1_F534DDC0_DB629599_3C439041_FE5163AB
_WORDS = [(_TWO_OVER_PI >> 217 - 32 * word) % 2**32 for word in range(7)]
_RIGHT_ANGLE = float(float32.rounded(math.pi / 2))
_SINE = [(-1) ** term / math.factorial(2 * term + 1) for term in range(5, 0, -1)]
_COSINE = [(-1) ** term / math.factorial(2 * term) for term in range(5, -1, -1)]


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

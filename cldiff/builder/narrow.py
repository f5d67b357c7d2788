"""Conversions to and from the types that kernels only store.

They are integer arithmetic, so every device rounds alike, with or without a half extension and
whether or not it keeps float32's subnormals.
"""

from __future__ import annotations

from cldiff.builder.terms import Term, literal, select
from cldiff.dtypes import DType, bfloat16, float16, float32, int32, int64, uint8, uint16, uint32

_SIGN, _INFINITY = 0x80000000, 0x7F800000
# From float16's exponent to float32's, and the bits by which their fractions differ.
_REBIAS, _DROPPED = (127 - 15) << 23, 13
_HALF_INFINITY, _HALF_NAN, _HALF_SMALLEST_NORMAL = 0x7C00, 0x7E00, 0x0400
# The bits of the float32 that is halfway from float16's largest number to the next power of two.
_HALF_OVERFLOW = 0x477FF000


def cast(value: Term, dtype: DType) -> Term:
    """Convert a term from or to a narrow type, by way of the wide one as PyTorch does."""
    if value.dtype.is_narrow:
        return _widened(value).cast(dtype)
    if not dtype.is_floating_point:
        whole = value.cast(int64) if value.dtype.is_floating_point else value
        return whole.cast(_bits_of(dtype)).bitcast(dtype)
    bits = value.cast(float32).bitcast(uint32)
    rounded = _to_bfloat16(bits) if dtype is bfloat16 else _to_float16(bits)
    return rounded.cast(uint16).bitcast(dtype)


def _bits_of(dtype: DType) -> DType:
    return uint8 if dtype.itemsize == 1 else uint16


def _widened(value: Term) -> Term:
    bits = value.bitcast(_bits_of(value.dtype)).cast(uint32)
    if value.dtype is float16:
        return _from_float16(bits).bitcast(float32)
    spare = 32 - 8 * value.dtype.itemsize
    high = bits << spare
    return high.bitcast(float32) if value.dtype is bfloat16 else high.bitcast(int32) >> spare


def _from_float16(bits: Term) -> Term:
    magnitude = bits & 0x7FFF
    normal = (magnitude << _DROPPED) + _REBIAS
    subnormal = (magnitude.bitcast(int32).cast(float32) * 2.0**-24).bitcast(uint32)
    large = select(magnitude >= _HALF_INFINITY, normal | _INFINITY, normal)
    return select(magnitude < _HALF_SMALLEST_NORMAL, subnormal, large) | (bits << 16) & _SIGN


def _nearest(bits: Term, dropped: int) -> Term:
    """Drop the lowest bits, and round a tie to the even neighbour."""
    return (bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped


def _to_bfloat16(bits: Term) -> Term:
    return select((bits & ~_SIGN) > _INFINITY, literal(0x7FC0, uint32), _nearest(bits, 16))


def _to_float16(bits: Term) -> Term:
    magnitude = bits & ~_SIGN
    # Beside one half, a float32's last place is float16's smallest step, so the sum rounds.
    subnormal = (magnitude.bitcast(float32) + 0.5).bitcast(uint32) & 0xFFFF
    is_subnormal = magnitude < (_HALF_SMALLEST_NORMAL << _DROPPED) + _REBIAS
    finite = select(is_subnormal, subnormal, _nearest(magnitude - _REBIAS, _DROPPED))
    special = select(magnitude > _INFINITY, literal(_HALF_NAN, uint32), _HALF_INFINITY)
    return select(magnitude >= _HALF_OVERFLOW, special, finite) | (bits & _SIGN) >> 16

"""Mathematical functions that give the same bits in a scalar and in every lane of a vector.

Drivers' vector functions differ from their scalar ones, and some are wrong, so the common float32
functions are written here and the others run lane by lane. The polynomials are minimax fits.
"""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable, Sequence

from cldiff.builder.ops import TRANSCENDENTAL, Op
from cldiff.builder.routine import Function, Routine, define
from cldiff.builder.terms import Term, Type, apply, fma, literal, select
from cldiff.dtypes import float32, int32, uint32

_EXPM1_TAIL = (0.00139460352, 0.00836636499, 0.0416662917, 0.16666545, 0.5)
_LOG1P_TAIL = (
    *(-0.0786221772, 0.128835782, -0.131286606, 0.1418093),
    *(-0.166245446, 0.200022966, -0.250008106, 0.333333164),
)
_ERF_NEAR_ZERO = (
    *(7.88912294e-05, -0.000802084222, 0.00518953567, -0.0268544443),
    *(0.112836003, -0.37612626, 0.128379166),
)
_LOG_ERFC_PAST_ONE = (
    *(0.000166680155, -0.00176051201, 0.00981067773, -0.0414586402),
    *(-0.843127549, -2.63896608, -1.84960556),
)
_LN2_HIGH = 0.693145751953125
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in the lowest bits.
_EXPONENT_BIAS = 127
_SQRT_HALF_BITS = 0x3F3504F3
THREEFRY_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
THREEFRY_PARITY = 0x1BD11BDA
THREEFRY_ROUNDS = 16


def rebuild(term: Term, operands: Sequence[Term], *, trust_driver: bool = False) -> Term:
    """Return `term`'s operation on other operands, which may be vectors."""
    op = term.op
    if op is Op.CAST:
        return operands[0].cast(term.dtype)
    if op is Op.BITCAST:
        return operands[0].bitcast(term.dtype)
    if op is Op.SELECT:
        return select(*operands)
    is_drivers = op in TRANSCENDENTAL or (op is Op.FMOD and term.dtype.is_floating_point)
    if (trust_driver or not is_drivers) and op not in (Op.RANDOM, Op.RAW):
        return apply(op, *operands)
    lanes = max((operand.lanes for operand in operands), default=1)
    result = Type(term.dtype, lanes)
    if op is Op.RANDOM:
        return _own_function(op, operands[0].type, operands[1].type)(*operands)
    if op in _OWN and term.dtype is float32:
        return _own_function(op, result)(*operands)
    if lanes == 1:
        return Term(op, result, operands, term.detail)
    types = tuple(Type(operand.dtype, lanes) for operand in operands)
    spread = (operand.spread(lanes) for operand in operands)
    return _lane_by_lane(op, term.detail, result, types)(*spread)


def divide_avoiding_zero(dividend: Term, divisor: Term) -> Term:
    """Return the same bits as `dividend / divisor`, without ever dividing a zero."""
    if dividend.op is Op.CONSTANT and dividend.detail:
        return dividend / divisor
    is_zero = dividend.equals(0.0)
    # So small a stand-in overflows for no divisor but zero, where the product is rightly NaN.
    quotient = select(is_zero, 2.0**-30, dividend) / divisor
    return select(is_zero, dividend * quotient, quotient)


@functools.cache
def _own_function(op: Op, *types: Type) -> Function:
    name = "_".join([*(type.symbol for type in types), op.name.lower()])
    return define(name, types, lambda _, *arguments: _OWN[op](*arguments))


@functools.lru_cache(maxsize=1024)
def _lane_by_lane(op: Op, detail: str | None, result: Type, types: tuple[Type, ...]) -> Function:
    def body(routine: Routine, *vectors: Term) -> Term:
        arrays = [routine.private(vector.dtype, result.lanes) for vector in vectors]
        results = routine.private(result.dtype, result.lanes)
        for array, vector in zip(arrays, vectors, strict=True):
            routine.store(array, 0, vector)
        with routine.loop(0, result.lanes, unroll=1) as lane:
            scalars = [array.load(lane) for array in arrays]
            routine.store(results, lane, Term(op, Type(result.dtype), scalars, detail))
        return results.load(0, result.lanes)

    digest = hashlib.sha256(repr((detail, types)).encode()).hexdigest()[:8]
    return define(f"{result.symbol}_{op.name.lower()}_{digest}", types, body)


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """Evaluate by Horner's rule, highest power first."""
    total = literal(coefficients[0], float32)
    for coefficient in coefficients[1:]:
        total = fma(total, x, coefficient)
    return total


def _power_of_two(biased_exponent: Term) -> Term:
    return (biased_exponent << 23).bitcast(float32)


def _reduce_exponential(x: Term, bias: int = _EXPONENT_BIAS) -> tuple[Term, Term]:
    """Return (bits, p), where exp(x) is 2^n (1 + p) and the lowest of the bits hold n + bias."""
    shifted = fma(x, 1 / math.log(2), _ROUNDER + bias)
    whole = shifted - (_ROUNDER + bias)
    rest = fma(whole, -_LN2_LOW, fma(whole, -_LN2_HIGH, x))
    tail = _polynomial(rest, _EXPM1_TAIL)
    return shifted.bitcast(uint32), fma(rest * rest, tail, rest)


def _at_most(x: Term, limit: float) -> Term:
    return select(x > limit, limit, x)


def _exp(x: Term) -> Term:
    # Choosing zero is much quicker than underflowing to it.
    vanishes = x < -104.0
    # Two factors, because 2^n alone can be out of range when the result is not.
    bounded = select(vanishes, 0.0, _at_most(x, 89.0))
    exponent, fraction = _reduce_exponential(bounded, 2 * _EXPONENT_BIAS)
    half = _power_of_two(exponent >> 1)
    rest = ((exponent << 23) - half.bitcast(uint32)).bitcast(float32)
    scaled = fma(fraction, half, half) * rest
    return select(vanishes, 0.0, scaled)


def _expm1_in_range(x: Term) -> Term:
    exponent, fraction = _reduce_exponential(x)
    scale = _power_of_two(exponent)
    return fma(scale, fraction, scale - 1.0)


def _expm1(x: Term) -> Term:
    # Near the overflow threshold 2^n is out of range, and the -1 no longer matters.
    moderate = _expm1_in_range(select(x < -20.0, -20.0, _at_most(x, 80.0)))
    return select(x > 80.0, _exp(x), select(x.equals(0.0), x, moderate))


def _with_sign_of(x: Term, magnitude: Term) -> Term:
    return (magnitude.bitcast(int32) | (x.bitcast(int32) & int32.lowest)).bitcast(float32)


def _tanh(x: Term) -> Term:
    grown = _expm1_in_range(_at_most(abs(x), 10.0) * 2.0)
    return _with_sign_of(x, grown / (grown + 2.0))


def _log(x: Term) -> Term:
    subnormal = x < 2.0**-126
    bits = select(subnormal, x * 2.0**23, x).bitcast(int32)
    # The mantissa lands between the square roots of 1/2 and 2.
    shift = (bits.bitcast(uint32) - _SQRT_HALF_BITS).bitcast(int32)
    near_zero = ((shift & 0x7FFFFF) + _SQRT_HALF_BITS).bitcast(float32) - 1.0
    exponent = (shift >> 23).cast(float32) - select(subnormal, literal(23.0, float32), 0.0)
    tail = fma(near_zero, _polynomial(near_zero, _LOG1P_TAIL), -0.5)
    small = fma(near_zero * near_zero, tail, exponent * _LN2_LOW)
    result = fma(exponent, _LN2_HIGH, near_zero + small)
    special = select(x.equals(0.0), -math.inf, select(x < 0.0, math.nan, x))
    return select((x > 0.0) & (x < math.inf), result, special)


def _log1p(x: Term) -> Term:
    total = x + 1.0
    lost = (x - (total - 1.0)) / total
    corrected = _log(total) + select((total > 0.0) & (total < 2.0**24), lost, 0.0)
    return select(x.equals(0.0), x, corrected)


def _erf(x: Term) -> Term:
    near = fma(x, _polynomial(x * x, _ERF_NEAR_ZERO), x)
    log_erfc = _polynomial(_at_most(abs(x), 4.0) - 1.0, _LOG_ERFC_PAST_ONE)
    exponent, fraction = _reduce_exponential(log_erfc)
    far = fma(-_power_of_two(exponent), fraction + 1.0, 1.0)
    return select(abs(x) >= 1.0, _with_sign_of(x, far), near)


def _random_bits(key: Term, counter: Term) -> Term:
    """Threefry-2x32 (Salmon and others, 2011), which passes BigCrush from 13 rounds."""
    keys = [key.cast(uint32), (key >> 32).cast(uint32)]
    keys.append(keys[0] ^ keys[1] ^ THREEFRY_PARITY)
    left, right = counter.cast(uint32) + keys[0], keys[1]
    if counter.dtype.itemsize == 8:
        right = right + (counter >> 32).cast(uint32)
    for number in range(THREEFRY_ROUNDS):
        rotation = THREEFRY_ROTATIONS[number % 8]
        left = left + right
        right = ((right << rotation) | (right >> (32 - rotation))) ^ left
        if number % 4 == 3:
            injection = number // 4 + 1
            left = left + keys[injection % 3]
            right = right + (keys[(injection + 1) % 3] + injection)
    return left.bitcast(int32)


_OWN: dict[Op, Callable[..., Term]] = {
    Op.EXP: _exp,
    Op.EXPM1: _expm1,
    Op.TANH: _tanh,
    Op.LOG: _log,
    Op.LOG1P: _log1p,
    Op.ERF: _erf,
    Op.RANDOM: _random_bits,
}

"""Mathematical functions that give the same bits in a scalar and in every lane of a vector.

Drivers' vector functions differ from their scalar ones, and some are wrong, so the common
functions are our own and the others run lane by lane.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence

from cldiff.builder import angles, exponentials, hyperbolas, powers
from cldiff.builder.ops import TRANSCENDENTAL, Op
from cldiff.builder.routine import Function, Routine, define
from cldiff.builder.terms import Term, Type, apply, select
from cldiff.dtypes import DType, float32, int32, uint32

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
    # NVIDIA's are over 5 ulp off.
    trust_driver &= op not in (Op.POW, Op.ERFC) or term.dtype is not float32
    if (trust_driver or not is_drivers) and op not in (Op.RANDOM, Op.RAW):
        return apply(op, *operands)
    lanes = max((operand.lanes for operand in operands), default=1)
    result = Type(term.dtype, lanes)
    if op is Op.RANDOM:
        return own_function(op, operands[0].type, operands[1].type)(*operands)
    if is_own(op, term.dtype):
        return own_function(op, *[result] * len(operands))(*[x.spread(lanes) for x in operands])
    if lanes == 1:
        return Term(op, result, operands, term.detail)
    types = tuple(Type(operand.dtype, lanes) for operand in operands)
    spread = (operand.spread(lanes) for operand in operands)
    return _lane_by_lane(op, term.detail, result, types)(*spread)


def is_own(op: Op, dtype: DType) -> bool:
    """Whether we have our own form of a primitive."""
    return op in _OWN and (dtype is float32 or op not in _ONLY_FLOAT32)


@functools.cache
def own_function(op: Op, *types: Type) -> Function:
    """Return our own form of a primitive, for operands of these types."""
    name = "_".join([*(type.symbol for type in types), op.name.lower()])
    return define(name, types, lambda _, *arguments: _OWN[op](*arguments))._replace(primitive=op)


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
    Op.EXP: exponentials.exp,
    Op.EXPM1: exponentials.expm1,
    Op.TANH: exponentials.tanh,
    Op.LOG: exponentials.log,
    Op.LOG1P: exponentials.log1p,
    Op.ERF: exponentials.erf,
    Op.ERFC: exponentials.erfc,
    Op.POW: powers.power,
    Op.EXP2: powers.exp2,
    Op.LOG2: functools.partial(powers.logarithm, 2),
    Op.LOG10: functools.partial(powers.logarithm, 10),
    Op.SIN: angles.sin,
    Op.COS: angles.cos,
    Op.TAN: angles.tan,
    Op.ASIN: angles.asin,
    Op.ACOS: angles.acos,
    Op.ATAN: angles.atan,
    Op.ATAN2: angles.atan2,
    Op.SINH: hyperbolas.sinh,
    Op.COSH: hyperbolas.cosh,
    Op.ASINH: hyperbolas.asinh,
    Op.ACOSH: hyperbolas.acosh,
    Op.ATANH: hyperbolas.atanh,
    Op.RANDOM: _random_bits,
}
_ONLY_FLOAT32 = (Op.ERF, Op.ERFC, Op.SIN, Op.COS, Op.TAN, Op.ASIN, Op.ACOS, Op.ATAN, Op.ATAN2)

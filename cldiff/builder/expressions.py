"""The OpenCL C for one term, given the names of its operands."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from cldiff import dtypes
from cldiff.builder.ops import COMPARISONS, Op
from cldiff.builder.terms import Term, Type
from cldiff.dtypes import DType, Number

_INFIX = {
    Op.ADD: "+",
    Op.SUB: "-",
    Op.MUL: "*",
    Op.DIV: "/",
    Op.AND: "&",
    Op.OR: "|",
    Op.XOR: "^",
    Op.SHIFT_LEFT: "<<",
    Op.SHIFT_RIGHT: ">>",
    Op.LESS: "<",
    Op.LESS_EQUAL: "<=",
    Op.EQUAL: "==",
    Op.NOT_EQUAL: "!=",
}
_INTEGER_SUFFIXES = {dtypes.int32: "", dtypes.int64: "L", dtypes.uint32: "U", dtypes.uint64: "UL"}
_MASK_SYMBOLS = {1: "char", 2: "short", 8: "long"}


def literal_text(number: Number, dtype: DType) -> str:
    """Return a literal that keeps every bit of `number`."""
    if dtype is dtypes.bool_:
        return "true" if number else "false"
    number = float(number) if dtype.is_floating_point else int(number)
    if dtype.itemsize < 4:
        return f"(({dtype.symbol}){number})"
    if not dtype.is_floating_point:
        suffix = _INTEGER_SUFFIXES[dtype]
        lowest = number == dtype.lowest and number < 0
        text = f"{number + 1}{suffix} - 1" if lowest else f"{number}{suffix}"
    elif not math.isfinite(number):
        text = "NAN" if math.isnan(number) else "INFINITY" if number > 0 else "-INFINITY"
        text = text if dtype is dtypes.float32 else f"((double){text})"
    else:
        text = _float32_text(number) if dtype is dtypes.float32 else repr(number)
    return f"({text})" if text.startswith("-") else text


def _float32_text(number: float) -> str:
    """Spell the digits out, since `str` would follow NumPy's print options."""
    with np.errstate(all="ignore"):
        single = np.float32(number)
    if number == 0 or 1e-4 <= abs(number) < 1e6:
        return f"{np.format_float_positional(single, trim='0')}f"
    return f"{np.format_float_scientific(single, trim='-')}f"


def expression_text(term: Term, operands: Sequence[str]) -> str:
    """Return the expression that computes `term`."""
    op, symbol, listed = term.op, term.type.symbol, ", ".join(operands)
    floating = term.dtype.is_floating_point
    if op in (Op.SHIFT_LEFT, Op.SHIFT_RIGHT) and term.type == Type(dtypes.uint8):
        # A vector's count wraps at 8, but a scalar is promoted, so its count would wrap at 32.
        return f"{operands[0]} {_INFIX[op]} ({operands[1]} & 7)"
    if op in _INFIX:
        text = f"{operands[0]} {_INFIX[op]} {operands[1]}"
        resized = op in COMPARISONS and term.lanes > 1 and term.operands[0].dtype.itemsize != 4
        return f"convert_{symbol}({text})" if resized else text
    match op:
        case Op.NEG:
            return f"-{operands[0]}"
        case Op.NOT:
            return f"{'!' if term.type == Type(dtypes.bool_) else '~'}{operands[0]}"
        case Op.ABS:
            return f"fabs({listed})" if floating else f"as_{symbol}(abs({listed}))"
        case Op.FMOD if not floating:
            return f"{operands[0]} % {operands[1]}"
        case Op.MAX | Op.MIN:
            return _extreme(">" if op is Op.MAX else "<", operands[0], operands[1], floating)
        case Op.SELECT:
            return f"{_mask(term, operands[0])} ? {operands[1]} : {operands[2]}"
        case Op.CAST:
            return _cast(listed, term.operands[0].type, term.type)
        case Op.BITCAST:
            return f"as_{symbol}({listed})"
        case Op.VECTOR:
            return f"({symbol})({listed})"
        case Op.SWIZZLE if len(operands) == 2:
            return f"__builtin_shufflevector({listed}, {', '.join(map(str, term.detail))})"
        case Op.SWIZZLE:
            # Lane by lane, because Oclgrind takes a wider swizzle for uninitialised.
            picked = [f"{listed}.s{lane:x}" for lane in term.detail]
            return picked[0] if len(picked) == 1 else f"({symbol})({', '.join(picked)})"
        case Op.LOAD:
            return _load(term, *operands)
        case Op.CLAIM:
            return f"atomic_cmpxchg((volatile global int *){operands[0]}, 0, {operands[1]}) == 0"
        case Op.RAW:
            return str(term.detail.format(*operands))
        case Op.CALL:
            return f"{term.detail.name}({listed})"
    return f"{op.name.lower()}({listed})"


def pointee(type: Type, aligned: bool) -> str:
    """Return the name of the type through which a vector is loaded or stored."""
    return type.symbol if aligned else f"unaligned_{type.symbol}"


def _cast(text: str, source: Type, result: Type) -> str:
    if source.dtype.is_floating_point and not result.dtype.is_floating_point:
        # OpenCL gives NaN and numbers out of range no value, and a compiler may then drop even the
        # clamp on an index. They become the lowest integer, as in PyTorch on x86.
        signed = Type(result.dtype if result.dtype.is_signed else dtypes.int64, result.lanes)
        limit = literal_text(-float(signed.dtype.lowest), source.dtype)
        text = f"(fabs({text}) < {limit} ? {text} : ({source.symbol})(-{limit}))"
        text = text if signed == result else _convert(text, signed)
    return _convert(text, result)


def _convert(text: str, type: Type) -> str:
    return f"({type.symbol}){text}" if type.lanes == 1 else f"convert_{type.symbol}({text})"


def _extreme(comparison: str, left: str, right: str, floating: bool) -> str:
    # `fmax` and `fmin` would drop NaN.
    wins = f"{left} {comparison} {right}"
    condition = f"(({wins}) | ({left} != {left}))" if floating else wins
    return f"{condition} ? {left} : {right}"


def _mask(term: Term, condition: str) -> str:
    """Return a vector condition at the width of the values that it chooses between."""
    if term.operands[0].lanes == 1 or term.dtype is dtypes.bool_ or term.dtype.itemsize == 4:
        return condition
    return f"convert_{_MASK_SYMBOLS[term.dtype.itemsize]}{term.lanes}({condition})"


def _load(term: Term, index: str, stride: str = "") -> str:
    array, aligned = term.detail
    if term.lanes == 1:
        return f"{array.name}[{index}]"
    if stride or term.operands[0].lanes > 1:
        lanes = range(term.lanes)
        places = (f"{index} + {stride} * {x}" if stride else f"{index}.s{x:x}" for x in lanes)
        return f"({term.type.symbol})({', '.join(f'{array.name}[{x}]' for x in places)})"
    if aligned or array.whole_vectors:
        return f"*({array.space} const {pointee(term.type, aligned)} *)({array.name} + {index})"
    return f"vload{term.lanes}(0, {array.name} + {index})"

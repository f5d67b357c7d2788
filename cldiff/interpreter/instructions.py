"""What the instructions of processors and of GPUs have in common.

An instruction is five integers: its number, and four fields that are mostly offsets of registers.
Booleans are masks, and small types are held as 32-bit integers. In their text, `R` is a register
as some type, and `ALL` is a scalar's whole register.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence

from cldiff.builder.expressions import expression_text
from cldiff.builder.ops import TRANSCENDENTAL, Op
from cldiff.builder.statements import Action
from cldiff.builder.terms import Term, Type, apply
from cldiff.dtypes import DType, bool_, float32, float64, int32, int64, uint32, uint64

WORDS = 5
SCALARS = 32

# An instruction's key, and its statements.
Case = tuple[Hashable, str]

# They act on one lane at a time: the driver's vector forms have other bits, or are far longer.
LANE_BY_LANE = TRANSCENDENTAL | {Op.FMOD}
# The same bits come out whether the operands are signed or not.
SIGNLESS = frozenset(
    {Op.ADD, Op.SUB, Op.MUL, Op.NEG, Op.NOT, Op.AND, Op.OR, Op.XOR, Op.SHIFT_LEFT}
    | {Op.EQUAL, Op.NOT_EQUAL}
)
_SIGNED = (Op.SHIFT_RIGHT, Op.DIV, Op.FMOD, Op.MAX, Op.MIN, Op.LESS, Op.LESS_EQUAL)
_FLOATING = (
    *(Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.NEG, Op.ABS, Op.FMA, Op.SQRT, Op.MAX, Op.MIN),
    *(Op.LESS, Op.LESS_EQUAL, Op.EQUAL, Op.NOT_EQUAL),
    *(Op.FLOOR, Op.CEIL, Op.TRUNC, Op.RINT, Op.COPYSIGN),
)
ARITHMETIC = (
    *((op, dtype) for dtype in (int32, int64) for op in (*sorted(SIGNLESS), *_SIGNED, Op.ABS)),
    *((op, dtype) for dtype in (uint32, uint64) for op in _SIGNED),
    *((op, dtype) for dtype in (float32, float64) for op in _FLOATING),
)
_WITH_TWO_OPERANDS = frozenset(
    {*SIGNLESS, *_SIGNED, Op.POW, Op.ATAN2, Op.COPYSIGN} - {Op.NEG, Op.NOT}
)
_CASTS = (
    *((int32, int64), (uint32, int64), (int64, int32), (int32, float32), (uint32, float32)),
    *((int64, float32), (float32, int32), (float32, int64)),
    *((int32, float64), (uint32, float64), (int64, float64), (float64, int32), (float64, int64)),
    *((float32, float64), (float64, float32)),
)
UNSIGNED = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}

CONTROL: dict[Hashable, str] = {
    Action.END: "JUMP",
    Action.IF: "if (!R(int, 2)) JUMP",
    Action.ELSE: "if (R(int, 2)) JUMP",
    Action.LOOP: "ALL(int, 2) = ALL(int, 4); if (R(int, 2) >= R(int, 3)) JUMP",
    "next": "{ const int next = R(int, 2) + R(int, 4); ALL(int, 2) = next;"
    " if (next < R(int, 3)) JUMP }",
    "group": "ALL(int, 1) = group;",
    "turn": "ALL(int, 1) = turn;",
    "leading zeros": "ALL(uint, 1) = clz(R(uint, 2));",
    Op.SIZE: "ALL(int, 1) = part[at[2]];",
    Op.BUFFER: "R(ulong, 1) = (ulong)buffers[part[at[2]]];",
    Action.OFFSET: "R(ulong, 1) = R(ulong, 2) + (long)R(int, 3) * at[4];",
    ("scalar", Op.FMA): "ALL(uint, 1) = R(uint, 2) * R(uint, 3) + R(uint, 4);",
    # Neither can fail, so they may be moved out of a loop that never runs.
    ("scalar", Op.DIV): "ALL(int, 1) = R(uint, 3) + 1 > 1 ? R(int, 2) / R(int, 3) : 0;",
    ("scalar", Op.FMOD): "ALL(int, 1) = R(uint, 3) + 1 > 1 ? R(int, 2) % R(int, 3) : 0;",
    Op.CLAIM: "ALL(int, 1) ="
    " atomic_cmpxchg((volatile global int *)R(ulong, 2), 0, R(int, 3)) ? 0 : -1;",
}
# What an interpreter takes after its buffers.
OTHER_PARAMETERS = {
    "scalars0": "ulong16 scalars0",
    "scalars1": "ulong16 scalars1",
    "program": "global const int *program",
    "tally": "volatile global int *tally",
}
PRAGMAS = ("#pragma OPENCL FP_CONTRACT OFF", "#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
FIND_PART = """tally += 2 * program[0];
global const int *part = program + 1;
for (; group >= part[0]; part += part[1])
    group -= part[0];
global const int *at = program + part[2];"""


def is_lane_by_lane(op: Op, dtype: DType) -> bool:
    """Whether a processor's instruction takes the number of lanes as its last field."""
    return op in LANE_BY_LANE or (op is Op.DIV and not dtype.is_floating_point)


def aliasing_types(attribute: str, widths: Sequence[int]) -> Iterator[str]:
    """Yield the definitions of the types through which registers and memory are reached."""
    for scalar in ("uchar", "ushort", "int", "uint", "long", "ulong", "float", "double"):
        for name in (scalar + (str(lanes) if lanes > 1 else "") for lanes in widths):
            yield f"typedef {name} __attribute__(({attribute})) any_{name};"


def applied(op: Op, type: Type) -> Term:
    """Return an operation on as many operands of one type as it takes."""
    count = 3 if op is Op.FMA else 1 + (op in _WITH_TWO_OPERANDS)
    return apply(op, *[Term(Op.NAME, type)] * count)


def casts(lanes: int) -> Iterator[Case]:
    """Yield the conversions between the types that registers hold."""
    for source, result in _CASTS:
        value = Term(Op.NAME, Type(source, lanes))
        yield (Op.CAST, source, result), assignment(value.cast(result))


def assignment(term: Term) -> str:
    """Compute a term from registers, in the very words that its own kernel would have."""
    operands = [f"R({x.type.symbol}, {field})" for field, x in enumerate(term.operands, 2)]
    text = expression_text(term, operands)
    if term.type == Type(bool_):
        return f"R(int, 1) = -({text});"
    return f"R({term.type.symbol}, 1) = {text};"

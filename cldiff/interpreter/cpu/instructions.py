"""A processor's instructions, and the kernel that obeys them.

A register has 16 lanes, through which a scalar or a shorter vector repeats, so one instruction
serves every width.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator

from cldiff.builder import tails, tiles
from cldiff.builder.assembly import KernelSource, kernel_text
from cldiff.builder.expressions import expression_text
from cldiff.builder.functions import is_own, own_function
from cldiff.builder.ops import Op
from cldiff.builder.routine import Array, Function, Routine
from cldiff.builder.statements import Action
from cldiff.builder.terms import Term, Type, select
from cldiff.dtypes import DType, bool_, float32, float64, int32, int64
from cldiff.interpreter import instructions
from cldiff.interpreter.instructions import WORDS, Case, applied, assignment

LANES = 16
REGISTER_BYTES = 256 << 10
BUFFERS = 128
PRODUCT_ROWS, PRODUCT_COLUMNS = 4, 2
# The tally counts in these, so that 32 bits last for hours.
INSTRUCTIONS_PER_TALLY = 256
# Step by step, each of their instructions would wait for the one before.
_WHOLE_FUNCTIONS = (Op.EXP, Op.TANH, Op.LOG)

_CONTROL: dict[Hashable, str] = {
    Action.RETURN: "goto done;",
    **instructions.CONTROL,
    Action.LOCAL: "R(ulong, 1) = (ulong)(scratch + at[2]);",
    Action.PRIVATE: "R(ulong, 1) = (ulong)(registers + at[2]);",
    Action.PREFETCH: "__builtin_prefetch((global uchar *)ADDRESS(at[1]), 0, 2);",
    (Action.STORE_FIRST, tails.MASKED): "EACH_LANE(R(int, 3))"
    " ((global any_float *)R(ulong, 1))[lane] = LANE(float, 2);",
}
_MACROS = """#define R(type, field) (*(any_##type *)(registers + at[field]))
#define ALL(type, field) R(type##16, field)
#define LANE(type, field) ((any_##type *)(registers + at[field]))[lane]
#define JUMP { at += at[1]; continue; }
#define ADDRESS(size) (R(ulong, 2) + (long)(int)(R(uint, 3) + R(uint, 4)) * size)
#define EACH_LANE(count) _Pragma("nounroll") for (int lane = 0; lane < (count); lane++)
#define unaligned_float8 any_float8
#define unaligned_double8 any_double8"""
_BODY = """uchar registers[{register_bytes}] __attribute__((aligned(64)));
const bool is_first = group == 0;
{find_part}
if (is_first)
    atomic_inc(tally + 1);
ulong count = 0;
while (true) {{
    count++;
    switch (at[0]) {{
{cases}
    default: __builtin_unreachable();
    }}
    at += {words};
}}
done:
atomic_add(tally, count / {per_tally} + 1);"""


@functools.cache
def numbers() -> dict[Hashable, int]:
    """Return each instruction's number. The common ones come first."""
    return {key: number for number, (key, _) in enumerate([*_common(), *_rare()])}


def common_count() -> int:
    """Return how many instructions the small interpreter, which is quick to build, has."""
    return len(_common())


@functools.cache
def interpreter_source(attributes: str, local_bytes: int, *, complete: bool) -> KernelSource:
    """Return the interpreter of the common instructions, or of all."""
    cases = [*_common(), *_rare()] if complete else _common()
    types = instructions.aliasing_types("may_alias, aligned(1)", (1, 2, 4, 8, 16))
    buffers = [f"buffer{at}" for at in range(BUFFERS)]
    parameters = {name: f"global uchar *{name}" for name in buffers} | instructions.OTHER_PARAMETERS
    given = {
        "int group": "get_group_id(0)",
        "int turn": "get_global_offset(0)",
        "global uchar **buffers": "buffers",
        "any_ulong *scalars": "(any_ulong *)scalars",
    }
    arrays = [
        f"global uchar *buffers[] = {{{', '.join(buffers)}}};",
        "ulong16 scalars[] = {scalars0, scalars1};",
    ]
    body = _BODY.format(
        register_bytes=REGISTER_BYTES,
        cases="\n".join(f"    case {at}: {x} break;" for at, (_, x) in enumerate(cases)),
        words=WORDS,
        per_tally=INSTRUCTIONS_PER_TALLY,
        find_part=instructions.FIND_PART,
    )
    text = kernel_text(
        attributes, parameters, given, local_bytes, [body], outline=True, opening=arrays
    )
    called = [x for dtype in (float32, float64) for _, x in _functions(dtype)]
    definitions = dict.fromkeys(piece for function in called for piece in function.preamble)
    preamble = (*instructions.PRAGMAS, *types, *definitions, _MACROS)
    return KernelSource.named("interpret", preamble, text)


@functools.cache
def _common() -> tuple[Case, ...]:
    return tuple(_common_cases())


def _common_cases() -> Iterator[Case]:
    """All but the driver's functions, which take as long again to build."""
    yield from _CONTROL.items()
    for size, symbol in instructions.UNSIGNED.items():
        yield from _moves(size, symbol)
    yield from (_elementwise(*pair) for pair in instructions.ARITHMETIC)
    yield from instructions.casts(LANES)
    for dtype, widths in ((float32, (4, 8, 16)), (float64, (2, 4, 8))):
        yield from (_product(Type(dtype, lanes)) for lanes in widths)
        yield _transpose(dtype)
        yield from _calls(dtype)


def _rare() -> Iterator[Case]:
    for dtype in (float32, float64):
        drivers = (op for op in sorted(instructions.LANE_BY_LANE) if not is_own(op, dtype))
        yield from (_elementwise(op, dtype) for op in drivers)


def _functions(dtype: DType) -> Iterator[tuple[tuple[Type, ...], Function]]:
    """Yield the functions that are one instruction each, with the types of their operands."""
    vector = Type(dtype, LANES)
    yield from (((vector,), own_function(op, vector)) for op in _WHOLE_FUNCTIONS)
    if dtype is float32:
        key_and_counter = Type(int64), Type(int32, LANES)
        yield key_and_counter, own_function(Op.RANDOM, *key_and_counter)
        yield (vector,), own_function(Op.ERF, vector)


def _calls(dtype: DType) -> Iterator[Case]:
    for types, function in _functions(dtype):
        operands = [Term(Op.NAME, type) for type in types]
        yield (Op.CALL, function.primitive, *types), assignment(function(*operands))


def _moves(size: int, stored: str) -> Iterator[Case]:
    """Instructions that only carry elements of one size about."""
    held = "uint" if size < 4 else stored
    for lanes in (1, 2, 4, 8, 16):
        suffix = lanes if lanes > 1 else ""
        memory = f"*(global any_{stored}{suffix} *)ADDRESS({size})"
        repeated = _repeating(lanes)
        loaded = f"({memory}).s{repeated}" if lanes > 1 else f"({stored}16)({memory})"
        value = f"R({held}{suffix}, 1)"
        if size < 4:
            loaded = f"__builtin_convertvector({loaded}, uint16)"
            value = f"__builtin_convertvector({value}, {stored}{lanes})" if lanes > 1 else value
        yield (Op.LOAD, size, lanes), f"R({held}16, 1) = {loaded};"
        yield (Action.STORE, size, lanes), f"{memory} = {value};"
        if size >= 4 and lanes < LANES:
            part = f"R({held}{suffix}, 2){f'.s{repeated}' * (lanes > 1)}"
            yield (Op.SWIZZLE, size, lanes), f"R({held}16, 1) = {part};"
    element = f"((global any_{stored} *)R(ulong, 2))[LANE(int, 3)]"
    yield (Op.GATHER, size), f"EACH_LANE({LANES}) LANE({held}, 1) = {element};"
    yield (Op.SCATTER, size), f"EACH_LANE(at[4]) {element} = LANE({held}, 1);"
    yield (Op.SCALAR, size), f"R({held}16, 1) = ({stored})scalars[part[at[2]]];"
    if size >= 4:
        dtype = int32 if size == 4 else int64
        mask, first, second = (Term(Op.NAME, Type(x, LANES)) for x in (bool_, dtype, dtype))
        picked = ", ".join(f"R({held}, {WORDS + lane})" for lane in range(LANES))
        yield (Op.CONSTANT, size), f"R({held}16, 1) = *(global const any_{held} *)(at + 2);"
        yield (Action.ASSIGN, size), f"R({held}16, 1) = R({held}16, 2);"
        yield (Op.VECTOR, size), f"R({held}16, 1) = ({held}16)({picked}); at += {LANES};"
        yield (Op.SELECT, size), assignment(select(mask, first, second))


def _product(type: Type) -> Case:
    """Its fields are the steps, two strides and a table. The rows, columns and totals follow."""
    rows, columns = range(PRODUCT_ROWS), range(PRODUCT_COLUMNS)
    first_column, first_total = WORDS + len(rows), WORDS + len(rows) + len(columns)
    totals = {
        f"t{row}{column}": (first_total + row * len(columns) + column, row, column)
        for row in rows
        for column in columns
    }
    scalar, vector = type.dtype.symbol, type.symbol
    repeated, pointer = _repeating(type.lanes), f"(global any_{scalar} *)R(ulong"
    before = [
        "const long steps = R(int, 1), stride = R(long, 2), pitch = R(long, 3);",
        "global const int *const table = (global const int *)R(ulong, 4);",
        *(f"global any_{scalar} *r{x} = {pointer}, {WORDS + x});" for x in rows),
        *(f"global any_{scalar} *c{x} = {pointer}, {first_column + x});" for x in columns),
        *(f"{vector} {name} = 0;" for name in totals),
    ]
    within = [
        "const long along = table ? table[step] : step * stride;",
        *(f"const {vector} v{x} = *(global any_{vector} *)(c{x} + step * pitch);" for x in columns),
        *(f"{x} = fma(({vector})r{r}[along], v{c}, {x});" for x, (_, r, c) in totals.items()),
    ]
    after = (f"R({scalar}16, {field}) = {x}.s{repeated};" for x, (field, _, _) in totals.items())
    loop = f'_Pragma("nounroll") for (long step = 0; step < steps; step++) {{ {" ".join(within)} }}'
    # Only the time that a built kernel would save is counted.
    ending = f"count += steps / 8; at += {first_total + len(totals) - WORDS};"
    return (Action.PRODUCT, type), f"{{ {' '.join([*before, loop, *after, ending])} }}"


def _transpose(dtype: DType) -> Case:
    """Its fields are the source, its pitch, the destination and its pitch."""
    routine, pointer = Routine(whole_vectors=True), f"(global {dtype.symbol} *)R(ulong"
    source, destination = (Array(f"({pointer}, {x}))", dtype, "global", True, True) for x in (1, 3))
    pitch, new_pitch = (Term(Op.NAME, Type(int32), detail=f"R(int, {x})") for x in (2, 4))
    arrays = [routine.offset(array, routine.index(0)) for array in (source, destination)]
    tiles.transpose(routine, arrays[0], pitch, arrays[1], new_pitch)
    return (Action.TRANSPOSE, Type(dtype, tiles.SQUARE)), f"{{ {' '.join(routine.lines)} }}"


def _repeating(lanes: int) -> str:
    """Return the swizzle that fills a register with a shorter vector."""
    return "".join(f"{lane % lanes:x}" for lane in range(LANES))


def _elementwise(op: Op, dtype: DType) -> Case:
    if not instructions.is_lane_by_lane(op, dtype):
        return (op, dtype), assignment(applied(op, Type(dtype, LANES)))
    term = applied(op, Type(dtype))
    lanes = [f"LANE({dtype.symbol}, {field})" for field, _ in enumerate(term.operands, 2)]
    result, text = f"LANE({dtype.symbol}, 1)", expression_text(term, lanes)
    loop = f"EACH_LANE(at[4] == 1 ? 1 : {LANES}) {result} = {text};"
    spread = f"R({dtype.symbol}16, 1) = R({dtype.symbol}, 1);"
    return (op, dtype), f"{loop} if (at[4] == 1) {spread}"

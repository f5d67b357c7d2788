"""A GPU's instructions, and the kernels that obey them.

An instruction acts on one lane at a time, and its first word also says on how many. The two
lowest bits of a register's offset are the words from lane to lane, so a scalar serves every lane.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterator

from cldiff.builder import ptx
from cldiff.builder.assembly import KernelSource, kernel_text
from cldiff.builder.functions import own_function
from cldiff.builder.ops import Op
from cldiff.builder.routine import Function
from cldiff.builder.statements import Action
from cldiff.builder.terms import Term, Type
from cldiff.dtypes import DType, bfloat16, float16, float32, float64, int32, int64, uint16
from cldiff.interpreter import instructions
from cldiff.interpreter.instructions import WORDS, Case, applied, assignment

# The driver sets this much aside for every work item that the card could hold.
REGISTER_BYTES = 2560
LANES_SHIFT = 16
# Groups that run together share the time of an instruction.
TALLIES_PER_INSTRUCTION = 16
# Each argument adds to the cost of a launch, and only updates have more than a few.
FEW_BUFFERS, MANY_BUFFERS = 32, 464

_CONTROL: dict[Hashable, str] = {
    Action.RETURN: "is_running = false; goto meet;",
    Action.BARRIER: f"at += {WORDS}; goto meet;",
    **instructions.CONTROL,
    "thread": "R(int, 1) = get_local_id(0);",
    Action.LOCAL: "R(ulong, 1) = at[2];",
    Action.PRIVATE: "R(ulong, 1) = at[2];",
}
_USUAL_FUNCTIONS = (
    *itertools.product((Op.EXP, Op.LOG, Op.TANH), (float32, float64)),
    *((op, float32) for op in (Op.EXP2, Op.EXPM1, Op.LOG1P, Op.ERF, Op.SIN, Op.COS)),
)
_BUSIEST = {
    *itertools.product((Op.FMA, Op.ADD, Op.MUL), [float32]),
    *itertools.product((Op.LOAD, Action.STORE), ("global", "local"), [4]),
    *((Action.ASSIGN, 4), (Op.SELECT, 4)),
}
_STARTS = {"global": "(global uchar *)", "local": "scratch + ", "private": "registers + "}
_MACROS = f"""#define AT(type, x) (*(any_##type *)(registers + (x & ~3) + (x & 3) * 4 * lane))
#define R(type, field) AT(type, word##field)
#define ALL R
#define BUFFER global uchar *
#define KEEP(number) buffers[number] = (ulong)b##number;
#define JUMP at += word1 - {WORDS};"""
# Work items come to the same barriers, so all of them leave the outer loop together.
_INTERPRETER = """__attribute__((noinline)) void interpret(
    global const int *restrict program, volatile global int *tally, local uchar *scratch,
    local const ulong *buffers, local const ulong *scalars)
{{
uchar registers[{register_bytes}] __attribute__((aligned(8)));
int group = get_group_id(0), count = 0;
const int turn = get_global_offset(0);
{find_part}
bool is_running = true;
while (is_running) {{
    while (true) {{
        const int word0 = at[0], word1 = at[1], word2 = at[2], word3 = at[3], word4 = at[4];
        const int lanes = word0 >> {shift};
        int lane = 0;
        count++;
        _Pragma("nounroll") do switch (word0 & ((1 << {shift}) - 1)) {{
{cases}
        }} while (++lane < lanes);
        at += {words};
    }}
meet:
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}}
if (get_local_id(0) == 0) {{
    atomic_add(tally, count * {tallies} / min((int)get_num_groups(0), {together}));
    if (get_group_id(0) == 0)
        atomic_inc(tally + 1);
}}
}}"""
_ENTRY = """local ulong buffers[{count}], scalars[{scalars}];
if (get_local_id(0) == 0) {{
    {addresses}
    vstore16(scalars0, 0, scalars);
    vstore16(scalars1, 1, scalars);
}}
barrier(CLK_LOCAL_MEM_FENCE);
interpret(program, tally, (local uchar *)scratch, buffers, scalars);"""


@functools.cache
def numbers(has_halves: bool) -> dict[Hashable, int]:
    """Return each instruction's number. The common ones come first."""
    return {key: number for number, (key, _) in enumerate([*_common(has_halves), *_rare()])}


def common_count(has_halves: bool) -> int:
    """Return how many instructions the small interpreter has."""
    return len(_common(has_halves))


@functools.cache
def interpreter_source(
    buffers: int, attributes: str, together: int, has_halves: bool, complete: bool
) -> KernelSource:
    """Return a kernel for so many buffers, on a card that runs so many groups `together`."""
    cases = enumerate([*_common(has_halves), *(_rare() if complete else ())])
    interpreter = _INTERPRETER.format(
        register_bytes=REGISTER_BYTES,
        find_part=instructions.FIND_PART,
        shift=LANES_SHIFT,
        cases="\n".join(f"        case {at}: {_with_loop(*x)} break;" for at, x in cases),
        words=WORDS,
        together=together,
        tallies=TALLIES_PER_INSTRUCTION,
    )
    names = [f"b{at}" for at in range(buffers)]
    addresses = " ".join(f"KEEP({at})" for at in range(buffers))
    entry = _ENTRY.format(count=buffers, scalars=instructions.SCALARS, addresses=addresses)
    parameters = {name: f"BUFFER {name}" for name in names} | instructions.OTHER_PARAMETERS
    parameters["scratch"] = "local ulong *scratch"
    text = kernel_text(attributes, parameters, {}, 0, [entry], outline=False)
    definitions = dict.fromkeys(x for function, _ in _calls(has_halves) for x in function.preamble)
    types = instructions.aliasing_types("may_alias", [1])
    preamble = (*instructions.PRAGMAS, *types, *definitions, _MACROS, interpreter)
    return KernelSource.named("interpret", preamble, text)


def _with_loop(key: Hashable, text: str) -> str:
    """A loop of its own spares an instruction the switch for each lane, but is slow to build."""
    return f'_Pragma("nounroll") for (; lane < lanes; lane++) {text}' if key in _BUSIEST else text


@functools.cache
def _common(has_halves: bool) -> tuple[Case, ...]:
    return tuple(_common_cases(has_halves))


def _common_cases(has_halves: bool) -> Iterator[Case]:
    yield from _CONTROL.items()
    for size, stored in instructions.UNSIGNED.items():
        yield from _moves(size, stored)
    yield from (_elementwise(*pair) for pair in (*instructions.ARITHMETIC, *_USUAL_FUNCTIONS))
    yield from instructions.casts(1)
    for function, dtypes in _calls(has_halves):
        operands = [Term(Op.NAME, Type(dtype)) for dtype in dtypes]
        yield (Op.CALL, function.primitive, *dtypes), assignment(function(*operands))


def _rare() -> Iterator[Case]:
    pairs = itertools.product(sorted(instructions.LANE_BY_LANE), (float32, float64))
    return (_elementwise(*pair) for pair in pairs if pair not in _USUAL_FUNCTIONS)


def _elementwise(op: Op, dtype: DType) -> Case:
    return (op, dtype), assignment(applied(op, Type(dtype)))


def _calls(has_halves: bool) -> Iterator[tuple[Function, tuple[DType, ...]]]:
    """Yield the functions that are one instruction each, with the dtypes of their operands."""
    yield own_function(Op.RANDOM, Type(int64), Type(int32)), (int64, int32)
    if has_halves:
        yield from ((ptx.pack(dtype), (float32, float32)) for dtype in (float16, bfloat16))
        yield ptx.WIDEN, (uint16,)


def _moves(size: int, stored: str) -> Iterator[Case]:
    """Instructions that only carry elements of one size about."""
    held = "uint" if size < 4 else stored
    for space, start in _STARTS.items():
        array = f"(({space} any_{stored} *)({start}R(ulong, 2)))"
        beside, apart = f"{array}[(int)(R(uint, 3) + R(uint, 4)) + lane]", f"{array}[R(int, 3)]"
        yield (Op.LOAD, space, size), f"R({held}, 1) = {beside};"
        yield (Action.STORE, space, size), f"{beside} = R({held}, 1);"
        if space == "global":
            yield (Op.GATHER, space, size), f"R({held}, 1) = {apart};"
            yield (Op.SCATTER, space, size), f"{apart} = R({held}, 1);"
    yield (Op.SCALAR, size), f"R({held}, 1) = ({stored})scalars[part[word2]];"
    if size >= 4:
        constant = "word2" if size == 4 else "upsample((uint)word3, (uint)word2)"
        # The offsets of its lanes follow it, filled out to whole instructions.
        skip = f"if (lane == lanes - 1) at += (lanes + {WORDS - 1}) / {WORDS} * {WORDS};"
        yield (Op.CONSTANT, size), f"R({held}, 1) = {constant};"
        yield (Action.ASSIGN, size), f"R({held}, 1) = R({held}, 2);"
        yield (Op.VECTOR, size), f"R({held}, 1) = AT({held}, at[{WORDS} + lane]); {skip}"
        yield (Op.SELECT, size), f"R({held}, 1) = R(int, 2) ? R({held}, 3) : R({held}, 4);"

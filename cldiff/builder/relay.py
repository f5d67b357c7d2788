"""Kernels as the stages of one launch, which spares the host and the driver the others.

No piece of a stage is taken before all those of earlier stages are, so a piece waits only for
some that are running. So it cannot hang, however few groups the device runs at once.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from cldiff.builder import arena
from cldiff.builder.assembly import Assembly, KernelSource, kernel_text
from cldiff.dtypes import DType, int32

_LINE = 16  # Integers in a cache line: what cores write lies apart from what they only read.
_COUNTERS = 3 * _LINE
_PIECES_FOR_A_CORE = 16
# A core starts each stage at its own share, whose data it is likely to hold, and then does the
# others from their ends. While it waits it has no piece, and may leave: whoever is late carries on.
_LOOP = """volatile global int *done = sizes, *gone = sizes + 16, *taken = sizes + {taken};
const global int *firsts = sizes + {firsts};
uint core = get_global_id(0);
FIND_CORE;
const int share = core % {cores};
for (int stage = 0; stage < {count}; stage++) {{
    const int first = firsts[stage], pieces = firsts[stage + 1] - first;
    for (int patience = PATIENCE; *done < first && patience; patience--)
        PAUSE;
    if (*done < first)
        break;
    const int start = share * pieces / {cores}, end = (share + 1) * pieces / {cores};
    int finished = 0;
    for (int turn = 0; turn < pieces; turn++) {{
        int piece = start + turn < end ? start + turn : end - 1 - turn;
        piece += piece < 0 ? pieces : 0;
        if (taken[first + piece] || !__sync_bool_compare_and_swap(taken + first + piece, 0, 1))
            continue;
        switch (stage) {{
{stages}
        }}
        finished++;
    }}
    if (finished)
        __sync_fetch_and_add(done, finished);
}}
if (__sync_add_and_fetch(gone, 1) == {cores}) {{
    for (int piece = 0; piece < {total}; piece++)
        taken[piece] = 0;
    *done = *gone = 0;
}}"""
# Linux keeps a core's number in the limit of segment 0x7b. Elsewhere `lsl` changes nothing.
_WAITING = """#define PATIENCE 20000
#ifdef __x86_64__
#define PAUSE __builtin_ia32_pause()
#define FIND_CORE __asm__ volatile("lsl %1, %0" : "+r"(core) : "r"(0x7b) : "cc"); core &= 0xfff
#else
#define PAUSE
#define FIND_CORE
#endif"""
# On a GPU each work group takes one ticket. The last to end makes ready for the next launch.
_TURN = """volatile global int *next = sizes, *done = sizes + 32;
if (get_local_id(0) == 0) {{
    int ticket = taken = atomic_inc(next), first = 0;
{starts}
    await_pieces(done, first);
}}
barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
const int ticket = taken;
{stages}
barrier(CLK_GLOBAL_MEM_FENCE);
if (get_local_id(0) == 0) {{
    if (ticket < {last_stage})
        finish_piece(done);
    else if (atomic_inc(done) == {total} - 1)
        *next = *done = 0;
}}"""
_ORDERING = """static void await_pieces(volatile global int *done, int count) {{
    int seen = 0;
    while (seen < count)
        {acquire}
}}
static void finish_piece(volatile global int *done) {{ {release} }}"""
# OpenCL 1.2 orders no memory among work groups. The second serves a processor that imitates a GPU.
_IN_PTX = _ORDERING.format(
    acquire='asm volatile("ld.acquire.gpu.global.s32 %0, [%1];"'
    ' : "=r"(seen) : "l"(done) : "memory");',
    release='asm volatile("red.release.gpu.global.add.s32 [%0], 1;" :: "l"(done) : "memory");',
)
_IN_ORDER = _ORDERING.format(acquire="seen = *done;", release="atomic_inc(done);")

# A kernel, keys for its arguments, and its bytes of local memory.
Stage = tuple[Assembly, Sequence[Hashable], int]


class _Relay:
    def __init__(
        self, stages: Sequence[Stage], scalars: Mapping[Any, DType], over_arena: bool = False
    ) -> None:
        self.stages, self.scalars, self.over_arena = stages, scalars, over_arena
        keys = dict.fromkeys(key for _, arguments, _ in stages for key in arguments)
        self.names = {key: f"argument{at}" for at, key in enumerate(keys)}
        self.values = {
            key: arena.pointer(name, at) if over_arena and key not in scalars else name
            for at, (key, name) in enumerate(self.names.items())
        }
        self.table = [0] * _COUNTERS
        self.firsts: list[int] = []
        self.total = 0

    def keep(self, numbers: Sequence[int]) -> int:
        """Put numbers in the launch's table, and return where they start."""
        self.table += numbers
        return len(self.table) - len(numbers)

    def add(self, stage: Stage, pieces: int, group: str, scratch: str) -> str:
        """Number a stage's pieces, and return the call that runs one of its groups."""
        assembly, arguments, local_bytes = stage
        passed = [self.values[key] for key in arguments]
        passed += [f"sizes + {self.keep(assembly.sizes)}"] * bool(assembly.sizes)
        passed += [group, *[scratch] * bool(local_bytes)]
        self.firsts.append(self.total)
        self.total += pieces
        return f"pass_{assembly.source.name}({', '.join(passed)});"

    def assembly(
        self, body: str, groups: int, attributes: str = "", needs: Sequence[str] = ()
    ) -> Assembly:
        parameters = {
            name: f"{self.scalars[x].symbol} {name}"
            if x in self.scalars
            else f"global void *{name}"
            for x, name in self.names.items()
        }
        parameters["sizes"] = "global int *sizes"
        if self.over_arena:
            parameters |= arena.parameters(len(self.names))
        most_local = max(local_bytes for _, _, local_bytes in self.stages)
        text = kernel_text(attributes, parameters, {}, most_local, [body], outline=False)
        sources = [assembly.source for assembly, _, _ in self.stages]
        preamble = dict.fromkeys(piece for source in sources for piece in source.preamble)
        functions = [_defined(source, uses) for source, uses in Counter(sources).items()]
        source = KernelSource.named("relay", (*preamble, *needs), "\n\n".join([*functions, text]))
        return Assembly(source, [*self.names], tuple(self.table), int32, groups, self.over_arena)


def relay_on_cpu(stages: Sequence[Stage], scalars: Mapping[Any, DType], cores: int) -> Assembly:
    """Join outlined kernels, for one work item on each core."""
    relay, cases = _Relay(stages, scalars), []
    for number, stage in enumerate(stages):
        groups = stage[0].groups
        size = -(-groups // (_PIECES_FOR_A_CORE * cores))
        call = relay.add(stage, -(-groups // size), "at", "scratch + get_local_id(0)")
        start = f"piece * {size}"
        cases += [
            f"        case {number}:",
            '            _Pragma("nounroll")',
            f"            for (int at = {start}; at < min({start} + {size}, {groups}); at++)",
            f"                {call}",
            "            break;",
        ]
    cores = min(cores, max(assembly.groups for assembly, _, _ in stages))
    body = _LOOP.format(
        firsts=relay.keep([*relay.firsts, relay.total]),
        taken=relay.keep([0] * (_LINE + relay.total)) + _LINE,
        count=len(stages),
        total=relay.total,
        cores=cores,
        stages="\n".join(cases),
    )
    return relay.assembly(body, cores, needs=[_WAITING])


def relay_on_gpu(
    stages: Sequence[Stage],
    scalars: Mapping[Any, DType],
    attributes: str,
    *,
    takes_ptx: bool,
    over_arena: bool,
) -> Assembly:
    """Join the functions that `as_stage` made."""
    relay, branches = _Relay(stages, scalars, over_arena), []
    for stage in stages:
        first = relay.total
        call = relay.add(stage, stage[0].groups, f"ticket - {first}", "scratch")
        branches.append(f"if (ticket < {relay.total})\n    {call}\n")
    starts = "\n".join(f"    first = ticket < {at} ? first : {at};" for at in relay.firsts)
    calls = "else ".join(branches).rstrip()
    turn = _TURN.format(total=relay.total, starts=starts, stages=calls, last_stage=first)
    ordering = _IN_PTX if takes_ptx else _IN_ORDER
    return relay.assembly(f"local int taken;\n{turn}", relay.total, attributes, [ordering])


def _defined(source: KernelSource, uses: int) -> str:
    """Return a stage's function, which several relays of one program may share."""
    # That program may also hold the kernel itself, whose function has the first name.
    text = source.outlined.replace(f"do_{source.name}", f"pass_{source.name}")
    if text.startswith("void"):
        text = f"static __attribute__(({'noinline' if uses > 1 else 'always_inline'})) {text}"
    return f"#ifndef has_{source.name}\n#define has_{source.name}\n{text}\n#endif"

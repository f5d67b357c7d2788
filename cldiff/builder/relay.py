"""Outlined kernels as the stages of one launch, which wakes a processor's threads only once.

Each work item takes tickets for pieces of the stages in order, but only once the stages before
are done. So one that waits holds nothing, and may leave: whoever is late will carry on alone.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from cldiff.builder.assembly import Assembly, KernelSource, kernel_text
from cldiff.dtypes import DType, int32

# The next ticket, the pieces done and the work items gone, each in a cache line of its own.
_COUNTERS = 48
_PIECES_FOR_A_CORE = 2
_LOOP = """volatile global int *next = sizes, *done = sizes + 16, *gone = sizes + 32;
for (int ticket, patience = PATIENCE; (ticket = *next) < {total} && patience;) {{
    int first = 0;
{starts}
    if (*done < first) {{
        PAUSE;
        patience--;
    }} else if (__sync_bool_compare_and_swap(next, ticket, ticket + 1)) {{
        switch (first) {{
{stages}
        }}
        __sync_fetch_and_add(done, 1);
        patience = PATIENCE;
    }}
}}
if (__sync_add_and_fetch(gone, 1) == {cores})
    *next = *done = *gone = 0;"""
_WAITING = """#define PATIENCE 20000
#ifdef __x86_64__
#define PAUSE __builtin_ia32_pause()
#else
#define PAUSE
#endif"""


def relay(
    stages: Sequence[tuple[Assembly, Sequence[Hashable], int]],
    scalars: Mapping[Any, DType],
    cores: int,
) -> Assembly:
    """Join kernels, each given with keys for its arguments and with its bytes of local memory."""
    keys = [*dict.fromkeys(key for _, arguments, _ in stages for key in arguments)]
    names = {key: f"argument{at}" for at, key in enumerate(keys)}
    parameters = {
        name: f"{scalars[key].symbol} {name}" if key in scalars else f"global void *{name}"
        for key, name in names.items()
    }
    table, starts, total = [0] * _COUNTERS, [], 0
    cases: list[str] = []
    for assembly, arguments, local_bytes in stages:
        passed = [names[key] for key in arguments]
        passed += [f"sizes + {len(table)}"] * bool(assembly.sizes)
        passed += ["at", *["scratch + get_local_id(0)"] * bool(local_bytes)]
        table += assembly.sizes
        size = -(-assembly.groups // (_PIECES_FOR_A_CORE * cores))
        starts.append(f"    first = ticket < {total} ? first : {total};")
        cases += _case(assembly, passed, total, size)
        total += -(-assembly.groups // size)
    cores = min(cores, max(assembly.groups for assembly, _, _ in stages))
    body = _LOOP.format(total=total, cores=cores, starts="\n".join(starts), stages="\n".join(cases))
    parameters["sizes"] = "global int *sizes"
    most_local = max(local_bytes for _, _, local_bytes in stages)
    text = kernel_text("", parameters, {}, most_local, [body], outline=False)
    sources = [assembly.source for assembly, _, _ in stages]
    preamble = dict.fromkeys(piece for source in sources for piece in source.preamble)
    functions = dict.fromkeys(source.outlined for source in sources)
    source = KernelSource.named("relay", (*preamble, _WAITING), "\n\n".join([*functions, text]))
    return Assembly(source, keys, tuple(table), int32, cores)


def _case(assembly: Assembly, passed: Sequence[str], first: int, size: int) -> Iterator[str]:
    start = f"(ticket - {first}) * {size}"
    yield f"        case {first}:"
    yield '            _Pragma("nounroll")'
    yield f"            for (int at = {start}; at < min({start} + {size}, {assembly.groups}); at++)"
    yield f"                do_{assembly.source.name}({', '.join(passed)});"
    yield "            break;"

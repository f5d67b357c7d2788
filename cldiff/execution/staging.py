"""Cutting a graph between the rounds of its loops, so that a few plans serve any count of them.

The cuts follow from the structure alone, so a graph rounds alike however often it has been seen.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence

from cldiff.builder.ops import Op
from cldiff.graph.repeats import find_loops
from cldiff.graph.structure import Structure
from cldiff.tape.primitives import VIEWS

# Each count of rounds fuses into kernels of its own, so there are few.
_ROUNDS_IN_STAGES = (8, 1)
_ROUNDS_IN_LIGHT_STAGES = (16, 4, 1)
_LONGEST_LIGHT_ROUND = 2
_PASSED_THROUGH = VIEWS | {Op.IDENTITY}


def stages(structure: Structure, order: Sequence[int], results: int) -> list[list[int]]:
    """Return the positions to compute before the results, stage by stage; none without a loop."""
    entries, inputs = structure.entries, list(structure.inputs())
    bases = list(range(len(entries)))
    for at in order:
        if entries[at][0] in _PASSED_THROUGH:
            bases[at] = bases[inputs[at][0]]
    computed = [at for at in order if inputs[at] and bases[at] == at]
    steps = [at for at in computed if entries[at][0] is not Op.RESULT]
    cuts = sorted(
        {cut for loop in find_loops([entries[at] for at in steps]) for cut in _cuts(loop)}
    )
    if not cuts:
        return []
    stage_of = {at: bisect.bisect(cuts, number) for number, at in enumerate(steps)}
    stage_of |= {at: stage_of.get(inputs[at][0], 0) for at in computed if at not in stage_of}
    wanted = {bases[at] for at in range(results)}
    for at in steps:
        sources = (bases[source] for source in inputs[at])
        wanted.update(x for x in sources if stage_of.get(x) != stage_of[at])
    found: list[list[int]] = [[] for _ in range(len(cuts) + 1)]
    for at in computed:
        if at in wanted:
            found[stage_of[at]].append(at)
    return [stage for stage in found[:-1] if stage]


def _cuts(loop: range) -> Iterator[int]:
    """Yield the ends of a loop's stages, longest first."""
    at = loop.start
    yield at
    is_light = loop.step <= _LONGEST_LIGHT_ROUND
    for rounds in _ROUNDS_IN_LIGHT_STAGES if is_light else _ROUNDS_IN_STAGES:
        while at + rounds * loop.step <= loop.stop:
            yield (at := at + rounds * loop.step)

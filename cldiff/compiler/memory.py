"""Which buffer holds each value: in place where possible, and temporaries reused."""

from __future__ import annotations

import bisect
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from cldiff.builder.ops import Op
from cldiff.compiler.emission import Task
from cldiff.compiler.formula import FAULT_REPORT
from cldiff.compiler.fusion import Group
from cldiff.graph.node import Node
from cldiff.graph.symbolic import one_step
from cldiff.runtime.buffers import rounded_size

_SLOTS_TRIED = 256


class Slot(NamedTuple):
    """A buffer that a plan needs. It may be that of the input `donor`, if nothing else needs it."""

    size: int
    donor: int | None = None


class _Claim(NamedTuple):
    """What a chain needs: bytes for some launches, and for ever if it `is_kept`."""

    size: int
    donor: int | None
    is_kept: bool
    life: range


def assign_slots(
    launches: Sequence[Sequence[Group]],
    tasks: Mapping[Group, Task],
    outputs: Collection[Node],
    replacing: Mapping[Node, Node] | None,
) -> tuple[list[Slot], dict[Node, int], dict[Node, Node]]:
    """Return the slots, the slot of each computed node, and the first value in its chain.

    With `replacing`, an output takes only the input's buffer that is named there.
    """
    last_readers: dict[Node, tuple[int, list[Group]]] = {}
    for time, launch in enumerate(launches):
        for group in launch:
            for read in group.reads:
                if last_readers.get(read, (-1,))[0] != time:
                    last_readers[read] = (time, [])
                last_readers[read][1].append(group)

    # A chain is the values that follow each other in one buffer.
    chains: dict[Node, list[Node]] = {}
    born: list[tuple[int, list[Node]]] = []
    taken: set[Node] = set(outputs)
    for time, launch in enumerate(launches):
        for group in launch:
            task = tasks.get(group)
            for node in task.outputs if task else group.members:
                free = [
                    read
                    for read in _overwritable(node, task)
                    if read not in taken and last_readers[read] == (time, [group])
                ]
                earlier = _choose(node, free, chains, replacing)
                if earlier not in chains:
                    born.append((time, [] if earlier is None else [earlier]))
                chains[node] = chains[earlier] if earlier in chains else born[-1][1]
                chains[node].append(node)
                taken.update([] if earlier is None else [earlier])

    def claim(time: int, first: Node, last: Node) -> _Claim:
        end = len(launches) if last in outputs else last_readers.get(last, (time,))[0]
        donor = first.arg if first.op is Op.BUFFER else None
        return _Claim(last.size * last.dtype.itemsize, donor, last in outputs, range(time, end + 1))

    slots, (*numbers, count) = _allocate(*(claim(time, x[0], x[-1]) for time, x in born))
    pairs = zip(born, numbers, strict=True)
    assigned = {node: slot for (_, chain), slot in pairs for node in chain if node in chains}
    return slots, assigned | {FAULT_REPORT: count}, {x: chain[0] for x, chain in chains.items()}


def _overwritable(node: Node, task: Task | None) -> list[Node]:
    if node.op is Op.SCATTER:
        return [node.inputs[0]]
    return [read for output, read in task.overwritable if output is node] if task else []


def _choose(
    node: Node,
    free: Sequence[Node],
    chains: Mapping[Node, list[Node]],
    replacing: Mapping[Node, Node] | None,
) -> Node | None:
    """Pick the value whose buffer `node` takes: its own predecessor, else any that is allowed."""
    if replacing is None or node.op is Op.SCATTER:
        return next(iter(free), None)
    if node in replacing:
        own = (read for read in free if chains.get(read, [read])[0] is replacing[node])
        return next(own, None)
    feeds_scatter = node.op is Op.IDENTITY
    return next((read for read in free if read.op is not Op.BUFFER or feeds_scatter), None)


@one_step
def _allocate(*claims: _Claim) -> tuple[list[Slot], tuple[int, ...]]:
    """Return the slots, and the number of each claim's slot followed by the count of slots."""
    sizes = [rounded_size(claim.size) for claim in claims]
    donated = [at for at, claim in enumerate(claims) if claim.donor is not None]
    slots = [Slot(sizes[at], claims[at].donor) for at in donated]
    numbers = {at: number for number, at in enumerate(donated)}
    sharing = [at for at in range(len(claims)) if at not in numbers]
    # Largest and longest first, so that the rest fill the gaps in their slots.
    sharing.sort(key=lambda at: (sizes[at], claims[at].is_kept, len(claims[at].life)), reverse=True)
    busy: deque[tuple[int, list[int]]] = deque(maxlen=_SLOTS_TRIED)
    for at in sharing:
        _, _, is_kept, life = claims[at]
        # An output outlives the plan, so its buffer is no larger than it needs.
        idle = (entry for entry in (() if is_kept else busy) if _is_idle(entry[1], life))
        numbers[at], edges = next(idle, None) or (len(slots), [])
        if not edges:
            busy.appendleft((numbers[at], edges))
            slots.append(Slot(sizes[at]))
        gap = bisect.bisect(edges, life.start)
        edges[gap:gap] = life.start, life.stop
    return slots, (*(numbers[at] for at in range(len(claims))), len(slots))


def _is_idle(edges: Sequence[int], life: range) -> bool:
    """Whether some launches fall between a slot's uses, given where each starts and stops."""
    at = bisect.bisect(edges, life.start)
    return at % 2 == 0 and (at == len(edges) or life.stop <= edges[at])

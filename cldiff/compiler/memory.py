"""Which buffer holds each value: in place where possible, and temporaries reused."""

from __future__ import annotations

import bisect
from collections import deque
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from cldiff.builder.ops import Op
from cldiff.compiler.emission import Task
from cldiff.compiler.fusion import Group
from cldiff.graph.node import Node
from cldiff.runtime.buffers import rounded_size

_SLOTS_TRIED = 256


class Slot(NamedTuple):
    """A buffer that a plan needs. It may be that of the input `donor`, if nothing else needs it."""

    size: int
    donor: int | None = None


def buffer_under(node: Node) -> Node:
    """Return the node whose buffer a stored node uses."""
    return node.inputs[0] if node.op is Op.RESHAPE else node


def assign_slots(
    launches: Sequence[Sequence[Group]],
    tasks: Mapping[Group, Task],
    outputs: Collection[Node],
    replacing: Mapping[Node, Node] | None,
) -> tuple[list[Slot], dict[Node, int]]:
    """Return the slots, and the slot of each computed node.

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
    born: list[list[list[Node]]] = [[] for _ in launches]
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
                    born[time].append([] if earlier is None else [earlier])
                chains[node] = chains[earlier] if earlier in chains else born[time][-1]
                chains[node].append(node)
                taken.update([] if earlier is None else [earlier])
    return _allocate(born, {node: time for node, (time, _) in last_readers.items()}, outputs)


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


def _allocate(
    born: Sequence[Sequence[list[Node]]], last_read: Mapping[Node, int], outputs: Collection[Node]
) -> tuple[list[Slot], dict[Node, int]]:
    slots: list[Slot] = []
    assigned: dict[Node, int] = {}
    sharing = []
    for time, chains in enumerate(born):
        for chain in chains:
            size = rounded_size(chain[-1].size * chain[-1].dtype.itemsize)
            if chain[0].op is Op.BUFFER:
                slots.append(Slot(size, chain.pop(0).arg))
                assigned.update(dict.fromkeys(chain, len(slots) - 1))
            else:
                is_kept = chain[-1] in outputs
                end = len(born) if is_kept else last_read.get(chain[-1], time)
                sharing.append((size, is_kept, range(time, end + 1), chain))
    # Largest and longest first, so that the rest fill the gaps in their slots.
    sharing.sort(key=lambda entry: (entry[0], entry[1], len(entry[2])), reverse=True)
    busy: deque[tuple[int, list[int]]] = deque(maxlen=_SLOTS_TRIED)
    for size, is_kept, life, chain in sharing:
        # An output outlives the plan, so its buffer is no larger than it needs.
        idle = (entry for entry in (() if is_kept else busy) if _is_idle(entry[1], life))
        slot, edges = next(idle, None) or (len(slots), [])
        if not edges:
            busy.appendleft((slot, edges))
            slots.append(Slot(size))
        at = bisect.bisect(edges, life.start)
        edges[at:at] = life.start, life.stop
        assigned.update(dict.fromkeys(chain, slot))
    return slots, assigned


def _is_idle(edges: Sequence[int], life: range) -> bool:
    """Whether some launches fall between a slot's uses, given where each starts and stops."""
    at = bisect.bisect(edges, life.start)
    return at % 2 == 0 and (at == len(edges) or life.stop <= edges[at])

"""The order of the tasks, and which of them share a launch."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

from cldiff.builder.ops import Op
from cldiff.compiler.emission import Task
from cldiff.compiler.fusion import Group, is_plain_copy
from cldiff.compiler.loop_layout import launches_of
from cldiff.compiler.target import Target
from cldiff.graph.node import Node
from cldiff.interpreter.gpu.instructions import MANY_BUFFERS
from cldiff.interpreter.instructions import SCALARS

_POINTER_BYTES = 8
_CANDIDATES_TRIED = 256
# More different routines than this in one kernel take long to build.
_MOST_ROUTINES = 6
# A GPU's first step waits for the build of its longest kernel.
_MOST_AWAITED_CHARACTERS = 40_000
# Work that moves more than this keeps a GPU busy by itself, and running it early costs memory.
_MOST_SHARED_BYTES = 96 << 20
_MOST_WAITING_BYTES = 24 << 20
_MOST_SHARED_CPU_BYTES = 512 << 10


def argument_key(node: Node) -> Hashable:
    """Return what identifies a kernel argument. One scalar can have nodes of several shapes."""
    return node.arg if node.op is Op.SCALAR else node


def schedule(
    groups: Sequence[Group], tasks: dict[Group, Task], target: Target, *, replayed: bool
) -> list[list[Group]]:
    """Return the launches, in the program's order as far as merging allows.

    Updates come last and together, when nothing else needs the buffers that they can overwrite.
    """
    rank = {group: (_is_update(tasks.get(group)), at) for at, group in enumerate(groups)}
    waiting = {group: len(group.needs) for group in groups}
    dependants = defaultdict(list)
    for group in groups:
        for needed in group.needs:
            dependants[needed].append(group)
    ready = sorted(rank[group] for group in groups if not group.needs)
    # Each mixture is a new kernel, which on a processor only a replay earns back.
    shared_bytes = _MOST_SHARED_BYTES if target.is_gpu else _MOST_SHARED_CPU_BYTES * replayed
    launches = []
    while ready:
        candidates = [groups[at] for _, at in ready[:_CANDIDATES_TRIED]]
        launch = _fill(candidates, tasks, target, shared_bytes)
        launch = _waited_for(launch, candidates, tasks) or launch
        # On a fragile compiler only replays, whose time is their launch count, take the risk.
        cautious = target.fragile_barriers and not replayed and len(launch) > 1
        if cautious and any(tasks[group].code.local_bytes for group in launch):
            del launch[1:]
        launches.append(launch)
        for group in launch:
            del ready[bisect.bisect_left(ready, rank[group])]
            for dependant in dependants[group]:
                waiting[dependant] -= 1
                if not waiting[dependant]:
                    bisect.insort(ready, rank[dependant])
    return launches


def _waited_for(
    launch: Sequence[Group], ready: Sequence[Group], tasks: dict[Group, Task]
) -> list[Group]:
    """Return a launch on tensor cores to go before a small one, which may then find company."""
    if any(x not in tasks or tasks[x].code.has_tiles for x in launch):
        return []
    if sum(tasks[group].work.bytes for group in launch) > _MOST_WAITING_BYTES:
        return []
    return [group for group in ready if group in tasks and tasks[group].code.has_tiles][:1]


def _fill(
    ready: Sequence[Group], tasks: dict[Group, Task], target: Target, shared_bytes: int
) -> list[Group]:
    """Take the first ready group, and the others that can run beside it."""
    first = tasks.get(ready[0])
    updating = _is_update(first)
    if first is None or not _can_share(first, target):
        return [ready[0]]
    if not (updating or first.work.bytes < shared_bytes):
        return [ready[0]]
    launch: list[Group] = []
    arguments: set[Hashable] = set()
    routines: set[str] = set()
    traffic = 0
    for group in ready:
        task = tasks.get(group)
        if task is None or not _can_share(task, target) or _is_update(task) != updating:
            continue
        keys = arguments.union(map(argument_key, task.arguments))
        texts = routines | {task.code.text}
        fits = (len(keys) + 1) * _POINTER_BYTES <= target.argument_bytes
        small = updating or traffic + task.work.bytes <= shared_bytes
        if target.small_work and target.spares_builds:
            fits &= sum(map(len, texts)) <= _MOST_AWAITED_CHARACTERS and _can_be_interpreted(keys)
        if not launch or (fits and small and len(texts) <= _MOST_ROUTINES):
            launch.append(group)
            arguments, routines, traffic = keys, texts, traffic + task.work.bytes
    return launch


def _can_be_interpreted(keys: Collection[Hashable]) -> bool:
    return len(keys) < MANY_BUFFERS and sum(not isinstance(x, Node) for x in keys) <= SCALARS


def _can_share(task: Task, target: Target) -> bool:
    """Whether a task runs just once. A plain copy is dropped when its source's buffer is free."""
    if launches_of(task.group.anchor, target) > 1:
        return False
    # The tensor cores' tiles would leave other routines no room on a compute unit.
    if task.code.has_tiles:
        return False
    return not is_plain_copy(task.group.members[0]) or not task.group.is_needed


def _is_update(task: Task | None) -> bool:
    if task is None or task.group.is_needed:
        return False
    return any(read.op is Op.BUFFER for _, read in task.overwritable)

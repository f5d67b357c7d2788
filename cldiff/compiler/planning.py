"""The compiler's passes, in order: from a graph's structure to a plan."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from cldiff import dtypes, errors
from cldiff.builder.assembly import Part
from cldiff.builder.ops import Op
from cldiff.compiler import memory, recipes
from cldiff.compiler.emission import Task, emit
from cldiff.compiler.formula import FAULT_REPORT, IndexOverflowError, Layout, row_major
from cldiff.compiler.fusion import Group, fuse, is_plain_copy
from cldiff.compiler.gpu_operands import wished_layouts
from cldiff.compiler.inlining import find_roots
from cldiff.compiler.loop_layout import launches_of
from cldiff.compiler.plan import Argument, HostStep, Launch, Plan, Result
from cldiff.compiler.rewriting import Rewriter
from cldiff.compiler.scheduling import schedule
from cldiff.compiler.target import Target
from cldiff.graph.node import Node, buffer_under
from cldiff.graph.structure import Structure, walk
from cldiff.graph.symbolic import active_tape
from cldiff.runtime.exclusion import Uncollected
from cldiff.runtime.profiling import Work
from cldiff.tape.primitives import IN_ROW_ORDER


class Request(NamedTuple):
    """What to compute, by position in a structure.

    `results` come out contiguous, and `saved` values in any layout. A plan that is made to be
    replayed has `replacing`, the input that each result should overwrite.
    """

    structure: Structure
    order: Sequence[int]
    results: Sequence[int]
    saved: Sequence[int] = ()
    replacing: Mapping[int, int] | None = None


def make_plan(
    request: Request, target: Target, on_novelty: Callable[[], None] = lambda: None
) -> Plan:
    """Compile a graph. `on_novelty` is called first if none like it has been, at any size."""

    def compiled(structure: Structure, *settings: Any) -> Plan:
        if active_tape.get() is None:
            on_novelty()
        return _compile(structure, *settings)

    if request.replacing is not None and target.small_work:
        # A replay shares its launches, so each kernel's time counts, and its sizes stay.
        target = dataclasses.replace(target, spares_builds=False)
    with Uncollected():
        return recipes.reusing(compiled, request.structure, target, *request[1:])


def _compile(structure: Structure, target: Target, *rest: Any) -> Plan:
    request = Request(structure, *rest)
    try:
        return _run_passes(request, Rewriter(target))
    except IndexOverflowError:
        return _run_passes(request, Rewriter(target, stores_views=True))


def _run_passes(request: Request, rewriter: Rewriter) -> Plan:
    target = rewriter.target
    copies = rewriter.copy(request.structure, request.order, {})
    wanted = {at: rewriter.stored(copies[at]) for at in (*request.results, *request.saved)}
    wanted = {at: node for at, node in wanted.items() if node.size}
    outputs = dict.fromkeys(map(buffer_under, wanted.values()))
    nodes = sorted(walk(outputs)[0], key=lambda node: node.serial)
    groups = fuse(find_roots(nodes, outputs, target), target)

    stored = {*outputs, *(read for group in groups for read in group.reads)}
    _check_limits(nodes, stored, target)
    fixed = (x for at, x in wanted.items() if at in request.results or not _keeps_axes(x))
    contiguous = (*map(buffer_under, fixed), *_must_be_contiguous(nodes))
    wishes = wished_layouts(nodes) if target.is_gpu else {}
    layouts = {node: layout for node, layout in wishes.items() if node in stored}
    layouts |= {node: row_major(node) for node in contiguous}
    tasks = {
        group: emit(group, stored, layouts, target)
        for group in sorted(groups, key=lambda group: group.level)
        if group.members[0].op is not Op.HOST_STEP
    }
    launches = schedule(groups, tasks, target, replayed=request.replacing is not None)

    replacing = None
    if request.replacing is not None:
        pairs = ((at, leaf) for at, leaf in request.replacing.items() if at in wanted)
        replacing = {buffer_under(wanted[at]): copies[leaf] for at, leaf in pairs}
    slots, assigned, origins = memory.assign_slots(launches, tasks, outputs, replacing)
    inputs = [node for node in nodes if node.op is Op.BUFFER]
    places = {node: at for at, node in enumerate(inputs)}
    places |= {node: len(inputs) + slot for node, slot in assigned.items()}
    # The identity keeps an input apart from the output that overwrites it, so the kernel's text
    # is the same whether or not one does.
    buffers = {node: Argument(place, None, at) for at, (node, place) in enumerate(places.items())}
    # A replay nearly always overwrites its state, and a GPU's driver charges for every argument.
    replaced = {leaf for node, leaf in (replacing or {}).items() if origins.get(node) is leaf}
    donors = {node: leaf for node, leaf in origins.items() if leaf in replaced}
    if any(node.op is Op.HOST_STEP for node in nodes):
        donors.clear()
    steps = [_step(launch, tasks, places, buffers, donors, target) for launch in launches]
    results = [
        _result(at, wanted.get(at), places, layouts) for at in (*request.results, *request.saved)
    ]
    return Plan(target, [node.arg for node in inputs], slots, steps, results)


def _must_be_contiguous(nodes: Sequence[Node]) -> list[Node]:
    found = [node for node in nodes if node.op in (Op.BUFFER, Op.HOST_STEP)]
    operands = [node.inputs[0] for node in nodes if node.op is Op.SCATTER]
    operands += [x for node in nodes if node.op in IN_ROW_ORDER for x in node.inputs]
    return [*found, *map(buffer_under, operands)]


def _check_limits(nodes: Sequence[Node], stored: Collection[Node], target: Target) -> None:
    for node in nodes:
        if node.dtype is dtypes.float64 and not target.float64:
            raise TypeError("this device has no float64; convert the tensors with .float()")
        if node in stored:
            check_buffer_size(node, target.largest_buffer)


def check_buffer_size(node: Node, limit: int) -> None:
    """Refuse an array that no buffer of the device can hold."""
    if (needed := node.size * node.dtype.itemsize) > limit:
        raise errors.InvalidBufferSize(
            f"a {node.dtype.name} tensor of shape {node.shape} needs {needed:,} bytes, "
            f"but the device's largest buffer holds {limit:,}"
        )


def _step(
    launch: Sequence[Group],
    tasks: Mapping[Group, Task],
    places: Mapping[Node, int],
    buffers: Mapping[Node, Argument],
    donors: Mapping[Node, Node],
    target: Target,
) -> Launch | HostStep:
    first = launch[0].members[0]
    if first.op is Op.HOST_STEP:
        return HostStep(first, places[buffer_under(first.inputs[0])], places[first])

    chosen = [tasks[group] for group in launch]
    successors = {
        read: output
        for task in chosen
        for output, read in task.overwritable
        if read is donors.get(output) and not is_plain_copy(output)
    }

    def key(node: Node) -> Hashable:
        node = successors.get(node, node)
        return Argument(node.arg, node.dtype.wide) if node.op is Op.SCALAR else buffers[node]

    parts = [
        Part(x.code, x.sizes, x.work_groups, [*map(key, x.arguments)], bool(x.overwritable))
        for x in chosen
    ]
    work = Work.total(task.work for task in chosen)
    anchors = [group.anchor.op for group in launch if group.anchor]
    label = (
        (Op.CONTRACT if Op.CONTRACT in anchors else anchors[0]).name.lower() if anchors else "map"
    )
    copied = None
    if len(launch) == 1 and is_plain_copy(first):
        copied = (places[buffer_under(first.inputs[0])], places[first])
    reports = any(FAULT_REPORT in task.arguments for task in chosen)
    in_place = [(places[read], places[output]) for read, output in successors.items()]
    assembly = target.assemble(label, parts, specialise=False)
    repeats = launches_of(launch[0].anchor, target)
    return Launch(label, parts, work, copied, reports, in_place, assembly, repeats)


def _result(
    position: int, node: Node | None, places: Mapping[Node, int], layouts: Mapping[Node, Layout]
) -> Result:
    if node is None:
        return Result(position, None, None)
    base = buffer_under(node)
    order = [axis for axis in layouts[base] if base.shape[axis] != 1]
    if order == sorted(order):
        return Result(position, places[base], None)
    own = dict(zip(_long_axes(base), _long_axes(node), strict=True))
    single = (axis for axis, size in enumerate(node.shape) if size == 1)
    return Result(position, places[base], (*single, *map(own.__getitem__, order)))


def _long_axes(node: Node) -> list[int]:
    return [axis for axis, size in enumerate(node.shape) if size != 1]


def _keeps_axes(node: Node) -> bool:
    """Whether a node has its buffer's axes, so that any layout of those is one of its own."""
    base = buffer_under(node)
    return [x for x in node.shape if x != 1] == [x for x in base.shape if x != 1]

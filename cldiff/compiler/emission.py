"""A routine for each group. Groups that look alike, such as a model's layers, are written once."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable
from typing import NamedTuple

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.builder.routine import Code, Routine
from cldiff.compiler.formula import FAULT_REPORT, Draft, Layout, NeedsWideIndicesError
from cldiff.compiler.fusion import Group
from cldiff.compiler.target import Target
from cldiff.compiler.templates import serial
from cldiff.compiler.templates.cpu.attention import attend_on_cpu
from cldiff.compiler.templates.cpu.contraction import contract_on_cpu
from cldiff.compiler.templates.cpu.loop import loop_on_cpu
from cldiff.compiler.templates.gpu.attention import attend_on_gpu
from cldiff.compiler.templates.gpu.contraction import contract_on_gpu
from cldiff.compiler.templates.gpu.loop import loop_on_gpu
from cldiff.compiler.templates.sweep import sweep
from cldiff.graph.attention import attention_flops
from cldiff.graph.loop import LoopSizes
from cldiff.graph.node import Node
from cldiff.graph.structure import walk
from cldiff.runtime.profiling import Work

_ROUTINES_KEPT = 512


class Task(NamedTuple):
    """A group's routine, the node for each of its arguments, and its number of work groups.

    `overwritable` pairs an output with an input that may be the same buffer.
    """

    group: Group
    code: Code
    sizes: list[int]
    arguments: list[Node]
    outputs: list[Node]
    overwritable: list[tuple[Node, Node]]
    work_groups: int
    work: Work


class _Written(NamedTuple):
    """A routine, with positions in a group's walk in place of the group's nodes."""

    code: Code
    sizes: list[int]
    arguments: list[int]
    layouts: list[Layout]
    overwritable: list[tuple[int, int]]
    work_groups: int
    work: Work


_written: OrderedDict[Hashable, _Written] = OrderedDict()


def emit(
    group: Group, stored: Collection[Node], layouts: dict[Node, Layout], target: Target
) -> Task:
    """Write a group's routine, and add the layouts that it chose to `layouts`."""
    nodes, links = walk(group.members, group.reads)
    outputs = [member for member in group.members if member in stored]
    scalars: dict[int, int] = {}

    def describe(node: Node) -> Hashable:
        if node in group.reads:
            return node.shape, node.dtype, layouts[node]
        arg = scalars.setdefault(node.arg, len(scalars)) if node.op is Op.SCALAR else node.arg
        arg = repr(arg) if node.op is Op.CONSTANT else arg
        return node.op, node.shape, node.dtype, arg, node in stored, layouts.get(node)

    key = (target, len(group.members), tuple(map(describe, nodes)), tuple(links))
    nodes.append(FAULT_REPORT)
    written = _written.pop(key, None) or _write(group, nodes, outputs, layouts, target)
    _written[key] = written
    if len(_written) > _ROUTINES_KEPT:
        _written.popitem(last=False)
    layouts.update(zip(outputs, written.layouts, strict=True))
    arguments = [nodes[position] for position in written.arguments]
    pairs = [(nodes[output], nodes[read]) for output, read in written.overwritable]
    code, sizes, *_, work_groups, work = written
    return Task(group, code, sizes, arguments, outputs, pairs, work_groups, work)


def _write(
    group: Group,
    nodes: list[Node],
    outputs: list[Node],
    layouts: dict[Node, Layout],
    target: Target,
) -> _Written:
    cost = sum(group.steps.values())

    def attempt(index_dtype: dtypes.DType) -> tuple[Draft, int]:
        known = {node: layouts[node] for node in (*group.reads, *outputs) if node in layouts}
        # PoCL's `vload16` and `vstore16` work in pieces, which its compiler often fails to rejoin.
        routine = Routine(index_dtype, whole_vectors=target.clang_builtins)
        draft = Draft(target, routine, group.anchor, group.members, cost, outputs, known)
        draft.require_range(max(node.size for node in (*group.reads, *outputs)))
        return draft, _template(group, target)(draft)

    try:
        draft, work_groups = attempt(dtypes.int32)
    except NeedsWideIndicesError:
        draft, work_groups = attempt(dtypes.int64)
    position = {node: at for at, node in enumerate(nodes)}
    return _Written(
        draft.routine.finish(),
        draft.routine.sizes,
        [position[node] for node in draft.arguments],
        [draft.layouts[node] for node in outputs],
        [(position[output], position[read]) for output, read in draft.overwritable],
        work_groups,
        _work(group, outputs),
    )


def _template(group: Group, target: Target) -> Callable[[Draft], int]:
    match group.anchor and group.anchor.op:
        case Op.CONTRACT:
            return contract_on_gpu if target.is_gpu else contract_on_cpu
        case Op.ATTEND:
            return attend_on_gpu if target.is_gpu else attend_on_cpu
        case Op.LOOP:
            return loop_on_gpu if target.is_gpu else loop_on_cpu
        case Op.SCAN:
            return serial.scan
        case Op.MERGE:
            return serial.merge
        case Op.SCATTER:
            return serial.scatter
    return sweep


def _work(group: Group, outputs: list[Node]) -> Work:
    steps = sorted(group.steps, key=lambda node: node.serial)
    names = ("copy" if node.op is Op.IDENTITY else node.op.name.lower() for node in steps)
    flops = 0
    if group.anchor is not None and group.anchor.op is Op.CONTRACT:
        left, right = group.anchor.inputs
        flops = 2 * math.prod(map(max, left.shape, right.shape))
    elif group.anchor is not None and group.anchor.op is Op.ATTEND:
        flops = attention_flops(group.members)
    elif group.anchor is not None and group.anchor.op is Op.LOOP:
        flops = LoopSizes.of(group.anchor).flops
    traffic = sum(node.size * node.dtype.itemsize for node in (*group.reads, *outputs))
    return Work(tuple(dict.fromkeys(names)), flops, traffic)

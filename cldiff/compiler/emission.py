"""A routine for each group. Groups that look alike, such as a model's layers, are written once."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from cldiff.builder.ops import Op
from cldiff.builder.routine import Code, Routine
from cldiff.caching import Cache
from cldiff.compiler import recipes
from cldiff.compiler.formula import FAULT_REPORT, Draft, Layout, NeedsWideIndicesError
from cldiff.compiler.fusion import Group
from cldiff.compiler.target import Target
from cldiff.compiler.templates import serial
from cldiff.compiler.templates.cpu import runs
from cldiff.compiler.templates.cpu.attention import attend_on_cpu
from cldiff.compiler.templates.cpu.contraction import contract_on_cpu
from cldiff.compiler.templates.cpu.loop import loop_on_cpu
from cldiff.compiler.templates.gpu.attention import attend_on_gpu
from cldiff.compiler.templates.gpu.contraction import contract_on_gpu
from cldiff.compiler.templates.gpu.loop import loop_on_gpu
from cldiff.compiler.templates.sweep import sweep
from cldiff.compiler.templates.tensor_cores.attention import attend_on_tensor_cores
from cldiff.compiler.templates.tensor_cores.contraction import contract_on_tensor_cores
from cldiff.compiler.templates.tensor_cores.tiling import runs_on_tensor_cores
from cldiff.dtypes import DType, Shape, int32, int64
from cldiff.graph.attention import attention_flops
from cldiff.graph.loop import LoopSizes
from cldiff.graph.node import Node
from cldiff.graph.structure import Structure, walk
from cldiff.graph.symbolic import largest, memo_key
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


class _Roles(NamedTuple):
    """What a group's structure leaves out. Its members come first in it."""

    target: Target
    members: int
    anchor: int | None
    cost: int
    stored: tuple[int, ...]
    layouts: tuple[Layout | None, ...]


class _Written(NamedTuple):
    """A routine, with positions in a group's structure in place of the group's nodes."""

    code: Code
    sizes: list[int]
    arguments: list[int]
    layouts: list[Layout]
    overwritable: list[tuple[int, int]]
    work_groups: int


_written: Cache[tuple[_Written, Work]] = Cache(_ROUTINES_KEPT)


def emit(
    group: Group, stored: Collection[Node], layouts: dict[Node, Layout], target: Target
) -> Task:
    """Write a group's routine, and add the layouts that it chose to `layouts`."""
    nodes, links = walk(group.members, group.reads)
    outputs = [member for member in group.members if member in stored]
    scalars: dict[int, int] = {}

    def describe(node: Node) -> tuple[Op, Shape, DType, Any]:
        if node in group.reads:
            return Op.BUFFER, node.shape, node.dtype, None
        op, arg = node.op, node.arg
        if op is Op.SCALAR:
            arg = scalars.setdefault(arg, len(scalars))
        elif op is Op.ATTEND:
            arg = arg._replace(spelled_out=None)
        return op, node.shape, node.dtype, arg

    structure = Structure(tuple(map(describe, nodes)), tuple(links))
    roles = _Roles(
        target,
        len(group.members),
        nodes.index(group.anchor) if group.anchor else None,
        sum(group.steps.values()),
        tuple(map(nodes.index, outputs)),
        tuple([layouts.get(x) if x in group.reads or x in outputs else None for x in nodes]),
    )
    # As numbers, 0.0 and -0.0 would be one key.
    constants = repr([node.arg for node in nodes if node.op is Op.CONSTANT])
    key = (memo_key(structure.entries), structure.links, roles, constants)
    written, work = _written.get(key) or _written.add(
        key, (recipes.reusing(_write, structure, roles), _work(group, outputs)), 1
    )
    layouts.update(zip(outputs, written.layouts, strict=True))
    nodes.append(FAULT_REPORT)
    arguments = [nodes[position] for position in written.arguments]
    pairs = [(nodes[output], nodes[read]) for output, read in written.overwritable]
    code, sizes, *_, work_groups = written
    return Task(group, code, sizes, arguments, outputs, pairs, work_groups, work)


def _write(structure: Structure, roles: _Roles) -> _Written:
    nodes = [Node(op, (), shape, dtype, arg) for op, shape, dtype, arg in structure.entries]
    for node, inputs in zip(nodes, structure.inputs(), strict=True):
        node.inputs = tuple(nodes[at] for at in inputs)
    target, members = roles.target, nodes[: roles.members]
    anchor = None if roles.anchor is None else nodes[roles.anchor]
    outputs = [nodes[at] for at in roles.stored]

    def attempt(index_dtype: DType) -> tuple[Draft, int]:
        known = {
            x: order for x, order in zip(nodes, roles.layouts, strict=True) if order is not None
        }
        # PoCL's `vload16` and `vstore16` work in pieces, which its compiler often fails to rejoin.
        routine = Routine(index_dtype, whole_vectors=target.clang_builtins)
        draft = Draft(target, routine, anchor, members, roles.cost, outputs, known)
        draft.require_range(largest(*(node.size for node in (*known, *outputs))))
        return draft, _template(anchor, target)(draft)

    try:
        draft, work_groups = attempt(int32)
    except NeedsWideIndicesError:
        draft, work_groups = attempt(int64)
    position = {node: at for at, node in enumerate([*nodes, FAULT_REPORT])}
    return _Written(
        draft.routine.finish(),
        draft.routine.sizes,
        [position[node] for node in draft.arguments],
        [draft.layouts[node] for node in outputs],
        [(position[output], position[read]) for output, read in draft.overwritable],
        work_groups,
    )


def _template(anchor: Node | None, target: Target) -> Callable[[Draft], int]:
    if anchor is not None and runs_on_tensor_cores(anchor, target):
        return contract_on_tensor_cores if anchor.op is Op.CONTRACT else attend_on_tensor_cores
    match anchor and anchor.op:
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
        case Op.SUM_RUNS:
            return runs.sum_runs
        case Op.PLACE_RUNS:
            return runs.place_runs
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
    elif group.anchor is not None and group.anchor.op in (Op.SUM_RUNS, Op.PLACE_RUNS):
        flops = runs.flops(group.anchor)
    traffic = sum(node.size * node.dtype.itemsize for node in (*group.reads, *outputs))
    return Work(tuple(dict.fromkeys(names)), flops, traffic, group.size * sum(group.steps.values()))

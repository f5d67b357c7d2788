"""Computing nodes: find the plan for their graph, run it, and hand them their buffers."""

from __future__ import annotations

import contextlib
import operator
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cldiff.builder.ops import COSTLY, Op
from cldiff.compiler.plan import GroupTooLargeError, Plan, Result
from cldiff.compiler.planning import Request, check_buffer_size, make_plan
from cldiff.compiler.target import Target, avoid_work_groups, target_for
from cldiff.graph.host import host_array
from cldiff.graph.node import Node, next_serial
from cldiff.graph.structure import Structure, creation_order, describe, walk
from cldiff.runtime.buffers import Buffer
from cldiff.runtime.devices import Device, get_default_device, open_queues
from cldiff.runtime.exclusion import Uninterrupted, lock
from cldiff.runtime.queue import Queue

_NODES_KEPT = 60_000
_GRAPHS_KEPT = 96
_VARIANTS_KEPT = 16


def _references(objects: Sequence[object]) -> list[int]:
    return list(map(sys.getrefcount, objects))


# What `_references` counts for an object that only its list refers to.
_UNSHARED = _references([object()])[0]


class _Variant(NamedTuple):
    """A plan, and the nodes that stay pending after it, or that those need."""

    plan: Plan
    surviving: set[int]


class _Graph:
    """The plans for one structure. They differ in which inner values are wanted afterwards."""

    def __init__(self, structure: Structure, nodes: Sequence[Node], results: int) -> None:
        self.structure = structure
        self.results = results
        self.order = creation_order(nodes)
        self.last_use = next_serial()
        uses = Counter(structure.links)
        self.unshared = [_UNSHARED + uses[position] for position in range(len(nodes))]
        self.limits = [
            count if node.inputs and position >= results else sys.maxsize
            for position, (node, count) in enumerate(zip(nodes, self.unshared, strict=True))
        ]
        self._variants: dict[bytes, _Variant] = {}
        self._plans: dict[tuple[int, ...], Plan] = {}

    def variant(self, references: Sequence[int], target: Target) -> _Variant:
        """Return the plan for this graph, given what refers to its nodes from outside."""
        shared = bytes(map(operator.gt, references, self.limits))
        if shared not in self._variants:
            if len(self._variants) >= _VARIANTS_KEPT:
                self._variants.clear()
                self._plans.clear()
            saved, surviving = self._survivors(shared)
            if saved not in self._plans:
                request = Request(self.structure, self.order, range(self.results), saved)
                self._plans[saved] = make_plan(request, target)
            self._variants[shared] = _Variant(self._plans[saved], surviving)
        return self._variants[shared]

    def _survivors(self, shared: bytes) -> tuple[tuple[int, ...], set[int]]:
        """Of what is wanted afterwards, costly values are saved and cheap ones computed again."""
        inputs = list(self.structure.inputs())
        stack = [position for position, flag in enumerate(shared) if flag]
        saved, surviving = [], set()
        while stack:
            position = stack.pop()
            if position >= self.results and position not in surviving:
                surviving.add(position)
                op, _, _, arg = self.structure.entries[position]
                if op in COSTLY or (op is Op.SUBGRAPH and arg.is_costly):
                    saved.append(position)
                else:
                    stack += inputs[position]
        return tuple(sorted(saved)), surviving


_graphs: dict[tuple[Structure, int, Device, Target], _Graph] = {}


def compute(nodes: Iterable[Node], default: Device | None = None) -> None:
    """Enqueue the work for some nodes, and turn each into the buffer that will hold its value.

    Nodes that name no device compute on `default`.
    """
    with lock:
        by_device: dict[Device, list[Node]] = {}
        for node in nodes:
            if node.op is not Op.BUFFER:
                device = node.device or default or (default := get_default_device())
                by_device.setdefault(device, []).append(node)
        for device, results in by_device.items():
            try:
                _compute_on(device, results)
            except GroupTooLargeError:
                avoid_work_groups(device)
                _compute_on(device, results)


def read(node: Node) -> np.ndarray[Any, Any]:
    """Return a new array with a node's value."""
    with lock:
        if (array := host_array(node)) is not None:
            return np.array(array, order="C")
        compute([node])
        return queue_of(node.data).read(node.data, node.shape, node.dtype.numpy)


def device_of(node: Node) -> Device:
    """Return where a node computes by itself."""
    return node.device or get_default_device()


def queue_of(buffer: Buffer) -> Queue:
    """Return the queue of the device that a buffer is on."""
    return next(queue for queue in open_queues() if queue.pool is buffer.pool)


def bring_to(device: Device, node: Node) -> None:
    """Make a HOST node, or a BUFFER that follows the operands it meets, a buffer on `device`."""
    check_buffer_size(node, device.queue.pool.largest_buffer)
    if node.op is Op.HOST:
        node.settle(device.queue.upload(node.data))
    else:
        array = queue_of(node.data).read(node.data, node.shape, node.dtype.numpy)
        node.settle(device.queue.upload(array))


def gather_graph(device: Device, results: Sequence[Node]) -> tuple[list[Node], Structure]:
    """Return the nodes that `results` need, with their data on `device`, and their structure."""
    nodes, links = walk(results)
    pool, host, buffer = device.queue.pool, Op.HOST, Op.BUFFER
    for node in nodes:
        if node.op is host or (node.op is buffer and node.data.pool is not pool):
            bring_to(device, node)
    return nodes, describe(nodes, links)


def _compute_on(device: Device, results: Sequence[Node]) -> None:
    queue, target = device.queue, target_for(device)
    nodes, structure = gather_graph(device, results)
    graph = _find_graph((structure, len(set(results)), device, target), nodes)
    references = _references(nodes)
    plan, surviving = graph.variant(references, target)
    plan.prepare(queue)
    buffers = [nodes[position].data for position in plan.inputs]
    # A host step can fail halfway, when it would be too late to keep an overwritten input.
    spare = {} if plan.calls_host else dict(zip(plan.inputs, _references(buffers), strict=True))
    for size, donor in plan.slots:
        if (
            donor is not None
            and spare.get(donor) == _UNSHARED + 1
            and references[donor] == graph.unshared[donor]
            and donor not in surviving
            and nodes[donor].data.size
        ):
            buffers.append(nodes[donor].data)
        else:
            buffers.append(queue.pool.take(size))
    buffers.append(queue.fault_report)
    with contextlib.nullcontext() if plan.calls_host else Uninterrupted():
        plan.run(queue, buffers, nodes)
        for result in plan.results:
            settle(nodes[result.position], result, buffers, queue)


def settle(node: Node, result: Result, buffers: Sequence[Buffer], queue: Queue) -> None:
    """Give a node the buffer that a plan computed for it."""
    buffer = queue.pool.allocate(0) if result.place is None else buffers[result.place]
    if result.layout is None:
        node.settle(buffer)
        return
    shape = tuple(node.shape[axis] for axis in result.layout)
    node.inputs = (Node(Op.BUFFER, (), shape, node.dtype, None, node.device, buffer),)
    node.op, node.arg = Op.PERMUTE, tuple(map(result.layout.index, range(len(shape))))


def _find_graph(key: tuple[Structure, int, Device, Target], nodes: Sequence[Node]) -> _Graph:
    graph = _graphs.get(key)
    if graph is None:
        graph = _graphs[key] = _Graph(key[0], nodes, key[1])
        kept = sum(len(other.order) for other in _graphs.values())
        while len(_graphs) > _GRAPHS_KEPT or (kept > _NODES_KEPT and len(_graphs) > 8):
            oldest = min(_graphs, key=lambda other: _graphs[other].last_use)
            kept -= len(_graphs.pop(oldest).order)
    graph.last_use = next_serial()
    return graph

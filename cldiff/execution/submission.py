"""Computing nodes: find the executor for their graph, run it, and hand them their buffers."""

from __future__ import annotations

import contextlib
import operator
import sys
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cldiff.builder.ops import Op
from cldiff.caching import Cache
from cldiff.compiler.plan import Result
from cldiff.compiler.planning import Request, check_buffer_size
from cldiff.compiler.target import target_for
from cldiff.execution import ownership, renting
from cldiff.execution.executor import Executor
from cldiff.execution.staging import stages
from cldiff.graph.host import host_array
from cldiff.graph.node import Node
from cldiff.graph.structure import Structure, creation_order, describe, fingerprint, walk
from cldiff.runtime.buffers import Buffer
from cldiff.runtime.devices import Device, get_default_device
from cldiff.runtime.exclusion import lock
from cldiff.runtime.queue import Queue, open_queues
from cldiff.tape.primitives import COSTLY, PRODUCTS

# In kilobytes, roughly. A graph counts for more than its size, so that under 2,000 are kept.
_CACHE_CAPACITY = 96_000
_GRAPH_WEIGHT, _NODES_PER_WEIGHT, _LAUNCH_WEIGHT = 48, 4, 3
_VARIANTS_KEPT = 16

_HOST, _BUFFER = Op.HOST, Op.BUFFER
_UNGUARDED = contextlib.nullcontext()
_Stages = list[list[int]]


class _Variant(NamedTuple):
    """An executor, and the inputs that it may overwrite if nothing else refers to them.

    A donor is the place that takes the buffer, the input's position and the input's own place.
    """

    executor: Executor
    donors: list[tuple[int, int, int]]


class _Graph:
    """The executors for one structure. They differ in which inner values are wanted afterwards."""

    def __init__(self, key: Hashable, structure: Structure, order: list[int], results: int) -> None:
        self.key, self.structure, self.order, self.results = key, structure, order, results
        self.executors: dict[tuple[int, ...], Executor] = {}
        self._variants: dict[bytes, _Variant] = {}
        uses = Counter(structure.links)
        self.unshared = [ownership.ONE_HOLDER + uses[at] for at in range(len(order))]
        self.limits = [
            self.unshared[at] if inputs and at >= results else sys.maxsize
            for at, inputs in enumerate(structure.inputs())
        ]

    def variant(self, references: Sequence[int], device: Device) -> _Variant:
        """Return how to run this graph, given what refers to its nodes from outside."""
        shared = bytes(map(operator.gt, references, self.limits))
        if shared not in self._variants:
            if len(self._variants) >= _VARIANTS_KEPT:
                self._variants.clear()
                self.executors.clear()
            saved, surviving = self._survivors(shared)
            if saved not in self.executors:
                request = Request(self.structure, self.order, range(self.results), saved)
                self.executors[saved] = Executor(request, device)
            executor = self.executors[saved]
            own = {position: place for place, position in enumerate(executor.inputs)}
            donors = [
                (to, at, own[at]) for to, at in executor.donors.items() if at not in surviving
            ]
            self._variants[shared] = _Variant(executor, donors)
            launches = sum(executor.launch_count for executor in self.executors.values())
            _graphs.weigh(self.key, _weight(len(self.order), launches))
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
                if op is Op.RESULT:
                    op, _, _, arg = self.structure.entries[inputs[position][0]]
                elif op is Op.SUBGRAPH and len(arg.results) > 1:
                    op = Op.RESULT  # It has no value but its results.
                if op in COSTLY or _multiplies(op, arg):
                    saved.append(position)
                else:
                    stack += inputs[position]
        return tuple(sorted(saved)), surviving


def _weight(nodes: int, launches: int = 0) -> int:
    return _GRAPH_WEIGHT + nodes // _NODES_PER_WEIGHT + launches * _LAUNCH_WEIGHT


def _multiplies(op: Op, arg: Any) -> bool:
    """Whether a node multiplies matrices, by itself or in the function that it calls."""
    entries = arg.structure.entries if op is Op.SUBGRAPH else ()
    return op in PRODUCTS or any(_multiplies(entry[0], entry[3]) for entry in entries)


# A graph with loops keeps only its stages. The collector would visit all the rest again and again.
_graphs: Cache[_Graph | _Stages] = Cache(_CACHE_CAPACITY)


@contextlib.contextmanager
def interpreting(when: str) -> Iterator[None]:
    """Within a block, interpret kernels `"always"` or `"never"`, as `CLDIFF_INTERPRET` would."""
    before, renting.forced = renting.forced, when
    _graphs.clear()
    try:
        yield
    finally:
        renting.forced = before
        _graphs.clear()


def compute(nodes: Iterable[Node], default: Device | None = None) -> None:
    """Enqueue the work for some nodes, and turn each into the buffer that will hold its value.

    Nodes that name no device compute on `default`.
    """
    with lock:
        by_device: dict[Device, dict[Node, None]] = {}
        for node in nodes:
            if node.op is not _BUFFER:
                device = node.device or default or (default := get_default_device())
                by_device.setdefault(device, {})[node] = None
        for device, results in by_device.items():
            _compute_on(device, results)


def read(node: Node) -> np.ndarray[Any, Any]:
    """Return a new array with a node's value."""
    with lock:
        if node.op is not _BUFFER:
            if (array := host_array(node)) is not None:
                return np.array(array, order="C")
            compute([node])
        return queue_of(node.data).read(node.data, node.shape, node.dtype.numpy)


def read_all(nodes: Sequence[Node]) -> list[np.ndarray[Any, Any]]:
    """Like `read`, but waiting only once if the nodes are buffers of one device."""
    with lock:
        pools = {node.data.pool if node.op is _BUFFER else None for node in nodes}
        if len(pools) != 1 or None in pools:
            return [*map(read, nodes)]
        sources = [(node.data, node.shape, node.dtype.numpy) for node in nodes]
        return queue_of(nodes[0].data).read_all(sources)


def device_of(node: Node) -> Device:
    """Return where a node computes by itself."""
    return node.device or get_default_device()


def queue_of(buffer: Buffer) -> Queue:
    """Return the queue of the device that a buffer is on."""
    if len(open_queues) == 1:
        return open_queues[0]
    return next(x for x in open_queues if x.pool is buffer.pool)


def bring_to(device: Device, node: Node) -> None:
    """Make a HOST node, or a BUFFER that follows the operands it meets, a buffer on `device`."""
    queue = device.queue
    check_buffer_size(node, queue.pool.largest_buffer)
    if node.op is _HOST:
        node.settle(queue.upload(node.data))
    elif node.data.pool is not queue.pool:
        node.settle(queue.upload(queue_of(node.data).read(node.data, node.shape, node.dtype.numpy)))


def gather_graph(device: Device, results: Iterable[Node]) -> tuple[list[Node], Structure]:
    """Return the nodes that `results` need, with their data on `device`, and their structure."""
    nodes, links = _gathered(device, results)
    return nodes, describe(nodes, links)


def _gathered(device: Device, results: Iterable[Node]) -> tuple[list[Node], list[int]]:
    nodes, links = walk(results)
    pool = device.queue.pool
    for node in nodes:
        if node.op is _HOST or (node.op is _BUFFER and node.data.pool is not pool):
            bring_to(device, node)
    return nodes, links


def _compute_on(device: Device, results: Collection[Node]) -> None:
    nodes, graph = _find_graph(device, results, may_stage=True)
    if isinstance(graph, _Graph):
        return _run(device, nodes, graph)
    # Whatever a list holds seems wanted, so each lets go of its nodes as soon as it can.
    waiting = [list(results), *([nodes[at] for at in stage] for stage in reversed(graph))]
    while waiting:
        nodes.clear()
        if wanted := [node for node in waiting.pop() if node.op is not _BUFFER]:
            nodes, graph = _find_graph(device, wanted, may_stage=False)
            assert isinstance(graph, _Graph)
            _run(device, nodes, graph)


def _find_graph(
    device: Device, results: Collection[Node], *, may_stage: bool
) -> tuple[list[Node], _Graph | _Stages]:
    nodes, links = _gathered(device, results)
    key = (fingerprint(nodes, links), len(results), may_stage, device, id(target_for(device)))
    if (graph := _graphs.get(key)) is None:
        structure, order = describe(nodes, links), creation_order(nodes)
        graph = stages(structure, order, len(results)) if may_stage else []
        graph = graph or _Graph(key, structure, order, len(results))
        _graphs.add(key, graph, _weight(len(nodes)))
    return nodes, graph


def _run(device: Device, nodes: list[Node], graph: _Graph) -> None:
    references = ownership.references(nodes)
    executor, donors = graph.variant(references, device)
    executor.prepare()
    inputs = [nodes[position].data for position in executor.inputs]
    spare = {}
    if donors and ownership.may_overwrite():
        # A buffer's holders are its node and the list.
        holders, two, unshared = (
            ownership.references(inputs),
            ownership.ONE_HOLDER + 1,
            graph.unshared,
        )
        spare = {
            place: inputs[own]
            for place, at, own in donors
            if holders[own] == two and references[at] == unshared[at] and inputs[own].size
        }
    numbers = [nodes[position].data for position in executor.scalars]
    # A run that overwrites nothing can be cut short, and repeated later.
    with executor.guarded() if spare else _UNGUARDED:
        buffers = executor.run(inputs, numbers, spare)
        for result in executor.results:
            if result.layout is None and result.place is not None:
                nodes[result.position].settle(buffers[result.place])
            else:
                _settle_specially(nodes[result.position], result, buffers, device.queue)


def _settle_specially(node: Node, result: Result, buffers: Sequence[Buffer], queue: Queue) -> None:
    """Settle a node that is empty, or whose buffer has its axes in another order."""
    if result.place is None or result.layout is None:
        node.settle(queue.pool.allocate(0))
        return
    shape = tuple(node.shape[axis] for axis in result.layout)
    stored = Node(_BUFFER, (), shape, node.dtype, None, node.device, buffers[result.place])
    order = tuple(map(result.layout.index, range(len(shape))))
    node.op, node.inputs, node.arg = Op.PERMUTE, (stored,), order

"""A captured graph, compiled with its sizes built in, and the buffers that each run needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cldiff.builder.ops import Op
from cldiff.capture.launches import BoundLaunches
from cldiff.compiler.plan import GroupTooLargeError, Plan
from cldiff.compiler.planning import Request, make_plan
from cldiff.compiler.target import avoid_work_groups, target_for
from cldiff.dtypes import DType, Shape
from cldiff.execution import submission
from cldiff.graph.node import Node
from cldiff.graph.structure import creation_order
from cldiff.runtime.buffers import Buffer, Pool
from cldiff.runtime.devices import Device
from cldiff.tape.value import Value


class Made(NamedTuple):
    """A value that each run computes, and the place of its buffer (None if it is empty)."""

    place: int | None
    shape: Shape
    dtype: DType
    device: Device | None

    def value(self, buffers: Sequence[Buffer] | Mapping[int, Buffer], pool: Pool) -> Value:
        """Return this run's value."""
        buffer = pool.allocate(0) if self.place is None else buffers[self.place]
        return Value(Op.BUFFER, (), self.shape, self.dtype, None, self.device, buffer)


class Program:
    """Launches that compute `wanted` from `leaves`; `written` has the successors of some leaves.

    In `buffers`, constants and temporaries are filled in. Each run supplies the `inputs`, pairs of
    a place and a leaf's number, and the `outputs`, pairs of a place and a size. `in_place` pairs a
    leaf's number with the place of a successor that may be written over it.
    """

    def __init__(
        self,
        device: Device,
        wanted: Sequence[Value],
        leaves: Sequence[Value],
        written: Mapping[int, Value],
    ) -> None:
        self.device, self.pool = device, device.queue.pool
        nodes, structure = submission.gather_graph(device, wanted)
        position = {node: at for at, node in enumerate(nodes)}
        numbers = {position[leaf]: at for at, leaf in enumerate(leaves) if leaf in position}
        replacing = {position[written[at]]: leaf for leaf, at in numbers.items() if at in written}
        results = range(len(set(wanted)))
        request = Request(structure, creation_order(nodes), results, (), replacing)
        try:
            plan = self._build(request, nodes)
        except GroupTooLargeError:
            avoid_work_groups(device)
            plan = self._build(request, nodes)
        self.target, self.calls_host = plan.target, plan.calls_host
        places = {result.position: result.place for result in plan.results}
        self.made = [Made(places[position[x]], x.shape, x.dtype, x.device) for x in wanted]
        self.inputs = [(place, numbers[x]) for place, x in enumerate(plan.inputs) if x in numbers]
        slots, fresh = dict(enumerate(plan.slots, len(plan.inputs))), set(places.values())
        self.outputs = [(place, slot.size) for place, slot in slots.items() if place in fresh]
        self.buffers: list[Any] = [
            *(None if x in numbers else nodes[x].data for x in plan.inputs),
            *(None if at in fresh else self.pool.take(slot.size) for at, slot in slots.items()),
            device.queue.fault_report,
        ]
        # A host step can fail halfway, when it would be too late to keep an overwritten input.
        self.in_place = [
            (numbers[leaf], place)
            for result, leaf in ({} if plan.calls_host else replacing).items()
            if (place := places[result]) is not None and place in slots
            if slots[place].donor == leaf
        ]

    def _build(self, request: Request, nodes: Sequence[Node]) -> Plan:
        plan = make_plan(request, target_for(self.device))
        self.launches = BoundLaunches(plan, self.device.queue, nodes)
        return plan

    def ready(self, values: list[Value]) -> list[Value]:
        """Make each value a buffer on this program's device, and return them."""
        pool, buffer = self.pool, Op.BUFFER
        if late := [x for x in values if x.op is not buffer or x.data.pool is not pool]:
            submission.compute([x for x in late if x.op is not Op.HOST], self.device)
            for value in late:
                if value.op is Op.HOST or value.data.pool is not pool:
                    submission.bring_to(self.device, value)
        return values

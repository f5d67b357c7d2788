"""A captured graph, compiled with its sizes built in, and where each run's inputs come from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from cldiff.builder.ops import Op
from cldiff.compiler.planning import Request
from cldiff.dtypes import DType, Number, Shape
from cldiff.execution import submission
from cldiff.execution.executor import Buffers, Executor
from cldiff.graph.structure import creation_order
from cldiff.runtime.buffers import Buffer, Pool
from cldiff.runtime.devices import Device
from cldiff.tape.value import Value

_DATA = attrgetter("data")


class Made(NamedTuple):
    """A value that each run computes, and the place of its buffer (None if it is empty)."""

    place: int | None
    shape: Shape
    dtype: DType
    device: Device | None

    def value(self, buffers: Buffers, pool: Pool) -> Value:
        """Return this run's value."""
        buffer = pool.allocate(0) if self.place is None else buffers[self.place]
        return Value(Op.BUFFER, (), self.shape, self.dtype, None, self.device, buffer)


class Program:
    """An executor that computes `wanted` from `leaves`; `written` has some leaves' successors.

    `in_place` pairs a leaf's number with the place of a successor that may be written over it.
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
        request = Request(structure, creation_order(nodes), range(len(set(wanted))), (), replacing)
        self.executor = executor = Executor(request, device)
        places = {result.position: result.place for result in executor.results}
        self.made = [Made(places[position[x]], x.shape, x.dtype, x.device) for x in wanted]
        self.in_place = [
            (numbers[leaf], place)
            for result, leaf in replacing.items()
            if (place := places[result]) is not None and executor.donors.get(place) == leaf
        ]
        fixed = [at for at in executor.inputs if at not in numbers]
        self._constants = [nodes[at].data for at in fixed]
        numbers |= {at: number for number, at in enumerate(fixed, len(leaves))}
        self._inputs = [numbers[at] for at in executor.inputs]
        scalars = [nodes[at] for at in executor.scalars]
        self._numbers = [scalar.data for scalar in scalars]
        self._lives = [(at, x.arg, x.dtype.convert) for at, x in enumerate(scalars) if x.arg]

    def ready(self, values: list[Value]) -> list[Value]:
        """Make each value a buffer on this program's device, and return them."""
        pool, buffer = self.pool, Op.BUFFER
        if late := [x for x in values if x.op is not buffer or x.data.pool is not pool]:
            submission.compute([x for x in late if x.op is not Op.HOST], self.device)
            for value in late:
                submission.bring_to(self.device, value)
        return values

    def run(self, leaves: Sequence[Value], spare: Mapping[int, Buffer]) -> list[Buffer]:
        """Run on leaves that are `ready`, and on the live numbers' present values."""
        numbers, given = self.numbers(), [*map(_DATA, leaves), *self._constants]
        self.executor.prepare()
        return self.executor.run([*map(given.__getitem__, self._inputs)], numbers, spare)

    def numbers(self) -> list[Number]:
        """Return the executor's scalars, with the live ones as they are now."""
        for at, read, convert in self._lives:
            self._numbers[at] = convert(read())
        return self._numbers

    def places_of(self, leaves: Sequence[int]) -> list[tuple[int, int]]:
        """Pair the place of each of these leaves that is read with its index among them."""
        return [(at, leaves.index(x)) for at, x in enumerate(self._inputs) if x in leaves]

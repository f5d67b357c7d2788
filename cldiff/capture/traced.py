"""A captured graph as one node of later graphs, with gradients that are traced from its tape."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter
from typing import Any

from cldiff.builder.ops import Op
from cldiff.graph.structure import walk
from cldiff.runtime.exclusion import lock
from cldiff.tape.backward import Leaf, gradients, record_jointly
from cldiff.tape.primitives import LINEAR_RULES
from cldiff.tape.value import Value, mode
from cldiff.transforms.tracing import Trace, observed_whole

_SERIAL = attrgetter("serial")
# Enough for a loop's first step and the rest, but bounded, as the code around a module may vary.
_PLANS_PROMOTED = 3


def tape_behind(values: Sequence[Value], ends: Collection[Value]) -> dict[Value, None]:
    """Return the recorded values that gradients pass on their way back, with the ends they meet."""
    found: dict[Value, None] = {}
    stack = list(values)
    while stack:
        value = stack.pop()
        if value.record is not None and value not in found:
            found[value] = None
            stack += () if value in ends else value.record[2:]
    return found


def data_behind(results: Sequence[Value], ends: Collection[Value], inputs: Any) -> list[Any]:
    """Return the nodes with data, other than `inputs`, that results or their gradients read."""
    tape = [x for x in tape_behind(results, ends) if x not in ends]
    operands = [operand for value in tape if value.record for operand in value.record[2:]]
    nodes, _ = walk([*results, *tape, *operands], inputs)
    return [x for x in nodes if x not in inputs and (x.data is not None or x.op is Op.BUFFER)]


class Traced:
    """The graph from `inputs` to `results`. A call takes values for those, and then `sources`.

    The sources are the recorded values that gradients flow back to. `ends` gives the number of
    the source that each end of the captured tape stands for; its record is that of a leaf.
    """

    def __init__(
        self, inputs: Sequence[Value], results: Sequence[Value], ends: Mapping[Value, int]
    ) -> None:
        self.constants = data_behind(results, ends, set(inputs))
        self.inputs, self.results, self.ends = [*inputs, *self.constants], results, ends
        self._trace = Trace(*copy_graph(self.inputs, results))
        self._trace.promote(_PLANS_PROMOTED)
        self._groups = [_Group(self, numbers) for numbers in _partition(results, ends)]

    def __call__(self, values: Sequence[Value], sources: Any) -> list[Value]:
        """Return the results, for inputs that have no records."""
        made = self._trace(inputs := (*values, *self.constants))
        for value, captured in zip(made, self.results, strict=True):
            value.device = captured.device or value.device
        for group in self._groups:
            group.record(made, inputs, sources)
        return made


class _Group:
    """Results whose gradients flow back together, as far as the sources or other results."""

    def __init__(self, traced: Traced, numbers: list[int]) -> None:
        self._inputs, self._numbers = traced.inputs, numbers
        self._results = results = [traced.results[at] for at in numbers]
        ends = traced.ends
        self._ends = {x: ends[x] for x in tape_behind(results, ends) if x in ends}
        self._sources = sorted(set(self._ends.values()))
        others = {x: at for at, x in enumerate(traced.results) if x not in (*results, *ends)}
        self._cuts = {x: others[x] for x in tape_behind(results, {*others, *ends}) if x in others}
        tape = (x.record for x in tape_behind(results, {*others, *ends}))
        is_linear = all(x and (x[0] is None or x[0] in LINEAR_RULES) for x in tape)
        self._rule = _linear_rule if is_linear else _rule
        self._gradients: dict[Any, tuple[Traced | None, list[int]]] = {}

    def record(self, made: list[Value], inputs: Sequence[Value], sources: Any) -> None:
        """Put this group's values among `made` on the tape."""
        operands = [*inputs, *map(sources.__getitem__, self._sources)]
        operands += [made[at] for at in self._cuts.values()]
        if len(self._numbers) == 1:
            made[self._numbers[0]].record = (self._rule, self, *operands)
            return
        values = [made[at] for at in self._numbers]
        recorded = record_jointly(values, _pull_back, *operands, settings=(self,))
        for at, value in zip(self._numbers, recorded, strict=True):
            made[at] = value

    @observed_whole
    def pull_back(self, grads: Sequence[Value | None], operands: Sequence[Value]) -> list[Any]:
        """Return the gradient of each operand, or None."""
        key = (tuple([grad is not None for grad in grads]), mode.recording)
        with lock:
            if key not in self._gradients:
                self._gradients[key] = self._trace(*key)
        traced, places = self._gradients[key]
        count, found = len(self._inputs), [None] * len(operands)
        if traced is not None:
            seeds = [grad for grad in grads if grad is not None]
            sources = dict(zip(self._sources, operands[count:], strict=False))
            sources.update({~at: seed for at, seed in enumerate(seeds)})
            values = [*operands[:count], *(seed.detached() for seed in seeds)]
            for place, grad in zip(places, traced(values, sources), strict=True):
                found[count + place] = grad  # type: ignore[call-overload]
        return found

    def _trace(
        self, given: tuple[bool, ...], create_graph: bool
    ) -> tuple[Traced | None, list[int]]:
        results = [x for x, flag in zip(self._results, given, strict=True) if flag]
        seeds = [Value(Op.BUFFER, (), x.shape, x.dtype) for x in results]
        tracked = [Leaf().track(seed) for seed in seeds] if create_graph else seeds
        leaves = {number: Leaf() for number in self._sources}
        stops = {end: leaves[number] for end, number in self._ends.items()}
        stops.update((cut, Leaf()) for cut in self._cuts)
        records = {value: value.record for value in stops}
        try:
            for value, leaf in stops.items():
                value.record = (None, leaf)
            pairs = list(zip(results, tracked, strict=True))
            found = gradients(pairs, retain_graph=True, create_graph=create_graph)
        finally:
            for value, record in records.items():
                value.record = record
        targets = [*leaves.values(), *(stops[cut] for cut in self._cuts)]
        places = [at for at, leaf in enumerate(targets) if leaf in found]
        grads = [found[targets[at]] for at in places]
        ends = self._ends | {seed: ~at for at, seed in enumerate(tracked) if create_graph}
        grads = grads if create_graph else [grad.detached() for grad in grads]
        return Traced([*self._inputs, *seeds], grads, ends) if grads else None, places


def _rule(grad: Value, result: Value, *rest: Any) -> list[Any]:
    return rest[-1].pull_back([grad], rest[:-1])


def _linear_rule(grad: Value, result: Value, *rest: Any) -> list[Any]:
    """Like the operations that it stands for, this one outlasts `backward`."""
    return _rule(grad, result, *rest)


LINEAR_RULES.add(_linear_rule)


def _pull_back(group: _Group, grads: Sequence[Value | None], *operands: Value) -> list[Any]:
    return group.pull_back(grads, operands)


def _partition(results: Sequence[Value], ends: Collection[Value]) -> list[list[int]]:
    """Group the recorded results that share work, earliest first. None follows from its fellows.

    So a result that leads to another one still receives all of its gradient.
    """
    recorded = {x for x in results if x.record is not None}
    levels: dict[Value, int] = {}
    groups: list[tuple[int, set[Value], list[int]]] = []
    for result in sorted(recorded, key=_SERIAL):
        stops = {*ends, *recorded} - ({result} if result not in ends else set())
        behind = tape_behind([result], stops).keys()
        level = levels[result] = 1 + max((levels[x] for x in behind if x in levels), default=0)
        region, numbers = behind - stops, [at for at, x in enumerate(results) if x is result]
        for group in [x for x in groups if x[0] == level and not region.isdisjoint(x[1])]:
            groups.remove(group)
            region, numbers = region | group[1], group[2] + numbers
        groups.append((level, region, numbers))
    return [numbers for _, _, numbers in sorted(groups, key=lambda group: group[0])]


def copy_graph(
    inputs: Sequence[Value], results: Sequence[Value], data: Any = None
) -> tuple[list[Value], list[Value]]:
    """Return the inputs and results of a copy of a graph, whose inputs are buffers."""
    copies: dict[Any, Any] = {
        x: Value(Op.BUFFER, (), x.shape, x.dtype, None, x.device, data) for x in inputs
    }
    inner = [x for x in sorted(walk(results, copies)[0], key=_SERIAL) if x not in copies]
    copies |= {x: Value(x.op, (), x.shape, x.dtype, x.arg, x.device, x.data) for x in inner}
    for x in inner:
        copies[x].inputs = tuple(map(copies.__getitem__, x.inputs))
    return [copies[x] for x in inputs], [copies[x] for x in results]

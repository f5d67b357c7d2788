"""The recent part of the tape as a linear map, which is applied backward or forward.

Forward mode has no rules of its own. A gradient is linear in its seed, and is itself on the tape,
so the gradient of that by the seed is the tangent. The seed's value drops out of the graph.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from cldiff.builder.ops import Op
from cldiff.graph.node import next_serial
from cldiff.tape.backward import RELEASED, Leaf, Records, Target, Walk, target_behind
from cldiff.tape.value import Value, autocasting, constant, recording, with_rule
from cldiff.transforms.gradients import CachedWalk

_SERIAL = attrgetter("serial")


class _State(threading.local):
    # Whether the rules that run now are only there to be transposed.
    transposing = False
    walk: Walk | None = None
    # The serial at which the present dual level began, if there is one.
    dual_start: float = math.inf
    # Whether a function is running whose tangents will be taken.
    forward = False


state = _State()


@contextmanager
def transposing(enabled: bool) -> Iterator[None]:
    """Say, within a block, whether gradients are taken only to make tangents of them."""
    before, state.transposing = state.transposing, enabled
    try:
        yield
    finally:
        state.transposing = before


@contextmanager
def forward(wanted: bool) -> Iterator[None]:
    """Say, within a block, that its tangents will be taken, if they are `wanted`."""
    before, state.forward = state.forward, state.forward or wanted
    try:
        yield
    finally:
        state.forward = before


def recent_records(outputs: Iterable[Value], start: int, stops: Collection[Value] = ()) -> Records:
    """Return the records behind some values, oldest first, as far back as the serial `start`."""
    records: Records = {}
    stack = list(outputs)
    while stack:
        value = stack.pop()
        record = value.record
        is_new = value.serial > start and value not in records and value not in stops
        if is_new and record is not None and record[0] is not None:
            records[value] = record
            stack += record[2:]
    return {value: records[value] for value in sorted(records, key=_SERIAL)}


def fresh_end(value: Value) -> Value:
    """Return the same data as a new place on the tape, from which any history goes on."""
    with recording(True):
        return (value if value.record else Leaf().track(value)).apply(Op.IDENTITY)


def without_tangent(value: Value) -> Value:
    """Return the same data, which the tangents of the present dual level do not pass through."""
    return with_rule(value.alias(), _gradient_only, value)


def _gradient_only(grad: Value, result: Value, x: Value) -> tuple[Value]:
    return (grad,)


class Stretch:
    """The `records` that lead to some `outputs`. Crossing them releases nothing.

    `ends` has the values at which they meet the rest of the tape.
    """

    def __init__(self, outputs: Sequence[Value], records: Records) -> None:
        self.outputs, self.records = outputs, records
        met = (*outputs, *(x for record in records.values() for x in record[2:]))
        self.ends = [*dict.fromkeys(x for x in met if x.record and x not in records)]

    def pull_back(self, seeds: Sequence[Value | None], ends: Sequence[Value]) -> list[Any]:
        """Return the gradient at each of some ends, or None, given one or None for each output."""
        records = _for_tangents(self.records) if state.transposing else self.records
        targets = [*map(target_behind, ends)]
        order = _leading_to(records, targets)
        flowing: dict[Target, Any] = dict.fromkeys([*targets, *order])
        for output, seed in zip(self.outputs, seeds, strict=True):
            if seed is not None and (end := target_behind(output)) in flowing:
                flowing[end] = seed if flowing[end] is None else flowing[end] + seed
        outer, state.walk = state.walk, CachedWalk(records, flowing, ())
        try:
            with autocasting(None):
                state.walk.cross(order)
        finally:
            state.walk = outer
        return [flowing[target] for target in targets]

    def carries_tangents(self, ends: Sequence[Value]) -> bool:
        """Whether a tangent would get from any of some ends to an output."""
        reached = {*ends, *_leading_to(_for_tangents(self.records), map(target_behind, ends))}
        return bool(ends) and not reached.isdisjoint(self.outputs)

    def push_forward(self, tangents: Sequence[Value], ends: Sequence[Value]) -> list[Any]:
        """Return the tangent of each output, or None, given that of each of some ends."""
        start = next_serial()
        probes = [Leaf().track(constant(0, x.dtype, x.shape)) for x in self.outputs]
        with recording(True), transposing(True):
            grads = self.pull_back(probes, ends)
        pairs = [(x, tangent) for x, tangent in zip(grads, tangents, strict=True) if x is not None]
        reached = [grad for grad, _ in pairs]
        transposed = Stretch(reached, recent_records(reached, start))
        with transposing(False):
            return transposed.pull_back([tangent for _, tangent in pairs], probes)


def _leading_to(records: Records, targets: Iterable[Target]) -> list[Value]:
    """Return the values from which gradients reach targets. A released one might, so it counts."""
    reached, order = set(targets), []
    for value, record in records.items():
        if record is RELEASED or not reached.isdisjoint(map(target_behind, record[2:])):
            reached.add(value)
            order.append(value)
    return order


def _for_tangents(records: Records) -> Records:
    """Leave out what concerns only gradients, such as the hooks around a rule."""
    bare = ((x, getattr(rule, "inner", rule), rest) for x, (rule, *rest) in records.items())
    return {
        x: RELEASED if rule is RELEASED[0] else (rule, *rest)
        for x, rule, rest in bare
        if rule is not _gradient_only or x.serial < state.dual_start
    }


def is_wanted(result: Value | None, source: Value) -> bool:
    """Whether the walk that is crossing `result` may need the gradient of one of its sources."""
    walk = state.walk
    return walk is None or result not in walk.records or target_behind(source) in walk.flowing

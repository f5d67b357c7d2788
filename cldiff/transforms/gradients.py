"""The reverse walk as a trace, which is kept for every later tape of the same structure.

A loop's rounds are traced apart, so one trace serves any number of them. A rule that runs a user's
code, or moves between devices, is called each time, between the traces.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, count, pairwise
from operator import attrgetter, itemgetter
from types import FunctionType
from typing import Any

from cldiff.builder.ops import Op
from cldiff.graph.repeats import FEWEST_ROUNDS, find_loops
from cldiff.tape.backward import Joint, Leaf, Target, Walk, into_bundle, target_behind
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, mode
from cldiff.transforms.tracing import Trace, stand_ins_for, traces, tracked_among

_RULE, _ARG, _SOURCES = map(itemgetter, (0, 1, slice(2, None)))
_SHAPE, _DTYPE, _DEVICE = map(attrgetter, ("shape", "dtype", "device"))
_UNWANTED = -1


class CachedWalk(Walk):
    """A walk that adds one call for each stretch of the tape, in place of every rule's nodes."""

    def cross(self, values: Sequence[Value]) -> None:
        """Carry the gradients back over some recorded values, which are given oldest first."""
        if regime.observer is not None:
            return super().cross(values)
        for start, stop in reversed(list(pairwise(self._cuts(values)))):
            if not self._cross_by_trace(stretch := values[start:stop]):
                self._cross_in_parts(stretch)

    def _cross_in_parts(self, values: Sequence[Value]) -> None:
        """Take the long way over the rules that need it, and trace what lies between them."""
        parts: list[tuple[bool, list[Value]]] = []
        for value in values:
            rule, arg = self.records[value][:2]
            is_plain = _is_plain(rule, arg)
            if not parts or (is_plain != parts[-1][0] and rule is not into_bundle):
                parts.append((is_plain, []))
            parts[-1][1].append(value)
        for is_plain, part in reversed(parts):
            if not (is_plain and len(parts) > 1 and self._cross_by_trace(part)):
                super().cross(part)

    def _cuts(self, values: Sequence[Value]) -> list[int]:
        cuts = {0, len(values)}
        if len(values) >= FEWEST_ROUNDS:
            records = self.records
            # The results of one operation stay with it.
            places = [at for at, x in enumerate(values) if records[x][0] is not into_bundle]
            entries = [(*records[x][:2], x.shape) for x in map(values.__getitem__, places)]
            places.append(len(values))
            cuts.update(places[at] for loop in find_loops(entries) for at in (*loop, loop.stop))
        return sorted(cuts)

    def _cross_by_trace(self, values: Sequence[Value]) -> bool:
        records, flowing = [*map(self.records.__getitem__, values)], self.flowing
        sources = [*chain.from_iterable(map(_SOURCES, records))]
        positions = dict(zip(dict.fromkeys(chain(values, sources)), count(), strict=False))
        operands = list(positions)
        # A channel is where gradients add up: one of the values, an earlier one, or a leaf.
        channels: dict[Target, int] = dict(zip(values, count(), strict=False))
        routes = [
            None
            if x.record is None
            else channels.setdefault(end, len(channels))
            if (end := target_behind(x)) in flowing
            else _UNWANTED
            for x in operands[len(values) :]
        ]
        arriving = [*map(flowing.__getitem__, channels)]
        seeds = [grad for grad in arriving if grad is not None]
        if not seeds or not all(isinstance(seed, Value) for seed in seeds):
            return False
        kept = [at for at, x in enumerate(values) if x in self.targets] if self.targets else []
        key = (
            (*map(_RULE, records), *map(_ARG, records), *map(len, records)),
            (*map(_SHAPE, operands), *map(_DTYPE, operands), *map(_DEVICE, operands)),
            (*map(positions.get, sources), *routes, *[x is None for x in arriving]),
            tuple(kept),
            tracked_among(seeds),
        )
        if (traced := traces.get(key)) is None:
            devices = {x.device for x in chain(operands, seeds)} - {None}
            if len(devices) > 1 or not all(_is_plain(*record[:2]) for record in records):
                return False
            traced = _trace(records, positions, routes, kept, arriving)
            traces.add(key, traced, traced.weight + len(operands))
        ends = list(channels)
        lasting = [*map(ends.__getitem__, kept), *ends[len(values) :]]
        for value in values:
            del flowing[value]
        totals = [*map(arriving.__getitem__, kept), *arriving[len(values) :]]
        for end, old, new in zip(lasting, totals, traced([*operands, *seeds]), strict=True):
            flowing[end] = old if new is None else new
        return True


def _trace(
    records: Sequence[tuple[Any, ...]],
    positions: dict[Value, int],
    routes: Sequence[int | None],
    kept: Sequence[int],
    arriving: Sequence[Value | None],
) -> Trace:
    """Walk a copy of some records. The results are the totals that last, where they changed."""
    operands = [Value(Op.BUFFER, (), x.shape, x.dtype) for x in positions]
    values = operands[: len(records)]
    ends: list[Target] = [*values, *(Leaf() for _ in arriving[len(records) :])]
    for operand, route in zip(operands[len(records) :], routes, strict=True):
        if route is not None:
            operand.record = (None, Leaf() if route == _UNWANTED else ends[route])
    for value, (rule, arg, *inputs) in zip(values, records, strict=True):
        value.record = (rule, arg, *(operands[positions[x]] for x in inputs))
    seeds = stand_ins_for(x for x in arriving if x is not None)
    given = iter(seeds)
    before = {end: x and next(given) for end, x in zip(ends, arriving, strict=True)}
    copies = {value: value.record or () for value in values}
    walk = Walk(copies, dict(before), {ends[at] for at in kept})
    walk.cross(values)
    lasting = [*(ends[at] for at in kept), *ends[len(records) :]]
    results = [None if walk.flowing[x] is before[x] else walk.flowing[x] for x in lasting]
    for operand in operands:
        # Each is an argument of its own, whatever it followed from or led to.
        operand.record = (None, Leaf()) if operand.record and mode.recording else None
    return Trace([*operands, *seeds], results)


def _is_plain(rule: object, arg: object) -> bool:
    """Whether a rule can depend on nothing but its arguments."""
    rule = arg.gradient if isinstance(arg, Joint) else rule
    return type(rule) is FunctionType and rule.__closure__ is None

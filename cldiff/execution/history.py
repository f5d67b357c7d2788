"""Dropping the history that a running total would otherwise keep for ever."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import attrgetter

from cldiff.builder.ops import Op
from cldiff.execution.ownership import ONE_HOLDER, references
from cldiff.tape.backward import RELEASED
from cldiff.tape.value import Value

# How far back a running total is searched: in operations for a released term, and in computed
# values for history to drop.
_OPERATIONS_SEARCHED = 6
_GENERATIONS_SEARCHED = 3


def following_released(values: Sequence[Value]) -> list[Value]:
    """Return the values that were computed, in a few operations, from one whose graph is freed."""
    return [x for x in values if _follow_released([x])] if _follow_released(values) else []


def _follow_released(values: Sequence[Value]) -> bool:
    level: Iterable[Value] = values
    for _ in range(_OPERATIONS_SEARCHED):
        sources: set[Value] = set()
        for value in level:
            for source in (value.record or ())[2:]:
                if source.record is RELEASED:
                    return True
                sources.add(source)
        level = sources
    return False


def drop_spent_history(totals: Sequence[Value]) -> None:
    """Release the history behind some values that no gradient can reach any more.

    A walk that meets a released value raises, unless all its targets are at least as new. So an
    older value is of no use if every way to it also leads to that one, and no tensor holds it.
    """
    history = _recent_history(totals)
    if all(x.record is RELEASED or x.op is not Op.BUFFER for x in {*history} - {*totals}):
        return
    private = _referred_to_only_within(history)
    sources = {value: value.record[2:] for value in history if value.record}
    newest_released: dict[Value, int] = {}
    for value in history:
        behind = max((newest_released.get(x, -1) for x in sources[value]), default=-1)
        newest_released[value] = value.serial if value.record is RELEASED else behind
    useless_before: dict[Value, int] = {}
    for value in reversed(history):
        limit = useless_before.get(value, -1) if value in private else -1
        # A value that is not computed would keep its operands, with their history, anyway.
        if value.serial < limit and value.op is Op.BUFFER:
            value.record = RELEASED
        limit = max(limit, newest_released[value])
        for source in sources[value]:
            useless_before[source] = min(useless_before.get(source, limit), limit)


def _recent_history(totals: Sequence[Value]) -> list[Value]:
    """Return some values and the recorded ones shortly behind them, oldest first."""
    found, computed = set(totals), list(totals)
    for _ in range(_GENERATIONS_SEARCHED):
        stack, computed = computed, []
        while stack:
            for source in (stack.pop().record or ())[2:]:
                if source.record is not None and source not in found:
                    found.add(source)
                    (computed if source.op is Op.BUFFER else stack).append(source)
    return sorted(found, key=attrgetter("serial"))


def _referred_to_only_within(values: list[Value]) -> set[Value]:
    holders = {id(held): held for x in values for held in (x.inputs, x.record or ())}
    uses = Counter(id(item) for held in holders.values() for item in held)
    counts = references(values)
    return {x for x, count in zip(values, counts, strict=True) if count == ONE_HOLDER + uses[id(x)]}

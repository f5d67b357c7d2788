"""Finding the loops of a user's program in the flat sequence that it left behind."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

FEWEST_ROUNDS = 16
# How often a round may repeat the entry that it starts with.
_MOST_BEATS = 4


def find_loops(entries: Sequence[Hashable]) -> list[range]:
    """Return, for each long stretch that repeats itself, where its rounds start."""
    if len(entries) < FEWEST_ROUNDS or max(Counter(entries).values()) < FEWEST_ROUNDS:
        return []
    numbers: dict[Hashable, int] = {}
    sequence = [numbers.setdefault(entry, len(numbers)) for entry in entries]
    later: dict[int, list[int]] = defaultdict(list)
    for at in reversed(range(len(sequence))):
        later[sequence[at]].append(at)
    loops: list[range] = []
    for start, number in enumerate(sequence):
        places = later[number]
        places.pop()
        if len(places) >= FEWEST_ROUNDS - 1 and not (loops and start < loops[-1].stop):
            for following in places[: -_MOST_BEATS - 1 : -1]:
                if len(rounds := _rounds(sequence, start, following - start)) >= FEWEST_ROUNDS:
                    loops.append(rounds)
                    break
    return loops


def _rounds(sequence: list[int], start: int, period: int) -> range:
    last = start + (FEWEST_ROUNDS - 1) * period
    if last >= len(sequence) or sequence[last] != sequence[start]:
        return range(0)
    first, stop = sequence[start : start + period], start + period
    while sequence[stop : stop + period] == first:
        stop += period
    return range(start, stop, period)

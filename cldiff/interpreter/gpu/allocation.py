"""Fitting a routine's values into a work item's few registers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

# Until it is placed, a register is its number above these bits, and an offset within itself.
NUMBER_SHIFT = 32

Words = np.ndarray[Any, np.dtype[np.int64]]


def placed(
    rows: Words, sizes: Sequence[int], jumps: Collection[int], first_free: int
) -> tuple[Words, int]:
    """Return instructions whose registers, numbered from 1, have offsets; and the bytes taken.

    A register is used again once its value is dead. `jumps` are the first words that end loops.
    """
    numbers = np.maximum(rows >> NUMBER_SHIFT, 0)
    first, last = (ends.tolist() for ends in _lives(rows, numbers, len(sizes) + 1, jumps))
    # At one instruction, results are placed before its operands are freed.
    events = [(at, 0, x) for x, at in enumerate(first)] + [(at, 1, x) for x, at in enumerate(last)]
    offsets, top = [0] * len(first), first_free
    free: dict[int, list[int]] = defaultdict(list)
    for _, is_end, number in sorted(events):
        if not number or last[number] < first[number]:
            continue
        size = sizes[number - 1]
        if is_end:
            free[size].append(offsets[number])
        elif free[size]:
            offsets[number] = free[size].pop()
        else:
            offsets[number] = top + -top % min(size, 8)
            top = offsets[number] + size
    return rows - (numbers << NUMBER_SHIFT) + np.array(offsets)[numbers], top


def _lives(rows: Words, numbers: Words, count: int, jumps: Collection[int]) -> tuple[Words, Words]:
    """Return the first and the last instruction during which each register must be kept."""
    first, last = np.full(count, len(rows)), np.full(count, -1)
    positions = np.arange(numbers.size) // rows.shape[1]
    np.minimum.at(first, numbers.ravel(), positions)
    np.maximum.at(last, numbers.ravel(), positions)
    for end in np.flatnonzero(np.isin(rows[:, 0], [*jumps]) & (rows[:, 1] < 0)):
        start = end + rows[end, 1] // rows.shape[1]
        last[(first < start) & (start <= last) & (last < end)] = end
    return first, last

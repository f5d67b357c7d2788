"""A work item's share of a GPU contraction's sums.

A block is divided into quadrants. In each, an item holds 4 neighbouring rows of a vector.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from cldiff.builder.routine import Array, Routine
from cldiff.builder.terms import Term, fma, literal
from cldiff.compiler.templates.gpu.tiling import Tile
from cldiff.dtypes import DType

LANES = 4


def in_squares(thread: Term, width: int) -> Term:
    """Renumber work items so that each four, in rows of `width`, form a square.

    NVIDIA's cards serve two reads of one vector of local memory at once only within such a four.
    """
    return thread & 1 | (thread & 2) * (width // 2) | thread >> 1 & width - 2 | thread & -2 * width


class Lines(NamedTuple):
    """An operand's tile in local memory: a line for each step along the depth."""

    memory: Array
    pitch: int


class Sums:
    """Sums made by fused multiply-adds, on any GPU."""

    def __init__(self, routine: Routine, tile: Tile, dtype: DType, thread: Term) -> None:
        self.routine, self.tile = routine, tile
        self.down, self.across = tile.item_rows // LANES, tile.item_columns // LANES
        self.height, self.width = tile.rows // self.down, tile.columns // self.across
        across, down = self.width // LANES, self.height // LANES
        # Neighbours form a patch 8 wide, so that they share most of what they read.
        patch = min(across, 8)
        thread = in_squares(thread, patch)
        place = thread % patch + thread / (patch * down) % (across // patch) * patch
        self.column = routine.let(place * LANES)
        self.row = routine.let(thread / patch % down * LANES)
        self.slice = routine.let(thread / (across * down))
        zero = literal(0, dtype).spread(LANES)
        self._sums = [
            [routine.variable(zero) for _ in range(self.across)] for _ in range(tile.item_rows)
        ]

    def multiply(self, left: Lines, right: Lines, first_line: Term) -> None:
        """Add this item's share of the product of two tiles."""
        routine, steps = self.routine, self.tile.depth // self.tile.slices
        first = first_line + self.slice * steps
        with routine.loop(0, steps, unroll=steps) as step:
            rows = self._read(left, first + step, self.row, self.height, self.down)
            columns = self._read(right, first + step, self.column, self.width, self.across)
            for number, totals in enumerate(self._sums):
                element = rows[number // LANES].pick(number % LANES)
                for total, factors in zip(totals, columns, strict=True):
                    routine.assign(total, fma(element, factors, total))

    def vectors(self, down: int, across: int) -> Iterator[tuple[Term, Term, Term]]:
        """Yield (row, column, sums) for this item's vectors in one quadrant."""
        for line in range(LANES):
            yield self.row + line, self.column, self._sums[down * LANES + line][across]

    def _read(self, lines: Lines, line: Term, at: Term, gap: int, count: int) -> list[Term]:
        places = (line * lines.pitch + at + gap * number for number in range(count))
        return [self.routine.let(lines.memory.load(x, LANES, aligned=True)) for x in places]

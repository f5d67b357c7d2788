"""A work item's share of a GPU contraction's sums, in plain arithmetic or on tensor cores.

A block is divided into quadrants. In each, an item holds 4 neighbouring rows of one or two vectors.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cldiff import dtypes
from cldiff.builder.routine import Array, Routine
from cldiff.builder.terms import Term, fma, literal, vector
from cldiff.compiler.templates.gpu.tiling import Tile
from cldiff.dtypes import DType

LANES = 4
_WARP = 32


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
        place = thread % patch + thread / (patch * down) % (across // patch) * patch
        self.column = routine.let(place * LANES)
        self.row = routine.let(thread / patch % down * LANES)
        self.slice = routine.let(thread / (across * down))
        zero = literal(0, dtype).spread(LANES)
        self._sums = [
            [routine.variable(zero) for _ in range(self.across)] for _ in range(tile.item_rows)
        ]

    def prepared(self, value: Term) -> Term:
        """Return an operand's elements as they are to be kept in local memory."""
        return value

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


class TensorCoreSums(Sums):
    """Sums made by NVIDIA's m16n8k8 instruction on TF32, a warp for each 32 by 32 of a quadrant.

    The instruction does not care which rows, columns and steps its fragments stand for, so they
    are numbered to make each item's operands and results whole vectors.
    """

    _STEPS = 8
    _MULTIPLY = (
        'asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 '
        '{{%0, %1, %2, %3}}, {{%4, %5, %6, %7}}, {{%8, %9}}, {{%0, %1, %2, %3}};" '
        ': "+f"({0}), "+f"({1}), "+f"({2}), "+f"({3}) '
        ': "r"({4}), "r"({5}), "r"({6}), "r"({7}), "r"({8}), "r"({9}));'
    )

    def __init__(self, routine: Routine, tile: Tile, dtype: DType, thread: Term) -> None:
        self.routine, self.tile = routine, tile
        self.down, self.across = tile.item_rows // LANES, tile.item_columns // (2 * LANES)
        self.height, self.width = tile.rows // self.down, tile.columns // self.across
        across, down = self.width // _WARP, self.height // _WARP
        warp, quad = thread / _WARP, thread % _WARP / 4
        self._member = routine.let(thread % 4)
        self._edge = routine.let(warp % across * _WARP)
        self.row = routine.let(warp / across % down * _WARP + quad * LANES)
        self.column = routine.let(self._edge + quad * LANES)
        self.slice = routine.let(warp / (across * down))
        self._sums = [
            [routine.variable(literal(0, dtype)) for _ in range(tile.item_columns)]
            for _ in range(tile.item_rows)
        ]

    def prepared(self, value: Term) -> Term:
        """Add half of TF32's last place, so that the instruction's cutting off rounds."""
        power_of_two = (value.bitcast(dtypes.int32) & -(1 << 23)).bitcast(dtypes.float32)
        return fma(power_of_two, 2.0**-11, value)

    def multiply(self, left: Lines, right: Lines, first_line: Term) -> None:
        """Add this warp's share of the product of two tiles."""
        steps = self.tile.depth // self.tile.slices
        first = first_line + self.slice * steps + self._member * 2
        with self.routine.loop(0, steps, self._STEPS, unroll=steps // self._STEPS) as step:
            lines = (first + step, first + step + 1)
            rows = [_bits(self._read(left, x, self.row, self.height, self.down)) for x in lines]
            columns = [
                _bits(self._read(right, x, self.column, self.width, self.across)) for x in lines
            ]
            for row in range(0, self.tile.item_rows, 2):
                for column in range(self.across * LANES):
                    pair = column // LANES * 2 * LANES + column % LANES
                    totals = [self._sums[row + r][pair + c] for r in (0, 1) for c in (0, LANES)]
                    from_left = [line[row + r] for line in rows for r in (0, 1)]
                    from_right = [line[column] for line in columns]
                    self.routine.perform(self._MULTIPLY, *totals, *from_left, *from_right)

    def vectors(self, down: int, across: int) -> Iterator[tuple[Term, Term, Term]]:
        """Yield (row, column, sums) for this item's vectors in one quadrant."""
        for line in range(LANES):
            for half in (0, LANES):
                totals = self._sums[down * LANES + line][across * 2 * LANES + half :][:LANES]
                yield self.row + line, self._edge + self._member * 2 * LANES + half, vector(totals)


def _bits(vectors: Sequence[Term]) -> list[Term]:
    return [x.pick(lane).bitcast(dtypes.uint32) for x in vectors for lane in range(x.lanes)]

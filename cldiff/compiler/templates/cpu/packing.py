"""Packing the operands of a processor's contraction into cache.

Packing evaluates an operand's formula, so masks, transposes and fused producers all end as the
same dense block.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from cldiff.builder.routine import Array, Routine
from cldiff.builder.terms import Term, literal, minimum
from cldiff.builder.tiles import SQUARE, transpose
from cldiff.compiler import loops, tuning
from cldiff.compiler.formula import Draft
from cldiff.compiler.point import Lanes, Point
from cldiff.compiler.templates.contraction import Matrix
from cldiff.compiler.templates.cpu.blocking import LANES, CpuBlocking
from cldiff.compiler.templates.iteration import Bound, Space
from cldiff.compiler.turning import keep_patches
from cldiff.graph.index import Variable
from cldiff.graph.symbolic import smallest

_TRANSPOSE_COST = 3
_LINES_AHEAD = 8
# Prefetches for one tile; more would wait for each other.
MOST_EARLY = 24
_LANE_BITS = LANES.bit_length() - 1


class Range(NamedTuple):
    """Some positions of a side."""

    start: Term
    stop: Term

    @property
    def length(self) -> Term:
        """How many there are."""
        return self.stop - self.start

    @staticmethod
    def up_to(routine: Routine, start: Term, length: Term | int, limit: Term) -> Range:
        """Return `length` positions from `start`, or as many of them as lie before `limit`."""
        return Range(start, routine.let(minimum(start + length, limit)))

    @contextmanager
    def pieces(self, routine: Routine, length: Term | int) -> Iterator[Range]:
        """Visit the positions so many at a time."""
        with routine.loop(*self, length, unroll=1) as start:
            yield Range.up_to(routine, start, length, self.stop)

    def overhang(self, tile: int) -> Range:
        """Return the part of the last tile that lies past the end, counted from the start."""
        return Range(self.length, (self.length + (tile - 1)) / tile * tile)


class Block(NamedTuple):
    """Local memory with `pitch` elements from one line to the next.

    With a `panel`, lines are one vector long, and the next vector of each lies that far on.
    """

    array: Array
    pitch: Term
    panel: Term | None = None

    def place(self, line: Term | int, at: Term) -> Term:
        """Return where an element lies."""
        if self.panel is None:
            return self.pitch * line + at
        return self.pitch * line + (at >> _LANE_BITS) * self.panel + (at & LANES - 1)


def has_aligned_vectors(side: Sequence[Variable]) -> bool:
    """Whether every vector along some loops starts at a multiple of its width."""
    return len(side) == 1 or side[-1].size % LANES == 0


class Operand:
    """An operand within one matrix of the batch, and the block that it is packed into."""

    def __init__(
        self, draft: Draft, matrix: Matrix, batch: Term, blocking: CpuBlocking, block: Block
    ) -> None:
        self.draft, self.routine = draft, draft.routine
        self.matrix, self.blocking, self.block = matrix, blocking, block
        self.batch: Bound = Space(self.routine, matrix.batch).coordinates(batch)

    def _clear(self, block: Block, lines: Range, span: Range) -> None:
        """Zero what tiles read past the edges. Stale bits could be subnormal, which is slow."""
        routine, zero = self.routine, literal(0, block.array.dtype).spread(LANES)
        with routine.when(span.start < span.stop), routine.loop(*lines, unroll=1) as line:
            with routine.loop(*span, LANES, unroll=1) as at:
                routine.store(block.array, block.place(line, at), zero)

    def _touch(self, across: Term, step: Term, count: Term | int, *, along: bool) -> None:
        """Ask the cache for some lines' vectors, which run `along` the depth or across it."""
        matrix = self.matrix
        if len(matrix.across) > 1 or len(matrix.along) > 1 or matrix.formula.has_unknowns:
            return
        (side,), (depth,) = matrix.across, matrix.along
        lines, lanes = (side, depth) if along else (depth, side)
        point = Point(self.draft, self.batch | {side: across, depth: step})
        point.touch_lines(matrix.formula, lines, lanes, count)

    def _pack(
        self, lines: Range, span: Range, block: Block, along: bool, lines_ahead: int = _LINES_AHEAD
    ) -> None:
        """Copy part of the operand, in vectors `along` the depth or across it.

        A vector that passes the end of its run spills onto what the next one overwrites.
        """
        routine, matrix = self.routine, self.matrix
        outer, inner = (matrix.across, matrix.along) if along else (matrix.along, matrix.across)
        line_space, span_space = Space(routine, outer), Space(routine, inner)
        origin = span_space.coordinates(span.start)
        lanes = Lanes(inner[-1], LANES, has_aligned_vectors(inner))
        keep_patches(matrix.formula, [*outer, *inner])
        with line_space.walk(*lines, 1) as (line_bound, line):
            with span_space.walk(*span, LANES, origin) as (span_bound, at):
                point = Point(self.draft, self.batch | line_bound | span_bound, lanes)
                point.prefetch(outer[-1], lines_ahead)
                place = block.place(line - lines.start, at - span.start)
                routine.store(block.array, place, point.value(matrix.term).spread(LANES))


class Right(Operand):
    """The right operand, packed with its columns contiguous."""

    def __init__(
        self, draft: Draft, matrix: Matrix, batch: Term, blocking: CpuBlocking, block: Block
    ) -> None:
        self._lines = tuning.round_up(blocking.depth, LANES)
        if has_aligned_vectors(matrix.across):
            # Then the inner loop reads one unbroken stream.
            panel = draft.routine.size(self._lines * LANES + LANES)
            block = Block(block.array, draft.routine.index(LANES), panel)
        super().__init__(draft, matrix, batch, blocking, block)

    def clear_past(self, columns: Range) -> None:
        """Zero the columns that the last tile has to spare."""
        lines = Range(self.routine.index(0), self.routine.size(self._lines))
        self._clear(self.block, lines, columns.overhang(self.blocking.tile_columns))

    def fetch_early(self, slab: Range, row: Term, column: Term) -> None:
        """Ask the cache for a tile's share of the next slab. `row` counts within the block."""
        blocking = self.blocking
        share = smallest(blocking.depth * blocking.tile_rows // blocking.rows + 1, MOST_EARLY)
        count = self.routine.size(share * blocking.keeps_sums())
        self._touch(column, slab.stop + row / blocking.tile_rows * count, count, along=False)

    def pack(self, columns: Range, slab: Range, staging: Block) -> None:
        """Pack a slab, transposing in registers if memory has the columns apart."""
        routine, matrix, block = self.routine, self.matrix, self.block
        sides = (matrix.along[-1], matrix.across[-1])
        along, across = (loops.vector_cost(matrix.formula, side, LANES) for side in sides)
        addresses = (x.index for x in matrix.formula.positions if x.node)
        has_runs = any(index.stride_along(sides[0]) == 1 for index in addresses)
        if across <= along + _TRANSPOSE_COST or not has_runs:
            self._pack(slab, columns, block, along=False)
            return
        with routine.loop(*columns, SQUARE) as start:
            strip = Range.up_to(routine, start, SQUARE, columns.stop)
            self._pack(strip, slab, staging, along=True)
            missing = Range(strip.length, routine.index(SQUARE))
            self._clear(staging, missing, Range(routine.index(0), slab.length))
            with routine.loop(0, slab.length, SQUARE, unroll=1) as step:
                corner = routine.offset(block.array, block.place(step, start - columns.start))
                source = routine.offset(staging.array, step)
                transpose(routine, source, staging.pitch, corner, block.pitch)

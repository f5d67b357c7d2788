"""The loop on a processor: a core takes its rows through every step, a tile of sums at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

from cldiff.builder import tiles
from cldiff.builder.routine import Array
from cldiff.builder.terms import Term, literal, minimum
from cldiff.builder.tiles import Lines
from cldiff.compiler.formula import Draft
from cldiff.compiler.loop_layout import SHORT_TILE, register_lanes
from cldiff.compiler.point import early_fetch
from cldiff.compiler.templates.cpu.blocking import LANES
from cldiff.compiler.templates.cpu.contraction import multiply_step
from cldiff.compiler.templates.loop import Loop, Moment
from cldiff.dtypes import int64

_UNROLLING = 2
# A processor's own prefetching stops at the end of each page.
_WEIGHTS_AHEAD = 2048


def loop_on_cpu(draft: Draft) -> int:
    """Write a loop in which each work item owns some rows, or some columns of them."""
    return _CpuLoop(draft).write()


class _Tile(NamedTuple):
    moment: Moment
    top: Term
    bottom: Term
    edge: Term


class _CpuLoop(Loop):
    def write(self) -> int:
        routine, (_, _, tile_rows, panel) = self.routine, self.division
        self.line = self.sizes.product * panel
        self.sums = routine.local(self.dtype, tile_rows * self.line)
        with routine.when(self.is_first_launch):
            with self._vectors(*self.rows, *self.columns) as (row, column):
                self.start(row, column, LANES)
        with self.steps() as moment:
            with routine.loop(*self.columns, panel, unroll=1) as edge:
                with routine.loop(*self.rows, tile_rows, unroll=1) as top:
                    self._tile(moment, top, edge)
        return self.groups

    @contextmanager
    def _vectors(
        self, top: Term, bottom: Term, edge: Term, end: Term
    ) -> Iterator[tuple[Term, Term]]:
        with self.routine.loop(top, bottom, unroll=1) as row:
            with self.routine.loop(edge, end, LANES, unroll=1) as column:
                yield row, column

    def _tile(self, moment: Moment, top: Term, edge: Term) -> None:
        routine, (_, _, tile_rows, panel) = self.routine, self.division
        bottom = routine.let(minimum(top + tile_rows, self.rows[1]))
        tile = _Tile(moment, top, bottom, edge)
        if tile_rows > SHORT_TILE:
            with routine.when(bottom - top <= SHORT_TILE):
                self._multiply(tile, SHORT_TILE)
        with routine.otherwise() if tile_rows > SHORT_TILE else nullcontext():
            self._multiply(tile, tile_rows)
        end = minimum(edge + panel, self.columns[1])
        with self._vectors(top, bottom, edge, end) as (row, column):
            first = (row - top) * self.line + (column - edge)
            product = [self.sums.load(first + at, LANES) for at in range(0, self.line, panel)]
            self.advance(moment, row, column, product)

    def _multiply(self, tile: _Tile, count: int) -> None:
        """Put a panel of each piece of the product, for `count` rows, among the sums."""
        routine, panel = self.routine, self.division.tile_columns
        lanes, depth = register_lanes(self.draft.target, self.dtype), routine.size(self.sizes.depth)
        rows = (minimum(tile.top + row, tile.bottom - 1) for row in range(count))
        states = [routine.offset(self.history, tile.moment.before + x * self.pitch) for x in rows]
        left, vectors = Lines(states, literal(1, int64)), range(0, panel, lanes)
        with routine.loop(0, self.sizes.product, unroll=1) as piece:
            first = (tile.edge * self.sizes.product + piece * panel) * depth
            weights = [routine.offset(self.weights, first + x) for x in vectors]
            right = Lines(weights, literal(panel, int64))
            with tiles.product(routine, left, right, depth, lanes) as totals:
                with self._along_depth(tile, piece) as start:
                    for at in (start + offset for offset in range(_UNROLLING)):
                        for column in range(0, panel, LANES):
                            self._touch(weights[0], at * panel + (column + _WEIGHTS_AHEAD))
                        multiply_step(self.draft, totals, left, right, at)
            sums = routine.offset(self.sums, piece * panel)
            for row, line in enumerate(totals):
                for column, total in zip(vectors, line, strict=True):
                    routine.store(sums, row * self.line + column, total)

    @contextmanager
    def _along_depth(self, tile: _Tile, piece: Term) -> Iterator[Term]:
        routine, depth = self.routine, self.routine.size(self.sizes.depth)
        with routine.loop(0, depth, LANES, unroll=1) as start:
            if self.draft.target.clang_builtins:
                self._fetch_early(tile, (piece * depth + start) >> LANES.bit_length() - 1)
            with routine.loop(start, start + LANES, _UNROLLING, unroll=1) as first:
                # In 64 bits, addresses are plain increments.
                yield first.cast(int64)

    def _fetch_early(self, tile: _Tile, turn: Term) -> None:
        """Ask the cache for what the body will touch, one vector every few turns of the product."""
        routine, vectors = self.routine, self.division.tile_columns // LANES
        turns = self.sizes.product * self.sizes.depth // LANES
        spacing = max(turns // (self.division.tile_rows * vectors), 1).bit_length() - 1
        number = routine.let(turn >> routine.size(spacing))
        row, column = tile.top + number / vectors, tile.edge + number % vectors * LANES
        with routine.when((number << routine.size(spacing)).equals(turn) & (row < tile.bottom)):
            if not self.reading.has_unknowns:
                point = self.point(tile.moment.step, row, column, LANES, {})
                point.touch_lines(self.reading, self.axes[0], self.axes[2], 1)
            first = tile.moment.after + row * self.pitch + column
            with routine.loop(first, first + self.pitch, self.width, unroll=1) as at:
                self._touch(self.history, at)

    def _touch(self, array: Array, at: Term) -> None:
        if self.draft.target.clang_builtins:
            self.routine.hint(early_fetch(array.name), at)

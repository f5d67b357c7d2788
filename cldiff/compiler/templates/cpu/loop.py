"""The loop on a processor: a core takes its rows through every step, a tile of sums at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from cldiff.builder.terms import Term, fma, literal, minimum
from cldiff.compiler.formula import Draft
from cldiff.compiler.loop_layout import register_lanes
from cldiff.compiler.templates.cpu.blocking import LANES
from cldiff.compiler.templates.cpu.contraction import pin
from cldiff.compiler.templates.loop import Loop, Moment
from cldiff.dtypes import int64

_UNROLLING = 4
# Fewer rows would take as long, since each sum waits for its last addition.
_SHORT_TILE = 4


def loop_on_cpu(draft: Draft) -> int:
    """Write a loop in which each work item owns some rows."""
    return _CpuLoop(draft).write()


class _CpuLoop(Loop):
    def write(self) -> int:
        routine, (_, _, tile_rows, panel) = self.routine, self.division
        self.line = self.sizes.product * panel
        self.sums = routine.local(self.dtype, tile_rows * self.line)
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
        with routine.when(bottom - top > _SHORT_TILE):
            self._multiply(moment, top, tile_rows, edge)
        with routine.otherwise():
            self._multiply(moment, top, min(_SHORT_TILE, tile_rows), edge)
        end = minimum(edge + panel, self.columns[1])
        with self._vectors(top, bottom, edge, end) as (row, column):
            first = (row - top) * self.line + (column - edge)
            product = [self.sums.load(first + at, LANES) for at in range(0, self.line, panel)]
            self.advance(moment, row, column, product)

    def _multiply(self, moment: Moment, top: Term, count: int, edge: Term) -> None:
        """Put a panel of each piece of the product, for `count` rows, among the sums."""
        routine, panel = self.routine, self.division.tile_columns
        lanes, depth = register_lanes(self.draft.target, self.dtype), routine.size(self.sizes.depth)
        rows = (minimum(top + row, self.rows[1] - 1) for row in range(count))
        states = [routine.offset(self.history, moment.before + row * self.pitch) for row in rows]
        vectors, zero = range(0, panel, lanes), literal(0, self.dtype).spread(lanes)
        with routine.loop(0, self.line, panel, unroll=1) as piece:
            weights = routine.offset(self.weights, (edge * self.sizes.product + piece) * depth)
            totals = [[routine.variable(zero) for _ in vectors] for _ in states]
            with routine.loop(0, depth, _UNROLLING, unroll=1) as first:
                for at in (first.cast(int64) + offset for offset in range(_UNROLLING)):
                    factors = [routine.let(weights.load(at * panel + x, lanes)) for x in vectors]
                    for state, line in zip(states, totals, strict=True):
                        element = routine.let(state.load(at))
                        for total, factor in zip(line, factors, strict=True):
                            routine.assign(total, fma(element, factor, total))
                        pin(self.draft, line)
            for row, line in enumerate(totals):
                for column, total in zip(vectors, line, strict=True):
                    routine.store(self.sums, piece + (row * self.line + column), total)

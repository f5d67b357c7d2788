"""The loop on a GPU: a work group takes a few rows through every step.

Each work item sums a vector of the product's columns over a slice of the depth. The slices meet in
local memory, and the items then take an element each through the body.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from cldiff.builder.terms import Term, fma, literal, minimum
from cldiff.compiler.formula import Draft
from cldiff.compiler.target import GPU_GROUP_SIZE
from cldiff.compiler.templates.loop import Loop, Moment

_LANES = 4
_LINE = GPU_GROUP_SIZE * _LANES
_SHORTEST_SLICE = 16


def loop_on_gpu(draft: Draft) -> int:
    """Write a loop in which each work group owns some rows, or some columns of them."""
    return _GpuLoop(draft).write()


class _GpuLoop(Loop):
    def write(self) -> int:
        routine, sizes, (_, _, tile_rows, panel) = self.routine, self.sizes, self.division
        self.thread, self.panel = routine.thread(), routine.let(routine.size(panel))
        self.sums = routine.local(self.dtype, tile_rows * _LINE)
        self.slices = min(_LINE // (sizes.product * panel), sizes.depth // _SHORTEST_SLICE)
        with routine.when(self.is_first_launch), self._elements(*self.columns) as (row, column):
            self.start(row, column, 1)
        routine.barrier(also_global=True)
        with self.steps() as moment:
            with routine.loop(*self.columns, self.panel, unroll=1) as edge:
                end = routine.let(minimum(edge + self.panel, self.columns[1]))
                self._multiply(moment, edge, end)
                routine.barrier()
                with self._elements(edge, end) as (row, column):
                    first = (row - self.rows[0]) * _LINE + (column - edge)
                    self.advance(moment, row, column, self._product_at(first))
                routine.barrier(also_global=True)
        return self.groups

    @contextmanager
    def _elements(self, edge: Term, end: Term) -> Iterator[tuple[Term, Term]]:
        routine, (top, bottom) = self.routine, self.rows
        length = routine.let(end - edge)
        with routine.loop(self.thread, (bottom - top) * length, GPU_GROUP_SIZE, unroll=1) as at:
            yield routine.let(top + at / length), routine.let(edge + at % length)

    def _multiply(self, moment: Moment, edge: Term, end: Term) -> None:
        """Leave each slice's sums in local memory, as (rows, slices, pieces, columns)."""
        routine, place = self.routine, self.thread * _LANES
        slices, depth = routine.size(self.slices), routine.size(self.sizes.depth)
        column, line = edge + place % self.panel, place / self.panel
        piece, own = line % self.sizes.product, line / self.sizes.product
        with routine.when((own < slices) & (column < end)):
            top, bottom = self.rows
            rows = (minimum(top + row, bottom - 1) for row in range(self.division.tile_rows))
            states = [routine.offset(self.history, moment.before + x * self.pitch) for x in rows]
            weights = routine.offset(self.weights, piece * depth * self.width + column)
            totals = [routine.variable(literal(0, self.dtype).spread(_LANES)) for _ in states]
            with routine.loop(own * _LANES, depth, slices * _LANES, unroll=4) as first:
                starts = ((first + lane) * self.width for lane in range(_LANES))
                factors = [routine.let(weights.load(at, _LANES, aligned=True)) for at in starts]
                for state, total in zip(states, totals, strict=True):
                    elements = routine.let(state.load(first, _LANES, aligned=True))
                    for lane, factor in enumerate(factors):
                        routine.assign(total, fma(elements.pick(lane), factor, total))
            for row, total in enumerate(totals):
                routine.store(self.sums, place + row * _LINE, total, aligned=True)

    def _product_at(self, first: Term) -> list[Term]:
        routine, pieces = self.routine, self.sizes.product
        totals = [routine.variable(literal(0, self.dtype)) for _ in range(pieces)]
        with routine.loop(0, routine.size(self.slices)) as number:
            for piece, total in enumerate(totals):
                at = first + (number * pieces + piece) * self.panel
                routine.assign(total, total + self.sums.load(at))
        return [*map(routine.read, totals)]

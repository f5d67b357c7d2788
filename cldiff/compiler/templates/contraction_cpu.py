"""The contraction on a processor: packed blocks in cache, and a tile of sums in registers.

Packing evaluates the operands' formulas, so convolution windows, padding, transposes and fused
producers all end as the same two dense blocks, and one inner loop serves them all.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cldiff.builder.routine import Array
from cldiff.builder.terms import Term, fma, literal, minimum, vector
from cldiff.compiler import loops, tuning
from cldiff.compiler.blocking import LANES, SQUARE, cpu_blocking
from cldiff.compiler.formula import Draft
from cldiff.compiler.point import Lanes, Point
from cldiff.compiler.templates.contraction import Matrix, Product
from cldiff.compiler.templates.iteration import Bound, Space
from cldiff.graph.index import Variable

_TRANSPOSE_COST = 3


class _Range(NamedTuple):
    start: Term
    stop: Term

    @property
    def length(self) -> Term:
        return self.stop - self.start


class _Block(NamedTuple):
    """Local memory with `pitch` elements from one line to the next."""

    array: Array
    pitch: Term


def contract_on_cpu(draft: Draft) -> int:
    """Write a contraction in which each work item computes one block of the result."""
    return _Contraction(draft).write()


class _Contraction:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.routine = routine = draft.routine
        self.product = product = Product(draft)
        self.blocking = blocking = cpu_blocking(
            draft.target, product.extents, product.dtype, product.parts
        )
        self.left_along_depth = product.left.prefers_along(LANES)
        memory = routine.local(product.dtype, draft.target.local_bytes // product.dtype.itemsize)
        blocks, start = [], 0
        for lines, pitch in blocking.shapes(self.left_along_depth):
            blocks.append(_Block(routine.offset(memory, routine.size(start)), routine.size(pitch)))
            start += lines * pitch
        self.left, self.right, self.sums, self.staging = blocks

    def write(self) -> int:
        routine, product, blocking = self.routine, self.product, self.blocking
        extents = product.extents
        counts = [product.parts, extents.batch]
        counts += [-(-extents.columns // blocking.columns), -(-extents.rows // blocking.rows)]
        grid = Space(routine, [Variable(count) for count in counts])
        bound = grid.coordinates(routine.group)
        part, batch, column_block, row_block = (bound[variable] for variable in grid.loops)
        rows = self._range(row_block, blocking.rows, extents.rows)
        columns = self._range(column_block, blocking.columns, extents.columns)
        depth = self._range(part, blocking.depth_per_part, extents.depth)
        left, right, result = (
            Space(routine, matrix.batch).coordinates(batch)
            for matrix in (product.left, product.right, product.result)
        )
        self._clear_edges(rows, columns)
        step = routine.size(blocking.depth)
        with routine.loop(depth.start, depth.stop, step) as start:
            slab = _Range(start, routine.let(minimum(start + step, depth.stop)))
            self._pack_right(right, columns, slab)
            if self.left_along_depth:
                self._pack(product.left, left, rows, slab, self.left, along=True)
            else:
                self._pack(product.left, left, slab, rows, self.left, along=False)
            self._multiply(rows.length, columns.length, slab.length, start > depth.start)
        self._finish(result | {product.part: part}, rows, columns)
        return grid.size

    def _range(self, number: Term, length: int, total: int) -> _Range:
        routine = self.routine
        size = routine.size(length)
        start = routine.let(number * size)
        return _Range(start, routine.let(minimum(start + size, routine.size(total))))

    def _clear_edges(self, rows: _Range, columns: _Range) -> None:
        """Zero what tiles read past the edges. Stale bits could be subnormal, which is slow."""
        routine, blocking = self.routine, self.blocking
        depth = routine.size(tuning.round_up(blocking.depth, LANES))
        last_tile = (rows.length - 1) / blocking.tile_rows * blocking.tile_rows
        edge = _Range(rows.length, last_tile + blocking.tile_rows)
        if self.left_along_depth:
            self._clear(self.left, edge, _Range(routine.index(0), depth))
        else:
            self._clear(self.left, _Range(routine.index(0), depth), edge)
        last_tile = (columns.length - 1) / blocking.tile_columns * blocking.tile_columns
        edge = _Range(columns.length, last_tile + blocking.tile_columns)
        self._clear(self.right, _Range(routine.index(0), depth), edge)

    def _clear(self, block: _Block, lines: _Range, span: _Range) -> None:
        routine, zero = self.routine, literal(0, self.product.dtype).spread(LANES)
        with routine.when(span.start < span.stop), routine.loop(*lines, unroll=1) as line:
            with routine.loop(*span, LANES, unroll=1) as at:
                routine.store(block.array, line * block.pitch + at, zero)

    def _pack(
        self, matrix: Matrix, batch: Bound, lines: _Range, span: _Range, block: _Block, along: bool
    ) -> None:
        """Copy part of an operand, in vectors `along` the depth or across it.

        A vector that passes the end of its run spills onto what the next one overwrites.
        """
        routine = self.routine
        outer, inner = (matrix.across, matrix.along) if along else (matrix.along, matrix.across)
        line_space, span_space = Space(routine, outer), Space(routine, inner)
        origin = span_space.coordinates(span.start)
        lanes = Lanes(inner[-1], LANES, len(inner) == 1 or inner[-1].size % LANES == 0)
        with line_space.walk(*lines, 1) as (line_bound, line):
            first = routine.let((line - lines.start) * block.pitch - span.start)
            with span_space.walk(*span, LANES, origin) as (span_bound, at):
                point = Point(self.draft, batch | line_bound | span_bound, lanes)
                routine.store(block.array, first + at, point.value(matrix.term).spread(LANES))

    def _pack_right(self, batch: Bound, columns: _Range, slab: _Range) -> None:
        """Pack with the columns contiguous, transposing in registers if memory has them apart."""
        routine, matrix = self.routine, self.product.right
        sides = (matrix.along[-1], matrix.across[-1])
        along, across = (loops.vector_cost(matrix.formula, side, LANES) for side in sides)
        if across <= along + _TRANSPOSE_COST:
            self._pack(matrix, batch, slab, columns, self.right, along=False)
            return
        with routine.loop(*columns, SQUARE) as start:
            strip = _Range(start, routine.let(minimum(start + SQUARE, columns.stop)))
            self._pack(matrix, batch, strip, slab, self.staging, along=True)
            missing = _Range(strip.length, routine.index(SQUARE))
            self._clear(self.staging, missing, _Range(routine.index(0), slab.length))
            with routine.loop(0, slab.length, SQUARE, unroll=1) as step:
                array, pitch = self.staging
                square = [array.load(pitch * line + step, SQUARE) for line in range(SQUARE)]
                corner = step * self.right.pitch + (start - columns.start)
                for line, values in enumerate(_transpose([routine.let(x) for x in square])):
                    routine.store(self.right.array, corner + self.right.pitch * line, values)

    def _multiply(self, rows: Term, columns: Term, depth: Term, continues: Term) -> None:
        """Add the product of the packed blocks to the sums."""
        routine, blocking, left, right = self.routine, self.blocking, self.left, self.right
        row_stride, step_stride = (left.pitch, 1) if self.left_along_depth else (1, left.pitch)
        vectors = range(0, blocking.tile_columns, LANES)
        tile = [(row, column) for row in range(blocking.tile_rows) for column in vectors]
        zero = literal(0, self.product.dtype).spread(LANES)
        with (
            routine.loop(0, rows, blocking.tile_rows) as top,
            routine.loop(0, columns, blocking.tile_columns) as edge,
        ):
            sums = {at: routine.variable(zero) for at in tile}
            strip, panel = (
                routine.offset(left.array, top * row_stride),
                routine.offset(right.array, edge),
            )
            with routine.loop(0, depth, unroll=4) as step:
                left_line = routine.offset(strip, step * step_stride)
                right_line = routine.offset(panel, step * right.pitch)
                factors = {
                    column: routine.let(right_line.load(column, LANES)) for column in vectors
                }
                for row in range(blocking.tile_rows):
                    element = routine.let(left_line.load(routine.index(row) * row_stride))
                    for column in vectors:
                        total = sums[row, column]
                        routine.assign(total, fma(element, factors[column], total))
            places = {at: (top + at[0]) * self.sums.pitch + edge + at[1] for at in tile}
            with routine.when(continues):
                for at, total in sums.items():
                    routine.assign(total, total + self.sums.array.load(places[at], LANES))
            for at, total in sums.items():
                routine.store(self.sums.array, places[at], total)

    def _finish(self, batch: Bound, rows: _Range, columns: _Range) -> None:
        """Compute the group's members from the sums, and store them."""
        routine, result = self.routine, self.product.result
        row_space, column_space = Space(routine, result.across), Space(routine, result.along)
        origin = column_space.coordinates(columns.start)
        inner = result.along[-1]
        # A vector that passed the end of a block would write what another work item owns.
        step = LANES if len(result.along) == 1 or inner.size % LANES == 0 else 1
        with row_space.walk(*rows, 1) as (row_bound, row):
            first = routine.let((row - rows.start) * self.sums.pitch - columns.start)
            with column_space.walk(*columns, step, origin) as (column_bound, column):
                known = {result.term: self.sums.array.load(first + column, step)}
                bound = batch | row_bound | column_bound
                point = Point(self.draft, bound, Lanes(inner, step), known)
                for output in result.formula.outputs:
                    point.write(output)


def _transpose(lines: Sequence[Term]) -> Sequence[Term]:
    """Transpose a square by swapping ever larger off-diagonal blocks."""
    size, lines = len(lines), list(lines)
    for distance in (1 << level for level in range(size.bit_length() - 1)):
        for upper in (line for line in range(size) if not line & distance):
            pair = lines[upper], lines[upper + distance]
            for offset in (0, distance):
                picks = [(pair[bool(at & distance)], at & ~distance | offset) for at in range(size)]
                lines[upper + offset] = vector([line.pick(lane) for line, lane in picks])
    return lines

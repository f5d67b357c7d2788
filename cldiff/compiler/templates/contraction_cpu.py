"""The contraction on a processor: packed blocks in cache, and a tile of sums in registers.

Packing evaluates the operands' formulas, so convolution windows, padding, transposes and fused
producers all end as the same two dense blocks, and one inner loop serves them all.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
_LINES_AHEAD = 8
_LANE_BITS = LANES.bit_length() - 1


class _Range(NamedTuple):
    start: Term
    stop: Term

    @property
    def length(self) -> Term:
        return self.stop - self.start


class _Block(NamedTuple):
    """Local memory with `pitch` elements from one line to the next.

    With a `panel`, lines are one vector long, and the next vector of each lies that far on.
    """

    array: Array
    pitch: Term
    panel: Term | None = None

    def place(self, line: Term | int, at: Term) -> Term:
        if self.panel is None:
            return self.pitch * line + at
        return self.pitch * line + (at >> _LANE_BITS) * self.panel + (at & LANES - 1)


def contract_on_cpu(draft: Draft) -> int:
    """Write a contraction in which each work item computes one block of the result."""
    return _Contraction(draft).write()


class _Contraction:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.routine = routine = draft.routine
        self.product = product = Product(draft)
        self.left_along_depth = product.left.prefers_along(LANES)
        self.blocking = blocking = cpu_blocking(
            draft.target, product.extents, product.dtype, product.parts, self.left_along_depth
        )
        memory = routine.local(product.dtype, draft.target.local_bytes // product.dtype.itemsize)
        blocks, start = [], 0
        for lines, pitch in blocking.shapes:
            blocks.append(_Block(routine.offset(memory, routine.size(start)), routine.size(pitch)))
            start += lines * pitch
        self.left, self.right, self.sums, self.staging = blocks
        if _has_aligned_vectors(product.right.across):
            # Then the inner loop reads one unbroken stream.
            panel = routine.size(tuning.round_up(blocking.depth, LANES) * LANES + LANES)
            self.right = _Block(self.right.array, routine.index(LANES), panel)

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
        result |= {product.part: part}
        full_depth = _Range(routine.index(0), routine.size(tuning.round_up(blocking.depth, LANES)))
        self._clear(self.right, full_depth, self._overhang(columns, blocking.tile_columns))
        with self._pieces(depth, blocking.depth) as slab:
            self._pack_right(right, columns, slab)
            with self._pieces(rows, blocking.strip) as strip:
                self._pack_left(left, strip, slab)
                # A depth of one slab needs only one strip of sums, which then stays in cache.
                first_line = (strip.start - rows.start) * routine.size(int(blocking.keeps_sums))
                array = routine.offset(self.sums.array, first_line * self.sums.pitch)
                sums, continues = self.sums._replace(array=array), slab.start > depth.start
                with (
                    routine.loop(0, strip.length, blocking.tile_rows, unroll=1) as top,
                    routine.loop(0, columns.length, blocking.tile_columns, unroll=1) as edge,
                ):
                    self._multiply(sums, top, edge, slab.length, continues)
                with routine.when(slab.stop.equals(depth.stop)):
                    self._finish(sums, result, strip, columns)
        return grid.size

    @contextmanager
    def _pieces(self, whole: _Range, length: int) -> Iterator[_Range]:
        size = self.routine.size(length)
        with self.routine.loop(*whole, size, unroll=1) as start:
            yield _Range(start, self.routine.let(minimum(start + size, whole.stop)))

    def _range(self, number: Term, length: int, total: int) -> _Range:
        routine = self.routine
        size = routine.size(length)
        start = routine.let(number * size)
        return _Range(start, routine.let(minimum(start + size, routine.size(total))))

    def _overhang(self, span: _Range, tile: int) -> _Range:
        """Return the part of the last tile that lies past the end of a span."""
        return _Range(span.length, (span.length + (tile - 1)) / tile * tile)

    def _clear(self, block: _Block, lines: _Range, span: _Range) -> None:
        """Zero what tiles read past the edges. Stale bits could be subnormal, which is slow."""
        routine, zero = self.routine, literal(0, self.product.dtype).spread(LANES)
        with routine.when(span.start < span.stop), routine.loop(*lines, unroll=1) as line:
            with routine.loop(*span, LANES, unroll=1) as at:
                routine.store(block.array, block.place(line, at), zero)

    def _pack(
        self,
        matrix: Matrix,
        batch: Bound,
        lines: _Range,
        span: _Range,
        block: _Block,
        along: bool,
        lines_ahead: int = _LINES_AHEAD,
    ) -> None:
        """Copy part of an operand, in vectors `along` the depth or across it.

        A vector that passes the end of its run spills onto what the next one overwrites.
        """
        routine = self.routine
        outer, inner = (matrix.across, matrix.along) if along else (matrix.along, matrix.across)
        line_space, span_space = Space(routine, outer), Space(routine, inner)
        origin = span_space.coordinates(span.start)
        lanes = Lanes(inner[-1], LANES, _has_aligned_vectors(inner))
        with line_space.walk(*lines, 1) as (line_bound, line):
            with span_space.walk(*span, LANES, origin) as (span_bound, at):
                point = Point(self.draft, batch | line_bound | span_bound, lanes)
                point.prefetch(outer[-1], lines_ahead)
                place = block.place(line - lines.start, at - span.start)
                routine.store(block.array, place, point.value(matrix.term).spread(LANES))

    def _pack_left(self, batch: Bound, strip: _Range, slab: _Range) -> None:
        steps = _Range(self.routine.index(0), slab.length)
        overhang = self._overhang(strip, self.blocking.tile_rows)
        if self.left_along_depth:
            self._clear(self.left, overhang, steps)
            self._pack(self.product.left, batch, strip, slab, self.left, True, self.blocking.strip)
        else:
            self._clear(self.left, steps, overhang)
            self._pack(self.product.left, batch, slab, strip, self.left, False)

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
                array, pitch, _ = self.staging
                square = [array.load(pitch * line + step, SQUARE) for line in range(SQUARE)]
                corner = self.right.place(step, start - columns.start)
                for line, values in enumerate(_transpose([routine.let(x) for x in square])):
                    routine.store(self.right.array, corner + self.right.pitch * line, values)

    def _multiply(self, block: _Block, top: Term, edge: Term, depth: Term, continues: Term) -> None:
        """Add one tile of the packed operands' product to a block of sums."""
        routine, left, right = self.routine, self.left, self.right
        row_stride, step_stride = (left.pitch, 1) if self.left_along_depth else (1, left.pitch)
        rows, vectors = range(self.blocking.tile_rows), range(0, self.blocking.tile_columns, LANES)
        zero = literal(0, self.product.dtype).spread(LANES)
        sums = {(row, column): routine.variable(zero) for row in rows for column in vectors}
        strip = routine.offset(left.array, top * row_stride)
        panels = {x: routine.offset(right.array, right.place(0, edge + x)) for x in vectors}
        with routine.loop(0, depth, unroll=4) as step:
            line = routine.offset(strip, step * step_stride)
            factors = {x: routine.let(panels[x].load(step * right.pitch, LANES)) for x in vectors}
            for row in rows:
                element = routine.let(line.load(routine.index(row) * row_stride))
                for column in vectors:
                    total = sums[row, column]
                    routine.assign(total, fma(element, factors[column], total))
        corner = routine.offset(block.array, block.place(top, edge))
        with routine.when(continues):
            for (row, column), total in sums.items():
                at = block.pitch * row + column
                routine.store(corner, at, total + corner.load(at, LANES))
        with routine.otherwise():
            for (row, column), total in sums.items():
                routine.store(corner, block.pitch * row + column, total)

    def _finish(self, sums: _Block, batch: Bound, rows: _Range, columns: _Range) -> None:
        """Compute the group's members from the sums, and store them."""
        routine, result = self.routine, self.product.result
        row_space, column_space = Space(routine, result.across), Space(routine, result.along)
        origin = column_space.coordinates(columns.start)
        aligned = _has_aligned_vectors(result.along)
        with row_space.walk(*rows, 1) as (row_bound, row):
            first = routine.let((row - rows.start) * sums.pitch - columns.start)
            with column_space.walk(*columns, LANES, origin) as (column_bound, column):
                known = {result.term: sums.array.load(first + column, LANES)}
                bound = batch | row_bound | column_bound
                owned = None if aligned else columns.stop - column
                point = Point(
                    self.draft, bound, Lanes(result.along[-1], LANES, aligned, owned), known
                )
                for output in result.formula.outputs:
                    point.write(output)


def _has_aligned_vectors(side: Sequence[Variable]) -> bool:
    """Whether every vector along some loops starts at a multiple of its width."""
    return len(side) == 1 or side[-1].size % LANES == 0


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

"""A work group's block of a GPU contraction: where it lies, and how its results are written."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from cldiff.builder.routine import LOCAL_ALIGNMENT, Array
from cldiff.builder.terms import Term, literal, minimum
from cldiff.compiler import loops
from cldiff.compiler.formula import Draft
from cldiff.compiler.point import Lanes, Point
from cldiff.compiler.target import GPU_GROUP_SIZE
from cldiff.compiler.templates.contraction import Matrix, Product
from cldiff.compiler.templates.iteration import Bound, Space
from cldiff.compiler.tuning import round_up
from cldiff.dtypes import bool_
from cldiff.graph.index import Variable
from cldiff.graph.symbolic import gcd

# Square blocks are taken in bands of so many rows, so those that run together share operands.
_BAND = 8


class Grid:
    """A product, cut into `count` blocks. Each takes its depth in whole steps."""

    def __init__(self, draft: Draft, product: Product, rows: int, columns: int, step: int) -> None:
        self.draft, self.product, self.shape = draft, product, (rows, columns)
        extents = product.extents
        down, across = -(-extents.rows // rows), -(-extents.columns // columns)
        self.band = gcd(down, _BAND * max(columns // rows, 1))
        counts = (product.parts, extents.batch, down // self.band, across, self.band)
        self.space = Space(draft.routine, [Variable(count) for count in counts])
        self.count = self.space.size
        self.span = round_up(-(-extents.depth // product.parts), step)


class Block:
    """The rows from `top`, the columns from `edge`, and the depth from `start` to `stop`."""

    def __init__(self, grid: Grid, number: Term) -> None:
        self._draft, self._product, (rows, columns) = grid.draft, grid.product, grid.shape
        routine, extents = grid.draft.routine, grid.product.extents
        bound = grid.space.coordinates(number)
        self._part, self._batch, high, column, low = (bound[x] for x in grid.space.loops)
        self.top = routine.let((high * routine.size(grid.band) + low) * rows)
        self.edge = routine.let(column * columns)
        span = routine.size(grid.span)
        self.start = routine.let(self._part * span)
        self.stop = routine.let(minimum(self.start + span, routine.size(extents.depth)))
        # Without a test, an item's loads for several results can be under way together.
        has_tiles = routine.local_alignment > LOCAL_ALIGNMENT
        self._is_whole = has_tiles and not (extents.rows % rows or extents.columns % columns)

    def batch(self, matrix: Matrix) -> Bound:
        """Return the values of a matrix's batch loops."""
        return Space(self._draft.routine, matrix.batch).coordinates(self._batch)

    def write(
        self,
        staging: Array,
        place: Callable[[Term, Term], Term],
        corner: tuple[Term, Term],
        shape: tuple[int, int],
        slices: int = 1,
    ) -> None:
        """Compute and store the members for sums in local memory, adding up their `slices`.

        `place` says where a row and a column lie there. The slices' rows follow each other.
        """
        routine, result, (height, width) = self._draft.routine, self._product.result, shape
        rows, columns = Space(routine, result.across), Space(routine, result.along)
        bound = {self._product.part: self._part} | self.batch(result)
        count = loops.lanes_for(result.formula, result.along[-1], self._draft.target.lanes)
        places = [x.position.index for x in result.formula.outputs if x.position]
        downward = result.scatters and all(x.stride_along(result.across[-1]) == 1 for x in places)
        count = 1 if downward else count
        step, together = GPU_GROUP_SIZE * count, self._together(count)

        def locate(at: Term) -> tuple[Term, Term, list[Term]]:
            down, across = routine.divide(at, routine.index(height if downward else width))
            down, across = (across, down) if downward else (down, across)
            places = [place(down + n * height, across) for n in range(slices)]
            return corner[0] + down, corner[1] + across, places

        def point_at(row: Term, column: Term, places: list[Term]) -> Point:
            total, *others = (staging.load(x, count, aligned=True) for x in places)
            here = bound | rows.coordinates(row) | columns.coordinates(column)
            known = {result.term: sum(others, total)}
            return Point(self._draft, here, Lanes(result.along[-1], count), known)

        unroll = 1 if together > 1 else 8 if self._is_whole else 2
        # A loop that is alike for all items unrolls better, but PoCL 3 miscompiles it when merged.
        own = routine.thread() * count
        start, shift = (routine.index(0), own) if self._is_whole else (own, routine.index(0))
        with routine.loop(start, height * width, step * together, unroll=unroll) as done:
            at = shift + done
            spots = [locate(at + number * step) for number in range(together)]
            inside = literal(True, bool_)
            if not self._is_whole:
                row, column, _ = spots[0]
                inside &= (row < routine.size(rows.size)) & (column < routine.size(columns.size))
            with routine.when(inside):
                points = [point_at(*spot) for spot in spots]
                for point in points:
                    point.start_loads([output.term for output in result.formula.outputs])
                for point, output in itertools.product(points, result.formula.outputs):
                    point.write(output)

    def _together(self, lanes: int) -> int:
        """Return for how many vectors an item starts its loads at once, so that it waits once."""
        result = self._product.result
        sizes = [x.dtype.itemsize for x in loops.buffers_read(result.formula, result.across[-1])]
        if not (self._is_whole and sizes):
            return 1
        return 8 if sum(sizes) * lanes <= 16 else 4

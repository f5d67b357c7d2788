"""The left operand of a processor's contraction: packed by strips, or read where it lies.

Its elements are read one by one, so a plain load needs no packing whatever its layout.
"""

from __future__ import annotations

from cldiff.builder.ops import Op
from cldiff.builder.routine import Array
from cldiff.builder.terms import Term, literal, select
from cldiff.builder.tiles import Lines
from cldiff.compiler import loops
from cldiff.compiler.formula import Draft
from cldiff.compiler.point import Point
from cldiff.compiler.templates.contraction import Matrix
from cldiff.compiler.templates.cpu.blocking import (
    CONFLICTING_STRIDE,
    LANES,
    MOST_DEPTH,
    MOST_STRIP,
    CpuBlocking,
    Reach,
)
from cldiff.compiler.templates.cpu.packing import MOST_EARLY, Block, Operand, Range
from cldiff.compiler.templates.iteration import Bound, Space
from cldiff.dtypes import int64
from cldiff.graph.index import Index
from cldiff.graph.symbolic import smallest

_CACHE_WAYS = 8


def reach_of(left: Matrix) -> Reach:
    """Choose how to read the left operand."""
    if sides := _separate(left):
        stride = sides[1].stride_along(left.along[-1])
        # Down the columns of a wide matrix, every step would wait for another line of memory.
        is_turned = len(left.along) == 1 and sides[0].stride_along(left.across[-1]) == 1
        is_far = stride is None or (is_turned and stride >= CONFLICTING_STRIDE)
        if stride and not is_far and not _evicts_itself(sides[1], left.along):
            return Reach.IN_PLACE
    return Reach.ALONG if left.prefers_along(LANES) else Reach.ACROSS


def _evicts_itself(index: Index, depth: loops.Loops) -> bool:
    """Whether many steps in a row fall in the same few cache sets."""
    steps = 1
    for loop in reversed(depth):
        if (index.stride_along(loop) or 0) % CONFLICTING_STRIDE:
            return steps > _CACHE_WAYS
        steps *= loop.size
    return True


def _separate(matrix: Matrix) -> tuple[Index, Index] | None:
    """Write the address of a plain load as a part for the row plus a part for the depth."""
    if matrix.term.op is not Op.LOAD:
        return None
    position, unknowns = matrix.term.detail
    index, depth = position.index, set(matrix.along)
    along = Index(0, [x for x in index.terms if depth.issuperset(Index.of(x[0]).variables())])
    # Each part is an offset within the buffer, so that neither pointer leaves it.
    along -= along.low
    across = index - along
    inside = index.low >= 0 and index.high < position.node.size
    separable = inside and not unknowns and depth.isdisjoint(across.variables())
    return (across, along) if separable else None


class Left(Operand):
    """The left operand, packed a strip of rows at a time."""

    def start_slab(self, slab: Range) -> None:
        """Prepare for the strips of a new part of the depth."""

    def start_strip(self, strip: Range, slab: Range) -> None:
        """Prepare for the tiles of a strip."""
        steps = Range(self.routine.index(0), slab.length)
        overhang = strip.overhang(self.blocking.tile_rows)
        if self.blocking.reach is Reach.ALONG:
            self._clear(self.block, overhang, steps)
            self._pack(strip, slab, self.block, True, self.blocking.strip())
        else:
            self._clear(self.block, steps, overhang)
            self._pack(slab, strip, self.block, False)

    def fetch_early(self, rows: Range, slab: Range, top: Term, edge: Term) -> None:
        """Ask the cache for a tile's share of what is read next."""
        blocking, routine = self.blocking, self.routine
        if blocking.reach is not Reach.ACROSS:
            below = top + blocking.tile_rows
            self._touch(below, slab.start + edge, blocking.tile_rows, along=True)
        else:
            share = smallest(
                blocking.depth * blocking.tile_columns // blocking.columns + 1, MOST_EARLY
            )
            strip, count = routine.size(blocking.strip()), routine.size(share)
            # After the last strip comes the first one of the next slab.
            wraps = top + strip >= rows.stop
            row = select(wraps, rows.start + (top - rows.start) % strip, top + strip)
            step = select(wraps, slab.stop, slab.start) + edge / blocking.tile_columns * count
            self._touch(row, step, count, along=False)

    def tile(self, top: Term) -> Lines:
        """Return the rows of the tile that starts at a row of the strip."""
        routine, (array, pitch, _) = self.routine, self.block
        row_stride, step_stride = (pitch, 1) if self.blocking.reach is Reach.ALONG else (1, pitch)
        corner = routine.offset(array, top * row_stride)
        starts = (routine.index(row) * row_stride for row in range(self.blocking.tile_rows))
        rows = [routine.offset(corner, start) for start in starts]
        return Lines(rows, pitch.cast(int64) if step_stride is pitch else literal(1, int64))


class LeftInPlace(Left):
    """A left operand that is read where it lies, through tables of its rows and of its depth.

    So a convolution copies no windows, and the waits for memory overlap the arithmetic.
    """

    def __init__(
        self, draft: Draft, matrix: Matrix, batch: Term, blocking: CpuBlocking, block: Block
    ) -> None:
        super().__init__(draft, matrix, batch, blocking, block)
        sides = _separate(matrix)
        assert sides is not None
        self._across, self._along = sides
        self._array = draft.array(matrix.term.detail.position.node)
        routine = self.routine
        self._rows = routine.private(routine.index_dtype, MOST_STRIP + blocking.tile_rows)
        self._steps = None
        if len(matrix.along) > 1:
            self._steps = routine.private(routine.index_dtype, MOST_DEPTH)

    def start_slab(self, slab: Range) -> None:
        """Note where each step along the depth lies."""
        self._first = self.routine.index(0)
        if self._steps:
            self._tabulate(self._steps, self._along, self.matrix.along, slab)
        else:
            self._first = self._offset(self._along, {self.matrix.along[0]: slab.start})

    def start_strip(self, strip: Range, slab: Range) -> None:
        """Note where each row lies. Those past the end repeat the first, and are never stored."""
        self._tabulate(self._rows, self._across, self.matrix.across, strip)
        for row in range(self.blocking.tile_rows - 1):
            self.routine.store(self._rows, strip.length + row, self._rows.load(0))

    def tile(self, top: Term) -> Lines:
        """Return the rows of the tile that starts at a row of the strip."""
        routine, steps = self.routine, self._steps
        starts = (self._rows.load(top + row) for row in range(self.blocking.tile_rows))
        rows = [routine.offset(self._array, start + self._first) for start in starts]
        stride = self._along.factor_of(self.matrix.along[0])
        if steps or stride == 1:
            return Lines(rows, literal(1, int64), steps)
        return Lines(rows, routine.size(stride).cast(int64))

    def _tabulate(self, table: Array, index: Index, side: loops.Loops, span: Range) -> None:
        with Space(self.routine, side).walk(*span, 1, unroll=1) as (bound, position):
            self.routine.store(table, position - span.start, self._offset(index, bound))

    def _offset(self, index: Index, bound: Bound) -> Term:
        return self.routine.let(Point(self.draft, self.batch | bound).address(index))

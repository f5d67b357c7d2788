"""The contraction on a GPU: tiles of both operands in local memory, double buffered."""

from __future__ import annotations

from collections.abc import Sequence

from cldiff.builder.routine import Array
from cldiff.builder.terms import Term, fma, literal, minimum, select
from cldiff.compiler import loops
from cldiff.compiler.blocking import gpu_tiling
from cldiff.compiler.formula import Draft
from cldiff.compiler.point import Lanes, Point
from cldiff.compiler.target import GPU_GROUP_SIZE
from cldiff.compiler.templates.contraction import Matrix, Product
from cldiff.compiler.templates.iteration import Bound, Space
from cldiff.compiler.tuning import round_up
from cldiff.graph.index import Variable

LANES = 4


def contract_on_gpu(draft: Draft) -> int:
    """Write a contraction in which each work group computes one block of the result."""
    return _Contraction(draft).write()


class _Operand:
    """Moves tiles of one operand from global memory, through registers, to local memory.

    In local memory a tile has one line for each step along the depth.
    """

    def __init__(
        self, owner: _Contraction, matrix: Matrix, memory: Array, width: int, first: Term
    ) -> None:
        self.draft, self.routine, self.matrix = owner.draft, owner.routine, matrix
        self.memory, self.pitch, self.depth = memory, width + LANES, owner.tile.depth
        self.stop = owner.stop
        self.ragged = owner.product.extents.depth % self.depth != 0
        self.along_depth = matrix.prefers_along(LANES)
        inner = (matrix.along if self.along_depth else matrix.across)[-1]
        self.lanes = Lanes(inner, loops.lanes_for(matrix.formula, inner))
        across, self.along = Space(self.routine, matrix.across), Space(self.routine, matrix.along)
        batch = Space(self.routine, matrix.batch).coordinates(owner.batch)
        last = self.routine.size(across.size - (1 if self.along_depth else self.lanes.count))
        # Places past the edge repeat the last one; their results are never stored.
        self.places = [
            (position, step, batch | across.coordinates(minimum(first + position, last)))
            for position, step in self._places(owner.thread, width)
        ]
        self.surplus = width * self.depth < GPU_GROUP_SIZE * self.lanes.count
        self.takes_part = owner.thread < width * self.depth // self.lanes.count

    def _places(self, thread: Term, width: int) -> Sequence[tuple[Term, Term]]:
        """Return where this work item's vectors lie in a tile. Neighbours read neighbours."""
        count = self.lanes.count
        rounds = range(max(width * self.depth // count // GPU_GROUP_SIZE, 1))
        if self.along_depth:
            run = min(self.depth, 16) // count
            lines = min(GPU_GROUP_SIZE // run, width)
            position = thread / run % lines
            step = (thread % run + thread / (run * lines) * run) * count % self.depth
            steps_per_round, across = GPU_GROUP_SIZE * count // lines, width // lines
            places = [
                (position + n % across * lines, step + n // across * steps_per_round)
                for n in rounds
            ]
        else:
            run = width // count
            position, step = thread % run * count, thread / run % self.depth
            places = [(position, step + n * GPU_GROUP_SIZE // run) for n in rounds]
        return [(self.routine.let(position), self.routine.let(step)) for position, step in places]

    def fetch(self, start: Term) -> list[Term]:
        """Read this work item's share of the tile that starts at a depth."""
        last = self.routine.size(self.along.size - (self.lanes.count if self.along_depth else 1))
        values = []
        coordinates: dict[Term, Bound] = {}
        for _, step, bound in self.places:
            if step not in coordinates:
                coordinates[step] = self.along.coordinates(minimum(start + step, last))
            value = Point(self.draft, bound | coordinates[step], self.lanes).value(self.matrix.term)
            value = select(start + step < self.stop, value, 0) if self.ragged else value
            values.append(self.routine.let(value.spread(self.lanes.count)))
        return values

    def stash(self, values: Sequence[Term], half: Term) -> None:
        """Write what `fetch` read to one half of local memory."""
        routine = self.routine
        with routine.when(
            self.takes_part if self.surplus else literal(True, self.takes_part.dtype)
        ):
            for value, (position, step, _) in zip(values, self.places, strict=True):
                at = (half * self.depth + step) * self.pitch + position
                if self.along_depth:
                    for lane in range(value.lanes):
                        routine.store(self.memory, at + lane * self.pitch, value.pick(lane))
                else:
                    routine.store(self.memory, at, value, aligned=True)


class _Contraction:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.routine = draft.routine
        self.product = product = Product(draft)
        self.tile = tile = gpu_tiling(draft.target, product.extents, product.dtype)[0]
        # A work item's sums lie in squares of 4 by 4, one in each quadrant of the block.
        self.quadrants = (tile.item_rows // LANES, tile.item_columns // LANES)
        self.height, self.width = tile.rows // self.quadrants[0], tile.columns // self.quadrants[1]

    def write(self) -> int:
        routine, product, tile = self.routine, self.product, self.tile
        extents = product.extents
        counts = [-(-extents.rows // tile.rows), -(-extents.columns // tile.columns)]
        grid = Space(routine, [Variable(n) for n in (product.parts, extents.batch, *counts)])
        bound = grid.coordinates(routine.group)
        part, self.batch, row_block, column_block = (bound[variable] for variable in grid.loops)
        top, edge = routine.let(row_block * tile.rows), routine.let(column_block * tile.columns)
        span = routine.size(round_up(-(-extents.depth // product.parts), tile.depth))
        start = routine.let(part * span)
        self.stop = routine.let(minimum(start + span, routine.size(extents.depth)))
        self.thread = thread = routine.thread()
        across, down = self.width // LANES, self.height // LANES
        self.column = routine.let(thread % across * LANES)
        self.row = routine.let(thread / across % down * LANES)
        self.slice = routine.let(thread / (across * down))

        staging_size = tile.slices * self.height * self.width
        memory = routine.local(product.dtype, max(tile.footprint, staging_size))
        second = routine.offset(memory, routine.index(2 * tile.depth * (tile.rows + LANES)))
        left = _Operand(self, product.left, memory, tile.rows, top)
        right = _Operand(self, product.right, second, tile.columns, edge)
        zero = literal(0, product.dtype).spread(LANES)
        sums = [
            [routine.variable(zero) for _ in range(self.quadrants[1])]
            for _ in range(tile.item_rows)
        ]
        half = routine.variable(0)
        for operand in (left, right):
            operand.stash(operand.fetch(start), half)
        routine.barrier()
        with routine.loop(start, self.stop, tile.depth) as depth:
            # The next tile's loads are in flight while this one is multiplied.
            fetched = [operand.fetch(depth + tile.depth) for operand in (left, right)]
            self._multiply(left, right, routine.read(half), sums)
            routine.assign(half, half ^ 1)
            for operand, values in zip((left, right), fetched, strict=True):
                operand.stash(values, half)
            routine.barrier()
        self._finish(memory, sums, {product.part: part}, top, edge)
        return grid.size

    def _multiply(
        self, left: _Operand, right: _Operand, half: Term, sums: Sequence[Sequence[Term]]
    ) -> None:
        routine, tile = self.routine, self.tile
        steps = tile.depth // tile.slices
        first = half * tile.depth + self.slice * steps
        with routine.loop(0, steps, unroll=steps) as step:
            line = first + step
            rows = self._read(left, line, self.row, self.height, self.quadrants[0])
            columns = self._read(right, line, self.column, self.width, self.quadrants[1])
            for number, totals in enumerate(sums):
                element = rows[number // LANES].pick(number % LANES)
                for total, factors in zip(totals, columns, strict=True):
                    routine.assign(total, fma(element, factors, total))

    def _read(self, operand: _Operand, line: Term, at: Term, gap: int, count: int) -> list[Term]:
        places = (line * operand.pitch + at + gap * number for number in range(count))
        return [self.routine.let(operand.memory.load(x, LANES, aligned=True)) for x in places]

    def _finish(
        self, staging: Array, sums: Sequence[Sequence[Term]], bound: Bound, top: Term, edge: Term
    ) -> None:
        """Pass the sums through local memory, a quadrant at a time, to one copy of the epilogue."""
        routine, (down, across) = self.routine, self.quadrants
        bound = bound | Space(routine, self.product.result.batch).coordinates(self.batch)
        corner = routine.let((self.slice * self.height + self.row) * self.width + self.column)
        with routine.loop(0, down * across, unroll=1) as quadrant:
            for number in range(down * across):
                with routine.when(quadrant.equals(number)):
                    for line in range(LANES):
                        total = sums[number // across * LANES + line][number % across]
                        routine.store(staging, corner + line * self.width, total, aligned=True)
            routine.barrier()
            origin = top + quadrant / across * self.height, edge + quadrant % across * self.width
            self._write_quadrant(staging, bound, *origin)
            routine.barrier()

    def _write_quadrant(self, staging: Array, bound: Bound, top: Term, edge: Term) -> None:
        routine, result = self.routine, self.product.result
        rows, columns = Space(routine, result.across), Space(routine, result.along)
        lanes = Lanes(result.along[-1], loops.lanes_for(result.formula, result.along[-1]))
        area, count = self.height * self.width, lanes.count
        with routine.loop(self.thread * count, area, GPU_GROUP_SIZE * count, unroll=2) as at:
            row, column = top + at / self.width, edge + at % self.width
            inside = (row < routine.size(rows.size)) & (column < routine.size(columns.size))
            with routine.when(inside):
                total = staging.load(at, count, aligned=True)
                for number in range(1, self.tile.slices):
                    total = total + staging.load(at + number * area, count, aligned=True)
                here = bound | rows.coordinates(row) | columns.coordinates(column)
                point = Point(self.draft, here, lanes, {result.term: total})
                for output in result.formula.outputs:
                    point.write(output)

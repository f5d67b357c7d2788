"""The contraction on a GPU: tiles of both operands in local memory, double buffered."""

from __future__ import annotations

from collections.abc import Sequence

from cldiff.builder.routine import Array
from cldiff.builder.terms import Term, literal, minimum, select
from cldiff.compiler import loops
from cldiff.compiler.formula import Draft
from cldiff.compiler.point import Lanes, Point
from cldiff.compiler.target import GPU_GROUP_SIZE
from cldiff.compiler.templates.contraction import Matrix, Product
from cldiff.compiler.templates.gpu.sums import LANES, Lines, Sums, TensorCoreSums
from cldiff.compiler.templates.gpu.tiling import gpu_tiling
from cldiff.compiler.templates.iteration import Bound, Space
from cldiff.compiler.tuning import round_up
from cldiff.dtypes import bool_
from cldiff.graph.index import Variable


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
        self.lines, self.depth, self.sums = (
            Lines(memory, width + LANES),
            owner.tile.depth,
            owner.sums,
        )
        self.stop = owner.stop
        self.ragged = owner.product.extents.depth % self.depth != 0
        self.along_depth = matrix.prefers_along(LANES)
        inner = (matrix.along if self.along_depth else matrix.across)[-1]
        self.lanes = Lanes(inner, loops.lanes_for(matrix.formula, inner))
        across, self.along = Space(self.routine, matrix.across), Space(self.routine, matrix.along)
        batch = Space(self.routine, matrix.batch).coordinates(owner.batch)
        last = self.routine.size(across.size - (1 if self.along_depth else self.lanes.width))
        # Places past the edge repeat the last one; their results are never stored.
        self.places = [
            (position, step, batch | across.coordinates(minimum(first + position, last)))
            for position, step in self._places(owner.thread, width)
        ]
        vectors = width * self.depth // self.lanes.width
        self.takes_part = (
            owner.thread < vectors if vectors < GPU_GROUP_SIZE else literal(True, bool_)
        )

    def _places(self, thread: Term, width: int) -> Sequence[tuple[Term, Term]]:
        """Return where this work item's vectors lie in a tile. Neighbours read neighbours."""
        count = self.lanes.width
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
        last = self.routine.size(self.along.size - (self.lanes.width if self.along_depth else 1))
        values = []
        coordinates: dict[Term, Bound] = {}
        for _, step, bound in self.places:
            if step not in coordinates:
                coordinates[step] = self.along.coordinates(minimum(start + step, last))
            value = Point(self.draft, bound | coordinates[step], self.lanes).value(self.matrix.term)
            values.append(self.routine.let(value.spread(self.lanes.width)))
        return values

    def stash(self, values: Sequence[Term], start: Term, half: Term) -> None:
        """Write what `fetch` read to one half of local memory."""
        routine, (memory, pitch) = self.routine, self.lines
        with routine.when(self.takes_part):
            for value, (position, step, _) in zip(values, self.places, strict=True):
                value = select(start + step < self.stop, value, 0) if self.ragged else value
                value = self.sums.prepared(value)
                at = (half * self.depth + step) * pitch + position
                if self.along_depth:
                    for lane in range(value.lanes):
                        routine.store(memory, at + lane * pitch, value.pick(lane))
                else:
                    routine.store(memory, at, value, aligned=True)


class _Contraction:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.routine = routine = draft.routine
        self.product = product = Product(draft)
        self.tile = gpu_tiling(draft.target, product.extents, product.dtype)[0]
        self.thread = routine.thread()
        kind = TensorCoreSums if self.tile.tensor_cores else Sums
        self.sums = kind(routine, self.tile, product.dtype, self.thread)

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

        memory = routine.local(product.dtype, tile.footprint)
        second = routine.offset(memory, routine.index(2 * tile.depth * (tile.rows + LANES)))
        left = _Operand(self, product.left, memory, tile.rows, top)
        right = _Operand(self, product.right, second, tile.columns, edge)
        half = routine.variable(0)
        for operand, values in [(operand, operand.fetch(start)) for operand in (left, right)]:
            operand.stash(values, start, half)
        routine.barrier()
        with routine.loop(start, self.stop, tile.depth, unroll=1) as depth:
            # The next tile's loads are in flight while this one is multiplied.
            fetched = [(operand, operand.fetch(depth + tile.depth)) for operand in (left, right)]
            self.sums.multiply(left.lines, right.lines, routine.read(half) * tile.depth)
            routine.assign(half, half ^ 1)
            for operand, values in fetched:
                operand.stash(values, depth + tile.depth, half)
            routine.barrier()
        self._finish(
            Lines(memory, self.sums.width + tile.staging_gap), {product.part: part}, top, edge
        )
        return grid.size

    def _finish(self, staging: Lines, bound: Bound, top: Term, edge: Term) -> None:
        """Pass the sums through local memory, a quadrant at a time, to one copy of the epilogue."""
        routine, sums = self.routine, self.sums
        bound = bound | Space(routine, self.product.result.batch).coordinates(self.batch)
        with routine.loop(0, sums.down * sums.across, unroll=1) as quadrant:
            for number in range(sums.down * sums.across):
                with routine.when(quadrant.equals(number)):
                    for row, column, total in sums.vectors(*divmod(number, sums.across)):
                        at = (sums.slice * sums.height + row) * staging.pitch + column
                        routine.store(staging.memory, at, total, aligned=True)
            routine.barrier()
            down, across = quadrant / sums.across, quadrant % sums.across
            self._write_quadrant(
                staging, bound, top + down * sums.height, edge + across * sums.width
            )
            routine.barrier()

    def _write_quadrant(self, staging: Lines, bound: Bound, top: Term, edge: Term) -> None:
        routine, result = self.routine, self.product.result
        height, width = self.sums.height, self.sums.width
        rows, columns = Space(routine, result.across), Space(routine, result.along)
        count = loops.lanes_for(result.formula, result.along[-1])
        step = GPU_GROUP_SIZE * count
        with routine.loop(self.thread * count, height * width, step, unroll=2) as at:
            row, column = top + at / width, edge + at % width
            inside = (row < routine.size(rows.size)) & (column < routine.size(columns.size))
            with routine.when(inside):
                first = at / width * staging.pitch + at % width
                places = (first + n * height * staging.pitch for n in range(self.tile.slices))
                total, *others = (staging.memory.load(x, count, aligned=True) for x in places)
                here = bound | rows.coordinates(row) | columns.coordinates(column)
                known = {result.term: sum(others, total)}
                point = Point(self.draft, here, Lanes(result.along[-1], count), known)
                for output in result.formula.outputs:
                    point.write(output)

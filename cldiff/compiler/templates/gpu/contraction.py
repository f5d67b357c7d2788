"""The contraction on a GPU: tiles of both operands in local memory, double buffered."""

from __future__ import annotations

from collections.abc import Sequence

from cldiff.builder import ptx
from cldiff.builder.routine import Array
from cldiff.builder.terms import Term, literal, minimum, select
from cldiff.compiler import loops
from cldiff.compiler.formula import Draft
from cldiff.compiler.point import Lanes, Point
from cldiff.compiler.target import GPU_GROUP_SIZE
from cldiff.compiler.templates.contraction import Matrix, Product
from cldiff.compiler.templates.gpu.blocks import Block, Grid
from cldiff.compiler.templates.gpu.sums import LANES, Lines, Sums
from cldiff.compiler.templates.gpu.tiling import RESIDENT, gpu_tiling
from cldiff.compiler.templates.iteration import Bound, Space
from cldiff.dtypes import bool_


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
        self.lines, self.depth = Lines(memory, width + LANES), owner.tile.depth
        self.stop = owner.block.stop
        self.sizes: list[Term] = []
        # With its sizes built in, a kernel that needs no test loses it.
        self.is_even = self.routine.size(owner.product.extents.depth % self.depth).equals(0)
        self.along_depth = matrix.prefers_along(LANES)
        inner = (matrix.along if self.along_depth else matrix.across)[-1]
        self.lanes = Lanes(inner, loops.lanes_for(matrix.formula, inner, LANES))
        across, self.along = Space(self.routine, matrix.across), Space(self.routine, matrix.along)
        batch = owner.block.batch(matrix)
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
            with self.routine.sharing_sizes(self.sizes):
                point = Point(self.draft, bound | coordinates[step], self.lanes)
                value = point.value(self.matrix.term)
            values.append(self.routine.let(value.spread(self.lanes.width)))
        return values

    def stash(self, values: Sequence[Term], start: Term, half: Term) -> None:
        """Write what `fetch` read to one half of local memory."""
        routine, (memory, pitch) = self.routine, self.lines
        with routine.when(self.takes_part):
            for value, (position, step, _) in zip(values, self.places, strict=True):
                value = select(self.is_even | (start + step < self.stop), value, 0)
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
        if draft.target.takes_ptx:
            # Told how many groups must fit, the compiler uses all the registers that this leaves.
            ptx.begin(RESIDENT).hint(routine)
        self.thread = routine.thread()
        self.sums = Sums(routine, self.tile, product.dtype, self.thread)
        self.grid = Grid(draft, product, self.tile.rows, self.tile.columns, self.tile.depth)
        self.block = Block(self.grid, routine.group)

    def write(self) -> int:
        routine, product, tile, block = self.routine, self.product, self.tile, self.block
        memory = routine.local(product.dtype, tile.footprint)
        second = routine.offset(memory, routine.index(2 * tile.depth * (tile.rows + LANES)))
        left = _Operand(self, product.left, memory, tile.rows, block.top)
        right = _Operand(self, product.right, second, tile.columns, block.edge)
        half = routine.variable(0)
        for operand, values in [(operand, operand.fetch(block.start)) for operand in (left, right)]:
            operand.stash(values, block.start, half)
        routine.barrier()
        with routine.loop(block.start, block.stop, tile.depth, unroll=1) as depth:
            # The next tile's loads are in flight while this one is multiplied.
            fetched = [(operand, operand.fetch(depth + tile.depth)) for operand in (left, right)]
            self.sums.multiply(left.lines, right.lines, routine.read(half) * tile.depth)
            routine.assign(half, half ^ 1)
            for operand, values in fetched:
                operand.stash(values, depth + tile.depth, half)
            routine.barrier()
        self._finish(Lines(memory, self.sums.width + tile.staging_gap))
        return self.grid.count

    def _finish(self, staging: Lines) -> None:
        """Pass the sums through local memory, a quadrant at a time, to one copy of the epilogue."""
        routine, sums = self.routine, self.sums

        def place(row: Term, column: Term) -> Term:
            return row * staging.pitch + column

        with routine.loop(0, sums.down * sums.across, unroll=1) as quadrant:
            for number in range(sums.down * sums.across):
                with routine.when(quadrant.equals(number)):
                    for row, column, total in sums.vectors(*divmod(number, sums.across)):
                        at = place(sums.slice * sums.height + row, column)
                        routine.store(staging.memory, at, total, aligned=True)
            routine.barrier()
            down, across = quadrant / sums.across, quadrant % sums.across
            corner = self.block.top + down * sums.height, self.block.edge + across * sums.width
            shape = sums.height, sums.width
            self.block.write(staging.memory, place, corner, shape, self.tile.slices)
            routine.barrier()

"""The contraction on tensor cores: a ring of stages in local memory, filled ahead of the sums."""

from __future__ import annotations

from cldiff.builder import ptx
from cldiff.builder.ptx import CHUNK
from cldiff.builder.terms import Term, minimum, select
from cldiff.compiler.formula import Draft
from cldiff.compiler.templates.contraction import Matrix, Product
from cldiff.compiler.templates.gpu.blocks import Block, Grid
from cldiff.compiler.templates.tensor_cores.fillers import (
    SMALLEST_STAGE_BITS,
    BulkCopier,
    filler_for,
    turning_filler,
)
from cldiff.compiler.templates.tensor_cores.sums import Sums, sums_for
from cldiff.compiler.templates.tensor_cores.tiles import Source, Tile
from cldiff.compiler.templates.tensor_cores.tiling import LINE, TILE_ALIGNMENT, tensor_tiling
from cldiff.dtypes import float32, uint8
from cldiff.graph.symbolic import smallest

_STEPS = LINE // (2 * CHUNK)


def contract_on_tensor_cores(draft: Draft) -> int:
    """Write a contraction in which each work group computes whole blocks of the result."""
    return _Contraction(draft).write()


def _source(matrix: Matrix) -> Source:
    return Source(matrix.formula, matrix.term, matrix.across, matrix.along)


def _is_turned_tf32(matrix: Matrix) -> bool:
    """Whether an operand can be copied only the way round in which no instruction reads it."""
    source = _source(matrix)
    is_across = source.transposed().has_whole_chunks and not source.has_whole_chunks
    return is_across and not matrix.term.dtype.is_half


class _Operand:
    """One operand's share of each stage. Where it can, it lies there as it does in memory."""

    def __init__(self, owner: _Contraction, matrix: Matrix, *, is_first: bool) -> None:
        tiling, source, dtype = owner.tiling, _source(matrix), matrix.term.dtype
        width, self._offset = (tiling.rows, 0) if is_first else (tiling.columns, tiling.rows * LINE)
        self._matrix, self._is_left = matrix, matrix is owner.product.left
        self.is_picked = is_first and _is_turned_tf32(matrix)
        turned = self.is_picked or (dtype.is_half and source.lies_across)
        lines, length = (owner.depth, width) if turned else (width, owner.depth)
        zero = owner.routine.index(0)
        source = source.transposed() if turned else source
        is_alone = owner.product.extents.batch == 1
        if not turned and _is_turned_tf32(matrix):
            self.filler = turning_filler(source, {}, lines)
        elif owner.is_long and is_alone and source.is_plain_matrix:
            self.filler = BulkCopier(source, dict.fromkeys(matrix.batch, zero), lines, length)
        else:
            self.filler = filler_for(source, {}, lines, length)
        self.is_in_bulk = isinstance(self.filler, BulkCopier)
        spacing = 1 + (self.is_picked and not self.is_in_bulk)
        self._tile = Tile(owner.memory, zero, lines, turned, spacing)

    def turn_to(self, block: Block) -> None:
        self._start = block.top if self._is_left else block.edge
        self.filler.batch = block.batch(self._matrix)

    def tile(self, stage: Term) -> Tile:
        return self._tile._replace(start=stage + self._offset)

    def fetch(self, stage: Term, depth: Term) -> None:
        corner = (depth, self._start) if self._tile.turned else (self._start, depth)
        self.filler.fetch(self.tile(stage), *corner)


class _Contraction:
    def __init__(self, draft: Draft) -> None:
        target, cores = draft.target, draft.target.tensor_cores
        assert cores is not None
        self.routine = routine = draft.routine
        self.product = product = Product(draft)
        self.dtype, extents = product.left.term.dtype, product.extents
        # Only the first operand can pass through registers, and be turned on the way.
        self.swapped = _is_turned_tf32(product.right) and not _is_turned_tf32(product.left)
        if self.swapped:
            extents = extents._replace(rows=extents.columns, columns=extents.rows)
        self.tiling = tiling = tensor_tiling(target, extents, self.dtype, product.parts)[0]
        self.depth, self.kind = LINE // self.dtype.itemsize, sums_for(cores)
        ptx.begin(tiling.resident)(routine)
        self.memory = routine.local(uint8, tiling.local_bytes, TILE_ALIGNMENT)
        self.staging = routine.offset(self.memory, routine.index(tiling.staging_start), float32)
        self.stages = [routine.index(at * tiling.stage_bytes) for at in range(tiling.stages)]
        order = -1 if self.swapped else 1
        rows, columns = (tiling.rows, tiling.columns)[::order]
        self.grid = grid = Grid(draft, product, rows, columns, self.depth)
        self.groups = smallest(grid.count, target.compute_units) if tiling.persists else grid.count
        self.is_long = bool(tiling.persists and cores.bulk_after) and (
            grid.count * grid.span >= cores.bulk_after * self.groups * self.depth
        )
        matrices = (product.left, product.right)[::order]
        self.operands = [_Operand(self, x, is_first=not at) for at, x in enumerate(matrices)]

    def write(self) -> int:
        routine = self.routine
        if not self.tiling.persists:
            block = self._begin(routine.group)
            self._multiply(block)
            self._write(block)
            return self.groups
        count, groups = routine.size(self.grid.count), routine.size(self.groups)
        # The last round only writes.
        with routine.loop(routine.group, count + groups, groups, unroll=1) as number:
            block = self._begin(minimum(number, count - 1), is_wanted=number < count)
            with routine.when(number >= groups):
                self._write(Block(self.grid, number - groups))
            with routine.when(number < count):
                self._multiply(block)
        return self.groups

    def _begin(self, number: Term, is_wanted: Term | None = None) -> Block:
        """Start filling the first stages with a block's operands."""
        block = Block(self.grid, number)
        if is_wanted is not None:
            block.stop = self.routine.let(select(is_wanted, block.stop, 0))
        for operand in self.operands:
            operand.turn_to(block)
        for at in range(self.tiling.ahead):
            earlier = self.stages[at - 1] if at else None
            self._advance(block, earlier, self.stages[at], block.start + at * self.depth)
        return block

    def _multiply(self, block: Block) -> None:
        """Take a block through its depth, and leave its sums in local memory."""
        routine, tiling, stages = self.routine, self.tiling, self.stages
        (first, second), ahead = self.operands, tiling.ahead
        sums = self.kind(routine, self.dtype, tiling.rows, tiling.columns, tiling.halved)
        sums.prepare()
        current, newest = routine.variable(0), routine.variable(stages[ahead - 1])
        # Each warp awaits a bulk copy by itself, so only those that refill a stage need meet.
        is_loose = first.is_in_bulk and second.is_in_bulk
        with routine.loop(block.start, block.stop, self.depth, unroll=1) as depth:
            stage, earlier = routine.read(current), routine.read(newest)
            for variable, now in ((current, stage), (newest, earlier)):
                routine.assign(variable, select(now.equals(stages[-1]), 0, now + stages[1]))
            left, right = first.tile(stage), second.tile(stage)
            ptx.await_copies(ahead - 1)(routine)
            first.filler.settle(left)
            second.filler.settle(right)
            # With new fragments beside a product under way, each instruction would await the last.
            sums.wait(0 if first.is_picked else tiling.pending)
            if not is_loose:
                sums.share_tiles(routine)
            if first.is_picked:
                sums.add(sums.picked(left, _STEPS), right, _STEPS)
            if is_loose:
                ptx.OVERTAKE(routine, stage >> SMALLEST_STAGE_BITS)
            # Else the copies start first, since starting a product can wait for the one before.
            self._advance(block, earlier, routine.read(newest), depth + ahead * self.depth)
            if not first.is_picked:
                sums.add(left, right, _STEPS)
        sums.wait()
        routine.barrier()
        self._stage(sums)
        sums.share_tiles(routine)

    def _advance(self, block: Block, earlier: Term | None, stage: Term, depth: Term) -> None:
        """Complete the stage that was fetched last, and start on the next."""
        if earlier is not None:
            for operand in self.operands:
                operand.filler.stash(operand.tile(earlier))
        with self.routine.when(depth < block.stop):
            for operand in self.operands:
                operand.fetch(stage, depth)
        ptx.COMMIT_COPIES(self.routine)

    def _stage(self, sums: Sums) -> None:
        """Pass the sums through local memory, so that neighbours write neighbours."""
        routine, staging = self.routine, self.staging
        for row, column, pair in sums.pairs():
            if self.swapped:
                for lane, value in enumerate(pair.each_lane()):
                    routine.store(staging, self._place(column + lane, row), value)
            else:
                routine.store(staging, self._place(row, column), pair, aligned=True)

    def _write(self, block: Block) -> None:
        block.write(self.staging, self._place, (block.top, block.edge), self.grid.shape)

    def _place(self, row: Term, column: Term) -> Term:
        """Return where a sum is staged. Rows are shuffled, so that a warp meets every bank."""
        return row * self.grid.shape[1] + (column ^ (row >> int(self.swapped) & 3) << 3)

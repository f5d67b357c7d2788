"""The contraction on tensor cores: a ring of stages in local memory, filled ahead of the sums."""

from __future__ import annotations

from collections.abc import Sequence

from cldiff.builder import ptx
from cldiff.builder.ptx import CHUNK
from cldiff.builder.terms import Term, select
from cldiff.compiler.formula import Draft
from cldiff.compiler.templates.contraction import Matrix, Product
from cldiff.compiler.templates.gpu.blocks import Block
from cldiff.compiler.templates.tensor_cores.fillers import filler_for, turning_filler
from cldiff.compiler.templates.tensor_cores.sums import sums_for
from cldiff.compiler.templates.tensor_cores.tiles import Source, Tile
from cldiff.compiler.templates.tensor_cores.tiling import (
    LINE,
    STAGING_GAP,
    TILE_ALIGNMENT,
    tensor_tiling,
)
from cldiff.dtypes import float32, uint8

_LEAST_STAGES_AHEAD = 2
_STEPS = LINE // (2 * CHUNK)


def contract_on_tensor_cores(draft: Draft) -> int:
    """Write a contraction in which each work group computes one block of the result."""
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

    def __init__(self, owner: _Contraction, matrix: Matrix, start: Term, *, is_first: bool) -> None:
        tiling, source, dtype = owner.tiling, _source(matrix), matrix.term.dtype
        width, self._offset = (tiling.rows, 0) if is_first else (tiling.columns, tiling.rows * LINE)
        self.is_picked = is_first and _is_turned_tf32(matrix)
        turned = self.is_picked or (dtype.is_half and source.lies_across)
        lines, length = (owner.depth, width) if turned else (width, owner.depth)
        self._start, batch = start, owner.block.batch(matrix)
        self._tile = Tile(owner.memory, start, lines, turned, 1 + self.is_picked)
        if not turned and _is_turned_tf32(matrix):
            self.filler = turning_filler(source, batch, lines)
        else:
            self.filler = filler_for(
                source.transposed() if turned else source, batch, lines, length
            )

    def tile(self, stage: Term) -> Tile:
        return self._tile._replace(start=stage + self._offset)

    def fetch(self, stage: Term, depth: Term) -> None:
        corner = (depth, self._start) if self._tile.turned else (self._start, depth)
        self.filler.fetch(self.tile(stage), *corner)


class _Contraction:
    def __init__(self, draft: Draft) -> None:
        assert draft.target.tensor_cores is not None
        self.routine = routine = draft.routine
        self.product = product = Product(draft)
        dtype, extents = product.left.term.dtype, product.extents
        # Only the first operand can pass through registers, and be turned on the way.
        self.swapped = _is_turned_tf32(product.right) and not _is_turned_tf32(product.left)
        if self.swapped:
            extents = extents._replace(rows=extents.columns, columns=extents.rows)
        self.tiling = tiling = tensor_tiling(draft.target, extents, dtype, product.parts)[0]
        self.depth = LINE // dtype.itemsize
        ptx.begin(tiling.resident)(routine)
        self.memory = routine.local(uint8, tiling.local_bytes, TILE_ALIGNMENT)
        self.shape = (
            (tiling.columns, tiling.rows) if self.swapped else (tiling.rows, tiling.columns)
        )
        self.block = Block(draft, product, *self.shape, self.depth)
        kind = sums_for(draft.target.tensor_cores)
        self.sums = kind(routine, dtype, tiling.rows, tiling.columns, tiling.halved)

    def write(self) -> int:
        routine, tiling, block = self.routine, self.tiling, self.block
        sides = [(self.product.left, block.top), (self.product.right, block.edge)]
        operands = first, second = [
            _Operand(self, *side, is_first=not at)
            for at, side in enumerate(reversed(sides) if self.swapped else sides)
        ]
        # Given a stage to spare, one product stays under way while the next is started.
        pending = int(tiling.stages - 1 > _LEAST_STAGES_AHEAD)
        ahead = tiling.stages - 1 - pending
        stages = [routine.index(number * tiling.stage_bytes) for number in range(tiling.stages)]
        for number in range(ahead):
            earlier = stages[number - 1] if number else None
            self._advance(operands, earlier, stages[number], block.start + number * self.depth)
        self.sums.prepare()
        current, newest = routine.variable(0), routine.variable(stages[ahead - 1])
        self._settle(second, stages[0], ahead)
        # The product that is under way still needs the registers of its fragments.
        unroll = 1 + (first.is_picked and pending)
        with routine.loop(block.start, block.stop, self.depth, unroll=unroll) as depth:
            self.sums.share_tiles(routine)
            stage, earlier = routine.read(current), routine.read(newest)
            for variable, now in ((current, stage), (newest, earlier)):
                routine.assign(variable, select(now.equals(stages[-1]), 0, now + stages[1]))
            tile = first.tile(stage)
            left = self.sums.picked(tile, _STEPS) if first.is_picked else tile
            # The copies start first, since starting a product can wait for the one before.
            self._advance(operands, earlier, routine.read(newest), depth + ahead * self.depth)
            self.sums.add(left, second.tile(stage), _STEPS)
            self._settle(second, routine.read(current), ahead)
            self.sums.wait(pending)
        self._finish()
        return block.groups

    def _advance(
        self, operands: Sequence[_Operand], earlier: Term | None, stage: Term, depth: Term
    ) -> None:
        """Complete the stage that was fetched last, and start on the next."""
        if earlier is not None:
            for operand in operands:
                operand.filler.stash(operand.tile(earlier))
        with self.routine.when(depth < self.block.stop):
            for operand in operands:
                operand.fetch(stage, depth)
        ptx.COMMIT_COPIES(self.routine)

    def _settle(self, second: _Operand, stage: Term, ahead: int) -> None:
        """Wait for this item's share of the stage that is multiplied next."""
        ptx.await_copies(ahead - 1)(self.routine)
        second.filler.settle(second.tile(stage))

    def _finish(self) -> None:
        """Pass the sums through local memory, so that neighbours write neighbours."""
        routine, block = self.routine, self.block
        self.sums.wait()
        routine.barrier()
        staging = routine.offset(self.memory, routine.index(0), float32)
        pitch = self.shape[1] + (STAGING_GAP >> self.swapped)
        for row, column, pair in self.sums.pairs():
            if self.swapped:
                for lane, value in enumerate(pair.each_lane()):
                    routine.store(staging, (column + lane) * pitch + row, value)
            else:
                routine.store(staging, row * pitch + column, pair, aligned=True)
        routine.barrier()
        block.write(staging, pitch, (block.top, block.edge), self.shape)

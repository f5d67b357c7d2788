"""The contraction on tensor cores: a ring of stages in local memory, filled ahead of the sums."""

from __future__ import annotations

from collections.abc import Sequence

from cldiff.builder import ptx
from cldiff.builder.ptx import CHUNK, WARP
from cldiff.builder.terms import Term, select
from cldiff.compiler.formula import Draft
from cldiff.compiler.templates.contraction import Matrix, Product
from cldiff.compiler.templates.gpu.blocks import Block
from cldiff.compiler.templates.tensor_cores.sums import sums_for
from cldiff.compiler.templates.tensor_cores.tiles import Source, Tile, Turner, filler_for
from cldiff.compiler.templates.tensor_cores.tiling import (
    LINE,
    STAGING_GAP,
    TILE_ALIGNMENT,
    tensor_tiling,
)
from cldiff.dtypes import float32, uint8

_LEAST_STAGES_AHEAD = 2
FIRST = 1


def contract_on_tensor_cores(draft: Draft) -> int:
    """Write a contraction in which each work group computes one block of the result."""
    return _Contraction(draft).write()


class _Operand:
    """One operand's share of each stage. Halves keep the orientation that they have in memory."""

    def __init__(
        self, owner: _Contraction, matrix: Matrix, first: Term, width: int, offset: int
    ) -> None:
        self._memory, self._first, self._offset = owner.memory, first, offset
        source = Source(matrix.formula, matrix.term, matrix.across, matrix.along)
        self._turned = matrix.term.dtype.is_half and source.lies_across
        self._lines, length = (owner.depth, width) if self._turned else (width, owner.depth)
        source = source.transposed() if self._turned else source
        batch = owner.block.batch(matrix)
        self.filler = filler_for(
            source, batch, self._lines, length, first_warp=offset // (WARP * LINE)
        )

    def tile(self, stage: Term) -> Tile:
        return Tile(self._memory, stage + self._offset, self._lines, self._turned)

    def fetch(self, stage: Term, depth: Term) -> None:
        corner = (depth, self._first) if self._turned else (self._first, depth)
        self.filler.fetch(self.tile(stage), *corner)

    def stash(self, stage: Term) -> None:
        self.filler.stash(self.tile(stage))


class _Contraction:
    def __init__(self, draft: Draft) -> None:
        assert draft.target.tensor_cores is not None
        self.routine = routine = draft.routine
        self.product = product = Product(draft)
        dtype = product.left.term.dtype
        self.tiling = tiling = tensor_tiling(draft.target, product.extents, dtype)[0]
        self.depth = LINE // dtype.itemsize
        ptx.begin(tiling.resident)(routine)
        self.memory = routine.local(uint8, tiling.local_bytes, TILE_ALIGNMENT)
        self.block = Block(draft, product, tiling.rows, tiling.columns, self.depth)
        kind = sums_for(draft.target.tensor_cores)
        self.sums = kind(routine, dtype, tiling.rows, tiling.columns, tiling.halved)

    def write(self) -> int:
        routine, tiling, block = self.routine, self.tiling, self.block
        operands = left, right = (
            _Operand(self, self.product.left, block.top, tiling.rows, 0),
            _Operand(self, self.product.right, block.edge, tiling.columns, tiling.rows * LINE),
        )
        # Given a stage to spare, one product stays under way while the next is started.
        pending = int(tiling.stages - 1 > _LEAST_STAGES_AHEAD)
        ahead = tiling.stages - 1 - pending
        stages = [routine.index(number * tiling.stage_bytes) for number in range(tiling.stages)]
        for number in range(ahead):
            earlier = stages[number - 1] if number else None
            self._advance(operands, earlier, stages[number], block.start + number * self.depth)
        self.sums.prepare()
        current, newest = routine.variable(0), routine.variable(stages[ahead - 1])
        self._settle(operands, stages[0], ahead)
        with routine.loop(block.start, block.stop, self.depth, unroll=1) as depth:
            self.sums.share_tiles(routine)
            stage, earlier = routine.read(current), routine.read(newest)
            for variable, now in ((current, stage), (newest, earlier)):
                routine.assign(variable, select(now.equals(stages[-1]), 0, now + stages[1]))
            later = operands, earlier, routine.read(newest), depth + ahead * self.depth
            # While a product is under way, starting the next would hold the copies up.
            if pending and FIRST or FIRST > 1:
                self._advance(*later)
            self.sums.add(left.tile(stage), right.tile(stage), LINE // (2 * CHUNK))
            if not (pending and FIRST or FIRST > 1):
                self._advance(*later)
            self._settle(operands, routine.read(current), ahead)
            self.sums.wait(pending)
        self._finish()
        return block.groups

    def _advance(
        self, operands: Sequence[_Operand], earlier: Term | None, stage: Term, depth: Term
    ) -> None:
        """Complete the stage that was fetched last, and start on the next."""
        if earlier is not None:
            for operand in operands:
                operand.stash(earlier)
        with self.routine.when(depth < self.block.stop):
            for operand in operands:
                operand.fetch(stage, depth)
        ptx.COMMIT_COPIES(self.routine)

    def _settle(self, operands: Sequence[_Operand], stage: Term, ahead: int) -> None:
        """Wait for this item's share of the stage that is multiplied next."""
        ptx.await_copies(ahead - 1)(self.routine)
        turning = [(x.filler, x.tile(stage)) for x in operands if isinstance(x.filler, Turner)]
        for turner, tile in turning[:1]:
            turner.turn(tile, sum(each.squares for each, _ in turning))

    def _finish(self) -> None:
        """Pass the sums through local memory, so that neighbours write neighbours."""
        routine, tiling, block = self.routine, self.tiling, self.block
        self.sums.wait()
        routine.barrier()
        staging = routine.offset(self.memory, routine.index(0), float32)
        pitch = tiling.columns + STAGING_GAP
        for row, column, pair in self.sums.pairs():
            routine.store(staging, row * pitch + column, pair, aligned=True)
        routine.barrier()
        block.write(staging, pitch, (block.top, block.edge), (tiling.rows, tiling.columns))

"""A work group's block of sums, and the two families of instructions that add products to it.

In both, a warp holds 16 rows at a time. Of every eight columns, an item has two neighbours in one
row, and the same two eight rows below.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cldiff.builder import ptx
from cldiff.builder.ptx import CHUNK, WARP
from cldiff.builder.routine import Routine
from cldiff.builder.terms import Term, Type, literal, raw, vector
from cldiff.compiler.target import GPU_GROUP_SIZE, TensorCores
from cldiff.compiler.templates.tensor_cores.tiles import CHUNKS, Tile
from cldiff.compiler.templates.tensor_cores.tiling import LINE
from cldiff.dtypes import DType, float32, uint32, uint64

_ROWS = 16
_GROUP_ROWS = 64
_SWIZZLED_LINES = 1 << 62

# A left operand is a tile, or for each block of rows a fragment for each step.
Left = Tile | Sequence[Sequence[Term]]


class Sums:
    """Zeros at first. With `halved`, half of the warps take each half of the columns."""

    def __init__(
        self, routine: Routine, dtype: DType, rows: int, columns: int, halved: bool = False
    ) -> None:
        self.routine, self.dtype = routine, dtype
        thread, down = routine.thread(), GPU_GROUP_SIZE // WARP >> halved
        self.lane = routine.let(thread & (WARP - 1))
        warp = thread >> 5
        self.columns, self._spacing = columns >> halved, down * _ROWS
        self._row = routine.let((warp & (down - 1)) * _ROWS)
        self._column = routine.let(warp / down * self.columns) if halved else routine.index(0)
        self.count = self.columns // 2
        self.blocks = [routine.private(float32, self.count) for _ in range(0, rows, self._spacing)]
        for block in self.blocks:
            with routine.loop(0, self.count, unroll=self.count) as at:
                routine.store(block, at, literal(0, float32))

    def row(self, at: int, block: int = 0) -> Term:
        """Return the row of one of this item's sums."""
        return self._row + (self.lane >> 2) + (block * self._spacing + at // 2 % 2 * 8)

    def column(self, at: int) -> Term:
        """Return the column of one of this item's sums."""
        return self._column + (self.lane & 3) * 2 + (at // 4 * 8 + at % 2)

    def values(self, block: int = 0) -> list[Term]:
        """Return this item's sums as they are now."""
        return [self.routine.let(self.blocks[block].load(at)) for at in range(self.count)]

    def pairs(self) -> Iterator[tuple[Term, Term, Term]]:
        """Yield (row, column, vector) for each two neighbouring sums of this item."""
        for number, block in enumerate(self.blocks):
            for at in range(0, self.count, 2):
                pair = vector([block.load(at), block.load(at + 1)])
                yield self.row(at, number), self.column(at), pair

    def fragments(self, values: Sequence[Term]) -> list[Term]:
        """Make left operands of values that lie as sums do. TF32's meet an interleaved tile."""
        if self.dtype.is_half:
            words = [ptx.pack(self.dtype)(*values[at : at + 2]) for at in range(0, len(values), 2)]
        else:
            order = (first + at for first in range(0, len(values), 4) for at in (0, 2, 1, 3))
            words = [values[at].bitcast(uint32) for at in order]
        return [self.routine.let(vector(words[at : at + 4])) for at in range(0, len(words), 4)]

    def picked(self, tile: Tile, steps: int) -> Left:
        """Read the fragments of a turned tile of TF32, which no instruction can."""
        routine, member = self.routine, self.lane & 3

        def word(row: Term, depth: int) -> Term:
            at = tile.offset(member + depth, row >> 2, member + depth % 8) + (row & 3) * 4
            return routine.offset(tile.memory, at, uint32).load(0)

        def fragment(block: int, depth: int) -> Term:
            rows = self.row(0, block), self.row(2, block)
            return routine.let(vector([word(row, depth + x) for x in (0, 4) for row in rows]))

        return [[fragment(x, 8 * n) for n in range(steps)] for x in range(len(self.blocks))]

    def add(self, left: Left, right: Tile, steps: int) -> None:
        """Start adding a product that is `steps` pairs of chunks deep."""
        raise NotImplementedError

    def prepare(self) -> None:
        """Finish all other work on the sums, which must not come between two products."""

    def wait(self, pending: int = 0) -> None:
        """Wait for all but the last few products, before their sums or tiles are touched."""

    @staticmethod
    def share_tiles(routine: Routine) -> None:
        """Wait until the whole group's products can see what each item has put in tiles."""
        routine.barrier()

    def _place(self, tile: Tile, across: Term, chunk: Term) -> tuple[Term, Term]:
        """Return a tile's line and chunk for a row or column, at so many chunks of depth."""
        return (chunk * CHUNKS, across >> 3) if tile.turned else (across, chunk)


class _WarpSums(Sums):
    """Each warp loads fragments, and multiplies them by `mma.sync`."""

    def add(self, left: Left, right: Tile, steps: int) -> None:
        routine, product = self.routine, ptx.warp_product(self.dtype)
        low, high = self.lane >> 3 & 1, self.lane >> 4
        rows = [self._row + number * self._spacing for number in range(len(self.blocks))]
        for step in range(steps):
            if isinstance(left, Tile):
                lefts = [self._load(left, row + low * 8, high + 2 * step) for row in rows]
            else:
                lefts = [fragments[step] for fragments in left]
            for column in range(0, self.columns, 16):
                rights = self._load(right, self._column + high * 8 + column, low + 2 * step)
                for block, fragment in zip(self.blocks, lefts, strict=True):
                    for half in (0, 2):
                        sums = routine.offset(block, routine.index(column // 2 + 2 * half))
                        product(routine, sums, fragment, rights.pick(half, half + 1))

    def _load(self, tile: Tile, across: Term, depth: Term) -> Term:
        (line, chunk), phase = self._place(tile, across, depth), self.lane & 7
        at = self.routine.offset(tile.memory, tile.offset(line + phase, chunk, phase))
        return ptx.load_matrices(turned=tile.turned).value(self.routine, at)


class _GroupSums(Sums):
    """Four warps start a `wgmma`, which reads its tiles by itself."""

    def prepare(self) -> None:
        for block in self.blocks:
            ptx.pin(self.count)(self.routine, block)

    def add(self, left: Left, right: Tile, steps: int) -> None:
        routine = self.routine
        turned = left.turned if isinstance(left, Tile) else None
        product = ptx.group_product(self.dtype, self.columns, turned, right.turned)
        rights = self._descriptors(right, self._column, steps)
        tops = [(self._row & -_GROUP_ROWS) + n * self._spacing for n in range(len(self.blocks))]
        lefts = (
            [self._descriptors(left, x, steps) for x in tops] if isinstance(left, Tile) else left
        )
        ptx.OPEN_PRODUCTS(routine)
        for step in range(steps):
            for block, operands in zip(self.blocks, lefts, strict=True):
                product(routine, block, operands[step], rights[step])
        ptx.COMMIT_PRODUCTS(routine)

    def wait(self, pending: int = 0) -> None:
        ptx.await_products(pending)(self.routine)
        if not pending:
            self.prepare()

    @staticmethod
    def share_tiles(routine: Routine) -> None:
        ptx.PUBLISH(routine)
        routine.barrier()

    def _descriptors(self, tile: Tile, across: Term, steps: int) -> list[Term]:
        """Describe each step's part of a tile: its address, and the gaps to panels and to lines."""
        routine, panel = self.routine, tile.lines * LINE
        line, chunk = self._place(tile, across, routine.index(0))
        start = routine.offset(tile.memory, tile.offset(line, chunk, 0))
        address = ptx.ADDRESS.value(routine, start) >> 4
        gaps = (panel // CHUNK if tile.turned else 1) << 16 | 8 * LINE // CHUNK << 32
        along = [at // LINE * panel + at % LINE for at in range(0, 2 * CHUNK * steps, 2 * CHUNK)]
        offsets = [2 * CHUNKS * LINE * step for step in range(steps)] if tile.turned else along
        high = literal((gaps | _SWIZZLED_LINES) >> 32, uint32)
        words = (vector([address + (gaps % (1 << 32) + x // CHUNK), high]) for x in offsets)
        return [routine.let(raw("as_ulong({0})", Type(uint64), pair)) for pair in words]


def sums_for(cores: TensorCores) -> type[Sums]:
    """Return the kind of sums that some tensor cores make."""
    return _GroupSums if cores.instruction == "wgmma" else _WarpSums

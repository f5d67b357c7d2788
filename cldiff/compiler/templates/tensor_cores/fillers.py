"""The ways to fill a tile: by asynchronous copies where its source allows, else from registers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager
from itertools import product

from cldiff.builder import ptx
from cldiff.builder.ptx import CHUNK, WARP
from cldiff.builder.routine import Array
from cldiff.builder.terms import Term, Type, literal, minimum, raw, select, vector
from cldiff.compiler.formula import extent
from cldiff.compiler.loops import lanes_for
from cldiff.compiler.point import Lanes, Point
from cldiff.compiler.target import GPU_GROUP_SIZE
from cldiff.compiler.templates.iteration import Bound, Space
from cldiff.compiler.templates.tensor_cores.tiles import CHUNKS, Source, Tile, unmasked
from cldiff.compiler.templates.tensor_cores.tiling import LINE
from cldiff.dtypes import DType, bool_, int32, uint8, uint32

# Stages are larger than this, so the rest of a tile's address tells them apart.
SMALLEST_STAGE_BITS = 14


class Filler:
    """Fills tiles of `lines` by `length` elements from a source, with zeros past its ends.

    `fetch` starts the work, and `stash` ends it. The work items take 32 lines of a panel at a time.
    """

    def __init__(self, source: Source, batch: Bound, lines: int, length: int) -> None:
        self.source, self.batch, self.lines, self.length = source, batch, lines, length
        self.draft = source.formula.draft
        self.routine = self.draft.routine
        self.thread = self.routine.thread()
        self.squares = lines // WARP * (length // (CHUNKS * source.per_chunk))

    def fetch(self, tile: Tile, top: Term, edge: Term) -> None:
        """Start reading the lines from `top` and the elements from `edge`."""
        raise NotImplementedError

    def stash(self, tile: Tile) -> None:
        """Put in the tile whatever `fetch` has not."""

    def settle(self, tile: Tile) -> None:
        """Finish a tile whose copies have arrived."""

    def _chunks(self) -> Iterator[tuple[Term, Term, Term]]:
        """Yield (line, chunk, phase) for this item. Eight neighbours share a line."""
        line, chunk = self.thread >> 3, self.thread & 7
        for square in range(self.squares):
            panel, block = divmod(square, self.lines // WARP)
            yield line + block * WARP, chunk + panel * CHUNKS, line & 7

    def _locate(self, line: Term, element: Term, lanes: Lanes | None = None) -> tuple[Point, Term]:
        """Return the point at a place, or one inside the source, and whether they are the same."""
        bound, inside = dict(self.batch), literal(True, bool_)
        sides = (self.source.over, line, self.lines), (self.source.along, element, self.length)
        for loops, position, step in sides:
            if extent(loops) % step:
                width = lanes.width if lanes and lanes.variable is loops[-1] else 1
                last = self.routine.size(extent(loops) - width)
                position, inside = minimum(position, last), inside & (position <= last)
            bound |= Space(self.routine, loops).coordinates(position)
        return Point(self.draft, bound, lanes), inside


class _Copier(Filler):
    """Copies whole chunks asynchronously, past the registers."""

    def fetch(self, tile: Tile, top: Term, edge: Term) -> None:
        for line, chunk, phase in self._chunks():
            place = self._locate(top + line, edge + chunk * self.source.per_chunk)
            self._copy(*place, self.routine.offset(tile.memory, tile.offset(line, chunk, phase)))

    def _copy(self, point: Point, inside: Term, destination: Array) -> None:
        load, conditions = unmasked(self.source.term)
        node, index = load.detail.position.node, load.detail.position.index
        for condition in conditions:
            inside = inside & point.value(condition)
        first = self.routine.offset(self.draft.array(node), point.address(index))
        ptx.COPY(self.routine, destination, first, select(inside, literal(CHUNK, int32), 0))


class BulkCopier(Filler):
    """Has Hopper's copy engine fetch whole panels of a plain matrix. Each tile must `settle`."""

    def __init__(self, source: Source, batch: Bound, lines: int, length: int) -> None:
        super().__init__(source, batch, lines, length)
        routine, zero, position = self.routine, self.routine.index(0), source.term.detail.position
        (over,), (along,), self._itemsize = source.over, source.along, source.term.dtype.itemsize
        corner = Point(self.draft, batch | {over: zero, along: zero}).address(position.index)
        first = routine.offset(self.draft.array(position.node), corner)
        pitch = position.index.stride_along(over)
        sizes = along.size * self._itemsize, over.size, pitch * self._itemsize
        self._signals = routine.local(uint8, ptx.SIGNAL_BYTES)
        describe = ptx.describe_matrix(lines, LINE)
        self._matrix = describe.value(routine, self._signals, first, *map(routine.size, sizes))
        routine.barrier()
        # A bit for each signal, which flips each time that it is given.
        self._parities = routine.variable(0)

    def _signal(self, tile: Tile) -> tuple[Term, Array]:
        number = tile.start >> SMALLEST_STAGE_BITS
        return number, self.routine.offset(self._signals, number * 8)

    def fetch(self, tile: Tile, top: Term, edge: Term) -> None:
        """Start copying the lines from `top` and the elements from `edge`."""
        routine, width = self.routine, self.length * self._itemsize
        with routine.when(self.thread.equals(0)):
            _, signal = self._signal(tile)
            ptx.EXPECT_BYTES(routine, signal, routine.index(self.lines * width))
            for done in range(0, width, LINE):
                panel = routine.offset(tile.memory, tile.start + done * self.lines)
                ptx.COPY_BOX(
                    routine, panel, self._matrix, edge * self._itemsize + done, top, signal
                )

    def settle(self, tile: Tile) -> None:
        """Wait for a tile to arrive."""
        routine, (number, signal) = self.routine, self._signal(tile)
        parities = routine.read(self._parities)
        ptx.AWAIT_SIGNAL(routine, signal, parities >> number & 1)
        routine.assign(self._parities, parities ^ routine.index(1) << number)


class _Turner(_Copier):
    """Copies TF32 that lies across the lines as it is. A warp then turns its square in place."""

    @property
    def _top(self) -> Term:
        return (self.thread >> 5) * WARP

    def _if_mine(self) -> AbstractContextManager[None]:
        has_spare_warps = self.lines < GPU_GROUP_SIZE
        return self.routine.when(
            self.thread < self.lines if has_spare_warps else literal(True, bool_)
        )

    def fetch(self, tile: Tile, top: Term, edge: Term) -> None:
        high, chunk = self.thread >> 3 & 3, self.thread & 7
        with self._if_mine():
            for step in (high + first for first in range(0, WARP, 4)):
                place = self._locate(top + self._top + chunk * 4, edge + step)
                self._copy(*place, self._unturned(tile, step, chunk, uint8))

    def settle(self, tile: Tile) -> None:
        routine, thread, zero = self.routine, self.thread, literal(0, uint32).spread(4)
        # Eight neighbours take two blocks across by four along, and so meet every bank both ways.
        across = (thread & 1) + (thread >> 2 & 6)
        chunks = [(thread >> 1 & 3) + half for half in (0, 4)]
        blocks = {chunk: [routine.variable(zero) for _ in range(4)] for chunk in chunks}
        ptx.MEET_WARP(routine)
        with self._if_mine():
            for chunk, step in product(chunks, range(4)):
                place = self._unturned(tile, chunk * 4 + step, across, uint32)
                routine.assign(blocks[chunk][step], place.load(0, 4, aligned=True))
        ptx.MEET_WARP(routine)
        with self._if_mine():
            for chunk, lane in product(chunks, range(4)):
                at = tile.offset(self._top + across * 4 + lane, chunk, (across & 1) * 4 + lane)
                turned = vector([held.pick(lane) for held in blocks[chunk]])
                routine.store(routine.offset(tile.memory, at, uint32), 0, turned, aligned=True)

    def _unturned(self, tile: Tile, step: Term, chunk: Term, dtype: DType) -> Array:
        at = tile.offset(self._top + step, chunk, step >> 1 & 6)
        return self.routine.offset(tile.memory, at, dtype)


class _Stager(Filler):
    """Computes the chunks, and holds them in registers until they are stashed."""

    def __init__(
        self, source: Source, batch: Bound, lines: int, length: int, interleaved: bool
    ) -> None:
        super().__init__(source, batch, lines, length)
        self.interleaved, self.across = interleaved, source.lies_across
        self.sizes: list[Term] = []
        inner = (source.over if self.across else source.along)[-1]
        width = lanes_for(source.formula, inner, source.per_chunk)
        # Across the lines, vectors are turned in blocks of four by four.
        fits = width == 4 if self.across else not interleaved
        self.lanes = Lanes(inner, width if fits else 1)
        self.height = self.lanes.width if self.across else 1
        self.places = [*(self._blocks() if self.across else self._chunks())]
        zero = literal(0, source.term.dtype).spread(source.per_chunk)
        self.held = [[self.routine.variable(zero) for _ in range(self.height)] for _ in self.places]

    def _blocks(self) -> Iterator[tuple[Term, Term, Term]]:
        """Like `_chunks`, where neighbours take neighbouring lines, or blocks of four."""
        thread, blocks = self.thread, self.lines // WARP
        if self.height == 1:
            line, chunk, first = thread & 31, thread >> 5, self.routine.index(0)
        else:
            line = ((thread & 1) + (thread >> 2 & 6)) * 4
            chunk, first = (thread >> 1 & 3) + (thread >> 3 & 4), thread >> 6
        for done in range(0, self.squares, self.height):
            # Items that are left over repeat the work of others.
            square = (first + done) % self.squares
            yield line + square % blocks * WARP, chunk + square / blocks * CHUNKS, line & 7

    def fetch(self, tile: Tile, top: Term, edge: Term) -> None:
        count, width = self.source.per_chunk, self.lanes.width
        for (line, chunk, _), held in zip(self.places, self.held, strict=True):
            if self.interleaved:
                first = (chunk >> 1) * 2 * count + (chunk & 1)
                elements = [first + 2 * step for step in range(count)]
            else:
                steps = range(0, count, 1 if self.across else width)
                elements = [chunk * count + step for step in steps]
            values = [self._value(top + line, edge + element) for element in elements]
            for lane, variable in enumerate(held):
                pieces = [x.pick(lane) for x in values] if self.across else values
                self.routine.assign(variable, vector(pieces))

    def _value(self, line: Term, element: Term) -> Term:
        with self.routine.sharing_sizes(self.sizes):
            point, inside = self._locate(line, element, self.lanes)
            return select(inside, point.value(self.source.term).spread(self.lanes.width), 0)

    def stash(self, tile: Tile) -> None:
        routine = self.routine
        for (line, chunk, phase), held in zip(self.places, self.held, strict=True):
            for lane, variable in enumerate(held):
                at = tile.offset(line + lane, chunk, phase + lane)
                bits = raw("as_uint4({0})", Type(uint32, 4), variable)
                routine.store(routine.offset(tile.memory, at, uint32), 0, bits, aligned=True)


def filler_for(
    source: Source, batch: Bound, lines: int, length: int, *, interleaved: bool = False
) -> Filler:
    """Return the quickest filler. With `interleaved`, chunks take even and odd elements in turn."""
    if source.has_whole_chunks and not interleaved:
        return _Copier(source, batch, lines, length)
    return _Stager(source, batch, lines, length, interleaved)


def turning_filler(source: Source, batch: Bound, lines: int) -> Filler:
    """Return a filler of one panel, for TF32 whose transpose has whole chunks. It must `settle`."""
    return _Turner(source, batch, lines, WARP)

"""Choosing the tiles of contractions and of attention on a GPU."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

from cldiff import dtypes
from cldiff.compiler.extents import Extents
from cldiff.compiler.target import GPU_GROUP_SIZE, Target
from cldiff.dtypes import DType
from cldiff.graph.attention import AttentionSizes
from cldiff.graph.symbolic import one_step

ATTENTION_BLOCK = 64
_BUFFERS_OF_SCORES = 16


class Tile(NamedTuple):
    """A GPU work group's block of the result, its step along the depth, and one item's share.

    Where the block has fewer shares than the group has items, they slice the depth among them.
    """

    rows: int
    columns: int
    depth: int
    item_rows: int
    item_columns: int

    @property
    def slices(self) -> int:
        """How many work items share each element of the block."""
        return GPU_GROUP_SIZE * self.item_rows * self.item_columns // (self.rows * self.columns)

    def sums_like(self, other: Tile) -> bool:
        """Whether both add their products in one order."""
        return (self.depth, self.slices) == (other.depth, other.slices)

    @property
    def staging_gap(self) -> int:
        """Spare elements after each line of staged sums, which spread a warp over the banks."""
        return 4 if self.columns < 32 or self._staging(4) <= self._operands else 0

    @property
    def footprint(self) -> int:
        """The elements of local memory for two steps of both operands, or for staging the sums."""
        return max(self._operands, self._staging(self.staging_gap))

    @property
    def _operands(self) -> int:
        return 2 * self.depth * (self.rows + self.columns + 8)

    def _staging(self, gap: int) -> int:
        columns = self.columns * 4 // self.item_columns
        return self.slices * (self.rows * 4 // self.item_rows) * (columns + gap)


class _Costs(NamedTuple):
    """Nanoseconds, fitted to an H200: to start and finish a block, for a step, and its latency."""

    block: int
    step: int
    latency: int


_TILES = {
    Tile(128, 128, 16, 8, 8): _Costs(2790, 1380, 150),
    Tile(128, 128, 8, 8, 8): _Costs(3020, 640, 180),
    Tile(128, 64, 16, 8, 4): _Costs(1370, 710, 150),
    Tile(64, 64, 32, 8, 8): _Costs(1980, 670, 230),
    Tile(64, 64, 16, 8, 4): _Costs(1250, 370, 90),
    Tile(64, 32, 32, 8, 4): _Costs(640, 410, 150),
    Tile(64, 64, 16, 4, 4): _Costs(1730, 410, 120),
    Tile(128, 32, 16, 4, 4): _Costs(1330, 500, 90),
    Tile(32, 32, 32, 4, 4): _Costs(690, 250, 100),
    Tile(32, 32, 16, 4, 4): _Costs(640, 100, 140),
    Tile(32, 16, 64, 4, 4): _Costs(650, 340, 100),
    Tile(16, 16, 64, 4, 4): _Costs(410, 140, 200),
}
# These serve all sizes and models, which spares builds. Any plan adds in their order if the loss is
# negligible, and a plain one then takes the tile itself if that goes unnoticed.
_USUAL_TILES = Tile(32, 32, 32, 4, 4), Tile(16, 16, 64, 4, 4)
_NEGLIGIBLE, _UNNOTICED = 1500, 5000
# The groups that share a compute unit, and so hide each other's waits.
RESIDENT = 2
# Adding partial results takes a launch, if only a shared one, and traffic.
_SECOND_LAUNCH = 5000
_PARTIALS_PER_NANOSECOND = 600


@one_step
@functools.lru_cache(maxsize=1024)
def gpu_tiling(target: Target, extents: Extents, dtype: DType) -> tuple[Tile, int]:
    """Return the tile, and the number of parts of the depth, that should finish soonest."""

    def time(choice: tuple[Tile, int]) -> float:
        (tile, parts), costs = choice, _TILES[choice[0]]
        blocks = -(-extents.rows // tile.rows) * -(-extents.columns // tile.columns)
        rounds = -(-extents.batch * blocks * parts // target.compute_units)
        steps = -(-extents.depth // (parts * tile.depth))
        waits = -(-rounds // RESIDENT)
        total = rounds * (costs.block + steps * costs.step) + waits * steps * costs.latency
        partials = parts * extents.batch * extents.rows * extents.columns
        return total + (parts > 1) * (_SECOND_LAUNCH + partials / _PARTIALS_PER_NANOSECOND)

    tiles = [tile for tile in _TILES if tile.footprint * dtype.itemsize <= target.local_bytes]
    if dtype is not dtypes.float32:
        tiles = [tile for tile in tiles if tile.item_rows == 4]
    splits = [parts for parts in _SPLITS if parts == 1 or extents.depth >= 128 * parts]
    splits = [parts for parts in splits if extents.depth <= _DEEPEST_PART * parts] or splits[-1:]
    best = min(itertools.product(tiles, splits), key=time)
    for usual in [(x, splits[0]) for x in _USUAL_TILES if target.small_work and x in tiles]:
        alike = min([(x, splits[0]) for x in tiles if x.sums_like(usual[0])], key=time)
        if time(alike) < time(best) + _NEGLIGIBLE:
            is_enough = target.spares_builds and time(usual) < time(alike) + _UNNOTICED
            return usual if is_enough else alike
    return best


# A running sum of more products than this loses digits, so even a small card splits it.
_DEEPEST_PART = 16384
_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 26, 32, 52, 64, 88, 128, 256, 512)


class AttentionTile(NamedTuple):
    """How many columns of its operands attention stages at once: for scores, and for results."""

    depth: int
    width: int

    @property
    def transposed_pitch(self) -> int:
        """The distance between columns of the scores' operands. The gap spreads the banks."""
        return ATTENTION_BLOCK + 4

    @property
    def pitch(self) -> int:
        """The distance between the rows that are weighted."""
        return self.width + 8

    @property
    def operand_elements(self) -> int:
        """The local memory for either kind of operand."""
        return max(2 * self.depth * self.transposed_pitch, ATTENTION_BLOCK * self.pitch)

    @property
    def footprint(self) -> int:
        """The local memory for those, a block of weights, and a quarter block of maxima."""
        return self.operand_elements + ATTENTION_BLOCK * ATTENTION_BLOCK * 5 // 4


def attention_tile(target: Target, sizes: AttentionSizes, dtype: DType) -> AttentionTile:
    """Return the widest useful tile that fits local memory, else the narrowest."""
    widest = max(sizes.key_width, sizes.value_width)
    tile = AttentionTile(32 if widest > 16 else 16, 64 if widest > 32 else 32)
    return tile if tile.footprint * dtype.itemsize <= target.local_bytes else AttentionTile(16, 32)


def gpu_fuses_attention(target: Target, sizes: AttentionSizes, dtype: DType) -> bool:
    """Whether attention's own kernel fits, and is quicker or spares much memory.

    It computes the scores three times, which pays where heads are narrow or half is masked.
    """
    fits = attention_tile(target, sizes, dtype).footprint * dtype.itemsize <= target.local_bytes
    widest = max(sizes.key_width, sizes.value_width)
    score_bytes = sizes.batch * sizes.queries * sizes.keys * dtype.itemsize
    if score_bytes > target.largest_buffer // _BUFFERS_OF_SCORES:
        return fits and widest <= 128
    return fits and widest <= (64 if sizes.is_causal else 32)

"""Choosing the tiles and blocks of a contraction from its shape and the device."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from cldiff import dtypes
from cldiff.compiler.target import GPU_GROUP_SIZE, Target
from cldiff.compiler.tuning import round_up
from cldiff.dtypes import DType, Shape

LANES = 16
SQUARE = 8  # The side of a transpose in registers.


class Extents(NamedTuple):
    """A contraction as `batch` products of (rows x depth) by (depth x columns)."""

    batch: int
    rows: int
    columns: int
    depth: int


class Axes(NamedTuple):
    """Which axes make each extent. If `swapped`, the rows are the second operand's."""

    batch: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    depth: tuple[int, ...]
    swapped: bool

    def extents(self, shape: Shape) -> Extents:
        """Return the sizes, given the shape of the operands' product."""
        groups = (self.batch, self.rows, self.columns, self.depth)
        return Extents(*(math.prod(shape[axis] for axis in group) for group in groups))


def classify_axes(left: Shape, right: Shape, summed: Sequence[int]) -> Axes:
    """Sort a contraction's axes. Vectors run along the columns, so they should be one long axis.

    For a convolution that makes the columns its channels, and so the result channels-last.
    """
    free = [axis for axis in range(len(left)) if axis not in summed]
    batch = tuple(axis for axis in free if left[axis] > 1 and right[axis] > 1)
    of_left = tuple(axis for axis in free if left[axis] > 1 and right[axis] == 1)
    of_right = tuple(axis for axis in free if right[axis] > 1 and left[axis] == 1)

    def fitness(axes: tuple[int, ...]) -> tuple[int, int]:
        return -len(axes), max(axes, default=-1)

    swapped = fitness(of_left) > fitness(of_right)
    rows, columns = (of_right, of_left) if swapped else (of_left, of_right)
    return Axes(batch, rows, columns, tuple(summed), swapped)


def contraction_parts(target: Target, extents: Extents, dtype: DType) -> int:
    """Return into how many partial results the depth is split."""
    if target.is_gpu:
        return gpu_tiling(target, extents, dtype)[1]
    # Splitting the depth repeats no packing, so it suits a small result of a long sum.
    blocks = extents.batch * -(-extents.rows // 192) * -(-extents.columns // 256)
    if blocks >= 2 * target.compute_units or extents.depth < 4096:
        return 1
    return min(extents.depth // 1024, 2 * target.compute_units)


class CpuBlocking(NamedTuple):
    """A work item's block of the result, its step along the depth, and its register tile.

    The left operand is packed a `strip` of rows at a time, in vectors along the depth or across it.
    """

    rows: int
    columns: int
    depth: int
    depth_per_part: int
    tile_rows: int
    tile_columns: int
    left_along_depth: bool

    @property
    def strip(self) -> int:
        """Few enough rows for the first cache. Packing across needs whole vectors of them."""
        if self.left_along_depth:
            return self.tile_rows * max(_STRIP_ELEMENTS // (self.tile_rows * self.depth), 1)
        return min(self.rows, 96)

    @property
    def keeps_sums(self) -> bool:
        """Whether the whole block's sums wait for further steps along the depth."""
        return self.depth < self.depth_per_part

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """(lines, pitch) for the left, right, sum and staging blocks.

        The spare vector in a pitch takes overruns, and keeps lines out of each other's cache sets.
        """
        strip, depth = round_up(self.strip, self.tile_rows), round_up(self.depth, LANES)
        row_pitch, column_pitch = round_up(strip, LANES) + LANES, self.columns + LANES
        left = (strip, depth + LANES) if self.left_along_depth else (depth, row_pitch)
        summed = round_up(self.rows, self.tile_rows) if self.keeps_sums else strip
        return [left, (depth + 1, column_pitch), (summed, column_pitch), (SQUARE, depth + LANES)]


_STRIP_ELEMENTS = 1024
# In multiply-adds: packing one element, updating one sum, and starting one work item.
_PACKING_COST = 24
_UPDATE_COST = 12
_BLOCK_COST = 20_000
# The blocks share the second cache with the operands that stream through it.
_CACHE_SHARE = 0.85
_MOST_DEPTH = 640


@functools.lru_cache(maxsize=1024)
def cpu_blocking(
    target: Target, extents: Extents, dtype: DType, parts: int, left_along_depth: bool
) -> CpuBlocking:
    """Return the blocks that fit local memory and finish soonest on the device's cores."""
    tile = (8, 32) if target.native_lanes >= 16 else (6, 16)
    per_part = round_up(-(-extents.depth // parts), LANES)

    def sizes(total: int, multiple: int, most: int) -> list[int]:
        fewest = -(-total // most)
        counts = {*range(fewest, fewest + 4), *(fewest << shift for shift in range(9))}
        counts.add(round_up(fewest, target.compute_units))
        return sorted({round_up(-(-total // count), multiple) for count in counts})

    def time(blocking: CpuBlocking) -> float:
        row_blocks = -(-extents.rows // blocking.rows)
        blocks = parts * extents.batch * row_blocks * -(-extents.columns // blocking.columns)
        rows = round_up(min(blocking.rows, extents.rows), tile[0])
        area, steps = rows * blocking.columns, -(-per_part // blocking.depth)
        packing = (rows + blocking.columns) * _PACKING_COST
        each = (area + packing) * per_part + area * steps * _UPDATE_COST + _BLOCK_COST
        return -(-blocks // target.compute_units) * each

    choices = itertools.product(
        sizes(extents.rows, LANES, 2048),
        sizes(extents.columns, tile[1], 512),
        sizes(per_part, LANES, _MOST_DEPTH),
    )
    candidates = (CpuBlocking(*choice, per_part, *tile, left_along_depth) for choice in choices)
    capacity = target.local_bytes // dtype.itemsize * _CACHE_SHARE
    return min((x for x in candidates if sum(map(math.prod, x.shapes)) <= capacity), key=time)


class Tile(NamedTuple):
    """A GPU work group's block of the result, its step along the depth, and one item's share.

    Where the block has fewer shares than the group has items, they slice the depth among them.
    """

    rows: int
    columns: int
    depth: int
    item_rows: int
    item_columns: int
    tensor_cores: bool = False

    @property
    def slices(self) -> int:
        """How many work items share each element of the block."""
        return GPU_GROUP_SIZE * self.item_rows * self.item_columns // (self.rows * self.columns)

    @property
    def staging_gap(self) -> int:
        """Spare elements after each line of staged sums, which spread a warp over the banks."""
        return 4 if self.tensor_cores or self.columns < 32 else 0

    @property
    def footprint(self) -> int:
        """The elements of local memory for two steps of both operands, or for staging the sums."""
        columns = self.columns * (8 if self.tensor_cores else 4) // self.item_columns
        staging = self.slices * (self.rows * 4 // self.item_rows) * (columns + self.staging_gap)
        return max(2 * self.depth * (self.rows + self.columns + 8), staging)


class _Costs(NamedTuple):
    """Nanoseconds, fitted to an H200: to start and finish a block, for a step, and its latency."""

    block: int
    step: int
    latency: int


_TILES = {
    Tile(128, 128, 8, 8, 8): _Costs(4270, 760, 170),
    Tile(128, 64, 16, 8, 4): _Costs(2840, 710, 540),
    Tile(64, 64, 32, 8, 8): _Costs(2480, 1000, 100),
    Tile(64, 64, 16, 4, 4): _Costs(1940, 420, 480),
    Tile(128, 32, 16, 4, 4): _Costs(1800, 480, 310),
    Tile(64, 32, 32, 4, 4): _Costs(1550, 450, 700),
    Tile(32, 32, 32, 4, 4): _Costs(760, 270, 580),
    Tile(32, 32, 16, 4, 4): _Costs(760, 180, 550),
    Tile(32, 16, 64, 4, 4): _Costs(670, 290, 780),
    Tile(16, 16, 64, 4, 4): _Costs(550, 130, 820),
    Tile(128, 128, 16, 8, 8, tensor_cores=True): _Costs(4890, 470, 330),
    Tile(128, 64, 16, 4, 8, tensor_cores=True): _Costs(4020, 320, 240),
    Tile(64, 64, 32, 4, 8, tensor_cores=True): _Costs(3060, 300, 540),
    Tile(128, 32, 32, 4, 8, tensor_cores=True): _Costs(2780, 400, 450),
}
_GROUPS_HIDING_LATENCY = 4
# Adding partial results takes a launch, if only a shared one, and traffic.
_SECOND_LAUNCH = 6500
_PARTIALS_PER_NANOSECOND = 400


@functools.lru_cache(maxsize=1024)
def gpu_tiling(target: Target, extents: Extents, dtype: DType) -> tuple[Tile, int]:
    """Return the tile, and the number of parts of the depth, that should finish soonest."""

    def time(choice: tuple[Tile, int]) -> float:
        (tile, parts), costs = choice, _TILES[choice[0]]
        blocks = -(-extents.rows // tile.rows) * -(-extents.columns // tile.columns)
        rounds = -(-extents.batch * blocks * parts // target.compute_units)
        steps = -(-extents.depth // (parts * tile.depth))
        waits = -(-rounds // _GROUPS_HIDING_LATENCY)
        total = rounds * (costs.block + steps * costs.step) + waits * steps * costs.latency
        partials = parts * extents.batch * extents.rows * extents.columns
        return total + (parts > 1) * (_SECOND_LAUNCH + partials / _PARTIALS_PER_NANOSECOND)

    tiles = [tile for tile in _TILES if tile.footprint * dtype.itemsize <= target.local_bytes]
    if dtype is not dtypes.float32:
        tiles = [tile for tile in tiles if tile.item_rows == 4]
    if dtype is not dtypes.float32 or not target.tensor_cores:
        tiles = [tile for tile in tiles if not tile.tensor_cores]
    splits = [parts for parts in _SPLITS if parts == 1 or extents.depth >= 128 * parts]
    return min(itertools.product(tiles, splits), key=time)


_SPLITS = (1, 2, 3, 4, 6, 8, 12, 16, 26, 32, 52, 64, 88, 128, 256, 512)

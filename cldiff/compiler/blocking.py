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
    """A work item's block of the result, its step along the depth, and its register tile."""

    rows: int
    columns: int
    depth: int
    depth_per_part: int
    tile_rows: int
    tile_columns: int

    def shapes(self, left_along_depth: bool) -> list[tuple[int, int]]:
        """Return (lines, pitch) for the left, right, sum and staging blocks.

        The spare vector in a pitch takes overruns, and keeps lines out of each other's cache sets.
        """
        rows, depth = round_up(self.rows, self.tile_rows), round_up(self.depth, LANES)
        row_pitch, column_pitch = round_up(rows, LANES) + LANES, self.columns + LANES
        left = (rows, depth + LANES) if left_along_depth else (depth, row_pitch)
        return [left, (depth, column_pitch), (rows, column_pitch), (SQUARE, depth + LANES)]

    @property
    def footprint(self) -> int:
        """The elements of local memory that the blocks take."""
        return max(sum(map(math.prod, self.shapes(along))) for along in (False, True))


# In multiply-adds: packing one element, updating one sum, and starting one work item.
_PACKING_COST = 8
_UPDATE_COST = 6
_BLOCK_COST = 20_000


@functools.lru_cache(maxsize=1024)
def cpu_blocking(target: Target, extents: Extents, dtype: DType, parts: int) -> CpuBlocking:
    """Return the blocks that fit local memory and finish soonest on the device's cores."""
    tile_rows, tile_columns = (8, 32) if target.native_lanes >= 16 else (6, 16)
    per_part = round_up(-(-extents.depth // parts), LANES)

    def sizes(total: int, multiple: int, most: int) -> set[int]:
        fewest = -(-total // most)
        counts = {*range(fewest, fewest + 4), *(fewest << shift for shift in range(7))}
        return {round_up(-(-total // count), multiple) for count in counts}

    def time(blocking: CpuBlocking) -> float:
        row_blocks = -(-extents.rows // blocking.rows)
        blocks = parts * extents.batch * row_blocks * -(-extents.columns // blocking.columns)
        rows = round_up(min(blocking.rows, extents.rows), tile_rows)
        area, steps = rows * blocking.columns, -(-per_part // blocking.depth)
        packing = (rows + blocking.columns) * _PACKING_COST
        each = (area + packing) * per_part + area * steps * _UPDATE_COST + _BLOCK_COST
        return -(-blocks // target.compute_units) * each

    choices = itertools.product(
        sorted(sizes(extents.rows, LANES, 384)),
        sorted(sizes(extents.columns, tile_columns, 256)),
        sorted(sizes(per_part, LANES, 320)),
    )
    candidates = (CpuBlocking(*choice, per_part, tile_rows, tile_columns) for choice in choices)
    capacity = target.local_bytes // dtype.itemsize
    return min((blocking for blocking in candidates if blocking.footprint <= capacity), key=time)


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
    def footprint(self) -> int:
        """The elements of local memory for two steps of both operands."""
        return 2 * self.depth * (self.rows + self.columns + 8)


# Each tile, with the share of a compute unit's peak that it reaches.
_TILES = {
    Tile(128, 128, 8, 8, 8): 0.62,
    Tile(128, 64, 16, 8, 4): 0.52,
    Tile(64, 64, 16, 4, 4): 0.42,
    Tile(128, 32, 16, 4, 4): 0.38,
    Tile(32, 32, 32, 4, 4): 0.30,
    Tile(16, 16, 64, 4, 4): 0.18,
    Tile(32, 32, 16, 4, 4): 0.20,
    Tile(128, 128, 16, 8, 8, True): 2.0,
    Tile(128, 64, 16, 4, 8, True): 1.3,
    Tile(64, 64, 32, 4, 8, True): 0.9,
    Tile(128, 32, 32, 4, 8, True): 0.8,
}

# In a compute unit's cycles: one step's wait for memory, and a launch that adds partial results.
_STEP_LATENCY = 900
_SECOND_LAUNCH = 6000
_MULTIPLY_ADDS_PER_CYCLE = 128


@functools.lru_cache(maxsize=1024)
def gpu_tiling(target: Target, extents: Extents, dtype: DType) -> tuple[Tile, int]:
    """Return the tile, and the number of parts of the depth, that should finish soonest."""

    def time(choice: tuple[Tile, int]) -> float:
        tile, parts = choice
        blocks = -(-extents.rows // tile.rows) * -(-extents.columns // tile.columns)
        rounds = -(-extents.batch * blocks * parts // target.compute_units)
        steps = -(-extents.depth // (parts * tile.depth)) + 2
        work = tile.rows * tile.columns * tile.depth / _MULTIPLY_ADDS_PER_CYCLE / _TILES[tile]
        # Two groups share a unit, and one computes while the other waits.
        total = steps * max(rounds * work, -(-rounds // 2) * (_STEP_LATENCY + work / 2))
        results = extents.batch * extents.rows * extents.columns
        return total + (_SECOND_LAUNCH + parts * results / 200 if parts > 1 else 0)

    tiles = [tile for tile in _TILES if tile.footprint * dtype.itemsize <= target.local_bytes]
    if dtype is not dtypes.float32:
        tiles = [tile for tile in tiles if tile.item_rows == 4]
    if dtype is not dtypes.float32 or not target.tensor_cores:
        tiles = [tile for tile in tiles if not tile.tensor_cores]
    splits = [1 << shift for shift in range(10) if shift == 0 or extents.depth >> shift >= 128]
    return min(itertools.product(tiles, splits), key=time)

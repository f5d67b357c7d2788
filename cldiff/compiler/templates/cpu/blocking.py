"""Choosing the blocks of contractions and of attention on a processor."""

from __future__ import annotations

import enum
import functools
import itertools
import math
from typing import NamedTuple

from cldiff.builder.tiles import SQUARE
from cldiff.compiler.extents import Extents
from cldiff.compiler.target import Target
from cldiff.compiler.tuning import round_up
from cldiff.dtypes import DType
from cldiff.graph.attention import AttentionSizes
from cldiff.graph.symbolic import one_step

LANES = 16
# Elements this far apart, or a multiple, fall in so few cache sets that they evict each other.
CONFLICTING_STRIDE = 128
MOST_STRIP = 96
# Rounding errors grow with the length of a running sum.
MOST_DEPTH = 640

_STRIP_ELEMENTS = 1024
# In multiply-adds: packing one element, reading one in place, updating one sum, starting one work
# item, and the launch that adds partial results.
_PACKING_COST = 24
_READING_COST = 8
_UPDATE_COST = 12
_BLOCK_COST = 20_000
_LAUNCH_COST = 400_000
# The blocks share the second cache with the operands that stream through it.
_CACHE_SHARE = 0.85
_LEAST_DEPTH_OF_A_PART = 256
# Fewer multiply-adds would not earn back the build of one more kernel.
_LEAST_SPLIT_WORK = 1 << 22
_LONG_DEPTH = 1 << 17
_MOST_ATTENTION_SPAN = 256


class Reach(enum.Enum):
    """How the left operand is read: packed in vectors along the depth or across it, or in place."""

    ALONG = enum.auto()
    ACROSS = enum.auto()
    IN_PLACE = enum.auto()


class CpuBlocking(NamedTuple):
    """A work item's block of the result, its step along the depth, and its register tile."""

    rows: int
    columns: int
    depth: int
    depth_per_part: int
    tile_rows: int
    tile_columns: int
    reach: Reach
    scatters: bool

    @one_step
    def strip(self) -> int:
        """Few enough rows for the first cache. Packing across, and scattering, need whole lines."""
        if self.reach is Reach.ACROSS:
            return min(self.rows, MOST_STRIP)
        if self.scatters:
            return min(self.rows, MOST_STRIP // 2)
        tiles = _STRIP_ELEMENTS // (self.tile_rows * max(self.depth, self.columns))
        return min(self.tile_rows * max(tiles, 1), MOST_STRIP, self.rows)

    @one_step
    def keeps_sums(self) -> int:
        """1 if the whole block's sums wait for further steps along the depth, else 0."""
        return int(self.depth < self.depth_per_part)

    @one_step
    def shapes(self) -> tuple[tuple[int, int], ...]:
        """(lines, pitch) for the left, right, sum and staging blocks.

        The spare vector in a pitch takes overruns, and keeps lines out of each other's cache sets.
        """
        strip, depth = round_up(self.strip(), self.tile_rows), round_up(self.depth, LANES)
        row_pitch, column_pitch = round_up(strip, LANES) + LANES, self.columns + LANES
        left = (depth, row_pitch) if self.reach is Reach.ACROSS else (strip, depth + LANES)
        summed = round_up(self.rows, self.tile_rows) if self.keeps_sums() else strip
        return left, (depth + 1, column_pitch), (summed, column_pitch), (SQUARE, depth + LANES)


@one_step
def cpu_parts(target: Target, extents: Extents, dtype: DType) -> int:
    """Return into how many parts to split the depth, which unlike other splits repeats no reads."""
    results = extents.batch * extents.rows * extents.columns

    def time(parts: int) -> float:
        blocking = cpu_blocking(target, extents, dtype, parts, Reach.IN_PLACE)
        adding = _LAUNCH_COST + 2 * _PACKING_COST * results if parts > 1 else 0
        return _time(target, extents, parts, blocking) + adding

    if extents.depth >= _LONG_DEPTH and results <= _LONG_DEPTH:
        return max(target.compute_units, 8)  # Shorter sums also round less.
    if math.prod(extents) < _LEAST_SPLIT_WORK:
        return 1
    most = extents.depth // _LEAST_DEPTH_OF_A_PART
    return min(sorted({1, max(min(target.compute_units, most), 1)}), key=time)


@one_step
@functools.lru_cache(maxsize=1024)
def cpu_blocking(
    target: Target, extents: Extents, dtype: DType, parts: int, reach: Reach, scatters: bool = False
) -> CpuBlocking:
    """Return the blocks that fit local memory and finish soonest on the device's cores."""
    tile = _tile(target, extents, dtype)
    per_part = round_up(-(-extents.depth // parts), LANES)

    def sizes(total: int, multiple: int, most: int) -> list[int]:
        fewest = -(-total // most)
        counts = {*range(fewest, fewest + 4), *(fewest << shift for shift in range(9))}
        counts.add(round_up(fewest, target.compute_units))
        return sorted({round_up(-(-total // count), multiple) for count in counts})

    def ranked(depths: list[int]) -> list[CpuBlocking]:
        choices = itertools.product(
            sizes(extents.rows, LANES if reach is Reach.ACROSS else tile[0], 2048),
            sizes(extents.columns, tile[1], 512),
            depths,
        )
        candidates = (CpuBlocking(*choice, per_part, *tile, reach, scatters) for choice in choices)
        return sorted(candidates, key=functools.partial(_time, target, extents, parts))

    def fits(blocking: CpuBlocking) -> bool:
        capacity = target.local_bytes // dtype.itemsize * _CACHE_SHARE
        return sum(map(math.prod, blocking.shapes())) <= capacity

    depths = sizes(per_part, LANES, MOST_DEPTH)
    # Fewer steps along the depth are quicker, so the others matter only if memory is short.
    best = ranked([min(depths, key=lambda depth: -(-per_part // depth))])[0]
    return best if fits(best) else next(filter(fits, ranked(depths)))


@one_step
def is_ragged(batch: int, size: int) -> bool:
    """Whether a side looks like a sequence's length. Those vary, so all of them share a kernel."""
    return batch > 1 and size % LANES != 0


def _tile(target: Target, extents: Extents, dtype: DType) -> tuple[int, int]:
    """Return the rows and columns of the sums that registers hold."""
    if target.native_lanes < LANES:
        return 6, 16
    vectors = -(-extents.columns // LANES)
    if vectors == 1 or dtype.itemsize > 4:
        return (12, 16) if vectors % 2 else (6, 32)
    if is_ragged(extents.batch, extents.columns):
        return 8, 32
    # The widest that wastes nothing. It loads least for each product, and has fewest pointers.
    return (6, 64) if vectors % 4 == 0 else (8, 48) if vectors % 3 == 0 else (8, 32)


def _time(target: Target, extents: Extents, parts: int, blocking: CpuBlocking) -> float:
    row_blocks = -(-extents.rows // blocking.rows)
    blocks = parts * extents.batch * row_blocks * -(-extents.columns // blocking.columns)
    rows = round_up(min(blocking.rows, extents.rows), blocking.tile_rows)
    area, depth = rows * blocking.columns, blocking.depth_per_part
    left_cost = _READING_COST if blocking.reach is Reach.IN_PLACE else _PACKING_COST
    reading = rows * left_cost + blocking.columns * _PACKING_COST
    updating = area * -(-depth // blocking.depth) * _UPDATE_COST
    return -(-blocks // target.compute_units) * ((area + reading) * depth + updating + _BLOCK_COST)


def attention_span(target: Target, sizes: AttentionSizes, dtype: DType) -> int:
    """Return how many keys, and how many queries, a core keeps in local memory."""
    line = sum(round_up(width, LANES) + 2 * LANES for width in (sizes.key_width, sizes.value_width))
    # Each takes two lines, and the vector of queries at hand takes two more.
    fitting = target.local_bytes // dtype.itemsize // (2 * line) - LANES
    return min(fitting // LANES * LANES, _MOST_ATTENTION_SPAN)


def cpu_fuses_attention(target: Target, sizes: AttentionSizes, dtype: DType) -> bool:
    """Whether attention's own kernel fits, and has a matrix for each core."""
    return sizes.batch >= target.compute_units and attention_span(target, sizes, dtype) > 0

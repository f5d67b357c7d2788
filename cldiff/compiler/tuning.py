"""How elementwise work and reductions are divided among a device's work items.

Every choice depends on shapes and on the device alone, so a sum always rounds the same way.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldiff.compiler.extents import Extents
from cldiff.compiler.target import Target
from cldiff.dtypes import DType, Shape
from cldiff.graph.symbolic import one_step, smallest

# Below this many vector operations, handing work to another core costs more than it saves.
_LEAST_CPU_WORK = 4096
_GROUPS_PER_CORE = 8
_LONGEST_CPU_PART = 1 << 22
# For a GPU's sums down columns, and along rows.
_PARTS_FOR_A_UNIT = (8, 32)
_CACHED_PART = 1 << 16
_STEPS_AHEAD = 32
_POSITIONS_IN_A_PART = 128


def round_up(number: int, multiple: int) -> int:
    """Return the least multiple that is no smaller than `number`."""
    return -(-number // multiple) * multiple


@one_step
def steps_per_group(target: Target, steps: int, work_per_step: int) -> int:
    """Return how many independent steps each work group takes."""
    if target.is_gpu:
        return target.group_size
    groups = min(steps * work_per_step // _LEAST_CPU_WORK, target.compute_units * _GROUPS_PER_CORE)
    if groups > target.compute_units:
        groups -= groups % target.compute_units
    return -(-steps // max(groups, 1))


@one_step
def reduction_parts(target: Target, shape: Shape, axes: Sequence[int]) -> int:
    """Return into how many partial results a reduction is split, to occupy the whole device."""
    length = math.prod(shape[axis] for axis in axes)
    results = math.prod(shape) // length
    along_rows = math.prod(shape[min(axes) :]) == length
    if target.is_gpu:
        groups = results if along_rows else -(-results // 32)
        shortest_part = 4096 if along_rows else 256
        if not along_rows and 6 * shortest_part <= length <= 8 * shortest_part and groups <= 32:
            # Such sums, a bias's gradient among them, would hold up the launch that they share.
            return length // 128
        if length <= 8 * shortest_part or groups >= 2 * target.compute_units:
            return 1
        return min(
            length // shortest_part,
            -(-_PARTS_FOR_A_UNIT[along_rows] * target.compute_units // groups),
        )
    groups = results if along_rows else -(-results // (4 * target.lanes))
    parts = -(-length // _LONGEST_CPU_PART)
    if groups < 2 * target.compute_units and length >= 4096 and length * results >= 1 << 16:
        parts = max(parts, min(length // 1024, 4 * target.compute_units))
    if not along_rows and length >= 1024 and length * results >= 8 * _CACHED_PART:
        # Each vector of columns is a pass over the rows, so a part's rows should stay in cache.
        parts = max(parts, min(length * results // _CACHED_PART, length // 128))
    return parts


@one_step
def team_size(target: Target, results: int, steps: int, along_rows: bool) -> int:
    """Return how many of a GPU's work items share each of `results` reductions."""
    crowded = results >= 2 * target.compute_units * target.group_size
    if along_rows:
        if steps <= 16 and results >= 8 * target.compute_units:
            return 1 if steps <= 4 else 4
        return 32 if steps <= 256 else target.group_size
    if steps <= 16 or crowded:
        return 1
    if steps <= 128 and 8 * results >= target.compute_units * target.group_size:
        return 8
    # With few results, the time is that of one item's chain of loads.
    few = results < 8 * target.compute_units
    return target.group_size if results == 1 else 128 if few and steps > 128 else 32


@one_step
def steps_ahead(steps: int) -> int:
    """Return how far ahead a sum down columns prefetches. With 0, a short one shares the kernel."""
    return _STEPS_AHEAD if steps > _STEPS_AHEAD else 0


def merge_piece(target: Target) -> int:
    """Return how many elements of a merge one work item produces."""
    return 8 if target.is_gpu else 4096


@one_step
def scatter_parts(table: int, updates: int, positions: int) -> int:
    """Return into how many copies of its table a GPU's scatter adds. Each takes some positions."""
    return max(min(positions // _POSITIONS_IN_A_PART, max(updates // 2, 1 << 20) // table), 1)


@one_step
def scatter_owners(target: Target, columns: int, rows: int, positions: int) -> int:
    """Return among how many work items a scatter's rows are divided. Each reads every position."""
    wanted = target.compute_units * target.group_size
    if target.is_gpu and positions <= 4 * _POSITIONS_IN_A_PART:
        wanted *= 8
    return max(min(wanted // columns, rows), 1)


@one_step
def suits_tiles(extents: Extents) -> bool:
    """Whether a contraction reuses its elements enough to beat a plain sum of products."""
    batch, rows, columns, depth = extents
    many_and_tiny = batch >= 8 and columns <= 4 and depth <= 16
    return min(rows, columns, depth) > 1 and not many_and_tiny


@one_step
def is_large_and_thin(target: Target, sizes: Extents, dtype: DType) -> bool:
    """Whether a processor takes longer to store a product's result than to compute it."""
    is_thin = sizes.depth <= 8 and dtype.is_floating_point
    return is_thin and not target.is_gpu and math.prod(sizes[:3]) >= 1 << 19


@one_step
def is_thin_convolution(target: Target, sizes: Extents, dtype: DType) -> bool:
    """Whether filters have so few taps that a result had better be made where it is pooled."""
    batch, rows, columns, depth = sizes
    is_thin = depth <= 9 and batch == 1 and dtype.is_floating_point
    return is_thin and columns % target.lanes == 0 and rows * columns >= 1 << 19


def is_large_outer_product(target: Target, sizes: Extents) -> bool:
    """Whether a processor reads both operands so often that they had better lie in order."""
    repeats = smallest(sizes.rows, sizes.columns)
    return not target.is_gpu and repeats >= 32 and math.prod(sizes) >= 1 << 20

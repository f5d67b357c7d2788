"""Which products get the tensor cores, and their tiles."""

from __future__ import annotations

import functools
import itertools
import math
from typing import NamedTuple

from cldiff.builder.ops import Op
from cldiff.compiler.extents import Extents, classify_axes
from cldiff.compiler.target import Target, TensorCores
from cldiff.compiler.tuning import round_up
from cldiff.dtypes import DType, float32
from cldiff.graph.attention import AttentionPart, AttentionSizes
from cldiff.graph.node import Node
from cldiff.graph.symbolic import one_step

# The bytes in a line of a tile, and the multiple at which tiles start.
LINE, TILE_ALIGNMENT = 128, 1024
_LEAST_STAGES_AHEAD = 2
OWNED_ROWS = 128
_THINNEST = 16
_WIDEST_HEAD = 128


def _accepts(cores: TensorCores | None, dtype: DType, products: int) -> bool:
    """Small products are quicker in launches that they share with other work."""
    if cores is None or not (dtype.is_half or (dtype is float32 and cores.tf32)):
        return False
    return products >= cores.fewest_products


@one_step
def suits_tensor_cores(target: Target, extents: Extents, dtype: DType) -> bool:
    """Whether a contraction of operands that are stored as `dtype` runs on tensor cores."""
    is_wide = min(extents[1:]) >= _THINNEST
    return is_wide and _accepts(target.tensor_cores, dtype, math.prod(extents))


class Tiling(NamedTuple):
    """A group's block of the result, and how many steps of its operands local memory holds.

    `resident` groups share a compute unit. The times, in nanoseconds on an H200, are those that
    such a unit spends on starting and ending a block, and on each step.
    """

    rows: int
    columns: int
    stages: int
    halved: bool
    resident: int
    block_time: int
    step_time: int

    @property
    def stage_bytes(self) -> int:
        """The local memory for one step of both operands."""
        return (self.rows + self.columns) * LINE

    @property
    def pending(self) -> int:
        """Given a stage to spare, one product stays under way while the next is started."""
        return int(self.stages - 1 > _LEAST_STAGES_AHEAD)

    @property
    def ahead(self) -> int:
        """How many stages are being filled at a time."""
        return self.stages - 1 - self.pending

    @property
    def persists(self) -> bool:
        """A group that has a unit to itself fetches its next block while it writes the last."""
        return self.resident == 1

    @property
    def staging_start(self) -> int:
        """Where in local memory the sums lie on their way out."""
        return self.ahead * self.stage_bytes * self.persists

    @property
    def local_bytes(self) -> int:
        """The local memory for the stages and for those sums."""
        staging_end = self.staging_start + self.rows * self.columns * 4
        return max(self.stages * self.stage_bytes, staging_end)


TILINGS = {
    "wgmma": (
        Tiling(128, 256, 4, False, 1, 3400, 745),
        Tiling(128, 192, 5, False, 1, 2600, 590),
        Tiling(128, 128, 3, False, 2, 1100, 455),
        Tiling(128, 64, 4, False, 2, 570, 300),
        Tiling(64, 128, 4, True, 2, 570, 310),
    ),
    "mma": (
        Tiling(128, 128, 3, True, 2, 1400, 670),
        Tiling(128, 64, 3, True, 2, 800, 420),
        Tiling(64, 64, 3, True, 2, 500, 280),
    ),
}
# A group that is alone on its unit has none to hide its waits.
_LONE_STEP_TIME = 540
_SECOND_LAUNCH = 4000
_PARTIALS_PER_NANOSECOND = 500
# Tensor cores cut their running sums off rather than round them, so none may be long.
_MOST_STEPS = 256
_FEWEST_STEPS_IN_A_PART = 4


@one_step
@functools.lru_cache(maxsize=1024)
def _quickest(target: Target, extents: Extents, dtype: DType, given: int) -> tuple[int, int]:
    assert target.tensor_cores is not None
    tilings, units = TILINGS[target.tensor_cores.instruction], target.compute_units
    steps = -(-extents.depth * dtype.itemsize // LINE)

    def time(choice: tuple[int, int]) -> float:
        tiling, parts = tilings[choice[0]], choice[1]
        blocks = -(-extents.rows // tiling.rows) * -(-extents.columns // tiling.columns)
        rounds = -(-extents.batch * blocks * parts // units)
        step_time = max(tiling.step_time, _LONE_STEP_TIME * (rounds == 1))
        total = rounds * (tiling.block_time + -(-steps // parts) * step_time)
        partials = parts * math.prod(extents[:3])
        return total + (parts > 1) * (_SECOND_LAUNCH + partials / _PARTIALS_PER_NANOSECOND)

    room = target.tensor_cores.local_bytes
    fitting = [at for at, tiling in enumerate(tilings) if tiling.local_bytes <= room]
    fewest = -(-steps // _MOST_STEPS)
    splits = range(fewest, max(min(steps // _FEWEST_STEPS_IN_A_PART, 2 * units), fewest) + 1)
    return min(itertools.product(fitting, [given] if given else splits), key=time)


def tensor_tiling(
    target: Target, extents: Extents, dtype: DType, parts: int = 0
) -> tuple[Tiling, int]:
    """Return the tiling, and unless given the parts of the depth, that should finish soonest."""
    assert target.tensor_cores is not None
    number, parts = _quickest(target, extents, dtype, parts)
    return TILINGS[target.tensor_cores.instruction][number], parts


class AttentionTiling(NamedTuple):
    """The rows of the other side in one step, the padded widths, and the room that they take."""

    block: int
    key_width: int
    value_width: int
    local_bytes: int
    resident: int


def attention_tiling(
    target: Target, sizes: AttentionSizes, dtype: DType, part: AttentionPart
) -> AttentionTiling | None:
    """Return how a pass of attention runs on tensor cores, if it can and should."""
    cores = target.tensor_cores
    if cores is None or max(sizes.key_width, sizes.value_width) > _WIDEST_HEAD:
        return None
    if not _accepts(cores, dtype, math.prod(sizes[:3]) * (sizes.key_width + sizes.value_width)):
        return None
    line = LINE // dtype.itemsize
    keys, values = (int(round_up(x, line)) for x in (sizes.key_width, sizes.value_width))
    # The widths of the owned rows, of the results, and of the tiles of a step.
    owned = keys + values * part.is_gradient
    results = keys + values if part.follows_keys else keys if part.is_gradient else values
    streamed = keys + values + results * (part.is_gradient and not dtype.is_half)
    for resident, block in itertools.product((2, 1), (64, 32)):
        local_bytes = (OWNED_ROWS * owned + 2 * block * streamed) * dtype.itemsize
        sums = (results + block * (1 + part.is_gradient)) // 2
        if sums <= 200 // resident and (local_bytes + 1024) * resident <= cores.local_bytes:
            return AttentionTiling(block, keys, values, local_bytes, resident)
    return None


def runs_on_tensor_cores(node: Node, target: Target) -> bool:
    """Whether a node is a contraction or a part of attention that the tensor cores compute."""
    if target.tensor_cores is None or node.op not in (Op.CONTRACT, Op.ATTEND):
        return False
    left, right = node.inputs[:2]
    if node.op is Op.ATTEND:
        return bool(attention_tiling(target, AttentionSizes.of(node), left.dtype, node.arg.part))
    axes = classify_axes(left.shape, right.shape, node.arg.axes)
    extents = axes.extents(tuple(map(max, left.shape, right.shape)))
    return suits_tensor_cores(target, extents, left.dtype)

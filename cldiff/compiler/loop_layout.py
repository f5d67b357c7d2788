"""How a loop's work is divided among work groups, and its matrix laid out for them."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from cldiff.builder.ops import Op
from cldiff.compiler.target import GPU_GROUP_SIZE, Target
from cldiff.compiler.tuning import round_up
from cldiff.dtypes import DType, Shape
from cldiff.graph.loop import LoopSizes
from cldiff.graph.node import Node
from cldiff.graph.views import Steps

if TYPE_CHECKING:
    from cldiff.compiler.rewriting import Rewriter

# More rows than this would push a core's states out of its caches.
_MOST_CPU_ROWS = 32
# A matrix of more bytes does not stay in the cache of one core, or of one part of a GPU.
_CACHED_MATRIX = 1 << 20
# Fewer rows take a processor as long, since each sum waits for its last addition.
SHORT_TILE = 4
# A launch for each step also keeps the host busy, so it has to win clearly.
_GAIN_WORTH_LAUNCHES = 1.5


class _Speeds(NamedTuple):
    """A compute unit's bytes a cycle from a cached matrix and a larger one; a launch's cycles."""

    cached: int
    streamed: int
    launch: int


_CPU_SPEEDS = _Speeds(32, 5, 200_000)
_GPU_SPEEDS = _Speeds(25, 25, 15_000)
_GPU_PRODUCTS_A_CYCLE = 64


class Division(NamedTuple):
    """A work group's share of the rows and of each piece's columns, and its tile of sums."""

    rows: int
    columns: int
    tile_rows: int
    tile_columns: int

    def groups(self, sizes: LoopSizes) -> int:
        """Return the number of work groups."""
        return -(-sizes.rows // self.rows) * -(-sizes.width // self.columns)

    def launches(self, sizes: LoopSizes) -> int:
        """Groups that share rows must meet after the start and each step, between launches."""
        return 1 if self.columns >= sizes.width else sizes.steps + 1


def register_lanes(target: Target, dtype: DType) -> int:
    """Return how many numbers one of a processor's vector registers holds."""
    return 4 * min(max(target.native_lanes, 4), 16) // dtype.itemsize


def launches_of(anchor: Node | None, target: Target) -> int:
    """Return how many times in a row the kernel of a group with this anchor is launched."""
    if anchor is None or anchor.op is not Op.LOOP:
        return 1
    sizes = LoopSizes.of(anchor)
    return divide(target, sizes, anchor.dtype).launches(sizes)


def divide(target: Target, sizes: LoopSizes, dtype: DType) -> Division:
    """Give each group whole rows, unless so few groups would take too long to read the matrix.

    Both ways run one kernel, whose text depends on neither the rows nor the steps.
    """
    units, lanes = target.compute_units, register_lanes(target, dtype)
    is_cached = sizes.weights * dtype.itemsize <= _CACHED_MATRIX
    if target.is_gpu:
        most_rows = tile_rows = 4 if is_cached or dtype.itemsize > 4 else 8
        panel, multiple = GPU_GROUP_SIZE // sizes.product * target.lanes, 4 * target.lanes
    else:
        panel = multiple = max(2 * lanes, target.lanes)
        tile_rows = 8 if target.native_lanes >= 16 else max(12 * lanes // panel, 1)
        most_rows = _MOST_CPU_ROWS

    def shared_among(row_groups: int, column_groups: int) -> Division:
        columns = round_up(-(-sizes.width // column_groups), multiple)
        return Division(-(-sizes.rows // row_groups), columns, tile_rows, min(panel, columns))

    def cycles(division: Division) -> float:
        speeds = _GPU_SPEEDS if target.is_gpu else _CPU_SPEEDS
        reading = dtype.itemsize / (speeds.cached if is_cached else speeds.streamed)
        on_cpu = max(division.rows, SHORT_TILE) / lanes
        arithmetic = tile_rows / _GPU_PRODUCTS_A_CYCLE if target.is_gpu else on_cpu
        share = sizes.product * division.columns * sizes.depth * max(reading, arithmetic)
        launch = speeds.launch * (division.columns < sizes.width)
        return -(-division.groups(sizes) // units) * share + launch

    fewest = -(-sizes.rows // most_rows)
    by_rows = shared_among(round_up(fewest, units), 1)
    # A second group on each of a GPU's units hides the first one's waits for a larger matrix.
    wanted = 2 * units if target.is_gpu and not is_cached else units
    by_columns = shared_among(fewest, max(wanted // fewest, 1))
    return by_columns if _GAIN_WORTH_LAUNCHES * cycles(by_columns) < cycles(by_rows) else by_rows


def with_packed_weight(rewriter: Rewriter, loop: Node) -> Node:
    """Return a loop whose matrix is padded and stored as (panels, pieces, depth, columns).

    A processor's tile then reads it straight through. A GPU has a single panel.
    """
    target, sizes, dtype = rewriter.target, LoopSizes.of(loop), loop.dtype
    panel = sizes.width if target.is_gpu else divide(target, sizes, dtype).tile_columns
    pieces, width, operands = sizes.product, loop.arg.width, loop.arg.states[0]
    columns = round_up(sizes.width, panel)
    order = (1, 0, 3, 2)
    views: list[tuple[Op, Shape, object]] = [
        (Op.RESHAPE, (pieces, width, operands, width), None),
        (Op.PAD, (pieces, width, operands, sizes.width), Steps(3, 0, 1)),
        (Op.PAD, (pieces, columns, operands, sizes.width), Steps(1, 0, 1)),
        (Op.RESHAPE, (pieces, columns // panel, panel, sizes.depth), None),
        (Op.PERMUTE, (columns // panel, pieces, sizes.depth, panel), order),
        (Op.RESHAPE, (pieces * columns * sizes.depth,), None),
        (Op.BARRIER, (pieces * columns * sizes.depth,), None),
    ]
    weight = loop.inputs[0]
    for op, shape, arg in views:
        weight = rewriter.add(op, (weight,), shape, dtype, arg)
    return rewriter.intern(Op.LOOP, (weight, *loop.inputs[1:]), loop.shape, dtype, loop.arg)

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
_LARGE_GPU_MATRIX = 1 << 20


class Division(NamedTuple):
    """A work group's share of the rows and of each piece's columns, and its tile of sums."""

    rows: int
    columns: int
    tile_rows: int
    tile_columns: int


def register_lanes(target: Target, dtype: DType) -> int:
    """Return how many numbers one of a processor's vector registers holds."""
    return 4 * min(max(target.native_lanes, 4), 16) // dtype.itemsize


def divide(target: Target, sizes: LoopSizes, dtype: DType) -> Division:
    """Choose the shares. The tile does not depend on the rows or the steps, nor then the kernel."""
    rows = -(-sizes.rows // target.compute_units)
    if target.is_gpu:
        is_large = sizes.weights * dtype.itemsize > _LARGE_GPU_MATRIX
        tile_rows = 8 if is_large and dtype.itemsize == 4 else 4
        tile_columns = min(GPU_GROUP_SIZE // sizes.product * target.lanes, sizes.width)
        return Division(min(rows, tile_rows), sizes.width, tile_rows, tile_columns)
    lanes = register_lanes(target, dtype)
    tile_columns = max(2 * lanes, target.lanes)
    tile_rows = 8 if target.native_lanes >= 16 else max(12 * lanes // tile_columns, 1)
    rows = -(-rows // -(-rows // _MOST_CPU_ROWS))
    return Division(rows, sizes.width, tile_rows, tile_columns)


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

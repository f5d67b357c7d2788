"""Adding many rows into a small table, whose elements are too few owners to fill a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cldiff.builder.ops import Op
from cldiff.compiler import tuning
from cldiff.dtypes import bool_
from cldiff.graph.node import Node, Reduction, Scattering
from cldiff.graph.views import Steps
from cldiff.tape.primitives import resized

if TYPE_CHECKING:
    from cldiff.compiler.rewriting import Rewriter

_ROUND_RUN = 128


def added_in_parts(rewriter: Rewriter, inputs: Sequence[Node], how: Scattering) -> Node | None:
    """Return a scatter as a sum of tables that each take a run of the positions, if that pays."""
    (table, positions, source), axis = inputs, how.axis
    if how.unique or not how.add or how.op is not Op.ADD or table.dtype is bool_:
        return None
    parts = tuning.scatter_parts(table.size, positions.size, positions.shape[axis])
    if parts == 1:
        return None
    run = -(-positions.shape[axis] // parts)
    if source.size <= rewriter.target.small_work:
        # With a round run, some padding and a plain source, one plan serves any count.
        run = run // _ROUND_RUN * _ROUND_RUN
        parts = positions.shape[axis] // run + 1
        source = rewriter.in_order(source, tuple(range(len(source.shape))))

    def divided(node: Node, padding: int) -> Node:
        shape, steps = resized(node.shape, axis, parts * run), Steps(axis, 0, 1, padding)
        padded = rewriter.add(Op.PAD, (node,), shape, node.dtype, steps)
        return rewriter.reshape(padded, resized(node.shape, axis, parts, run))

    shape, dtype = resized(table.shape, axis, parts, table.shape[axis]), table.dtype
    zeros = rewriter.copy_of(rewriter.constant(0, shape, dtype))
    operands = zeros, divided(positions, -1), divided(source, 0)
    tables = Node(Op.SCATTER, operands, shape, dtype, how._replace(axis=axis + 1))
    summed = resized(shape, axis, 1)
    total = rewriter.add(Op.REDUCE, (tables,), summed, dtype, Reduction(Op.ADD, (axis,)))
    return rewriter.add(Op.ADD, (table, rewriter.reshape(total, table.shape)), table.shape, dtype)

"""Giving tensor cores their operands: halves as they are stored, and weights in a good order."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cldiff.builder.ops import Op
from cldiff.builder.ptx import CHUNK
from cldiff.compiler import loops
from cldiff.compiler.extents import classify_axes
from cldiff.compiler.formula import address, row_major
from cldiff.compiler.templates.tensor_cores.tiling import attention_tiling, suits_tensor_cores
from cldiff.dtypes import TENSOR_DTYPES, DType
from cldiff.graph import views
from cldiff.graph.attention import AttentionPart, AttentionSizes
from cldiff.graph.node import Node
from cldiff.tape.primitives import VIEWS

if TYPE_CHECKING:
    from cldiff.compiler.rewriting import Rewriter

# An operand is worth a copy if its other side has this many rows.
_REUSE_WORTH_A_COPY = 1024
# Of attention's inputs: the query, the key, the value, and for a gradient the result's.
_MATRICES = (0, 1, 2)
_RESULT_GRADIENT = 4


def tensor_operands(
    rewriter: Rewriter, left: Node, right: Node, summed: tuple[int, ...]
) -> tuple[Node, Node] | None:
    """Return a contraction's operands for the tensor cores, if it should run on them."""
    axes = classify_axes(left.shape, right.shape, summed)
    extents = axes.extents(tuple(map(max, left.shape, right.shape)))
    halves = {_half_under(left), _half_under(right)}
    dtype = (halves.pop() if len(halves) == 1 else None) or left.dtype
    if not suits_tensor_cores(rewriter.target, extents, dtype):
        return None
    if dtype.is_half:
        return _narrowed(rewriter, left), _narrowed(rewriter, right)
    reuses = (extents.rows, extents.columns) if axes.swapped else (extents.columns, extents.rows)
    left, right = (
        _with_depth_innermost(rewriter, x, summed) if reuse >= _REUSE_WORTH_A_COPY else x
        for x, reuse in zip((left, right), reuses, strict=True)
    )
    return left, right


def tensor_attention(rewriter: Rewriter, node: Node) -> Node | None:
    """Return a part of attention as the tensor cores compute it, if they should."""
    part, inputs = node.arg.part, list(node.inputs)
    dtype = next((x for x in TENSOR_DTYPES if x.name == node.arg.rounded_to), node.dtype)
    if attention_tiling(rewriter.target, AttentionSizes.of(node), dtype, part) is None:
        return None
    if dtype is node.dtype:
        return node
    for at in (*_MATRICES, *[_RESULT_GRADIENT] * part.is_gradient):
        x = inputs[at]
        is_widened = _half_under(x) is dtype
        inputs[at] = _narrowed(rewriter, x) if is_widened else rewriter.cast(x, dtype)
    stored = node.dtype if part is AttentionPart.STATISTICS else dtype
    narrow = rewriter.intern(Op.ATTEND, tuple(inputs), node.shape, stored, node.arg)
    return rewriter.cast(narrow, node.dtype)


def _chain(node: Node) -> tuple[list[Node], Node]:
    """Return a node's views, outermost first, and what lies under them."""
    chain = []
    while node.op in VIEWS:
        chain.append(node)
        node = node.inputs[0]
    return chain, node


def _half_under(node: Node) -> DType | None:
    """Return the half type of which a node is merely a widened view."""
    chain, base = _chain(node)
    if base.op is not Op.CAST or base.dtype is not base.inputs[0].dtype.wide:
        return None
    source, pads = base.inputs[0], (x for x in chain if x.op in (Op.PAD, Op.AFFINE))
    # A number that is widened keeps its precision.
    is_stored = source.dtype.is_half and (source.inputs or source.op is Op.BUFFER)
    return source.dtype if is_stored and not any(x.arg.padding for x in pads) else None


def _narrowed(rewriter: Rewriter, node: Node) -> Node:
    """Return the same views of the halves themselves."""
    outer, widened = _chain(node)
    inner, base = _chain(widened.inputs[0])
    is_weight = (base.inputs[0] if base.op is Op.CAST else base).op is Op.BUFFER
    short = [axis for axis, size in enumerate(base.shape) if size * base.dtype.itemsize < CHUNK]
    if is_weight and len(base.shape) - 1 in short:
        # A filter's channels go innermost, which suits a convolution and its transpose alike.
        rest = [axis for axis in range(len(base.shape)) if axis not in short]
        base = rewriter.in_order(base, (*short, *rest)) if rest else base
    for view in reversed([*outer, *inner]):
        base = rewriter.add(view.op, (base, *view.inputs[1:]), view.shape, base.dtype, view.arg)
    return base


def _with_depth_innermost(rewriter: Rewriter, node: Node, summed: tuple[int, ...]) -> Node:
    """Return an input, copied if need be, whose longest summed axis is contiguous."""
    chain, base = _chain(node)
    if base.op is not Op.BUFFER or node.size > base.size or any(x.inputs[1:] for x in chain):
        return node
    variables, point = loops.variables_for(node.shape)
    for view in chain:
        point = views.source_coordinates(view, point)[0]
    longest = max(summed, key=node.shape.__getitem__)
    if address(base, point, row_major(base)).stride_along(variables[longest]) == 1:
        return node
    axes = sorted(range(len(node.shape)), key=lambda axis: (axis in summed, axis == longest))
    return rewriter.in_order(node, tuple(axes))

"""The operands of a GPU's products: halves as they are stored, and channels innermost."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cldiff.builder.ops import Op
from cldiff.compiler import loops
from cldiff.compiler.extents import Axes
from cldiff.compiler.formula import Layout, row_major
from cldiff.compiler.inlining import INLINABLE
from cldiff.compiler.templates.tensor_cores.tiling import attention_tiling, suits_tensor_cores
from cldiff.dtypes import TENSOR_DTYPES, DType, Shape
from cldiff.graph import views
from cldiff.graph.attention import AttentionPart, AttentionSizes
from cldiff.graph.node import Node
from cldiff.tape.primitives import VIEWS

if TYPE_CHECKING:
    from cldiff.compiler.rewriting import Rewriter

# An operand is worth a copy if its other side has this many rows.
_REUSE_WORTH_A_COPY, _REUSE_WORTH_TURNING = 1024, 8192
# Of attention's inputs: the query, the key, the value, and for a gradient the result's.
_MATRICES = (0, 1, 2)
_RESULT_GRADIENT = 4
_SHORT_AXIS = 8


def gpu_operands(rewriter: Rewriter, left: Node, right: Node, axes: Axes) -> tuple[Node, Node]:
    """Return a contraction's operands in the form that its kernel reads most quickly."""
    full = tuple(map(max, left.shape, right.shape))
    target, extents = rewriter.target, axes.extents(full)
    half = _half_under(left)
    if half and half is _half_under(right) and suits_tensor_cores(target, extents, half):
        return _narrowed(rewriter, left), _narrowed(rewriter, right)

    def packed(node: Node, reuse: int) -> Node:
        chain, base = _chain(node)
        if base.op is not Op.BUFFER or node.size > base.size or reuse < _REUSE_WORTH_A_COPY:
            return node
        if suits_tensor_cores(target, extents, node.dtype):
            # Tensor cores turn one matrix as they go for a few percent of their time, but not two.
            is_second = node is right and not _has_depth_innermost(left, axes.depth)
            is_worth = len(axes.depth) > 1 or reuse >= _REUSE_WORTH_TURNING or is_second
            return _with_depth_innermost(rewriter, node, axes.depth) if is_worth else node
        return _viewed(rewriter, _with_channels_innermost(rewriter, base), chain)

    if is_filter_gradient(axes, full):
        return left, right
    reuses = (extents.rows, extents.columns) if axes.swapped else (extents.columns, extents.rows)
    return packed(left, reuses[0]), packed(right, reuses[1])


def is_filter_gradient(axes: Axes, shape: Shape) -> bool:
    """Whether a contraction's result ends in short axes, which its kernel would put outermost."""
    return len(axes.rows) > 1 and len(axes.depth) > 1 and axes.rows[-1] == len(shape) - 1


def wished_layouts(nodes: Sequence[Node]) -> dict[Node, Layout]:
    """Ask that images which contractions read through windows have their channels innermost.

    Those that they read flattened should lie in that order.
    """
    # A flat copy has only one layout, but known early it shapes the loops that write it.
    copies = (node for node in nodes if node.op is Op.IDENTITY and len(node.shape) == 1)
    wishes: dict[Node, Layout] = dict.fromkeys(copies, (0,))
    for product in (node for node in nodes if node.op is Op.CONTRACT):
        for operand in product.inputs:
            chain, base = _chain(operand)
            if base.op is Op.CAST and base.inputs[0].dtype.is_narrow:
                inner, base = _chain(base.inputs[0])
                chain += inner
            if base.op in INLINABLE and any(view.op is Op.AFFINE for view in chain):
                channels = max(product.arg.axes, key=operand.shape.__getitem__)
                steps = _steps(chain, channels)
                if sorted(steps) == [*[0] * (len(steps) - 1), 1] and len(product.arg.axes) > 1:
                    order = tuple(sorted(range(len(steps)), key=steps.__getitem__))
                    # For a filter's gradient, the longest summed axis may be the batch.
                    wishes.update({base: order} if order[-1] else {})
            elif base.op in INLINABLE and _is_flattened(chain, product.arg.axes):
                wishes.setdefault(base, row_major(base))
    return wishes


def _is_flattened(chain: Sequence[Node], summed: Sequence[int]) -> bool:
    """Whether a product sums over an axis that is several of an image's, as a classifier does."""
    is_reshaped = bool(chain) and all(view.op is Op.RESHAPE for view in chain)
    return is_reshaped and len(summed) == 1 and _steps(chain, summed[0])[-1:] == [-1]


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
    if (base.inputs[0] if base.op is Op.CAST else base).op is Op.BUFFER:
        base = _with_channels_innermost(rewriter, base)
    return _viewed(rewriter, base, [*outer, *inner])


def _viewed(rewriter: Rewriter, base: Node, chain: Sequence[Node]) -> Node:
    for view in reversed(chain):
        base = rewriter.add(view.op, (base, *view.inputs[1:]), view.shape, base.dtype, view.arg)
    return base


def _with_channels_innermost(rewriter: Rewriter, weight: Node) -> Node:
    """Copy a filter with its taps outermost, which suits a convolution and its transpose alike."""
    taps, channels = range(2, len(weight.shape)), weight.shape[1:2]
    if not taps or channels[0] < _SHORT_AXIS or any(weight.shape[x] >= _SHORT_AXIS for x in taps):
        return weight
    if all(weight.shape[axis] == 1 for axis in taps):
        return weight
    return rewriter.in_order(weight, (*taps, 0, 1))


def _has_depth_innermost(node: Node, summed: tuple[int, ...]) -> bool:
    """Whether the longest summed axis of a view is contiguous, if its base lies in row order."""
    (chain, base), longest = _chain(node), max(summed, key=node.shape.__getitem__)
    steps = (
        _steps(chain, longest) if chain else [axis == longest for axis in range(len(base.shape))]
    )
    return sum(step * math.prod(base.shape[at + 1 :]) for at, step in enumerate(steps)) == 1


def _with_depth_innermost(rewriter: Rewriter, node: Node, summed: tuple[int, ...]) -> Node:
    """Return a view of an input, copied if need be, whose longest summed axis is contiguous."""
    if _has_depth_innermost(node, summed):
        return node
    longest = max(summed, key=node.shape.__getitem__)
    axes = sorted(range(len(node.shape)), key=lambda axis: (axis in summed, axis == longest))
    return rewriter.in_order(node, tuple(axes))


def _steps(chain: Sequence[Node], axis: int) -> list[int]:
    """Return each coordinate's change under some views for a step along an axis; -1 if uneven."""
    variables, point = loops.variables_for(chain[0].shape)
    for view in chain:
        point = views.source_coordinates(view, point)[0]
    strides = (coordinate.stride_along(variables[axis]) for coordinate in point)
    return [-1 if stride is None else stride for stride in strides]

"""The compiler's own copy of a graph: shared, simplified, and with long sums split in two."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from cldiff.builder.ops import Op
from cldiff.compiler import tuning
from cldiff.compiler.chains import NO_VIEWS, Chain, link
from cldiff.compiler.extents import classify_axes
from cldiff.compiler.gpu_operands import gpu_operands, is_filter_gradient, tensor_attention
from cldiff.compiler.inlining import TRANSPARENT
from cldiff.compiler.loop_layout import with_packed_weight
from cldiff.compiler.scattering import added_in_parts
from cldiff.compiler.target import Target
from cldiff.compiler.templates.cpu.blocking import (
    CONFLICTING_STRIDE,
    LANES,
    cpu_fuses_attention,
    cpu_parts,
)
from cldiff.compiler.templates.gpu.tiling import gpu_fuses_attention, gpu_tiling
from cldiff.compiler.templates.tensor_cores.tiling import suits_tensor_cores, tensor_tiling
from cldiff.dtypes import DType, Number, Shape
from cldiff.graph.attention import AttentionSizes
from cldiff.graph.index import NARROW_LIMIT
from cldiff.graph.node import Node, Reduction, buffer_under, identity_of
from cldiff.graph.structure import Structure, Subgraph
from cldiff.graph.views import Steps
from cldiff.tape.primitives import ELEMENTWISE, IN_ROW_ORDER, VIEWS, resized

UNIFORM = (Op.CONSTANT, Op.SIZE, Op.SCALAR)
_FEWEST_FUSED_QUERIES = 8


class Rewriter:
    """Builds the copy. Broadcasts become explicit, and a leaf's `arg` is its original position.

    With `stores_views`, each view that could take an index out of range gets a kernel to itself.
    """

    def __init__(self, target: Target, *, stores_views: bool = False) -> None:
        self.target = target
        self._stores_views = stores_views
        self._chains: dict[Node, Chain] = {}
        self._made: dict[Hashable, list[Node]] = {}
        self._calls: dict[Node, list[Node]] = {}

    def copy(
        self, structure: Structure, order: Sequence[int], known: Mapping[int, Node]
    ) -> dict[int, Node]:
        """Copy a whole graph, using `known` nodes in place of the entries at their positions."""
        copies = dict(known)
        inputs = list(structure.inputs())
        for position in order:
            if position not in copies:
                op, shape, dtype, arg = structure.entries[position]
                sources = tuple(copies[source] for source in inputs[position])
                arg = position if op in (Op.BUFFER, Op.SCALAR) else arg
                copies[position] = self.add(op, sources, shape, dtype, arg)
        return copies

    def add(
        self, op: Op, inputs: tuple[Node, ...], shape: Shape, dtype: DType, arg: Any = None
    ) -> Node:
        """Return a node with this meaning."""
        if op is Op.SUBGRAPH:
            return self._inline(arg, inputs)
        if op is Op.ATTEND:
            node = self.intern(op, inputs, shape, dtype, arg)
            return self._fused(node) or self._inline(arg.spelled_out, inputs)
        if op is Op.BY_DEVICE:
            return inputs[self.target.is_gpu]
        if op is Op.RESULT:
            return self._calls[inputs[0]][arg]
        if op is not Op.BUFFER and (0 in shape or any(0 in source.shape for source in inputs)):
            return self._without_elements(op, inputs, shape, dtype, arg)
        if op in ELEMENTWISE:
            inputs = tuple(self._broadcast(source, shape) for source in inputs)
        simpler = self._simplify(op, inputs, shape, dtype, arg)
        if simpler is not None:
            return simpler
        node = self.intern(op, inputs, shape, dtype, arg)
        return self._bounded(node) if op in VIEWS else node

    def constant(self, number: Number, shape: Shape, dtype: DType) -> Node:
        """Return a node whose elements are all `number`."""
        return self.intern(Op.CONSTANT, (), shape, dtype, dtype.convert(number))

    def intern(
        self, op: Op, inputs: tuple[Node, ...], shape: Shape, dtype: DType, arg: Any = None
    ) -> Node:
        """Return the one node with exactly these fields."""
        # Sizes are compared and not hashed. As numbers, 0.0 and -0.0 would be one key.
        alike = self._made.setdefault((op, dtype, inputs or op is Op.SIZE or repr(arg)), [])
        for node in alike:
            if (op is Op.CONSTANT or node.arg == arg) and node.shape == shape:
                return node
        alike.append(Node(op, inputs, shape, dtype, arg))
        return alike[-1]

    def _bounded(self, view: Node) -> Node:
        """Return a view, which reads a stored copy of its source if their chain is too long."""
        source, *shift = view.inputs
        chain = link(view).then(self._chains.get(source, NO_VIEWS))
        alone = self._stores_views and view.op in (Op.PAD, Op.AFFINE)
        if (chain.is_too_long or (alone and source.inputs)) and self._fits_a_buffer(source):
            inputs = (self._kept_apart(source), *shift)
            view = self.intern(view.op, inputs, view.shape, view.dtype, view.arg)
            chain = link(view)
        self._chains[view] = chain
        return self._kept_apart(view) if alone and self._fits_a_buffer(view) else view

    def _fits_a_buffer(self, node: Node) -> bool:
        return node.size * node.dtype.itemsize <= self.target.largest_buffer

    def _kept_apart(self, node: Node) -> Node:
        """Return a copy that is stored, and computed before what reads it."""
        copy = self.intern(Op.IDENTITY, (node,), node.shape, node.dtype)
        return self.intern(Op.BARRIER, (copy,), node.shape, node.dtype)

    def _number(self, number: Number, shape: Shape, dtype: DType) -> Node:
        """Return a subgraph's scalar. One such as the count in a mean must not cost a build."""
        if isinstance(number, int) and 1 < abs(number) < NARROW_LIMIT:
            return self.intern(Op.SIZE, (), shape, dtype, number)
        return self.constant(number, shape, dtype)

    def _inline(self, subgraph: Subgraph, inputs: tuple[Node, ...]) -> Node:
        known = {
            at: self._number(number, *subgraph.structure.entries[at][1:3])
            for at, number in subgraph.numbers.items()
        }
        for position, source in zip(subgraph.arguments, inputs, strict=True):
            if position is not None:
                known[position] = source
        copies = self.copy(subgraph.structure, subgraph.order, known)
        results = [copies[position] for position in subgraph.results]
        if len(results) == 1:
            return results[0]
        call = Node(Op.SUBGRAPH, (), (), results[0].dtype)
        self._calls[call] = results
        return call

    def _fused(self, attention: Node) -> Node | None:
        """Return attention with its own kernel, if that pays. Few queries have small scores."""
        sizes = AttentionSizes.of(attention)
        suits = gpu_fuses_attention if self.target.is_gpu else cpu_fuses_attention
        if any(0 in x.shape for x in attention.inputs) or sizes.queries < _FEWEST_FUSED_QUERIES:
            return None
        if self.target.tensor_cores and (quicker := tensor_attention(self, attention)):
            return quicker
        return attention if suits(self.target, sizes, attention.dtype) else None

    def _without_elements(
        self, op: Op, inputs: tuple[Node, ...], shape: Shape, dtype: DType, arg: Any
    ) -> Node:
        """Resolve a node that is empty or reads something empty, since no buffer can be."""
        if op is Op.SCATTER:
            return inputs[0]
        if op in (Op.REDUCE, Op.CONTRACT):
            return self.constant(identity_of(arg.op, dtype), shape, dtype)
        return self.constant(arg.padding if op in (Op.PAD, Op.AFFINE) else 0, shape, dtype)

    def _broadcast(self, node: Node, shape: Shape) -> Node:
        if node.shape == shape:
            return node
        aligned = (1,) * (len(shape) - len(node.shape)) + node.shape
        return self.add(Op.EXPAND, (self.reshape(node, aligned),), shape, node.dtype)

    def reshape(self, node: Node, shape: Shape) -> Node:
        """Return a node's elements in another shape."""
        return self.add(Op.RESHAPE, (node,), shape, node.dtype)

    def _simplify(
        self, op: Op, inputs: tuple[Node, ...], shape: Shape, dtype: DType, arg: Any
    ) -> Node | None:
        if not inputs:
            return None
        source = inputs[0]
        if op in (Op.RESHAPE, Op.PERMUTE, Op.EXPAND, Op.SLICE) and source.op in UNIFORM:
            return self.intern(source.op, (), shape, dtype, source.arg)
        match op:
            case Op.IDENTITY:
                return source
            case Op.RESHAPE | Op.EXPAND if source.shape == shape:
                return source
            case Op.RESHAPE if source.op is Op.RESHAPE:
                return self.reshape(source.inputs[0], shape)
            case Op.PERMUTE:
                return self._simplify_permute(source, shape, arg)
            case Op.SLICE if len(inputs) == 2 and inputs[1].op in (Op.CONSTANT, Op.SIZE):
                fixed = arg._replace(start=arg.start + inputs[1].arg)
                return self.add(op, (source,), shape, dtype, fixed)
            case Op.SLICE | Op.PAD if source.shape == shape and (arg.start, arg.step) == (0, 1):
                return source
            case Op.PAD if source.op is Op.PAD and _only_widens(source, arg):
                moved = arg._replace(start=arg.start + source.arg.start)
                return self.add(op, source.inputs, shape, dtype, moved)
            case Op.CAST if _undoes_widening(source, dtype):
                return source.inputs[0]
            case Op.GATHER if source.op is Op.CAST and source.inputs[0].dtype.is_narrow:
                # Only what is picked need be widened, and not a whole table.
                table = source.inputs[0]
                picked = self.add(op, (table, inputs[1]), shape, table.dtype, arg)
                return self.add(Op.CAST, (picked,), shape, dtype)
            case Op.MUL:
                others = [node for node in inputs if node.op is not Op.CONSTANT or node.arg != 1]
                return others[0] if len(others) == 1 else None
            case Op.REDUCE:
                return self._plan_reduction(source, shape, arg)
            case Op.CONTRACT:
                return self._plan_contraction(source, inputs[1], shape, arg)
            case Op.BARRIER if source.op in UNIFORM:
                return self.intern(op, (self.copy_of(source),), shape, dtype)
            case Op.BARRIER if len(shape) == 1:
                return self.intern(op, (self.stored(source),), shape, dtype)
            case Op.LOOP:
                return with_packed_weight(self, Node(op, inputs, shape, dtype, arg))
            case Op.SCATTER if self.target.is_gpu and (total := added_in_parts(self, inputs, arg)):
                return total
            case Op.SCATTER:
                # A scatter writes into its first input, so it gets one of its own.
                return Node(op, (self.copy_of(source), *inputs[1:]), shape, dtype, arg)
            case _ if op is Op.MERGE or op in IN_ROW_ORDER:
                return self.intern(op, tuple(map(self.stored, inputs)), shape, dtype, arg)
        return None

    def copy_of(self, node: Node) -> Node:
        """Return a new node with the same value."""
        return Node(Op.IDENTITY, (node,), node.shape, node.dtype)

    def stored(self, node: Node) -> Node:
        """Return a node with the same elements, in the same order, that can have a buffer."""
        base = buffer_under(node)
        if base.op is Op.BUFFER or (base.inputs and base.op not in TRANSPARENT):
            return node
        return self.intern(Op.IDENTITY, (node,), node.shape, node.dtype)

    def _simplify_permute(self, source: Node, shape: Shape, order: tuple[int, ...]) -> Node | None:
        moved = [axis for axis in order if source.shape[axis] != 1]
        if moved == sorted(moved):
            return self.reshape(source, shape)
        if source.op is Op.PERMUTE:
            combined = tuple(source.arg[axis] for axis in order)
            return self.add(Op.PERMUTE, source.inputs, shape, source.dtype, combined)
        return None

    def _plan_reduction(self, source: Node, shape: Shape, reduction: Reduction) -> Node:
        axes = tuple(axis for axis in reduction.axes if source.shape[axis] != 1)
        if not axes:
            return source
        parts = tuning.reduction_parts(self.target, source.shape, axes)
        return self._in_parts(Op.REDUCE, (source,), shape, Reduction(reduction.op, axes, parts))

    def _plan_contraction(
        self, left: Node, right: Node, shape: Shape, reduction: Reduction
    ) -> Node:
        axes = classify_axes(left.shape, right.shape, reduction.axes)
        full = tuple(map(max, left.shape, right.shape))
        sizes = axes.extents(full)
        if not self.target.is_gpu:
            left, right = self._without_masks(left), self._without_masks(right)
        if not tuning.suits_tiles(sizes):
            if sizes.depth == 1 and tuning.is_large_outer_product(self.target, sizes):
                left, right = self._in_row_order(left), self._in_row_order(right)
            product = self.add(Op.MUL, (left, right), full, left.dtype)
            return self.add(Op.REDUCE, (product,), shape, left.dtype, reduction)
        if len(axes.depth) == 1 and tuning.is_large_and_thin(self.target, sizes, left.dtype):
            return self._term_by_term(left, right, shape, axes.depth)
        if len(axes.depth) > 1 and tuning.is_thin_convolution(self.target, sizes, left.dtype):
            order = tuple(sorted(range(len(full)), key=axes.columns.__contains__))
            image, filters = (right, left) if axes.swapped else (left, right)
            return self._term_by_term(image, self.in_order(filters, order), shape, axes.depth)
        if not self.target.is_gpu:
            reduction = reduction._replace(parts=cpu_parts(self.target, sizes, left.dtype))
            return self._in_parts(Op.CONTRACT, (left, right), shape, reduction)
        left, right = gpu_operands(self, left, right, axes)
        tiling = tensor_tiling if suits_tensor_cores(self.target, sizes, left.dtype) else gpu_tiling
        reduction = reduction._replace(parts=tiling(self.target, sizes, left.dtype)[1])
        result = self._in_parts(Op.CONTRACT, (left, right), shape, reduction)
        # A filter's gradient is better written as it comes, and put in order afterwards.
        if reduction.parts == 1 and is_filter_gradient(axes, full):
            return self.intern(Op.BARRIER, (result,), shape, result.dtype)
        return result

    def _term_by_term(self, left: Node, right: Node, shape: Shape, axes: Sequence[int]) -> Node:
        """Return a contraction as elementwise work, which takes the layout of what it meets."""

        def factor(x: Node, place: Sequence[int]) -> Node:
            for axis, step in zip(axes, place, strict=True):
                steps = Steps(axis, step if x.shape[axis] > 1 else 0, 1)
                x = self.add(Op.SLICE, (x,), resized(x.shape, axis, 1), x.dtype, steps)
            return x

        total = self.constant(0, shape, left.dtype)
        for place in itertools.product(*(range(max(left.shape[x], right.shape[x])) for x in axes)):
            terms = factor(left, place), factor(right, place), total
            total = self.add(Op.FMA, terms, shape, left.dtype)
        return total

    def cast(self, node: Node, dtype: DType) -> Node:
        """Return a node's elements as another type."""
        return node if node.dtype is dtype else self.add(Op.CAST, (node,), node.shape, dtype)

    def in_order(self, node: Node, axes: tuple[int, ...]) -> Node:
        """Return the same elements, stored with their axes in this order."""
        shape = tuple(node.shape[axis] for axis in axes)
        copy = self._in_row_order(self.add(Op.PERMUTE, (node,), shape, node.dtype, axes))
        back = tuple(map(axes.index, range(len(axes))))
        return self.add(Op.PERMUTE, (copy,), node.shape, node.dtype, back)

    def _in_row_order(self, node: Node) -> Node:
        """Return the same elements, stored as they are numbered whatever their producer prefers."""
        return self.reshape(self._kept_apart(self.reshape(node, (node.size,))), node.shape)

    def _without_masks(self, view: Node) -> Node:
        """Let overlapping windows read a padded copy: no masks, and no strides that clash."""
        if view.op is not Op.AFFINE or any(row.divisor != 1 for row in view.arg.rows):
            return view
        padded, rows = view.inputs[0], []
        for axis, row in enumerate(view.arg.rows):
            reaches = [x * (size - 1) for x, size in zip(row.factors, view.shape, strict=True)]
            before = max(-row.constant - sum(x for x in reaches if x < 0), 0)
            end = max(row.constant + sum(x for x in reaches if x > 0) + 1, padded.shape[axis])
            spare = LANES if axis and (before + end) % CONFLICTING_STRIDE == 0 else 0
            shape = (*padded.shape[:axis], before + end + spare, *padded.shape[axis + 1 :])
            steps = Steps(axis, before, 1, view.arg.padding)
            padded = self.add(Op.PAD, (padded,), shape, view.dtype, steps)
            rows.append(row._replace(constant=row.constant + before))
        if padded is view.inputs[0] or 3 * padded.size > 2 * view.size:
            return view
        unmasked = view.arg._replace(rows=tuple(rows))
        return self.intern(Op.AFFINE, (self._kept_apart(padded),), view.shape, view.dtype, unmasked)

    def _in_parts(
        self, op: Op, inputs: tuple[Node, ...], shape: Shape, reduction: Reduction
    ) -> Node:
        dtype = inputs[0].dtype.wide
        if reduction.parts == 1:
            return self.intern(op, inputs, shape, dtype, reduction)
        partial = self.intern(op, inputs, (reduction.parts, *shape), dtype, reduction)
        total = self.intern(
            Op.REDUCE, (partial,), (1, *shape), dtype, Reduction(reduction.op, (0,))
        )
        return self.reshape(total, shape)


def _only_widens(pad: Node, outer: Steps) -> bool:
    """Whether a pad cuts nothing off, and adds what a pad around it would add anyway."""
    axis, start, step, padding = pad.arg
    alike = (axis, step, repr(padding)) == (outer.axis, outer.step, repr(outer.padding))
    return alike and step == 1 and 0 <= start <= pad.shape[axis] - pad.inputs[0].shape[axis]


def _undoes_widening(source: Node, dtype: DType) -> bool:
    if source.op is not Op.CAST or source.dtype is not dtype.wide:
        return False
    return source.inputs[0].dtype is dtype and source.inputs[0].op not in UNIFORM

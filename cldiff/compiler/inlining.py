"""Which nodes are computed once, and which again wherever they are read."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cldiff.builder.ops import Op
from cldiff.compiler.chains import NO_VIEWS, Chain, link
from cldiff.compiler.extents import classify_axes
from cldiff.compiler.target import Target
from cldiff.dtypes import Shape
from cldiff.graph.node import Node
from cldiff.tape.primitives import ELEMENTWISE, IN_ROW_ORDER, PRIMITIVES, PRODUCTS, VIEWS, Trait

# Costs are in additions, roughly.
_TRIVIAL_COST = 3
_COST_WORTH_TWICE = 8
_RECOMPUTED_COST = 24
_MOST_INLINED_COST = 96
_MOST_INLINED_READS = 20
_MOST_ROWS_IN_A_BLOCK, _MOST_ROWS_IN_A_GPU_BLOCK = 512, 16

INLINABLE = ELEMENTWISE | {Op.GATHER}
TRANSPARENT = VIEWS | {Op.BARRIER}

# A shape's axes as runs of (size, whether the run is reduced or broadcast).
Pattern = tuple[tuple[int, bool], ...]


def pattern_of(shape: Shape, axes: Collection[int]) -> Pattern:
    """Describe a choice of axes in a way that survives reshapes."""
    marked = [(size, axis in axes) for axis, size in enumerate(shape) if size != 1]
    runs = itertools.groupby(marked, key=lambda item: item[1])
    return tuple((math.prod(size for size, _ in run), chosen) for chosen, run in runs)


class Access(NamedTuple):
    """How one array's elements map to another's.

    `pattern` is empty when the row-major order is kept, a Pattern for a plain broadcast, and None
    for anything else. Only the first two allow both arrays in one loop.
    """

    pattern: Pattern | None = ()
    repeats: bool = False
    masked: bool = False

    def then(self, inner: Access) -> Access:
        """Return this access followed by `inner`."""
        pattern = inner.pattern if self.pattern == () else None
        pattern = self.pattern if inner.pattern == () else pattern
        return Access(pattern, self.repeats or inner.repeats, self.masked or inner.masked)


SAME_ORDER = Access()
SCATTERED = Access(None)


@dataclass
class Expression:
    """What computing one node takes: the arrays that it reads, and the work inlined into it."""

    reads: dict[Node, Access] = field(default_factory=dict)
    scalars: set[int] = field(default_factory=set)
    steps: dict[Node, int] = field(default_factory=dict)
    chain: Chain = NO_VIEWS

    @property
    def cost(self) -> int:
        """The arithmetic for one element."""
        return sum(self.steps.values())

    def read(self, node: Node, access: Access) -> None:
        """Note one more read of an array."""
        earlier = self.reads.setdefault(node, access)
        if earlier != access:
            self.reads[node] = Access(None, earlier.repeats and access.repeats)


class _Use(NamedTuple):
    access: Access
    user: Node
    must_be_stored: bool
    chain: Chain
    # Whether a product would evaluate it many times over.
    is_factor: bool
    operand: Node


class _Source(NamedTuple):
    """What lies under a node's views, how they read it, and whether a barrier is among them."""

    base: Node
    access: Access = SAME_ORDER
    barred: bool = False
    chain: Chain = NO_VIEWS


def find_roots(
    nodes: Sequence[Node], outputs: Iterable[Node], target: Target
) -> dict[Node, Expression]:
    """Choose the nodes that are computed once; return each, in order, with its expression."""
    sources = _sources(nodes)
    uses: dict[Node, list[_Use]] = defaultdict(list)
    for node in nodes:
        if node.op not in TRANSPARENT:
            for position, operand in enumerate(node.inputs):
                base, access, barred, chain = sources[operand]
                stored = position == 0 and Trait.NEEDS_BUFFER in PRIMITIVES[node.op].traits
                stored |= node.op in IN_ROW_ORDER
                stored |= node.op in PRODUCTS and operand.dtype.is_half  # To be copied whole.
                is_factor = node.op in PRODUCTS and not _is_packed_once(node, position, target)
                uses[base].append(_Use(access, node, barred or stored, chain, is_factor, operand))
    pinned = set(outputs)
    roots: dict[Node, Expression] = {}
    inlined: dict[Node, Expression] = {}
    for node in nodes:
        if node.op in TRANSPARENT or not node.inputs:
            continue
        expression = _expression(node, sources, inlined)
        if node.op in INLINABLE and node not in pinned and _is_inlined(node, expression, uses):
            inlined[node] = expression
        else:
            roots[node] = expression
    return roots


def _is_packed_once(product: Node, position: int, target: Target) -> bool:
    """Whether an operand is the right one, in a product whose rows make one block."""
    if product.op is not Op.CONTRACT:
        return False
    left, right = (x.shape for x in product.inputs)
    axes = classify_axes(left, right, product.arg.axes)
    rows = axes.extents(tuple(map(max, left, right))).rows
    most = _MOST_ROWS_IN_A_GPU_BLOCK if target.is_gpu else _MOST_ROWS_IN_A_BLOCK
    return position != axes.swapped and product.arg.parts > 1 and rows <= most


def _sources(nodes: Sequence[Node]) -> dict[Node, _Source]:
    sources: dict[Node, _Source] = {}
    for node in nodes:
        if node.op in TRANSPARENT:
            base, access, barred, chain = sources[node.inputs[0]]
            access, barred = _view_access(node).then(access), barred or node.op is Op.BARRIER
            sources[node] = _Source(base, access, barred, link(node).then(chain))
        else:
            sources[node] = _Source(node)
    return sources


def _view_access(view: Node) -> Access:
    source = view.inputs[0]
    match view.op:
        case Op.RESHAPE:
            return SAME_ORDER
        case Op.EXPAND:
            axes = [axis for axis, size in enumerate(source.shape) if size == 1]
            return Access(pattern_of(view.shape, axes), repeats=True)
        case Op.PAD | Op.AFFINE:
            return Access(None, view.op is Op.AFFINE and view.size > source.size, masked=True)
    return SCATTERED


def _expression(
    node: Node, sources: dict[Node, _Source], inlined: dict[Node, Expression]
) -> Expression:
    primitive = PRIMITIVES[node.op]
    expression = Expression(steps={node: primitive.cost})
    for position, operand in enumerate(node.inputs):
        base, access, _, chain = sources[operand]
        if node.op not in ELEMENTWISE and position != primitive.read_in_order:
            access = SCATTERED.then(access)
        if base in inlined:
            inner = inlined[base]
            chain = chain.then(inner.chain)
            expression.steps |= inner.steps
            expression.scalars |= inner.scalars
            for array, inner_access in inner.reads.items():
                expression.read(array, access.then(inner_access))
        elif base.op is Op.SCALAR:
            expression.scalars.add(base.arg)
        elif base.op not in (Op.CONSTANT, Op.SIZE, Op.IOTA):
            expression.read(base, access)
        expression.chain = expression.chain.or_else(chain)
        while operand.op in TRANSPARENT:
            expression.scalars.update(shift.arg for shift in operand.inputs[1:])
            operand = operand.inputs[0]
    return expression


def _is_inlined(node: Node, expression: Expression, uses: dict[Node, list[_Use]]) -> bool:
    """A value that has to be kept is kept in its narrow type, and widened wherever it is read."""
    own = uses[node]
    if _widens(node) and len(expression.steps) == 1:
        chains = (use.chain.then(expression.chain) for use in own if use.chain.views)
        return not (any(x.must_be_stored for x in own) or any(x.is_too_long for x in chains))
    is_new = node.op is Op.CAST or len(expression.reads) > 1
    if is_new and node.dtype.is_narrow and not _reads_only_leaves(expression):
        final = [x for use in own for x in (uses[use.user] if _widens(use.user) else [use])]
        if len({x.user for x in final}) > 1 or any(x.user.op in PRODUCTS for x in final):
            return False
    return _inlines(expression, own, node.size)


def _widens(node: Node) -> bool:
    return node.op is Op.CAST and node.inputs[0].dtype.is_narrow


def _reads_only_leaves(expression: Expression) -> bool:
    return all(array.op is Op.BUFFER for array in expression.reads)


def _inlines(expression: Expression, uses: Sequence[_Use], size: int) -> bool:
    """Whether recomputing a node for each use beats keeping it."""
    cost, reads = expression.cost, expression.reads
    if cost > _MOST_INLINED_COST or len(reads) + len(expression.scalars) > _MOST_INLINED_READS:
        return False
    if any(use.must_be_stored for use in uses):
        return False
    if any(use.chain.views and use.chain.then(expression.chain).is_too_long for use in uses):
        return False
    whole_reads = [access for access in reads.values() if not access.repeats]
    # What spreads out smaller arrays, as pooling's gradient does, is quicker to make than to read.
    multiplied = any(
        use.access.repeats or (use.user.op in PRODUCTS if whole_reads else use.is_factor)
        for use in uses
    )
    # A check must see every element of its input, and nothing else.
    checks = any(step.op is Op.REQUIRE for step in expression.steps)
    if checks and (multiplied or any(use.access.pattern is None for use in uses)):
        return False
    if multiplied:
        # A computed input's kernel can take this node in for free.
        from_leaves = _reads_only_leaves(expression) and len(whole_reads) <= 1
        return from_leaves and cost <= (_TRIVIAL_COST if reads else _RECOMPUTED_COST)
    if len({(use.user, use.access.pattern == ()) for use in uses}) <= 1 and (
        len(uses) <= 1 or uses[0].access.pattern == ()
    ):
        return True
    if all(use.access.pattern == () for use in uses):
        return len(whole_reads) <= 1 and cost <= _RECOMPUTED_COST
    # Each element is made once, where it is read: the places of pooling's windows, for instance.
    is_read_once = sum(operand.size for operand in {use.operand for use in uses}) <= size
    if is_read_once and not whole_reads and cost <= _RECOMPUTED_COST:
        return True
    limit = _TRIVIAL_COST if len(uses) > 2 else _COST_WORTH_TWICE
    return whole_reads in ([], [SAME_ORDER]) and cost <= limit

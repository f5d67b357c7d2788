"""Gathering nodes into groups, each of which is one loop nest."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from cldiff.builder.ops import Op
from cldiff.compiler.inlining import INLINABLE, Expression, Pattern, pattern_of
from cldiff.compiler.target import Target
from cldiff.graph.node import Node, buffer_under

_MOST_GROUP_COST = 400
_MOST_GROUP_ARGUMENTS = 64
_SIBLINGS_TRIED = 4


@dataclass(eq=False)
class Group:
    """Nodes that are computed at the same points of a domain of `size` elements.

    The `anchor` is the reduction, contraction or other costly node that shapes the loops; a group
    of elementwise nodes has none. A group's `level` exceeds that of every group that it `needs`.
    """

    size: int
    anchor: Node | None = None
    members: list[Node] = field(default_factory=list)
    reads: dict[Node, None] = field(default_factory=dict)
    scalars: set[int] = field(default_factory=set)
    steps: dict[Node, int] = field(default_factory=dict)
    needs: dict[Group, None] = field(default_factory=dict)
    is_needed: bool = False
    level: int = 0

    @property
    def pattern(self) -> Pattern | None:
        """The axes that the group reduces, if it does."""
        return _reduced_pattern(self.anchor) if self.anchor else None


def fuse(roots: dict[Node, Expression], target: Target) -> list[Group]:
    """Put each root, in order, in the group of what it reads, or of a sibling, or in a new one."""
    groups: list[Group] = []
    homes: dict[Node, Group] = {}
    readers: dict[Node, list[Group]] = defaultdict(list)
    passes: dict[Hashable, Group] = {}
    for root, expression in roots.items():
        producers = list(dict.fromkeys(homes[read] for read in expression.reads if read in homes))
        candidates = _candidates(expression, producers, readers)
        suitable = (
            group
            for group in candidates
            if _has_room(group, expression)
            and _shares_loops(group, root, expression, homes, target)
            and _keeps_order(group, producers)
        )
        # The parts of one pass of attention share its work.
        home = passes.get(_pass_of(root, target)) if root.op is Op.ATTEND else next(suitable, None)
        if home is None:
            home = Group(root.inputs[0].size if root.op is Op.REDUCE else root.size)
            groups.append(home)
            if root.op is Op.ATTEND:
                passes[_pass_of(root, target)] = home
        _join(home, root, expression, producers)
        homes[root] = home
        for shared in _shared_with_siblings(expression):
            if home not in readers[shared][-1:]:
                readers[shared].append(home)
    return groups


def _pass_of(node: Node, target: Target) -> Hashable:
    # A GPU walks the scores twice for the gradients, since no sum may have two owners.
    return node.inputs, node.arg.is_causal, target.is_gpu and node.arg.part.follows_keys


def _shared_with_siblings(expression: Expression) -> list[Node]:
    """Return the arrays that a node reads whole, or else the products that it computes."""
    whole = [read for read, access in expression.reads.items() if not access.repeats]
    return whole or [step for step in expression.steps if step.op is Op.FMA][:1]


def _candidates(
    expression: Expression, producers: list[Group], readers: dict[Node, list[Group]]
) -> Iterator[Group]:
    yield from sorted(producers, key=lambda group: -group.level)
    for shared in _shared_with_siblings(expression):
        siblings = reversed(readers[shared][-_SIBLINGS_TRIED:])
        yield from (g for g in siblings if g.anchor is None or g.anchor.op is Op.REDUCE)
    # Long sums that began in one loop nest end in one.
    for producer in producers:
        for member in producer.members:
            if member.op is Op.REDUCE and member.arg.parts > 1:
                yield from (g for g in readers[member] if g.anchor and g.anchor.op is Op.REDUCE)


def _has_room(group: Group, expression: Expression) -> bool:
    arrays = len(group.reads | expression.reads) + len(group.members)
    arguments = arrays + len(group.scalars | expression.scalars)
    cost = sum((group.steps | expression.steps).values())
    return arguments < _MOST_GROUP_ARGUMENTS and cost <= _MOST_GROUP_COST


def _shares_loops(
    group: Group, root: Node, expression: Expression, homes: dict[Node, Group], target: Target
) -> bool:
    """Whether `root` can be computed at the group's points from what is known there."""
    anchor = group.anchor
    if is_plain_copy(root) or is_plain_copy(group.members[0]):
        return False
    if anchor is not None and anchor.op not in (Op.REDUCE, Op.CONTRACT):
        return False
    is_partial = anchor is not None and anchor.arg.parts > 1
    if root.op is Op.REDUCE:
        size = root.inputs[0].size
        if size != group.size or not _can_reduce(group, root, target):
            return False
    elif root.op in INLINABLE:
        size = root.size
        if size != group.size and (anchor is None or is_partial or size != anchor.size):
            return False
    else:
        return False
    if size == group.size and not target.is_gpu and _runs_across(root, expression, group):
        return False
    for read, access in expression.reads.items():
        if homes.get(read) is group:
            if is_partial and read.op in (Op.REDUCE, Op.CONTRACT):
                return False
            wanted = () if read.size == size else group.pattern
            if wanted is None or access.pattern != wanted:
                return False
    return True


def _runs_across(root: Node, expression: Expression, group: Group) -> bool:
    """Whether a node has other axes than a group, and nothing that it reads is in their order."""
    domains = (x.inputs[0] if x.op is Op.REDUCE else x for x in (root, group.members[0]))
    own, theirs = ([size for size in x.shape if size != 1] for x in domains)
    return own != theirs and all(access.pattern != () for access in expression.reads.values())


def _can_reduce(group: Group, reduction: Node, target: Target) -> bool:
    pattern = _reduced_pattern(reduction)
    if group.anchor is not None:
        return pattern == group.pattern and reduction.arg.parts == group.anchor.arg.parts
    # Summing columns would leave most of a GPU idle during the group's other work.
    along_rows = pattern is not None and len(pattern) <= 2 and pattern[-1][1]
    return along_rows or reduction.arg.parts > 1 or not target.is_gpu


def _keeps_order(group: Group, producers: list[Group]) -> bool:
    """Whether joining makes no cycle: nothing else that the node reads can need the group."""
    others = (producer for producer in producers if producer is not group)
    return not group.is_needed or all(other.level < group.level for other in others)


def _join(group: Group, root: Node, expression: Expression, producers: list[Group]) -> None:
    if group.anchor is None and root.op not in INLINABLE:
        group.anchor = root
    group.reads |= dict.fromkeys(read for read in expression.reads if read not in group.members)
    group.members.append(root)
    group.scalars |= expression.scalars
    group.steps |= expression.steps
    for producer in producers:
        if producer is not group:
            producer.is_needed = True
            group.needs[producer] = None
            group.level = max(group.level, producer.level + 1)


def is_plain_copy(node: Node) -> bool:
    """Whether a node only copies a buffer, and so may turn out to need no launch at all."""
    if node.op is not Op.IDENTITY:
        return False
    return buffer_under(node.inputs[0]).op in (Op.BUFFER, Op.SCATTER)


def _reduced_pattern(node: Node) -> Pattern | None:
    return pattern_of(node.inputs[0].shape, node.arg.axes) if node.op is Op.REDUCE else None

"""Shaping loops to memory: split them to remove divisions, order them by stride, merge them."""

from __future__ import annotations

from collections.abc import Sequence

from cldiff.builder.ops import Op
from cldiff.compiler.formula import Formula, Position
from cldiff.compiler.point import Lanes
from cldiff.compiler.tuning import round_up
from cldiff.dtypes import Shape
from cldiff.graph.index import ZERO, Division, Index, Variable
from cldiff.graph.node import Node
from cldiff.graph.symbolic import gcd
from cldiff.graph.views import Coordinates

Loops = list[Variable]

# What a vector costs when its lanes lie apart in memory, against one where they are neighbours.
_SCATTERED_COST = 10
# With larger indices than this, the lanes past the end of a loop could overflow.
_MOST_FOR_VECTORS = 2**56
# An axis that is a multiple of this is a model's width, which does not vary.
_ROUND_SIZE = 64


def variables_for(shape: Shape) -> tuple[Loops, Coordinates]:
    """Return a variable for each axis, and the coordinates that they make."""
    variables = [Variable(size) for size in shape]
    return variables, tuple(map(Index.of, variables))


def arrange(formulas: Sequence[Formula], loops: Sequence[Variable]) -> Loops:
    """Split loops where that removes a division, and put the longest strides outermost."""
    result = [variable for variable in loops if variable.size != 1]
    while found := _find_split(formulas, result):
        variable, factor = found
        outer, inner = Variable(variable.size // factor), Variable(factor)
        at = result.index(variable)
        result[at : at + 1] = outer, inner
        for formula in formulas:
            formula.substitute({variable: Index.of(outer) * factor + Index.of(inner)})
    return by_stride(result, [position for formula in formulas for position in formula.positions])


def merge(formula: Formula, loops: Sequence[Variable]) -> Loops:
    """Join neighbouring loops that every position steps through as if they were one."""
    result: Loops = []
    for inner in loops:
        outer = result[-1] if result else None
        parts = (part for position in formula.positions for part in position.index.parts())
        if outer and all(p.factor_of(outer) == p.factor_of(inner) * inner.size for p in parts):
            joined = result[-1] = Variable(outer.size * inner.size)
            whole = Index.of(joined)
            for position in formula.positions:
                position.index = position.index.substitute({outer: ZERO, inner: whole})
            formula.substitute({outer: whole // inner.size, inner: whole % inner.size})
        else:
            result.append(inner)
    return result


def vector_cost(formula: Formula, variable: Variable, lanes: int) -> float:
    """Estimate the relative time of a formula whose vectors lie along `variable`."""
    draft, addresses = formula.draft, [p for p in formula.positions if p.node is not None]
    scattered = [
        p.node
        for p in addresses
        if p.index.stride_along(variable) not in (0, 1)
        or (not draft.target.is_gpu and formula.jumps_along(p.index, variable))
    ]
    cost = 2 + len(addresses) + (_SCATTERED_COST - 1) * len(scattered)
    if draft.target.outlines:
        # Loads may come from patches, but stores go one by one.
        cost += _SCATTERED_COST * sum(node in draft.stored for node in scattered)
    return cost * round_up(variable.size, lanes) / variable.size


def lanes_for(formula: Formula, variable: Variable, widest: int = 0) -> int:
    """Return the vector width to use along a loop. On a GPU it is at most `widest`, if given."""
    draft, target = formula.draft, formula.draft.target
    if formula.magnitude > _MOST_FOR_VECTORS:
        return 1
    if not target.is_gpu:
        return target.lanes
    if draft.anchor and draft.anchor.op is Op.REDUCE:
        # Lanes decide how it rounds, so a replay must choose alike.
        if draft.is_small and (draft.anchor.size == 1 or variable.size % _ROUND_SIZE):
            return 1
    elif draft.is_generic and (not widest or variable.size % _ROUND_SIZE):
        return 1
    # A GPU's neighbouring work items already share memory transactions; only whole vectors help.
    strides = [p.index.stride_along(variable) for p in formula.positions if p.node is not None]
    scattered = sum(stride not in (0, 1) for stride in strides)
    if 2 * scattered > len(strides) or variable.size % target.lanes:
        return 1
    reads = buffers_read(formula, variable)
    if not widest and any(node.dtype.is_half for node in reads):
        # Four halves are too few bytes to keep the memory busy.
        heaviest = max(reads, key=lambda node: node.size * node.dtype.itemsize)
        widest = target.lanes << heaviest.dtype.is_half
    widest = widest or target.lanes
    return widest if variable.size % widest == 0 else target.lanes


def bytes_read(formula: Formula, lanes: Lanes | None) -> int:
    """Return how much a work item loads for one vector."""
    reads = buffers_read(formula, lanes.variable) if lanes else []
    return max(sum(node.dtype.itemsize for node in reads), 4) * (lanes.width if lanes else 1)


def buffers_read(formula: Formula, variable: Variable) -> list[Node]:
    """Return the node of each load that moves along a loop."""
    changing = (x.node for x in formula.positions if x.index.stride_along(variable) != 0)
    return [node for node in changing if node and node not in formula.draft.members]


def place_outputs(formula: Formula, loops: Sequence[Variable]) -> None:
    """Lay out the outputs that have no layout yet in the order that the loops write them."""

    def depth(coordinate: Index) -> tuple[int, float]:
        present = coordinate.variables()
        innermost = max((at for at, loop in enumerate(loops) if loop in present), default=-1)
        return innermost, coordinate.mean_stride(loops[innermost]) if present else 0

    for output in formula.outputs:
        if output.position is None:
            depths = [depth(coordinate) for coordinate in output.coordinates]
            formula.place(output, tuple(sorted(range(len(depths)), key=depths.__getitem__)))


def axes_to_be_written(formula: Formula) -> list[Position]:
    """Return the coordinates of the outputs that have no layout yet, to vote like addresses."""
    unplaced = (output for output in formula.outputs if output.position is None)
    return [Position(axis, output.node) for output in unplaced for axis in output.coordinates]


def _find_split(formulas: Sequence[Formula], loops: Loops) -> tuple[Variable, int] | None:
    parts = (part for f in formulas for position in f.positions for part in position.index.parts())
    for division in (atom for part in parts for atom, _ in part.terms):
        if isinstance(division, Division):
            for variable, factor in division.dividend.terms:
                period = division.divisor // gcd(division.divisor, factor)
                if not isinstance(variable, Variable) or variable not in loops:
                    continue
                if 1 < period < variable.size and variable.size % period == 0:
                    return variable, period
    return None


def by_stride(loops: Loops, addresses: Sequence[Position]) -> Loops:
    """Sort by insertion, letting the addresses vote by the size of their buffers."""
    voters = [
        (
            {variable: position.index.mean_stride(variable) for variable in loops},
            position.node.size,
        )
        for position in addresses
        if position.node is not None
    ]

    def outside_votes(variable: Variable, other: Variable) -> int:
        return sum(
            weight * ((strides[variable] > strides[other]) - (strides[variable] < strides[other]))
            for strides, weight in voters
            if strides[variable] and strides[other]
        )

    result: Loops = []
    for variable in loops:
        at = len(result)
        for earlier in reversed(range(len(result))):
            votes = outside_votes(variable, result[earlier])
            if votes < 0:
                break
            if votes > 0:
                at = earlier
        result.insert(at, variable)
    return result

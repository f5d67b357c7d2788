"""Splitting a sweep's loops, so that a GPU's neighbouring work items share what they load."""

from __future__ import annotations

from cldiff.compiler.formula import Formula, extent
from cldiff.compiler.loops import Loops
from cldiff.graph.index import Index, Variable
from cldiff.graph.symbolic import gcd

_PATCH = 16
_ROWS_FOR_AN_ITEM, _LEAST_FOR_ROWS = 4, 1 << 21


def in_patches(formula: Formula, loops: Loops) -> Loops:
    """Have a GPU's groups take patches, where some buffer is contiguous along an outer loop."""
    addresses = [position.index for position in formula.positions if position.node]
    crossing = [x for x in addresses if x.stride_along(loops[-1]) not in (0, 1)]
    others = (x for x in loops[:-1] if any(index.stride_along(x) == 1 for index in crossing))
    if (other := next(others, None)) is None:
        return loops
    # A short innermost loop stays whole, and the one before it is split.
    at = len(loops) - 1 - (loops[-1].size < _PATCH)
    if loops[at] is other or loops[at].size % _PATCH:
        return loops
    is_innermost = loops[at] is loops[-1]
    high, low = _split_within(formula, other, 4 * _PATCH if is_innermost else _PATCH // 2)
    outer, inner = _split_within(formula, loops[at], _PATCH if is_innermost else _PATCH // 2)
    return [*(high if x is other else x for x in loops[:at]), outer, low, inner, *loops[at + 1 :]]


def with_rows_apart(formula: Formula, loops: Loops) -> tuple[Loops, Variable | None]:
    """Take out a few rows for each of a GPU's work items, if they share several loads."""
    if len(loops) < 2:
        return loops, None
    *outer, rows, columns = loops
    addresses = (position.index for position in formula.positions if position.node)
    shared = sum(x.stride_along(rows) == 0 and x.stride_along(columns) == 1 for x in addresses)
    if shared < 2 or extent(loops) < _LEAST_FOR_ROWS or rows.size % _ROWS_FOR_AN_ITEM:
        return loops, None
    high, low = _split(formula, rows, _ROWS_FOR_AN_ITEM)
    return [*outer, high, columns], low


def _split_within(formula: Formula, variable: Variable, most: int) -> tuple[Variable, Variable]:
    factor = variable.size if variable.size <= most else gcd(variable.size, most)
    return _split(formula, variable, factor)


def _split(formula: Formula, variable: Variable, factor: int) -> tuple[Variable, Variable]:
    outer, inner = Variable(variable.size // factor), Variable(factor)
    formula.substitute({variable: Index.of(outer) * factor + Index.of(inner)})
    return outer, inner

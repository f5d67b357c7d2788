"""A processor's contraction with few rows, such as a convolution to a few channels.

The sums of all the rows fit in registers, so each vector of the right operand is used once. It is
then cheaper to read it on the spot than to pack it.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from cldiff.builder.routine import Array, Routine
from cldiff.builder.terms import Term, fma, literal
from cldiff.compiler.formula import Draft
from cldiff.compiler.loops import Loops
from cldiff.compiler.point import Lanes, Point
from cldiff.compiler.target import Target
from cldiff.compiler.templates.contraction import Product
from cldiff.compiler.templates.cpu.blocking import LANES, MOST_DEPTH
from cldiff.compiler.templates.iteration import Bound, Share, Space
from cldiff.graph.index import Index, flatten

# Each work item copies the left operands of the whole batch, which fewer columns would not repay.
_LEAST_COLUMNS_IN_A_BATCH = 4096


def has_few_rows(target: Target, product: Product) -> bool:
    """Whether a contraction slides a few filters along the lines of an image."""
    right, (batch, rows, columns, depth) = product.right, product.extents
    if len(right.across) < 2 or product.parts > 1:
        return False
    line, places = right.across[-1], (x.index for x in right.formula.positions if x.node)
    return (
        all(index.stride_along(line) == 1 for index in places)
        and rows <= (8 if target.native_lanes >= LANES else 6)
        and depth <= MOST_DEPTH
        and batch * rows * depth * product.dtype.itemsize <= target.local_bytes
        and (batch == 1 or columns >= _LEAST_COLUMNS_IN_A_BATCH)
        and product.result.along[-1].size % line.size == 0
    )


def contract_few_rows(draft: Draft, product: Product) -> int:
    """Write a contraction in which each step computes all the rows for one vector of columns."""
    routine, right = draft.routine, product.right
    factors = _packed_left(draft, product)
    space = Space(routine, [*right.batch, *right.across], LANES)
    share = Share(draft, space, product.extents.rows * product.extents.depth)
    with share.each() as bound:
        _finish(draft, product, bound, _multiply(draft, product, bound, factors))
    return share.groups


def _packed_left(draft: Draft, product: Product) -> Array:
    """Copy the left operand, with the rows of each step side by side."""
    routine, left = draft.routine, product.left
    block = routine.local(product.dtype, draft.target.local_bytes // product.dtype.itemsize)
    loops = [*left.batch, *left.along, *left.across]
    with _nested(routine, loops) as bound:
        routine.store(block, _position(draft, loops, bound), Point(draft, bound).value(left.term))
    return block


def _multiply(draft: Draft, product: Product, bound: Bound, factors: Array) -> Array:
    """Return a vector of sums for each row, one after another."""
    routine, right, rows = draft.routine, product.right, int(product.extents.rows)
    totals = [routine.variable(literal(0, product.dtype).spread(LANES)) for _ in range(rows)]
    with _nested(routine, right.along) as steps:
        point = Point(draft, bound | steps, Lanes(right.across[-1], LANES))
        vector = routine.let(point.value(right.term).spread(LANES))
        first = _position(draft, [*right.batch, *right.along], bound | steps) * rows
        for row, total in enumerate(totals):
            routine.assign(total, fma(factors.load(first + row), vector, total))
    sums = routine.private(product.dtype, rows * LANES)
    for row, total in enumerate(totals):
        routine.store(sums, row * LANES, total)
    return sums


def _finish(draft: Draft, product: Product, bound: Bound, sums: Array) -> None:
    """Compute the group's members from the sums, and store them."""
    routine, right, result = draft.routine, product.right, product.result
    line, place = right.across[-1], {product.part: routine.index(0)}
    for own, others in ((result.batch, right.batch), (result.along, right.across)):
        place |= Space(routine, own).coordinates(_position(draft, others, bound))
    lanes = Lanes(result.along[-1], LANES, False, routine.size(line.size) - bound[line])
    with _nested(routine, result.across) as row:
        known = {result.term: sums.load(_position(draft, result.across, row) * LANES, LANES)}
        point = Point(draft, place | row, lanes, known)
        for output in result.formula.outputs:
            point.write(output)


@contextmanager
def _nested(routine: Routine, loops: Loops) -> Iterator[Bound]:
    with ExitStack() as stack:
        yield {x: stack.enter_context(routine.loop(0, routine.size(x.size))) for x in loops}


def _position(draft: Draft, loops: Loops, bound: Bound) -> Term:
    """Return how many points of some loops come before the bound one."""
    return Point(draft, bound).address(flatten([*map(Index.of, loops)], [x.size for x in loops]))

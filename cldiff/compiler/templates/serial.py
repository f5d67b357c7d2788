"""The primitives in which each work item steps along an axis: scan, merge and scatter."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cldiff.builder.routine import Routine
from cldiff.builder.terms import Term, apply, literal, maximum, minimum, raw, select
from cldiff.compiler import loops, tuning
from cldiff.compiler.formula import Draft, Formula, address, row_major
from cldiff.compiler.point import Lanes, Point
from cldiff.compiler.templates.iteration import Share, Space
from cldiff.dtypes import uint32
from cldiff.graph.index import ZERO, Index, Variable
from cldiff.graph.node import identity_of

_WORD = 32


def scan(draft: Draft) -> int:
    """Write running results along one axis."""
    node, routine, formula = draft.members[0], draft.routine, Formula(draft)
    op, (axis,), _ = node.arg
    variables, point = loops.variables_for(node.shape)
    along = variables.pop(axis)
    formula.define(node, point, formula.value(node.inputs[0], point))
    (output,) = formula.outputs
    kept = loops.merge(formula, loops.arrange([formula], variables))
    if output.position is None:
        formula.place(output, row_major(node))
    assert output.position is not None
    share = Share(draft, Space(routine, kept), along.size)
    with share.each() as bound:
        total = routine.variable(literal(identity_of(op, node.dtype), node.dtype))
        with routine.loop(0, routine.size(along.size)) as step:
            here = Point(draft, bound | {along: step})
            routine.assign(total, apply(op, total, here.value(output.term)))
            here.store(output.position, total)
    return share.groups


def merge(draft: Draft) -> int:
    """Merge pairs of ascending runs, shaped (pairs, 2, length), keeping the first of each result.

    A work item finds where its piece of the result starts by bisection, and goes on from there.
    """
    node, routine, formula = draft.members[0], draft.routine, Formula(draft)
    (source,), (pairs, kept) = node.inputs, node.shape
    piece_length = tuning.merge_piece(draft.target)
    pair, piece = Variable(pairs), Variable(-(-kept // piece_length))
    read_at, write_at = Variable(source.shape[2]), Variable(kept)
    runs = [formula.value(source, (Index.of(pair), ZERO + n, Index.of(read_at))) for n in (0, 1)]
    draft.layouts[node] = row_major(node)
    written = address(node, (Index.of(pair), Index.of(write_at)), row_major(node))
    destination = formula.position(written, node)
    share = Share(draft, Space(routine, [pair, piece]), 4 * min(piece_length, kept))
    with share.each() as bound:
        length, start = routine.size(read_at.size), bound[piece] * piece_length

        def element(run: int, position: Term) -> Term:
            clamped = minimum(position, length - 1)
            return Point(draft, bound | {read_at: clamped}).value(runs[run])

        left = routine.variable(maximum(start - length, 0))
        limit = routine.variable(minimum(start, length))
        with routine.repeat_while(lambda: left < limit):
            middle = routine.let(left + ((limit - left) >> 1))
            comes_first = routine.let(element(0, middle) <= element(1, start - 1 - middle))
            routine.assign(left, select(comes_first, middle + 1, left))
            routine.assign(limit, select(comes_first, limit, middle))
        with routine.loop(start, minimum(start + piece_length, routine.size(kept))) as step:
            taken = routine.read(left)
            first, second = element(0, taken), element(1, step - taken)
            from_left = (step - taken >= length) | ((taken < length) & (first <= second))
            here = Point(draft, bound | {write_at: step})
            here.store(destination, select(from_left, first, second))
            routine.assign(left, taken + from_left.cast(taken.dtype))
    return share.groups


def scatter(draft: Draft) -> int:
    """Write into the buffer of the first input, which becomes the result's.

    Unless positions are unique, each element belongs to one work item, which applies all writes to
    it in order. So there are no atomics, and every run gives the same bits.
    """
    node, routine, formula = draft.members[0], draft.routine, Formula(draft)
    _, positions, source = node.inputs
    axis, add, unique, op = node.arg
    variables, point = loops.variables_for(source.shape)
    along, row = variables.pop(axis), Variable(node.shape[axis])
    chosen, value = formula.value(positions, point), formula.value(source, point)
    draft.layouts[node] = row_major(node)
    moved = (*point[:axis], Index.of(row), *point[axis + 1 :])
    destination = formula.position(address(node, moved, row_major(node)), node)
    kept = loops.merge(formula, loops.arrange([formula], variables))
    lanes = None
    if kept and not formula.depends_on(chosen, kept[-1]):
        lanes = Lanes(kept[-1], loops.lanes_for(formula, kept[-1]))
    count = lanes.width if lanes else 1
    columns = Space(routine, kept, count).steps
    owners = 0 if unique else tuning.scatter_owners(draft.target, columns, row.size, along.size)
    owner = along if unique else Variable(owners)
    share = Share(draft, Space(routine, [owner, *kept], count), 4 if unique else 4 * along.size)

    def row_at(point: Point) -> Term:
        return point.value(chosen).cast(routine.index_dtype)

    def write(point: Point) -> None:
        point.bind(row, routine.let(row_at(point)))
        update = point.value(value)
        point.store(destination, apply(op, point.load(destination), update) if add else update)

    with share.each() as bound:
        if unique:
            here = Point(draft, bound, lanes)
            with routine.when(row_at(here) >= 0):
                write(here)
        else:
            rows_owned = routine.size(-(-row.size // owner.size))
            low = routine.let(bound[owner] * rows_owned)

            def is_owned(step: Term) -> Term:
                found = row_at(Point(draft, bound | {along: step}, lanes))
                return (found >= low) & (found < low + rows_owned)

            with _where(routine, along.size, is_owned) as step:
                write(Point(draft, bound | {along: step}, lanes))
    return share.groups


@contextmanager
def _where(routine: Routine, count: int, holds: Callable[[Term], Term]) -> Iterator[Term]:
    """Visit, in order, the steps at which a condition holds.

    It is tested for a word's worth of steps at once, so that their loads need not wait in turn.
    """
    size = routine.size(count)
    with routine.loop(0, size, _WORD) as first:
        marks = routine.variable(literal(0, uint32))
        with routine.loop(0, _WORD, unroll=_WORD // 2) as bit:
            step = first + bit
            marked = (step < size) & holds(minimum(step, size - 1))
            routine.assign(marks, (marks << 1) | marked.cast(uint32))
        with routine.repeat_while(lambda: marks.differs(0)):
            skipped = routine.let(raw("clz({0})", marks.type, marks))
            routine.assign(marks, marks ^ (literal(1 << _WORD - 1, uint32) >> skipped))
            yield routine.let(first + skipped.cast(routine.index_dtype))

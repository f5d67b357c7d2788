"""What both loop templates share: a work group's part of the history, and the body at a point."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from cldiff.builder.ops import Op
from cldiff.builder.terms import Term, Type, maximum, minimum, raw, select
from cldiff.compiler.formula import Draft, Formula, row_major
from cldiff.compiler.loop_layout import divide
from cldiff.compiler.point import Lanes, Point
from cldiff.graph.index import Index, Variable
from cldiff.graph.loop import LoopSizes
from cldiff.graph.node import Node


class Moment(NamedTuple):
    """A step, and where in the history its previous states and its own begin."""

    step: Term
    before: Term
    after: Term


class Loop:
    """A work group's rows and columns. States pass from step to step through the history."""

    def __init__(self, draft: Draft) -> None:
        node = draft.members[0]
        self.draft, self.routine, self.dtype = draft, draft.routine, node.dtype
        self.sizes = sizes = LoopSizes.of(node)
        self.division = divide(draft.target, sizes, node.dtype)
        self._looping = node.arg
        draft.layouts[node] = row_major(node)
        packed = node.inputs[0]
        while packed not in draft.layouts:
            packed = packed.inputs[0]
        self.weights, self.history = draft.array(packed), draft.array(node)
        self._pitch = node.shape[2] * sizes.width
        self.axes = (Variable(sizes.steps), Variable(sizes.rows), Variable(node.arg.width))
        self._define(node)

        routine, shares = self.routine, -(-sizes.width // self.division.columns)
        self.groups = self.division.groups(sizes)
        # Turn 0 copies the initial states, and each later one is a step. A launch takes all of
        # them, or the one that is its offset.
        self._turn = routine.let(raw("get_global_offset(0)", Type(routine.index_dtype)))
        self.is_first_launch = self._turn.equals(0)
        self.pitch = routine.let(routine.size(self._pitch))
        self.width = routine.let(routine.size(sizes.width))
        self.rows = self._share(
            routine.group / routine.size(shares), self.division.rows, sizes.rows
        )
        self.columns = self._share(
            routine.group % routine.size(shares), self.division.columns, sizes.width
        )

    def _define(self, node: Node) -> None:
        """Make the terms of the initial states, and of the body over stand-ins for its operands."""
        looping, (step, row, column) = node.arg, map(Index.of, self.axes)
        count = len(looping.sequences)
        self.reading, starting, computing = (Formula(self.draft) for _ in range(3))

        def pieces(formula: Formula, bundles: Sequence[Node], *at: Index) -> list[Term]:
            starts = ((x, start) for x in bundles for start in range(0, x.shape[-1], looping.width))
            return [formula.value(x, (*at, column + start)) for x, start in starts]

        self._initial = pieces(starting, node.inputs[1 + count :], row)
        self._product = [Term(Op.LOOP, Type(self.dtype)) for _ in range(looping.product)]
        self._before = [Term(Op.LOOP, Type(self.dtype)) for _ in self._initial]
        read = pieces(self.reading, node.inputs[1 : 1 + count], step, row)
        body = looping.body
        nodes = [
            Node(op, (), shape, dtype, arg) for op, shape, dtype, arg in body.structure.entries
        ]
        for entry, inputs in zip(nodes, body.structure.inputs(), strict=True):
            entry.inputs = tuple(nodes[at] for at in inputs)
        for at, term in zip(body.arguments, (*self._product, *read, *self._before), strict=True):
            if at is not None:
                computing.members[nodes[at]] = term
        self._after = [computing.value(nodes[at], ()) for at in body.results]

    def _share(self, number: Term, length: int, total: int) -> tuple[Term, Term]:
        routine = self.routine
        start = routine.let(number * routine.size(length))
        return start, routine.let(minimum(start + routine.size(length), routine.size(total)))

    @contextmanager
    def steps(self) -> Iterator[Moment]:
        """Visit the steps. Their direction is only a size, so both share a kernel."""
        routine, steps, reverse = self.routine, self.sizes.steps, self._looping.reverse
        slot, pace = self._pitch * self.sizes.rows, -1 if reverse else 1
        turns = routine.size((steps + 1) // self.division.launches(self.sizes))
        with routine.loop(maximum(self._turn - 1, 0), self._turn + turns - 1, unroll=1) as count:
            step = routine.let(routine.size((steps - 1) * reverse) + count * routine.size(pace))
            before = routine.let(step * routine.size(slot) + routine.size(slot * reverse))
            yield Moment(step, before, routine.let(before + routine.size(slot * pace)))

    def start(self, row: Term, column: Term, lanes: int) -> None:
        """Copy the initial states at a point into the history."""
        first = self._pitch * self.sizes.rows * self.sizes.steps * self._looping.reverse
        point = self.point(self.routine.index(0), row, column, lanes, {})
        self._write(point, self._initial, self.routine.size(first), row, column)

    def advance(self, moment: Moment, row: Term, column: Term, product: Sequence[Term]) -> None:
        """Compute the next states at a point, given each piece of the product there."""
        lanes, first = product[0].lanes, moment.before + row * self.pitch + column
        known = dict(zip(self._product, product, strict=True))
        for piece, term in enumerate(self._before):
            known[term] = self.history.load(first + self.width * piece, lanes)
        point = self.point(moment.step, row, column, lanes, known)
        self._write(point, self._after, moment.after, row, column)

    def point(
        self, step: Term, row: Term, column: Term, lanes: int, known: dict[Term, Term]
    ) -> Point:
        """Return the point of an element or a vector. One in the padding reads the last column."""
        if lanes == 1:
            column = minimum(column, self.routine.size(self._looping.width - 1))
        bound = dict(zip(self.axes, (step, row, column), strict=True))
        return Point(self.draft, bound, Lanes(self.axes[2], lanes), known)

    def _write(
        self, point: Point, terms: Sequence[Term], slot: Term, row: Term, column: Term
    ) -> None:
        routine = self.routine
        inside = point.valid if point.lanes else column < routine.size(self._looping.width)
        values = [routine.let(select(inside, point.value(x), 0).spread(point.count)) for x in terms]
        first = slot + row * self.pitch + column
        for piece, value in enumerate(values):
            routine.store(self.history, first + self.width * piece, value)

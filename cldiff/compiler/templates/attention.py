"""What both attention templates share: each array as a batch of matrices, and the masked scores."""

from __future__ import annotations

import math

from cldiff.builder.functions import rebuild
from cldiff.builder.ops import Op
from cldiff.builder.terms import Term, Type, minimum, select
from cldiff.compiler import loops
from cldiff.compiler.formula import Draft, Formula, Position, address, row_major
from cldiff.compiler.point import Lanes, Point
from cldiff.compiler.templates.iteration import Bound, Space
from cldiff.graph.attention import AttentionInputs, AttentionPart, AttentionSizes
from cldiff.graph.index import Index, Variable
from cldiff.graph.node import Node


class Matrices:
    """An input or a member, reached by a row and a column within this work group's matrix."""

    def __init__(self, owner: Attention, node: Node) -> None:
        self._draft, self._owner = owner.draft, owner
        self.rows, self.columns = map(Variable, node.shape[-2:])
        point = tuple(map(Index.of, (*owner.batch_loops, self.rows, self.columns)))
        self.formula = formula = Formula(owner.draft)
        self._position: Position | None = None
        if node in owner.draft.members:
            layout = owner.draft.layouts.setdefault(node, row_major(node))
            self._position = formula.position(address(node, point, layout), node)
        else:
            self.term = formula.value(node, point)

    def at(self, row: Term, column: Term, lanes: int = 1, *, down: bool = False) -> Point:
        """Return the point of an element, with lanes along its row or `down` its column."""
        bound = self._owner.batch | {self.rows: row, self.columns: column}
        return Point(self._draft, bound, Lanes(self.rows if down else self.columns, lanes))

    def read(self, row: Term, column: Term, lanes: int = 1, *, down: bool = False) -> Term:
        """Return elements from here on, with zeros past the end."""
        point = self.at(row, column, lanes, down=down)
        if not self._draft.target.is_gpu:
            point.prefetch(self.rows, lanes)
        value = point.load(self._position) if self._position else point.value(self.term)
        return select(point.valid, value.spread(lanes), 0)

    def read_anywhere(self, row: Term, column: Term, lanes: int, *, down: bool = False) -> Term:
        """Like `read`, from a place that may itself be past the end."""
        sizes = zip((self.rows.size, self.columns.size), (down, not down), strict=True)
        last_row, last_column = (
            self._draft.routine.size((size - 1) // lanes * lanes if has_lanes else size - 1)
            for size, has_lanes in sizes
        )
        value = self.read(minimum(row, last_row), minimum(column, last_column), lanes, down=down)
        return select((row <= last_row) & (column <= last_column), value, 0)

    def write(self, row: Term, column: Term, value: Term) -> None:
        """Store a member's elements along a row."""
        assert self._position is not None
        point = self.at(row, column, value.lanes)
        point.store(self._position, value.pick(0) if self.columns.size == 1 else value)


class Attention:
    """A group of attention nodes, which have the same inputs and are parts of one pass."""

    batch: Bound

    def __init__(self, draft: Draft) -> None:
        node = draft.members[0]
        self.draft, self.routine, self.dtype = draft, draft.routine, node.dtype.wide
        inputs = AttentionInputs.of(node)
        self.sizes = AttentionSizes.of(node)
        self.batch_loops = loops.variables_for(node.shape[:-2])[0]
        self.query, self.key, self.value = (Matrices(self, x) for x in inputs[:3])
        self.bias = Matrices(self, inputs.bias) if inputs.bias else None
        self.scale = Point(draft, {}).value(Formula(draft).value(inputs.scale, ()))
        if inputs.grad and inputs.expected and inputs.statistics:
            self.grad, self.expected = Matrices(self, inputs.grad), Matrices(self, inputs.expected)
            self.statistics = Matrices(self, inputs.statistics)
        self.parts: dict[AttentionPart, Matrices] = {
            member.arg.part: Matrices(self, member) for member in draft.members
        }

    def choose_matrix(self, number: Term) -> None:
        """Say which matrix of the batch this work group takes."""
        self.batch = Space(self.routine, self.batch_loops).coordinates(number)

    def own_block(self, rows: int, of_keys: bool, *, is_paired: bool = False) -> tuple[int, Term]:
        """Give a GPU's group a block of a matrix. Return the count of groups, and its first row."""
        routine, batch = self.routine, self.sizes.batch
        blocks = -(-(self.sizes.keys if of_keys else self.sizes.queries) // rows)
        number, matrix = routine.divide(routine.group, routine.size(batch))
        self.choose_matrix(matrix)
        # The longest walks start first, unless each would then share a unit with another.
        is_paired = is_paired and blocks * batch <= self.draft.target.compute_units
        number = number if of_keys or is_paired else routine.size(blocks - 1) - number
        return blocks * batch, routine.let(number * rows)

    def keys_seen_by(self, queries: Term) -> Term:
        """Return how many keys each of some queries attends to; none for those past the end."""
        keys = self.routine.size(self.sizes.keys)
        seen = minimum(queries + 1, keys) if self.sizes.is_causal else keys
        return self.routine.let(select(queries < self.routine.size(self.sizes.queries), seen, 0))

    def about_queries(self, first: Term, lanes: int) -> list[Term]:
        """Return the shifts, the normalisers and the expected flows of some queries."""
        rows = ((self.statistics, 0), (self.statistics, 1), (self.expected, 0))
        index, let = self.routine.index, self.routine.let
        return [let(source.read_anywhere(index(row), first, lanes)) for source, row in rows]

    def score(self, product: Term, visible: Term, bias: Term | None) -> Term:
        """Return the scores for the products of queries and keys."""
        scaled = product * self.scale
        return select(visible, scaled if bias is None else scaled + bias, -math.inf)

    def exp(self, x: Term) -> Term:
        """Return the exponential that every other kernel uses."""
        trusted = self.draft.target.trusted_functions
        return rebuild(Term(Op.EXP, Type(self.dtype)), [x], trust_driver=trusted)


def larger(largest: Term, score: Term) -> Term:
    """Return the running maximum. It may drop a NaN, which still reaches the sum."""
    return select(score > largest, score, largest)


def shift_for(largest: Term) -> Term:
    """Return what to subtract from scores, so that a row that is all masked gives zeros."""
    return select(largest.equals(-math.inf), 0, largest)


def normaliser_for(total: Term) -> Term:
    """Return what makes a row's exponentials sum to one."""
    return select(total.equals(0.0), 0, 1 / total)

"""What both contraction templates share: the formulas and loops of the operands and the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cldiff.builder.ops import Op
from cldiff.builder.terms import Term, Type
from cldiff.compiler import loops
from cldiff.compiler.extents import Extents, classify_axes
from cldiff.compiler.formula import Draft, Formula, extent
from cldiff.compiler.loops import Loops
from cldiff.graph import views
from cldiff.graph.index import ZERO, Index, Variable
from cldiff.graph.node import Node
from cldiff.graph.symbolic import largest

_SHORT_LOOP = 8


class Matrix(NamedTuple):
    """An operand or the result. Its loops are its own, merged as far as its memory allows.

    `across` runs over an operand's rows or columns and `along` over the depth. For the result,
    they run over the rows and the columns.
    """

    formula: Formula
    term: Term
    batch: Loops
    across: Loops
    along: Loops

    @property
    def scatters(self) -> bool:
        """Whether vectors along the `along` loops are written to places that lie apart."""
        places = (output.position for output in self.formula.outputs if output.position)
        return any(place.index.stride_along(self.along[-1]) != 1 for place in places)

    def prefers_along(self, lanes: int) -> bool:
        """Whether vectors are cheaper along the `along` loops than the `across` ones."""
        sides = (self.along[-1], self.across[-1])
        along, across = (loops.vector_cost(self.formula, side, lanes) for side in sides)
        return along <= across


class Product:
    """The two operands of a group's contraction, and the members computed from its result."""

    def __init__(self, draft: Draft) -> None:
        node = draft.anchor
        assert node is not None
        self.dtype = node.dtype
        self.parts: int = node.arg.parts
        self.part = Variable(self.parts)
        left, right = node.inputs
        axes = classify_axes(left.shape, right.shape, node.arg.axes)
        if axes.swapped:
            left, right = right, left
        variables, point = loops.variables_for(tuple(map(max, left.shape, right.shape)))
        formulas = [Formula(draft) for _ in range(3)]
        total = Term(Op.CONTRACT, Type(node.dtype))
        terms = [_operand(formulas[0], left, point), _operand(formulas[1], right, point)]
        self._define_members(formulas[2], node, point, total)

        def arranged(chosen: Sequence[int], *users: int) -> Loops:
            return loops.arrange([formulas[n] for n in users], [variables[axis] for axis in chosen])

        batch, depth = arranged(axes.batch, 0, 1, 2), arranged(axes.depth, 0, 1)
        rows, columns = arranged(axes.rows, 0, 2), arranged(axes.columns, 1, 2)
        if not draft.target.is_gpu and _is_better_turned(formulas[0], rows, columns):
            formulas[:2], terms, rows, columns = formulas[1::-1], terms[::-1], columns, rows
        if not draft.target.is_gpu and terms[0].op is not Op.LOAD:
            # The left operand will be packed, and more often than the right one: its order counts.
            depth, rows = (loops.by_stride(x, formulas[0].positions) for x in (depth, rows))
        if not draft.target.is_gpu:
            # No layout can reorder the parts of one axis, such as a flattened image's.
            addresses = [*formulas[1].positions, *formulas[2].positions]
            columns = loops.by_stride(columns, addresses + loops.axes_to_be_written(formulas[2]))
        # Vectors run along the innermost column loop, so a strided convolution's phases go outside.
        columns.sort(key=lambda loop: loop.size >= _SHORT_LOOP)
        self.extents = Extents(*map(extent, (batch, rows, columns, depth)))
        draft.require_range(largest(*self.extents))
        loops.place_outputs(formulas[2], [self.part, *batch, *rows, *columns])
        self.left = _matrix(formulas[0], terms[0], batch, rows, depth)
        self.right = _matrix(formulas[1], terms[1], batch, columns, depth)
        self.result = _matrix(formulas[2], total, batch, rows, columns)

    def _define_members(
        self, formula: Formula, node: Node, point: views.Coordinates, total: Term
    ) -> None:
        at = tuple(ZERO if axis in node.arg.axes else x for axis, x in enumerate(point))
        at = (Index.of(self.part), *at) if self.parts > 1 else at
        formula.define(node, at, total)
        for member in formula.draft.members[1:]:
            formula.define(member, views.reshape(at, node.shape, member.shape))


def _is_better_turned(left: Formula, rows: Loops, columns: Loops) -> bool:
    """Whether a processor's vectors would be half empty along the columns, but full down rows."""
    lanes = left.draft.target.lanes
    if not left.positions or 2 * extent(columns) > lanes:
        return False
    inner = rows[-1]
    is_contiguous = all(x.index.stride_along(inner) == 1 for x in left.positions if x.node)
    # An image's lines may be short, since they are read in place.
    return is_contiguous and inner.size >= (2 * lanes if len(rows) == 1 else 3 * lanes // 4)


def _operand(formula: Formula, node: Node, point: views.Coordinates) -> Term:
    at = tuple(ZERO if size == 1 else x for x, size in zip(point, node.shape, strict=True))
    return formula.value(node, at)


def _matrix(formula: Formula, term: Term, *sides: Loops) -> Matrix:
    return Matrix(formula, term, *(loops.merge(formula, side) for side in sides))

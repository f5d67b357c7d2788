"""A group's nodes as scalar terms over loop variables, before the loops are chosen."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.builder.routine import Array, Routine
from cldiff.builder.terms import Term, Type, apply, literal, maximum, post_order, select
from cldiff.compiler.inlining import TRANSPARENT
from cldiff.compiler.target import Target
from cldiff.compiler.turning import Patches
from cldiff.graph import views
from cldiff.graph.index import NARROW_LIMIT, ZERO, Index, Variable, flatten
from cldiff.graph.node import Node
from cldiff.graph.symbolic import largest
from cldiff.graph.views import Coordinates
from cldiff.runtime.faults import REPORT_LENGTH

# A buffer's axes, outermost first.
Layout = tuple[int, ...]

# C leaves signed overflow undefined, and compilers make use of that. Tensors wrap around.
_OVERFLOWING = (Op.ADD, Op.SUB, Op.MUL, Op.NEG)
_UNSIGNED = {dtypes.int32: dtypes.uint32, dtypes.int64: dtypes.uint64}

FAULT_REPORT = Node(Op.BUFFER, (), (REPORT_LENGTH,), dtypes.int64)


class NeedsWideIndicesError(Exception):
    """The kernel must be written again with 64-bit indices."""


class IndexOverflowError(OverflowError):
    """Not even 64 bits hold a kernel's index arithmetic, so its views must be stored."""


def row_major(node: Node) -> Layout:
    """Return the layout of a contiguous array."""
    return tuple(range(len(node.shape)))


def address(node: Node, coordinates: Sequence[Index], layout: Layout) -> Index:
    """Return where an element lies in a node's buffer."""
    return flatten([coordinates[axis] for axis in layout], [node.shape[axis] for axis in layout])


@dataclass
class Draft:
    """One group's routine while a template writes it.

    `layouts` has an entry for each buffer that the group reads and each that it must write in a
    given order; the template adds the rest of `stored`.
    """

    target: Target
    routine: Routine
    anchor: Node | None
    members: Sequence[Node]
    cost: int
    stored: Sequence[Node]
    layouts: dict[Node, Layout]
    arguments: dict[Node, Array | Term] = field(default_factory=dict)
    # Pairs of an output and an input that may be the same buffer.
    overwritable: list[tuple[Node, Node]] = field(default_factory=list)
    patches: dict[Position, Patches] = field(default_factory=dict)

    @functools.cached_property
    def is_small(self) -> bool:
        """Whether the work is so short that its loops had better run alike at all sizes."""
        if not self.target.small_work:
            return False
        reduced = self.anchor.inputs if self.anchor and self.anchor.op is Op.REDUCE else ()
        sizes = (node.size for node in (*self.layouts, *self.members, *reduced))
        return largest(*sizes) <= self.target.small_work

    @property
    def is_generic(self) -> bool:
        """Whether one kernel for all sizes is better than a quicker one with the same bits."""
        return self.target.spares_builds and self.is_small

    def array(self, node: Node) -> Array:
        """Return the argument for a node's buffer."""
        if node not in self.arguments:
            writable = node in self.stored or node is FAULT_REPORT
            self.arguments[node] = self.routine.pointer(node.dtype, writable=writable)
        array = self.arguments[node]
        assert isinstance(array, Array)
        return array

    def scalar(self, node: Node) -> Term:
        """Return the argument for a SCALAR node, whatever its shape."""
        for known, term in self.arguments.items():
            if isinstance(term, Term) and known.arg == node.arg:
                return term
        term = self.arguments[node] = self.routine.scalar(node.dtype.wide)
        return term

    def require_range(self, magnitude: int) -> None:
        """Make sure that the routine's indices can hold this much."""
        if magnitude >= NARROW_LIMIT and self.routine.index_dtype is dtypes.int32:
            raise NeedsWideIndicesError
        if magnitude > dtypes.int64.highest:
            raise IndexOverflowError(f"a view's positions reach {magnitude:,}, beyond 64 bits")


class Position:
    """An index in a formula, which follows the loop variables as they are split and merged.

    With a `node`, it is an address in that node's buffer.
    """

    __slots__ = ("index", "node")

    def __init__(self, index: Index, node: Node | None = None) -> None:
        self.index = index
        self.node = node


class Leaf(NamedTuple):
    """The detail of an INDEX or LOAD term. The term's operands are the values of `unknowns`."""

    position: Position
    unknowns: tuple[Variable, ...]


@dataclass
class Output:
    """A value to store. Until its layout is chosen it has `coordinates` and no `position`."""

    node: Node
    term: Term
    coordinates: Sequence[Index]
    position: Position | None


class Formula:
    """Terms for nodes at symbolic coordinates."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.positions: list[Position] = []
        self.outputs: list[Output] = []
        self.members: dict[Node, Term] = {}
        self.magnitude = 0
        self._values: dict[tuple[Node, Coordinates], Term] = {}
        self._unknowns: dict[Variable, Term] = {}
        self._shifts: dict[Node, Index] = {}

    def define(self, node: Node, coordinates: Coordinates, term: Term | None = None) -> None:
        """Compute a member at this point, for later members and for its buffer if it has one."""
        term = self.members[node] = self._compute(node, coordinates) if term is None else term
        if node in self.draft.stored:
            output = Output(node, term, coordinates, None)
            self.outputs.append(output)
            if node in self.draft.layouts:
                self.place(output, self.draft.layouts[node])

    def place(self, output: Output, layout: Layout) -> None:
        """Fix an output's layout."""
        self.draft.layouts[output.node] = layout
        index = address(output.node, output.coordinates, layout)
        output.position = self.position(index, output.node)

    def position(self, index: Index, node: Node | None = None) -> Position:
        """Return a position that follows later changes of the variables."""
        self.magnitude = largest(self.magnitude, *(part.magnitude for part in index.parts()))
        self.draft.require_range(self.magnitude)
        self.positions.append(Position(index, node))
        return self.positions[-1]

    def substitute(self, replacements: Mapping[Variable, Index]) -> None:
        """Replace variables everywhere."""
        for position in self.positions:
            position.index = position.index.substitute(replacements)
        for output in self.outputs:
            if output.position is None:
                output.coordinates = [at.substitute(replacements) for at in output.coordinates]

    def value(self, node: Node, coordinates: Coordinates) -> Term:
        """Return the term for one element of a node."""
        key = (node, coordinates)
        if key in self._values:
            return self._values[key]
        paddings = []
        while node.op in TRANSPARENT:
            if node.op is not Op.BARRIER:
                coordinates, conditions = views.source_coordinates(
                    node, coordinates, self._shift(node)
                )
                if conditions:
                    paddings.append((self._holds(conditions), node.arg.padding))
            node = node.inputs[0]
        if node in self.members:
            term = self.members[node]
        elif (node, coordinates) in self._values:
            term = self._values[node, coordinates]
        else:
            term = self._values[node, coordinates] = self._compute(node, coordinates)
        for inside, padding in reversed(paddings):
            term = select(inside, term, literal(padding, node.dtype))
        self._values[key] = term
        return term

    @property
    def has_unknowns(self) -> bool:
        """Whether some position depends on a value that the kernel reads."""
        return bool(self._unknowns)

    def jumps_along(self, index: Index, variable: Variable) -> bool:
        """Whether an index holds a value that is read anew at each step along a loop."""
        read = (self._unknowns[x] for x in index.variables() if x in self._unknowns)
        return any(self.depends_on(term, variable) for term in read)

    def depends_on(self, root: Term, variable: Variable) -> bool:
        """Whether a term's value can change along a loop."""
        seen: set[Term] = set()
        for term in post_order(root, seen):
            seen.add(term)
            if isinstance(term.detail, Leaf) and variable in term.detail.position.index.variables():
                return True
        return False

    def terms_apart_from(self, variable: Variable) -> list[Term]:
        """Return the terms under the outputs that stay the same along a loop."""
        varies: dict[Term, bool] = {}
        for term in (term for x in self.outputs for term in post_order(x.term, varies)):
            index = term.detail.position.index if isinstance(term.detail, Leaf) else ZERO
            varies[term] = variable in index.variables() or any(map(varies.get, term.operands))
        return [term for term, does in varies.items() if not does]

    def unknown(self, term: Term, size: int) -> Index:
        """Return a coordinate in `range(size)` whose value is a term."""
        variable = Variable(size)
        self._unknowns[variable] = term.cast(self.draft.routine.index_dtype)
        return Index.of(variable)

    def _compute(self, node: Node, coordinates: Coordinates) -> Term:
        if node in self.draft.layouts and node not in self.draft.members:
            index = address(node, coordinates, self.draft.layouts[node])
            return self._leaf(Op.LOAD, index, node)
        match node.op:
            case Op.CONSTANT:
                return literal(node.arg, node.dtype)
            case Op.SIZE:
                return self.draft.routine.size(node.arg).cast(node.dtype)
            case Op.SCALAR:
                return self.draft.scalar(node).cast(node.dtype)
            case Op.CAST if node.dtype is node.inputs[0].dtype.wide and not node.inputs[0].inputs:
                # A number that meets a half tensor keeps float32's precision, as in PyTorch.
                if (number := node.inputs[0]).op is Op.CONSTANT:
                    return literal(number.arg, node.dtype)
                if number.op is Op.SCALAR:
                    return self.draft.scalar(number)
            case Op.IOTA:
                return self._leaf(Op.INDEX, coordinates[node.arg]).cast(node.dtype)
            case Op.GATHER:
                return self._gather(node, coordinates)
        operands = [self.value(operand, coordinates) for operand in node.inputs]
        match node.op:
            case Op.IDENTITY:
                return operands[0]
            case Op.CAST if self.draft.target.tensor_cores:
                # The card's own conversions take pairs, so they wait until there are lanes.
                return Term(Op.CAST, Type(node.dtype), operands)
            case Op.CAST:
                return operands[0].cast(node.dtype)
            case Op.SELECT:
                return select(*operands)
            case Op.BITCAST | Op.RANDOM | Op.REQUIRE | Op.RAW:
                return Term(node.op, Type(node.dtype), operands, node.arg)
        if node.op in _OVERFLOWING and (unsigned := _UNSIGNED.get(node.dtype)):
            return apply(node.op, *(x.bitcast(unsigned) for x in operands)).bitcast(node.dtype)
        return apply(node.op, *operands)

    def _gather(self, node: Node, coordinates: Coordinates) -> Term:
        source, positions = node.inputs
        chosen = self.value(positions, coordinates)
        moved = list(coordinates)
        moved[node.arg] = self.unknown(maximum(chosen, 0), source.shape[node.arg])
        return select(chosen >= 0, self.value(source, tuple(moved)), literal(0, node.dtype))

    def _shift(self, view: Node) -> Index:
        if len(view.inputs) == 1:
            return ZERO
        if view not in self._shifts:
            axis, _, step, _ = view.arg
            starts = view.inputs[0].shape[axis] - (view.shape[axis] - 1) * step
            self._shifts[view] = self.unknown(self.draft.scalar(view.inputs[1]), starts)
        return self._shifts[view]

    def _holds(self, conditions: Iterable[views.Condition]) -> Term:
        result = literal(True, dtypes.bool_)
        for index, size in conditions:
            if index.low < 0:
                result = result & (self._leaf(Op.INDEX, index) >= 0)
            if index.high >= size:
                result = result & (self._leaf(Op.INDEX, index - size) < 0)
        return result

    def _leaf(self, op: Op, index: Index, node: Node | None = None) -> Term:
        unknowns = tuple(variable for variable in index.variables() if variable in self._unknowns)
        dtype = node.dtype if node else self.draft.routine.index_dtype
        operands = [self._unknowns[variable] for variable in unknowns]
        return Term(op, Type(dtype), operands, Leaf(self.position(index, node), unknowns))


def extent(variables: Iterable[Variable]) -> int:
    """Return the number of points that some loops visit."""
    return math.prod(variable.size for variable in variables)

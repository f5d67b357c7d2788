"""A formula at one point of a template's loops: its terms become vectors, loads and stores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from cldiff import dtypes
from cldiff.builder import ptx, quotients, rounding
from cldiff.builder.functions import rebuild
from cldiff.builder.ops import Op
from cldiff.builder.routine import Array
from cldiff.builder.tails import store_first
from cldiff.builder.terms import Term, literal, maximum, minimum, post_order, ramp, select
from cldiff.compiler.formula import FAULT_REPORT, Draft, Formula, Output, Position
from cldiff.graph.index import ZERO, Atom, Division, Index, Variable
from cldiff.graph.node import Node
from cldiff.graph.symbolic import largest, smallest

Bindings = Mapping[Variable, Term]

_LEAST_STREAMED_BYTES = 24 << 20
_EXACT_QUOTIENTS = 1 << 23


def early_fetch(name: str) -> str:
    """Return the hint for a prefetch that would cost the interpreter more than it saves."""
    return f"__builtin_prefetch({name} + {{0}}, 0, 2);"


class Lanes(NamedTuple):
    """Vectors of `width` neighbours along a loop; if `aligned`, each starts at a multiple."""

    variable: Variable
    width: int
    aligned: bool = True
    # How many lanes are this work item's, if that can be fewer than the loop has left.
    owned: Term | None = None

    @property
    def overruns(self) -> bool:
        """Whether a vector can reach past the end of the loop."""
        return not self.aligned or self.variable.size % self.width != 0


class Point:
    """Evaluates terms with the loop variables bound. `known` gives the values of reductions.

    Lanes past the end of the loop hold arbitrary values, but no load leaves its buffer.
    """

    def __init__(
        self,
        draft: Draft,
        bindings: Bindings,
        lanes: Lanes | None = None,
        known: Mapping[Term, Term] | None = None,
    ) -> None:
        self.draft = draft
        self.routine = draft.routine
        self.lanes = lanes if lanes and lanes.width > 1 else None
        self.count = self.lanes.width if self.lanes else 1
        self._values = dict(known or {})
        self._atoms: dict[Atom, Term] = dict(bindings.items())
        self._indices: dict[Index, Term] = {}
        self._lane = Variable(self.count)
        self._by_lane: dict[Variable, Index] = {}
        self._remaining: Term | None = None
        self._ahead: tuple[Variable, int] | None = None
        if self.lanes:
            self._bind_lanes(self.lanes, bindings[self.lanes.variable])

    def _bind_lanes(self, lanes: Lanes, first: Term) -> None:
        variable, count, aligned, owned = lanes
        scale = count if aligned else 1
        # A loop shorter than one vector gets the same text as a long one, and so the same build.
        start = Variable(largest(-(-variable.size // scale), 2 if lanes.overruns else 1))
        self._by_lane = {variable: Index.of(start) * scale + Index.of(self._lane)}
        self._atoms[start] = first >> (scale.bit_length() - 1) if aligned else first
        self._atoms[self._lane] = ramp(count, self.routine.index_dtype)
        self._start = (start, scale, first)
        if lanes.overruns:
            left = self.routine.size(variable.size) - first
            self._remaining = left if owned is None else minimum(left, owned)

    @property
    def valid(self) -> Term:
        """Which lanes lie inside the loop."""
        if self._remaining is None:
            return literal(True, dtypes.bool_)
        return self._atoms[self._lane] < self._remaining

    def value(self, root: Term) -> Term:
        """Return a formula's term here: a vector, or a scalar if all lanes agree."""
        for term in post_order(root, self._values):
            self._values[term] = self._evaluate(term, [self._values[x] for x in term.operands])
        return self._values[root]

    def start_loads(self, roots: Iterable[Term]) -> None:
        """Issue some terms' loads now, since a compiler moves none above a branch."""
        seen = set(self._values)
        for term in (term for root in roots for term in post_order(root, seen)):
            seen.add(term)
            if term.op is Op.LOAD and not term.operands:
                self.routine.let(self.value(term))

    def write(self, output: Output) -> None:
        """Store an output's value."""
        assert output.position is not None
        self.store(output.position, self.value(output.term))

    def store(self, position: Position, value: Term) -> None:
        """Store the valid lanes of `value`."""
        assert position.node is not None
        routine, array = self.routine, self.draft.array(position.node)
        index, stride = self._locate(position)
        if stride == 0:
            routine.store(array, self.address(index), value)
            return
        value = routine.let(value.spread(self.count))
        if stride != 1:
            self._store_each(array, index, value)
            return
        first = index.substitute({self._lane: ZERO})
        if self._remaining is None:
            if self._streams(position.node) and first.is_multiple_of(self.count):
                routine.stream(array, self.address(first), value)
            else:
                routine.store(array, self.address(first), value, aligned=self._is_aligned(first))
            return
        start, target = routine.let(self.address(first)), self.draft.target
        with routine.when(self._remaining >= self.count):
            routine.store(array, start, value)
        with routine.otherwise():
            has_masks = target.outlines and target.native_lanes >= self.count
            store_first(routine, array, start, value, self._remaining, has_masks=has_masks)

    def load(self, position: Position) -> Term:
        """Load from a buffer. An address outside it gives some element inside it."""
        assert position.node is not None
        routine, array = self.routine, self.draft.array(position.node)
        length = position.node.size
        index, stride = self._locate(position)
        overruns = self._remaining is not None and stride != 0
        inside = index.low >= 0 and index.high < length and not overruns

        def clamp(at: Term, last: int = length - 1) -> Term:
            return at if inside else minimum(maximum(at, 0), routine.size(last))

        if stride == 0:
            return array.load(clamp(self.address(index)))
        first = index.substitute({self._lane: ZERO})
        if patches := self.draft.patches.get(position):
            return patches.load(self.address(first), self._start[2])
        if stride == 1 and self._ahead and (pace := position.index.stride_along(self._ahead[0])):
            distance = routine.size(smallest(pace * self._ahead[1], length))
            later = self.address(first) + distance
            if self.draft.target.takes_ptx:
                ptx.PREFETCH.hint(routine, routine.offset(array, later))
            else:
                routine.prefetch(array, later)
        # In this order, since each test of a size narrows the range of sizes that a plan serves.
        if (stride == 1 and not overruns) and (
            inside or (first.is_multiple_of(self.count) and length % self.count == 0)
        ):
            at = clamp(self.address(first), length - self.count)
            return array.load(at, self.count, aligned=self._is_aligned(first))
        starts_inside = position.index.low >= 0 and position.index.high < length
        may_overrun = stride == 1 and self.draft.target.reads_past_ends
        if may_overrun and (starts_inside or self._runs_along_a_row(position, length)):
            at = self.address(first) if starts_inside else clamp(self.address(first))
            # What lies past the end could be subnormal, which is slow.
            return select(self.valid, array.load(at, self.count), literal(0, array.dtype))
        if stride == 1 and not self.draft.target.is_gpu:
            return self._load_near_edge(array, self.address(first), length)
        if stride is not None and inside:
            return array.load_spaced(self.address(first), routine.size(stride), self.count)
        return array.gather(clamp(self.address(index)).spread(self.count))

    def prefetch(self, variable: Variable, steps: int) -> None:
        """Make the vector loads that follow ask the cache for what lies some steps along a loop."""
        if self.draft.target.clang_builtins or self.draft.target.takes_ptx:
            self._ahead = (variable, steps)

    def touch_lines(
        self, formula: Formula, lines: Variable, lanes: Variable, count: Term | int
    ) -> None:
        """Ask the cache for a formula's vectors along `lanes`, at `count` steps along `lines`."""
        for position in formula.positions:
            pace = position.index.stride_along(lines)
            contiguous = position.index.stride_along(lanes) == 1
            if pace and position.node and contiguous and self.draft.target.clang_builtins:
                name = self.draft.array(position.node).name
                first, stride = self.address(position.index), self.routine.size(pace)
                unroll = count if isinstance(count, int) else 1
                with self.routine.loop(0, count, unroll=unroll) as line:
                    self.routine.hint(early_fetch(name), first + line * stride)

    def learn(self, known: Mapping[Term, Term]) -> None:
        """Take the values of more reductions."""
        self._values.update(known)

    def bind(self, variable: Variable, value: Term) -> None:
        """Give a value to a variable that no loop runs over."""
        self._atoms[variable] = value

    def _evaluate(self, term: Term, operands: list[Term]) -> Term:
        if term.op in (Op.INDEX, Op.LOAD):
            position, unknowns = term.detail
            self._atoms.update(zip(unknowns, operands, strict=True))
            if term.op is Op.LOAD:
                return self.load(position)
            return self.address(position.index.substitute(self._by_lane))
        if term.op is Op.REQUIRE:
            self._report(term.detail, *operands)
            return operands[0]
        target = self.draft.target
        if target.folds_zeros and term.dtype.is_floating_point and term.is_literal(0):
            return rounding.hidden_zero(term)
        own = rounding if target.rounds_loosely else quotients if target.takes_ptx else None
        if own and term.op in (Op.DIV, Op.SQRT) and term.dtype is dtypes.float32:
            return own.quotient(*operands) if term.op is Op.DIV else own.root(*operands)
        if term.op is Op.CAST and target.tensor_cores:
            return ptx.cast(operands[0], term.dtype)
        trusted = target.trusted_functions
        return rebuild(term, operands, trust_driver=trusted) if operands else term

    def _locate(self, position: Position) -> tuple[Index, int | None]:
        """Return an address with its lane made explicit, and its stride between lanes."""
        index = position.index.substitute(self._by_lane) if self.lanes else position.index
        others = (variable for variable in index.variables() if variable is not self._lane)
        if any(self._atoms[variable].lanes > 1 for variable in others):
            return index, None
        return index, index.stride_along(self._lane)

    def _is_aligned(self, first: Index) -> bool:
        # On a processor, unaligned vectors cost nothing extra and misjudged alignment crashes.
        return self.draft.target.is_gpu and first.is_multiple_of(self.count)

    def address(self, index: Index) -> Term:
        """Return an index as a term. The constant is always there, so offsets share a build.

        Every index and dividend of a kernel passes here in its final form, and is proved to fit.
        """
        if index not in self._indices:
            self.draft.require_range(index.magnitude)
            total = self.routine.size(index.constant)
            # Scalars first, so that few of the additions are vector ones.
            pieces = [self._multiple(atom, factor) for atom, factor in index.terms]
            for piece in sorted(pieces, key=lambda piece: piece.lanes):
                total = total + piece
            self._indices[index] = total
        return self._indices[index]

    def _multiple(self, atom: Atom, factor: int) -> Term:
        if self.lanes and atom is self._start[0] and factor % self._start[1] == 0:
            value, factor = self._start[2], factor // self._start[1]
        else:
            value = self._atom(atom)
        return value if factor == 1 else value * self.routine.size(factor)

    def _atom(self, atom: Atom) -> Term:
        if atom not in self._atoms:
            assert not isinstance(atom, Variable), "a variable is not bound"
            # C rounds toward zero, so the dividend is first made non-negative.
            borrowed = max(-(atom.dividend.low // atom.divisor), 0)
            dividend = self.address(atom.dividend + borrowed * atom.divisor)
            self.draft.require_range(largest(atom.divisor, borrowed))
            divisor = self.routine.size(atom.divisor)
            quotient, remainder = self._divide(dividend, divisor, atom)
            if atom.is_remainder:
                self._atoms[atom] = remainder
            else:
                self._atoms[atom] = quotient - self.routine.size(borrowed) if borrowed else quotient
        return self._atoms[atom]

    def _divide(self, dividend: Term, divisor: Term, division: Division) -> tuple[Term, Term]:
        """A processor divides integers one lane at a time. Small ones are exact as floats."""
        target, reach = self.draft.target, 2 * (division.dividend.magnitude + division.divisor)
        is_slow = dividend.lanes > 1 and not target.is_gpu
        if not is_slow or target.rounds_loosely or reach >= _EXACT_QUOTIENTS:
            return dividend / divisor, dividend % divisor
        ratio = dividend.cast(dtypes.float32) / divisor.cast(dtypes.float32)
        quotient = ratio.cast(divisor.dtype)
        return quotient, dividend - quotient * divisor

    def _runs_along_a_row(self, position: Position, length: int) -> bool:
        """Whether the valid lanes lie either all inside a buffer or all outside it."""
        assert self.lanes is not None
        variable = self.lanes.variable
        start = position.index - Index.of(variable)
        return start.is_multiple_of(variable.size) and length % variable.size == 0

    def _load_near_edge(self, array: Array, first: Term, length: int) -> Term:
        routine = self.routine
        result = routine.variable(literal(0, array.dtype).spread(self.count))
        size = routine.size(length)
        with routine.when((first >= 0) & (first + self.count <= size)):
            routine.assign(result, array.load(first, self.count))
        with routine.otherwise():
            staging = routine.private(array.dtype, self.count)
            with routine.loop(0, self.count, unroll=1) as lane:
                at = minimum(maximum(first + lane, 0), size - 1)
                routine.store(staging, lane, array.load(at))
            routine.assign(result, staging.load(0, self.count))
        return result

    def _store_each(self, array: Array, index: Index, value: Term) -> None:
        routine = self.routine
        addresses = self.address(index)
        if self._remaining is None:
            routine.store(array, addresses.spread(self.count), value)
            return
        values, offsets = self._spill(value), self._spill(addresses)
        with routine.loop(0, minimum(self._remaining, self.count), unroll=1) as lane_index:
            routine.store(array, offsets.load(lane_index), values.load(lane_index))

    def _streams(self, node: Node) -> bool:
        """Whether whole lines of an output would leave the caches before anything read them."""
        draft, itemsize = self.draft, node.dtype.itemsize
        # Memory that is borrowed from other code may not be aligned.
        if not (draft.target.outlines and draft.target.reads_past_ends) or itemsize < 4:
            return False
        is_large = self.count == draft.target.lanes and node.size * itemsize > _LEAST_STREAMED_BYTES
        # An input as large may be the same buffer, whose lines are in the cache already.
        reads = (read for read in draft.layouts if read not in draft.stored)
        return is_large and all(read.size < node.size for read in reads)

    def _spill(self, value: Term) -> Array:
        staging = self.routine.private(value.dtype, self.count)
        self.routine.store(staging, 0, value.spread(self.count))
        return staging

    def _report(self, fault: int, holds: Term, value: Term, limit: Term) -> None:
        """Record the first lane, of any work item, in which a requirement fails."""
        routine, report = self.routine, self.draft.array(FAULT_REPORT)
        failures = self._spill(select(self.valid & ~holds, literal(1, dtypes.int32), 0))
        values, limits = self._spill(value), self._spill(limit)
        with routine.loop(0, self.count, unroll=1) as lane:
            with routine.when(failures.load(lane).differs(0)):
                with routine.when(report.claim(fault)):
                    routine.store(report, 2, values.load(lane).cast(dtypes.int64))
                    routine.store(report, 3, limits.load(lane).cast(dtypes.int64))

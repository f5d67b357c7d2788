"""Elementwise work and reductions: one pass over the kept loops, several over the reduced ones."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.builder.terms import Term, Type, apply, literal, minimum, post_order, select
from cldiff.compiler import loops, tuning
from cldiff.compiler.formula import Draft, Formula, Output
from cldiff.compiler.point import Lanes, Point
from cldiff.compiler.templates.gpu import patches
from cldiff.compiler.templates.gpu.teams import Team
from cldiff.compiler.templates.iteration import Bound, Share, Space
from cldiff.compiler.turning import keep_patches
from cldiff.graph import views
from cldiff.graph.index import ZERO, Index, Variable
from cldiff.graph.node import Node, identity_of
from cldiff.graph.symbolic import smallest

# Rounding errors grow with the length of a running sum, so long ones restart this often.
_STEPS_PER_BLOCK = 256
_LARGEST_UNROLLED_WINDOW = 9
# Unrolling keeps several loads in flight, but a costlier body would run out of registers.
_LIGHT_BODY, _BYTES_IN_FLIGHT = 32, 128
# A GPU's work item keeps its share of a row in registers if that is no more steps and bytes.
_MOST_HELD_STEPS, _MOST_HELD_BYTES = 4, 192
# Rows this long lie in few cache sets and many pages, so the next columns are fetched instead.
_LONG_ROW, _COLUMNS_AHEAD = 128, 32


def sweep(draft: Draft) -> int:
    """Write a group that has no anchor, or a reduction as its anchor."""
    return _Sweep(draft).write()


class _Sweep:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.routine = draft.routine
        self.formula = Formula(draft)
        self.parts = draft.anchor.arg.parts if draft.anchor else 1
        self.part = Variable(self.parts)
        self.reductions: list[Term] = []
        self.known: dict[Term, Term] = {}
        self.team = 1
        self.held: list[tuple[Point, Term]] = []
        self._choose_loops(*self._lower())

    def _lower(self) -> tuple[loops.Loops, loops.Loops]:
        """Define every member, and return the kept and the reduced loops."""
        anchor, formula = self.draft.anchor, self.formula
        domain = anchor.inputs[0] if anchor else self.draft.members[0]
        axes = anchor.arg.axes if anchor else ()
        self.size = domain.size
        variables, point = loops.variables_for(domain.shape)
        row = tuple(ZERO if axis in axes else at for axis, at in enumerate(point))
        row_shape = tuple(1 if axis in axes else size for axis, size in enumerate(domain.shape))
        for member in self.draft.members:
            if member.op is Op.REDUCE:
                source = member.inputs[0]
                body = formula.value(source, views.reshape(point, domain.shape, source.shape))
                self.reductions.append(Term(Op.REDUCE, Type(member.dtype), (body,), member.arg.op))
                part = (Index.of(self.part),) if self.parts > 1 else ()
                at = views.reshape(row, row_shape, member.shape[len(part) :])
                formula.define(member, part + at, self.reductions[-1])
            elif member.size == self.size:
                formula.define(member, views.reshape(point, domain.shape, member.shape))
            else:
                formula.define(member, views.reshape(row, row_shape, member.shape))
        kept = [variable for axis, variable in enumerate(variables) if axis not in axes]
        return kept, [variables[axis] for axis in axes]

    def _choose_loops(self, kept: loops.Loops, reduced: loops.Loops) -> None:
        formula, target = self.formula, self.draft.target
        kept, reduced = (loops.merge(formula, loops.arrange([formula], x)) for x in (kept, reduced))
        self.lanes: Lanes | None = None
        self.rows: Variable | None = None
        self.along_rows = False
        if kept or reduced:
            candidates = [*reversed(reduced), *reversed(kept)]
            lanes = 1 if self.draft.is_small else target.lanes
            costs = [loops.vector_cost(formula, loop, lanes) for loop in candidates]
            inner = candidates[costs.index(smallest(*costs))]
            self.along_rows = inner in reduced
            owner = reduced if self.along_rows else kept
            owner.append(owner.pop(owner.index(inner)))
            self.lanes = Lanes(inner, loops.lanes_for(formula, inner))
        # Memory follows the kept loops, except that vectors must be contiguous.
        order = [*kept, *reduced] if self.along_rows else [*kept[:-1], *reduced, *kept[-1:]]
        loops.place_outputs(formula, [self.part, *order])
        count = self.lanes.width if self.lanes else 1
        if target.is_gpu and self.lanes and not (self.along_rows or self.draft.is_generic):
            kept = patches.in_patches(formula, kept)
            self.lanes = Lanes(kept[-1], count)
            if not self.reductions and count > 1:
                kept, self.rows = patches.with_rows_apart(formula, kept)
        outer = [self.part, *kept] if self.parts > 1 else kept
        self.kept = Space(self.routine, outer, 1 if self.along_rows else count)
        self.reduced = Space(self.routine, reduced, count if self.along_rows else 1)
        self.steps_per_part = -(-self.reduced.steps // self.parts)
        self.draft.require_range(self.reduced.size)
        self.is_window = len(reduced) > 1 and self.reduced.size <= _LARGEST_UNROLLED_WINDOW

    def write(self) -> int:
        if self.reductions and self.draft.target.is_gpu:
            return self._write_for_teams()
        work = self.steps_per_part * (len(self.formula.positions) + 2)
        share = Share(self.draft, self.kept, work)
        if self.kept.lanes > 1 and not self.is_window:
            *outer, columns = self.kept.loops
            keep_patches(self.formula, [*outer, *self.reduced.loops, columns])
        with share.each() as bound:
            if self.reductions:
                self._reduce(bound, literal(True, dtypes.bool_))
            else:
                self._map(bound)
        return share.groups

    def _map(self, bound: Bound) -> None:
        outputs, rows = self.formula.outputs, self.rows
        places = [{rows: self.routine.index(x)} for x in range(rows.size)] if rows else [{}]
        first, *others = points = [Point(self.draft, bound | x, self.lanes) for x in places]
        shared = self.formula.terms_apart_from(rows) if rows else []
        for point in others:
            point.learn({term: first.value(term) for term in shared})
        for point in points if self.draft.target.is_gpu else ():
            point.start_loads([output.term for output in outputs])
        # All loads come before all stores, so an output may take the buffer of an input.
        for point, output in itertools.product(points, outputs):
            self.routine.let(point.value(output.term))
        for point, output in itertools.product(points, outputs):
            point.write(output)
        for output in outputs:
            self._allow_overwriting(output)

    def _allow_overwriting(self, output: Output) -> None:
        """Note the inputs that are read only where an output is written."""
        assert output.position is not None
        matches: dict[Node, bool] = {}
        for position in self.formula.positions:
            read = position.node
            if read is not None and read not in self.draft.stored:
                alike = read.dtype is output.node.dtype and read.size == output.node.size
                same = alike and position.index == output.position.index
                matches[read] = matches.get(read, True) and same
        self.draft.overwritable += [(output.node, read) for read, same in matches.items() if same]

    def _write_for_teams(self) -> int:
        """Let a team of work items share each point of the kept loops."""
        routine, kept, target = self.routine, self.kept, self.draft.target
        self.draft.require_range(kept.size)
        self.team = int(tuning.team_size(target, kept.steps, self.steps_per_part, self.along_rows))
        kinds = [reduction.dtype for reduction in self.reductions]
        team = Team(self.draft, self.team, self.along_rows, kept.lanes, kinds)
        self.member, self.across_team, teams = team.member, team.combined, team.count
        step, steps = routine.group * teams + team.number, routine.size(kept.steps)
        # Teams past the end must still meet the barriers, so they repeat the last point.
        bound = kept.coordinates(minimum(step, steps - 1) * kept.lanes)
        self._hold_row(bound)
        self._reduce(bound, routine.let(step < steps))
        return -(-kept.steps // teams)

    def _hold_row(self, bound: Bound) -> None:
        """Make a point for each of a member's steps along a short row, for all passes to share."""
        routine, reduced = self.routine, self.reduced
        if self.draft.is_generic:
            return
        if not self.along_rows or self.parts > 1 or reduced.steps > _MOST_HELD_STEPS * self.team:
            return
        count = -(-reduced.steps // self.team)
        if count * loops.bytes_read(self.formula, self.lanes) <= _MOST_HELD_BYTES:
            for number in range(count):
                step, inside = self.member + number * self.team, literal(True, dtypes.bool_)
                if number == count - 1 and reduced.steps % self.team:
                    last = routine.size(reduced.steps - 1)
                    step, inside = minimum(step, last), step <= last
                here = bound | reduced.coordinates(step * reduced.lanes)
                self.held.append((Point(self.draft, here, self.lanes), inside))

    def _reduce(self, bound: Bound, active: Term) -> None:
        """Pass over the reduced loops until all reductions and full-size outputs are done."""
        passes = _passes([output.term for output in self.formula.outputs])
        full = [output for output in self.formula.outputs if self._is_full(output)]
        needed = [term for term in self.reductions if term in passes]
        last = max([passes[term] - 1 for term in needed] + [passes[x.term] for x in full])
        for number in range(last + 1):
            reductions = [term for term in needed if passes[term] == number + 1]
            outputs = [output for output in full if passes[output.term] == number]
            self._pass(bound, reductions, outputs, active)
        # Spare teams, and lanes past a row's end, would read what others are writing.
        if not self.draft.target.is_gpu and self.lanes and not self.lanes.overruns:
            for output in outputs:
                self._allow_overwriting(output)
        with self.routine.when(active & self.member.equals(0) if self.team > 1 else active):
            point = Point(self.draft, bound, None if self.along_rows else self.lanes, self.known)
            for output in self.formula.outputs:
                if not self._is_full(output):
                    point.write(output)

    def _is_full(self, output: Output) -> bool:
        return output.node.op is not Op.REDUCE and output.node.size == self.size

    def _pass(
        self, bound: Bound, reductions: Sequence[Term], outputs: Sequence[Output], active: Term
    ) -> None:
        routine = self.routine
        totals = [self._accumulator(reduction) for reduction in reductions]
        with self._blocks(bound, reductions, totals) as (start, stop, accumulators):
            steps = (Point(self.draft, bound | x, self.lanes) for x in self._steps(start, stop))
            for point, inside in self.held or ((x, literal(True, dtypes.bool_)) for x in steps):
                point.learn(self.known)
                if not (self.along_rows or self.is_window or self.draft.target.is_gpu):
                    point.prefetch(*self._ahead())
                elif self.draft.target.takes_ptx and self._is_long_and_heavy():
                    point.prefetch(self.reduced.loops[-1], self.team * self.reduced.lanes)
                if self.draft.target.is_gpu:
                    bodies = [reduction.operands[0] for reduction in reductions]
                    point.start_loads([*bodies, *(output.term for output in outputs)])
                for reduction, accumulator in zip(reductions, accumulators, strict=True):
                    value = point.value(reduction.operands[0])
                    if self.along_rows:
                        value = select(point.valid & inside, value, _neutral(reduction))
                    routine.assign(accumulator, apply(reduction.detail, accumulator, value))
                for output in outputs:
                    routine.let(point.value(output.term))
                for output in outputs:
                    with routine.when(active & inside):
                        point.write(output)
        for reduction, total in zip(reductions, totals, strict=True):
            value = routine.read(total)
            while self.along_rows and value.lanes > 1:
                half = value.lanes // 2
                halves = value.pick(*range(half)), value.pick(*range(half, 2 * half))
                value = apply(reduction.detail, *halves)
            self.known[reduction] = routine.let(
                self.across_team(reduction.detail, value) if self.team > 1 else value
            )

    def _is_long_and_heavy(self) -> bool:
        if self.draft.is_generic or not self.along_rows or self.draft.cost <= _LIGHT_BODY:
            return False
        return self.steps_per_part > _MOST_HELD_STEPS * self.team

    def _ahead(self) -> tuple[Variable, int]:
        """Return how far a sum down columns prefetches, and along which loop."""
        rows, columns = self.reduced.loops[-1], self.kept.loops[-1]
        if columns.size >= _LONG_ROW:
            return columns, _COLUMNS_AHEAD
        return rows, tuning.steps_ahead(self.steps_per_part)

    def _accumulator(self, reduction: Term) -> Term:
        return self.routine.variable(
            _neutral(reduction).spread(self.lanes.width if self.lanes else 1)
        )

    @contextmanager
    def _blocks(
        self, bound: Bound, reductions: Sequence[Term], totals: Sequence[Term]
    ) -> Iterator[tuple[Term, Term, Sequence[Term]]]:
        """Yield each range of this part's positions, with the accumulators for it."""
        routine, reduced = self.routine, self.reduced
        start, stop = routine.index(0), routine.size(reduced.size)
        if self.parts > 1:
            span = routine.size(self.steps_per_part * reduced.lanes)
            start = bound[self.part] * span
            stop = minimum(start + span, stop)
        sums = any(r.detail is Op.ADD and r.dtype.is_floating_point for r in reductions)
        if not sums or self.steps_per_part <= _STEPS_PER_BLOCK * self.team:
            yield start, stop, totals
            return
        block = _STEPS_PER_BLOCK * self.team * reduced.lanes
        with routine.loop(start, stop, block) as first:
            accumulators = [self._accumulator(reduction) for reduction in reductions]
            yield first, minimum(first + block, stop), accumulators
            for reduction, total, subtotal in zip(reductions, totals, accumulators, strict=True):
                routine.assign(total, apply(reduction.detail, total, subtotal))

    def _steps(self, start: Term, stop: Term) -> Iterator[Bound]:
        """Yield the reduced loops' values inside a loop, or for each place of a small window."""
        reduced = self.reduced
        if self.is_window and self.team == self.parts == 1 and not self.along_rows:
            for place in itertools.product(*map(range, reduced.extents)):
                yield dict(zip(reduced.loops, map(self.routine.index, place), strict=True))
        elif self.draft.target.is_gpu:
            start = start + self.member * reduced.lanes
            unroll = 1
            is_light = self.draft.cost <= _LIGHT_BODY
            if is_light and self.draft.is_generic:
                unroll = 1 if self.along_rows else 4
            elif is_light and self.steps_per_part > 2 * self.team:
                fitting = _BYTES_IN_FLIGHT // loops.bytes_read(self.formula, self.lanes)
                unroll = next(count for count in (8, 4, 2, 1) if count <= max(fitting, 1))
            with reduced.stride(start, stop, self.team * reduced.lanes, unroll) as inner:
                yield inner
        else:
            with self.routine.when(start < stop), reduced.walk(start, stop, reduced.lanes) as step:
                yield step[0]


def _neutral(reduction: Term) -> Term:
    return literal(identity_of(reduction.detail, reduction.dtype), reduction.dtype)


def _passes(roots: Sequence[Term]) -> dict[Term, int]:
    """Count, for every term, the passes over the reduced loops that must come before it."""
    passes: dict[Term, int] = {}
    for root in roots:
        for term in post_order(root, passes):
            before = max((passes[operand] for operand in term.operands), default=0)
            passes[term] = before + (term.op is Op.REDUCE)
    return passes

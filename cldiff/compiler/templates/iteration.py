"""Ways to visit the points of some loops, within a work item and across a launch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cldiff.builder.routine import Routine
from cldiff.builder.terms import Term, minimum
from cldiff.compiler import tuning
from cldiff.compiler.formula import Draft
from cldiff.graph.index import Variable

Bound = dict[Variable, Term]


class Space:
    """Loops flattened to one range. The innermost is padded to a multiple of `lanes`."""

    def __init__(self, routine: Routine, loops: Sequence[Variable], lanes: int = 1) -> None:
        self.routine = routine
        self.loops = loops
        self.lanes = lanes
        self.extents = [variable.size for variable in loops]
        if loops:
            self.extents[-1] = tuning.round_up(self.extents[-1], lanes)
        self.size = math.prod(self.extents)
        self.steps = self.size // lanes

    def coordinates(self, position: Term) -> Bound:
        """Bind the loops, here, to the point at a position."""
        bound = {}
        for variable, extent in reversed(list(zip(self.loops, self.extents, strict=True))):
            if variable is self.loops[0]:
                bound[variable] = self.routine.let(position)
            else:
                position, remainder = self.routine.divide(position, self.routine.size(extent))
                bound[variable] = self.routine.let(remainder)
        return bound

    @contextmanager
    def walk(
        self, start: Term, stop: Term, step: int, origin: Bound | None = None, unroll: int = 0
    ) -> Iterator[tuple[Bound, Term]]:
        """Visit a range of positions, yielding the loops' values and the position.

        Counters carry from one run of the innermost loop to the next, so nothing is divided after
        the start, whose coordinates `origin` may give. A step never spans two runs.
        """
        routine = self.routine
        if len(self.loops) <= 1:
            with routine.loop(start, stop, step, unroll=unroll) as position:
                yield dict.fromkeys(self.loops, position), position
            return
        origin = origin or self.coordinates(start)
        counters = [routine.variable(origin[variable]) for variable in self.loops]
        run_start = routine.variable(start - origin[self.loops[-1]])
        run_length = routine.size(self.extents[-1])
        with routine.repeat_while(lambda: run_start < stop):
            *outer, first = map(routine.read, counters)
            base = routine.read(run_start)
            last = minimum(run_length, stop - base)
            with routine.loop(first, last, step, unroll=unroll) as inner:
                yield dict(zip(self.loops, [*outer, inner], strict=True)), base + inner
            routine.assign(run_start, base + run_length)
            routine.assign(counters[-1], 0)
            self._carry(counters, len(counters) - 2)

    @contextmanager
    def stride(self, start: Term, stop: Term, step: int, unroll: int = 0) -> Iterator[Bound]:
        """Visit positions that lie far apart, as the work items of a GPU do."""
        with self.routine.loop(start, stop, step, unroll=unroll) as position:
            yield self.coordinates(position)

    def _carry(self, counters: Sequence[Term], axis: int) -> None:
        routine, counter = self.routine, counters[axis]
        routine.assign(counter, counter + 1)
        if axis:
            with routine.when(counter.equals(routine.size(self.extents[axis]))):
                routine.assign(counter, 0)
                self._carry(counters, axis - 1)


class Share:
    """A space divided among all the work items of a launch. `work` is one step's cost."""

    def __init__(self, draft: Draft, space: Space, work: int) -> None:
        draft.require_range(space.size)
        self.draft = draft
        self.space = space
        self.steps_per_group = tuning.steps_per_group(draft.target, space.steps, work)
        self.groups = -(-space.steps // self.steps_per_group)

    @contextmanager
    def each(self) -> Iterator[Bound]:
        """Visit this work item's points."""
        routine, space = self.draft.routine, self.space
        size, span = routine.size(space.size), routine.size(self.steps_per_group * space.lanes)
        start = routine.group * span
        if self.draft.target.is_gpu:
            position = start + routine.thread() * space.lanes
            with routine.when(position < size):
                yield space.coordinates(position)
        else:
            with space.walk(start, minimum(start + span, size), space.lanes) as (bound, _):
                yield bound

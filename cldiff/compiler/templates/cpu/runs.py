"""Summing and placing weighted runs. A run stays in registers while it visits its places."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from cldiff.builder.ops import Op
from cldiff.builder.routine import Array
from cldiff.builder.terms import Term, fma, literal
from cldiff.compiler.formula import Draft, extent, row_major
from cldiff.compiler.point import Point
from cldiff.compiler.templates.cpu.packing import Range
from cldiff.compiler.templates.iteration import Bound, Share, Space
from cldiff.graph.index import Index, Variable, flatten
from cldiff.graph.node import Node, buffer_under
from cldiff.tape.primitives.runs import VECTOR

# All channels visit so many places before the next, whose part of the image stays in cache.
_PLACES_AT_ONCE = 32


def sum_runs(draft: Draft) -> int:
    """Write the sums. Each core takes some channels through all the images."""
    routine, runs, core = draft.routine, _Runs(draft), Variable(draft.target.compute_units)
    share = runs.share(core)
    with share.each() as bound:
        each = routine.size(-(-runs.channel.size // core.size))
        channels = Range.up_to(routine, bound[core] * each, each, routine.size(runs.channel.size))
        with runs.lines(bound, channels) as (_, totals):
            for at in runs.steps:
                routine.store(totals, at, runs.zero)
        with routine.loop(0, routine.size(runs.image.size), unroll=1) as image:
            here = bound | {runs.image: image}
            with runs.bands() as band, runs.lines(here, channels) as (line, totals):
                sums = {at: routine.variable(runs.zero) for at in runs.steps}
                with runs.places(line, band) as (weight, run):
                    for at, subtotal in sums.items():
                        routine.assign(subtotal, fma(weight, run.load(at, VECTOR), subtotal))
                for at, subtotal in sums.items():
                    routine.store(totals, at, totals.load(at, VECTOR) + subtotal)
    return share.groups


def place_runs(draft: Draft) -> int:
    """Write the images. Each belongs to one work item."""
    routine, runs = draft.routine, _Runs(draft)
    channels = Range(routine.index(0), routine.size(runs.channel.size))
    share = runs.share(runs.image)
    with share.each() as bound:
        image = runs.image_at(bound)
        with routine.loop(0, routine.size(runs.image_size), VECTOR, unroll=1) as element:
            routine.store(image, element, runs.zero)
        with runs.bands() as band, runs.lines(bound, channels) as (line, run):
            vectors = {at: routine.let(run.load(at, VECTOR)) for at in runs.steps}
            with runs.places(line, band) as (weight, totals):
                for at, vector in vectors.items():
                    routine.store(totals, at, fma(weight, vector, totals.load(at, VECTOR)))
    return share.groups


def flops(node: Node) -> int:
    """Return the arithmetic of either primitive."""
    rows, _, length, _ = (node if node.op is Op.SUM_RUNS else node.inputs[0]).shape[-4:]
    return 2 * node.inputs[1].size * rows * length * VECTOR


class _Runs:
    """The loops that both primitives share. Every operand is a row-major buffer."""

    def __init__(self, draft: Draft) -> None:
        self.draft, self.routine = draft, draft.routine
        (result,) = draft.members
        draft.layouts[result] = row_major(result)
        given, self._weights, self._starts, self._offsets = result.inputs
        self._images, self._runs = (given, result) if result.op is Op.SUM_RUNS else (result, given)
        *leading, images, places, channels = self._weights.shape
        rows, _, length, _ = self._runs.shape[-4:]
        sizes = math.prod(leading), images, places, channels, rows
        self._batch, self.image, self._place, self.channel, self._row = map(Variable, sizes)
        self.image_size = self._images.size // (self._batch.size * images)
        self.steps = range(0, length * VECTOR, VECTOR)
        self.zero = literal(0, result.dtype).spread(VECTOR)

    def share(self, variable: Variable) -> Share:
        """Divide a loop and the leading axes among the work items."""
        space = Space(self.routine, [self._batch, variable])
        return Share(self.draft, space, flops(self.draft.members[0]) // VECTOR // space.size)

    def image_at(self, bound: Bound) -> Array:
        """Return the image at some values of the loops."""
        return self._part(self._images, bound, self.image)

    def _part(self, node: Node, bound: Bound, *loops: Variable) -> Array:
        """Return the elements of an operand whose first axes have these loops' values."""
        variables = self._batch, *loops
        number = flatten([*map(Index.of, variables)], [x.size for x in variables])
        start = Point(self.draft, bound).address(number * (node.size // extent(variables)))
        return self.routine.offset(self.draft.array(buffer_under(node)), start)

    def bands(self) -> AbstractContextManager[Range]:
        """Visit each range of places."""
        places = Range(self.routine.index(0), self.routine.size(self._place.size))
        return places.pieces(self.routine, _PLACES_AT_ONCE)

    @contextmanager
    def lines(self, bound: Bound, channels: Range) -> Iterator[tuple[Bound, Array]]:
        """Visit each row of some channels, yielding the loops' values and its run."""
        routine = self.routine
        with routine.loop(0, routine.size(self._row.size), unroll=1) as row:
            with routine.loop(*channels, unroll=1) as channel:
                line = bound | {self._row: row, self.channel: channel}
                yield line, self._part(self._runs, line, self._row, self.channel)

    @contextmanager
    def places(self, line: Bound, band: Range) -> Iterator[tuple[Term, Array]]:
        """Visit a line's places in a band, yielding each one's weight and its run of the image."""
        routine, dtype = self.routine, self.routine.index_dtype
        offset = self._part(self._offsets, line, self._row).load(0).cast(dtype)
        shifted = routine.offset(self.image_at(line), offset * VECTOR)
        weights, starts = (self._part(x, line, self.image) for x in (self._weights, self._starts))
        # Neighbours' runs overlap, and one's load would wait for the other's store.
        with routine.loop(band.start, band.start + 2, unroll=1) as first:
            with routine.loop(first, band.stop, 2, unroll=1) as place:
                at = place * routine.size(self.channel.size) + line[self.channel]
                run = routine.offset(shifted, starts.load(at).cast(dtype) * VECTOR)
                yield routine.let(weights.load(at).spread(VECTOR)), run

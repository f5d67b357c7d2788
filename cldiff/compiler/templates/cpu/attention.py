"""Attention on a processor. The scores exist only for one vector of queries and a block of keys.

Lanes run along the queries, so a softmax needs no sum across a vector.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from cldiff.builder import tiles
from cldiff.builder.routine import Array
from cldiff.builder.terms import Term, fma, literal, minimum, ramp, select
from cldiff.builder.tiles import SQUARE, Lines
from cldiff.compiler import tuning
from cldiff.compiler.formula import Draft
from cldiff.compiler.templates import attention
from cldiff.compiler.templates.attention import Attention, Matrices
from cldiff.compiler.templates.cpu.blocking import LANES, attention_span
from cldiff.compiler.templates.cpu.packing import Block, Range
from cldiff.graph.attention import AttentionPart


class _Elements(NamedTuple):
    """The left operand of a product, with the distances between its rows and between its steps."""

    array: Array
    pitch: Term | int
    stride: Term | int


def attend_on_cpu(draft: Draft) -> int:
    """Write either pass of attention."""
    return (_Backward if draft.members[0].arg.part.is_gradient else _Forward)(draft).write()


class _Pass(Attention):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        routine, target = self.routine, draft.target
        # Eight sums in flight, which keeps both of a core's multipliers busy.
        self.tile_rows = 8 if target.native_lanes >= 16 else 4
        self.span = attention_span(target, self.sizes, self.dtype)
        self.zero = literal(0, self.dtype).spread(LANES)
        self.key_width = routine.size(self.sizes.key_width)
        self.value_width = routine.size(self.sizes.value_width)
        self._memory = routine.local(self.dtype, target.local_bytes // self.dtype.itemsize)
        self._used = 0
        self.keys = self.block(self.span, self.sizes.key_width)
        self.values = self.block(self.span, self.sizes.value_width)
        self.queries = self.block(LANES, self.sizes.key_width)
        self.weights = self.vectors(self.span)

    def block(self, lines: int, width: int) -> Block:
        pitch = tuning.round_up(width, LANES) + LANES
        return Block(self.vectors(lines * pitch // LANES).array, self.routine.size(pitch))

    def vectors(self, count: int) -> Block:
        start, self._used = self._used, self._used + count * LANES
        array = self.routine.offset(self._memory, self.routine.size(start))
        return Block(array, self.routine.index(LANES))

    @contextmanager
    def each_vector(self, lines: Term | int, width: Term) -> Iterator[tuple[Term, Term]]:
        with self.routine.loop(0, lines, unroll=1) as line:
            with self.routine.loop(0, width, LANES, unroll=1) as column:
                yield line, column

    def pack(self, source: Matrices, rows: Range, block: Block, width: Term) -> None:
        """Copy some rows, and zeros up to a whole vector of them."""
        with self.each_vector(rows.overhang(LANES).stop, width) as (line, column):
            value = source.read(minimum(rows.start + line, rows.stop - 1), column, LANES)
            kept = select(line < rows.length, value, 0)
            self.routine.store(block.array, block.place(line, column), kept)

    def transpose(self, block: Block, width: Term, destination: Array) -> None:
        """Turn a vector's worth of rows into a vector for each column."""
        routine = self.routine
        with routine.loop(0, LANES, SQUARE, unroll=1) as top:
            with routine.loop(0, width, SQUARE, unroll=1) as edge:
                source = routine.offset(block.array, block.place(top, edge))
                corner = routine.offset(destination, edge * LANES + top)
                tiles.transpose(routine, source, block.pitch, corner, routine.index(LANES))

    @contextmanager
    def key_blocks(self, stop: Term) -> Iterator[Range]:
        routine = self.routine
        with routine.loop(0, stop, routine.size(self.span), unroll=1) as start:
            keys = Range.up_to(routine, start, routine.size(self.span), stop)
            self.pack(self.key, keys, self.keys, self.key_width)
            self.pack(self.value, keys, self.values, self.value_width)
            yield keys

    @contextmanager
    def panels(self, queries: Range, keys: Range) -> Iterator[tuple[Range, Term]]:
        """Yield each vector of queries that sees some of these keys, and how many it sees."""
        routine = self.routine
        with routine.loop(*queries, LANES, unroll=1) as start:
            panel = Range.up_to(routine, start, LANES, queries.stop)
            stop = minimum(keys.stop, panel.stop) if self.sizes.is_causal else keys.stop
            with routine.when(stop > keys.start):
                yield panel, routine.let(stop - keys.start)

    @contextmanager
    def products(
        self, rows: Term | int, depth: Term | int, left: _Elements, right: Lines
    ) -> Iterator[list[tuple[Term, Term]]]:
        """Yield each tile of a product that is one vector wide, as pairs of a row and its sums."""
        routine = self.routine
        with routine.loop(0, rows, self.tile_rows, unroll=1) as top:
            numbers = [top + row for row in range(self.tile_rows)]
            arrays = [routine.offset(left.array, number * left.pitch) for number in numbers]
            lines = Lines(arrays, routine.index(left.stride))
            with tiles.product(routine, lines, right, routine.index(depth), LANES) as totals:
                with routine.loop(0, depth, unroll=4) as step:
                    (factors,) = map(routine.let, right.load(step, LANES))
                    for (total,), element in zip(totals, lines.load(step), strict=True):
                        routine.assign(total, fma(element, factors, total))
            yield [(number, total) for number, (total,) in zip(numbers, totals, strict=True)]

    def against_lines(
        self, block: Block, count: Term, width: Term, transposed: Array
    ) -> Iterator[tuple[Term, Term]]:
        """Yield each of a block's lines, with its products with a vector of queries."""
        queries = Lines([transposed], self.routine.index(LANES))
        with self.products(count, width, _Elements(block.array, block.pitch, 1), queries) as tile:
            yield from tile

    def combinations(
        self, rows: Term | int, depth: Term | int, weight: _Elements, block: Block, width: Term
    ) -> Iterator[tuple[Term, Term, Term]]:
        """Yield (row, column, sums) for weighted sums of a block's lines."""
        with self.routine.loop(0, width, LANES, unroll=1) as column:
            lines = Lines([self.routine.offset(block.array, column)], block.pitch)
            with self.products(rows, depth, weight, lines) as tile:
                yield from ((row, column, total) for row, total in tile)

    def scores(
        self, panel: Range, keys: Range, count: Term, transposed: Array
    ) -> Iterator[tuple[Term, Term]]:
        """Yield the line of each key, with its scores for a vector of queries."""
        seen = self.keys_seen_by(panel.start + ramp(LANES, self.routine.index_dtype))
        for line, product in self.against_lines(self.keys, count, self.key_width, transposed):
            key = keys.start + line
            bias = (
                self.bias.read_anywhere(panel.start, key, LANES, down=True) if self.bias else None
            )
            yield line, self.score(product, key < seen, bias)


def _by_query(block: Block) -> _Elements:
    return _Elements(block.array, 1, LANES)


def _by_key(block: Block) -> _Elements:
    return _Elements(block.array, LANES, 1)


class _Forward(_Pass):
    """A work item takes a block of queries, and rescales their sums as the maxima grow."""

    def write(self) -> int:
        routine, sizes = self.routine, self.sizes
        blocks = -(-sizes.queries // self.span)
        self.choose_matrix(routine.group / routine.size(blocks))
        start = routine.let(routine.group % routine.size(blocks) * routine.size(self.span))
        queries = Range.up_to(routine, start, routine.size(self.span), routine.size(sizes.queries))
        self.sums = self.block(self.span, sizes.value_width)
        self.largest, self.totals = (self.vectors(self.span // LANES).array for _ in range(2))
        self.decay = self.vectors(1).array
        depth = tuning.round_up(sizes.key_width, SQUARE)
        self.transposed = self.vectors(self.span // LANES * depth).array
        self.depth = routine.size(depth)
        self._start(queries)
        all_keys = routine.size(sizes.keys)
        needed = minimum(queries.stop, all_keys) if sizes.is_causal else all_keys
        with self.key_blocks(needed) as keys:
            with self.panels(queries, keys) as (panel, count):
                self._absorb(panel, routine.let(panel.start - start), keys, count)
        self._finish(queries)
        return sizes.batch * blocks

    def _start(self, queries: Range) -> None:
        routine = self.routine
        with routine.loop(0, queries.length, LANES, unroll=1) as first:
            top = queries.start + first
            panel = Range(top, minimum(top + LANES, queries.stop))
            self.pack(self.query, panel, self.queries, self.key_width)
            destination = routine.offset(self.transposed, first * self.depth)
            self.transpose(self.queries, self.key_width, destination)
            routine.store(self.largest, first, self.zero - math.inf)
            routine.store(self.totals, first, self.zero)
            with self.each_vector(LANES, self.value_width) as (line, column):
                routine.store(self.sums.array, self.sums.place(first + line, column), self.zero)

    def _absorb(self, panel: Range, first: Term, keys: Range, count: Term) -> None:
        routine, weights = self.routine, self.weights.array
        before = routine.let(self.largest.load(first, LANES))
        largest, total = routine.variable(before), routine.variable(self.zero)
        transposed = routine.offset(self.transposed, first * self.depth)
        for line, score in self.scores(panel, keys, count, transposed):
            routine.store(weights, line * LANES, score)
            routine.assign(largest, attention.larger(largest, score))
        shift = routine.let(attention.shift_for(largest))
        with routine.loop(0, count, unroll=1) as line:
            weight = self.exp(weights.load(line * LANES, LANES) - shift)
            routine.store(weights, line * LANES, weight)
            routine.assign(total, total + weight)
        decay = self.exp(before - shift)
        routine.store(self.decay, 0, decay)
        routine.store(self.largest, first, largest)
        routine.store(self.totals, first, fma(self.totals.load(first, LANES), decay, total))
        weight_of = _by_query(self.weights)
        for row, column, added in self.combinations(
            LANES, count, weight_of, self.values, self.value_width
        ):
            at = self.sums.place(first + row, column)
            earlier = self.sums.array.load(at, LANES)
            routine.store(self.sums.array, at, fma(earlier, self.decay.load(row), added))

    def _finish(self, queries: Range) -> None:
        routine = self.routine
        with routine.loop(0, queries.length, LANES, unroll=1) as first:
            normaliser = attention.normaliser_for(self.totals.load(first, LANES))
            routine.store(self.totals, first, normaliser)
            if statistics := self.parts.get(AttentionPart.STATISTICS):
                shift = attention.shift_for(self.largest.load(first, LANES))
                for row, value in enumerate((shift, normaliser)):
                    statistics.write(routine.index(row), queries.start + first, value)
        if result := self.parts.get(AttentionPart.RESULT):
            with self.each_vector(queries.length, self.value_width) as (line, column):
                total = self.sums.array.load(self.sums.place(line, column), LANES)
                result.write(queries.start + line, column, total * self.totals.load(line))


class _Backward(_Pass):
    """A work item takes a whole matrix, so that it alone adds to the queries' gradient."""

    def write(self) -> int:
        routine, sizes = self.routine, self.sizes
        self.choose_matrix(routine.group)
        self.grads = self.block(LANES, sizes.value_width)
        self.slopes = self.vectors(self.span)
        widest = max(sizes.key_width, sizes.value_width)
        self.transposed = self.vectors(tuning.round_up(widest, SQUARE)).array
        # Each gradient of the keys' side: its sums, their weights and what they weigh, its width.
        sides = {
            AttentionPart.KEY_GRADIENT: (self.slopes, self.queries, sizes.key_width),
            AttentionPart.VALUE_GRADIENT: (self.weights, self.grads, sizes.value_width),
        }
        gradients = [
            (self.parts[part], self.block(self.span, width), weights, lines, routine.size(width))
            for part, (weights, lines, width) in sides.items()
            if part in self.parts
        ]
        queries = Range(routine.index(0), routine.size(sizes.queries))
        with self.key_blocks(routine.size(sizes.keys)) as keys:
            for _, sums, _, _, width in gradients:
                with self.each_vector(keys.overhang(LANES).stop, width) as place:
                    routine.store(sums.array, sums.place(*place), self.zero)
            with self.panels(queries, keys) as (panel, count):
                self._find_slopes(panel, keys, count)
                for _, sums, weights, lines, width in gradients:
                    weight = _by_key(weights)
                    for row, column, added in self.combinations(count, LANES, weight, lines, width):
                        at = sums.place(row, column)
                        routine.store(sums.array, at, sums.array.load(at, LANES) + added)
                if gradient := self.parts.get(AttentionPart.QUERY_GRADIENT):
                    self._add_to_queries(gradient, panel, keys, count)
            for gradient, sums, _, _, width in gradients:
                with self.each_vector(keys.length, width) as (line, column):
                    total = sums.array.load(sums.place(line, column), LANES)
                    gradient.write(keys.start + line, column, total)
        return sizes.batch

    def _find_slopes(self, panel: Range, keys: Range, count: Term) -> None:
        """Compute the weights again, and the gradient of each product of a query and a key."""
        routine, weights = self.routine, self.weights.array
        shift, normaliser, expected = self.about_queries(panel.start, LANES)
        self.pack(self.query, panel, self.queries, self.key_width)
        self.transpose(self.queries, self.key_width, self.transposed)
        for line, score in self.scores(panel, keys, count, self.transposed):
            routine.store(weights, line * LANES, score)
        padded = (count + (self.tile_rows - 1)) & -self.tile_rows
        with routine.loop(0, padded, unroll=1) as line:
            weight = self.exp(weights.load(line * LANES, LANES) - shift) * normaliser
            routine.store(weights, line * LANES, weight)
        self.pack(self.grad, panel, self.grads, self.value_width)
        self.transpose(self.grads, self.value_width, self.transposed)
        for line, flow in self.against_lines(self.values, count, self.value_width, self.transposed):
            slope = weights.load(line * LANES, LANES) * (flow - expected) * self.scale
            routine.store(self.slopes.array, line * LANES, slope)

    def _add_to_queries(self, gradient: Matrices, panel: Range, keys: Range, count: Term) -> None:
        # The queries are no longer needed, so their block takes the sums.
        routine, staging = self.routine, self.queries
        slope = _by_query(self.slopes)
        for row, column, total in self.combinations(LANES, count, slope, self.keys, self.key_width):
            routine.store(staging.array, staging.place(row, column), total)
        with self.each_vector(panel.length, self.key_width) as (line, column):
            total = routine.variable(staging.array.load(staging.place(line, column), LANES))
            with routine.when(keys.start > 0):
                routine.assign(total, total + gradient.read(panel.start + line, column, LANES))
            gradient.write(panel.start + line, column, total)

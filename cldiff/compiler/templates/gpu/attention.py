"""Attention on a GPU. The scores exist only for one square block, in registers and local memory.

A work group owns a block of queries (of keys, for their gradients) and walks along the other side.
Each work item holds a vector of the owned rows, for a few of the other rows or of the columns.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from cldiff.builder.terms import Term, fma, literal, minimum, ramp, select, vector
from cldiff.compiler.formula import Draft
from cldiff.compiler.target import GPU_GROUP_SIZE
from cldiff.compiler.templates import attention
from cldiff.compiler.templates.attention import Attention, Matrices
from cldiff.compiler.templates.gpu.sums import LANES, in_squares
from cldiff.compiler.templates.gpu.tiling import ATTENTION_BLOCK as BLOCK
from cldiff.compiler.templates.gpu.tiling import attention_tile
from cldiff.graph.attention import AttentionPart

_SHARES = BLOCK // LANES
# The columns that the group fetches at once, a vector for each work item.
_FETCHED = GPU_GROUP_SIZE * LANES // BLOCK

# For each chunk of a result's columns, this work item's columns, each a vector of owned rows.
_Sums = list[list[Term]]


def attend_on_gpu(draft: Draft) -> int:
    """Write the forward pass, the queries' gradient, or the keys' and the values' gradients."""
    part = draft.members[0].arg.part
    kind = _KeySide if part.follows_keys else _QueryGradient if part.is_gradient else _Forward
    return kind(draft).write()


class _Pass(Attention):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        routine = self.routine
        self.tile = attention_tile(draft.target, self.sizes, self.dtype)
        self.zero = literal(0, self.dtype).spread(LANES)
        self.operands = routine.local(self.dtype, self.tile.operand_elements)
        self.weights = routine.local(self.dtype, BLOCK * BLOCK)
        thread = routine.thread()
        item = in_squares(thread, _SHARES)
        self.lane, self.share = routine.let(item % _SHARES * LANES), routine.let(item / _SHARES)
        # Pairs of neighbours fetch from one row, so a warp's stores spread over all the banks.
        self.fetched_row = routine.let(thread / 2 % BLOCK)
        self.fetched_column = routine.let((thread % 2 + thread / (2 * BLOCK) * 2) * LANES)
        part = draft.members[0].arg.part
        is_paired = part.is_gradient and not draft.target.spares_builds
        self.groups, self.top = self.own_block(BLOCK, part.follows_keys, is_paired=is_paired)
        self.owned = routine.let(self.top + self.lane + ramp(LANES, routine.index_dtype))

    def others(self, start: Term) -> list[Term]:
        """Return this work item's rows of the block on the other side."""
        return [start + self.share * LANES + line for line in range(LANES)]

    def fetch(self, source: Matrices, top: Term, edge: Term, columns: int) -> list[Term]:
        first = edge + self.fetched_column
        places = (first + offset for offset in range(0, columns, _FETCHED))
        row = top + self.fetched_row
        return [self.routine.let(source.read_anywhere(row, x, LANES)) for x in places]

    def products(self, own: Matrices, other: Matrices, start: Term) -> list[Term]:
        """Return the products of the owned rows of one array with a block's rows of another."""
        routine, depth, pitch = self.routine, self.tile.depth, self.tile.transposed_pitch
        totals = [routine.variable(self.zero) for _ in range(LANES)]
        with routine.loop(0, routine.size(own.columns.size), depth, unroll=1) as edge:
            sides = [
                self.fetch(x, top, edge, depth) for x, top in ((own, self.top), (other, start))
            ]
            routine.barrier()
            for number, values in enumerate(value for side in sides for value in side):
                for lane in range(LANES):
                    line = self.fetched_column + (number * _FETCHED + lane)
                    routine.store(self.operands, line * pitch + self.fetched_row, values.pick(lane))
            routine.barrier()
            with routine.loop(0, depth, unroll=8) as step:
                mine = self.operands.load(step * pitch + self.lane, LANES, aligned=True)
                at = (step + depth) * pitch + self.share * LANES
                self._accumulate(totals, self.operands.load(at, LANES, aligned=True), mine)
        return [routine.read(total) for total in totals]

    def new_sums(self, source: Matrices) -> _Sums:
        chunks = range(0, source.columns.size, self.tile.width)
        count = self.tile.width // _SHARES
        return [[self.routine.variable(self.zero) for _ in range(count)] for _ in chunks]

    def combine(
        self, sums: _Sums, source: Matrices, start: Term, weights: Callable[[], Sequence[Term]]
    ) -> None:
        """Add weighted rows of a block to the sums. They are on their way during `weights()`."""
        routine, width, pitch = self.routine, self.tile.width, self.tile.pitch
        for chunk, totals in enumerate(sums):
            fetched = self.fetch(source, start, routine.index(chunk * width), width)
            values = [routine.let(weight) for weight in weights()] if chunk == 0 else []
            routine.barrier()
            for line, value in zip(self.others(routine.index(0)), values, strict=False):
                routine.store(self.weights, line * BLOCK + self.lane, value, aligned=True)
            for number, value in enumerate(fetched):
                at = self.fetched_row * pitch + self.fetched_column + number * _FETCHED
                routine.store(self.operands, at, value, aligned=True)
            routine.barrier()
            with routine.loop(0, BLOCK, unroll=8) as line:
                weight = self.weights.load(line * BLOCK + self.lane, LANES, aligned=True)
                at = line * pitch + self.share * len(totals)
                self._accumulate(totals, self.operands.load(at, len(totals), aligned=True), weight)

    def deliver(self, part: AttentionPart, sums: _Sums, factor: Term | None = None) -> None:
        routine, result = self.routine, self.parts[part]
        rows, columns = routine.size(result.rows.size), routine.size(result.columns.size)
        for chunk, totals in enumerate(sums):
            column = self.share * len(totals) + chunk * self.tile.width
            scaled = [routine.let(x if factor is None else x * factor) for x in totals]
            for lane in range(LANES):
                row = self.top + self.lane + lane
                with routine.when((row < rows) & (column < columns)):
                    result.write(row, column, vector([total.pick(lane) for total in scaled]))

    def _accumulate(self, totals: Sequence[Term], elements: Term, factors: Term) -> None:
        for lane, total in enumerate(totals):
            self.routine.assign(total, fma(elements.pick(lane), factors, total))


class _QuerySide(_Pass):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        keys = self.routine.size(self.sizes.keys)
        self.stop = minimum(self.top + BLOCK, keys) if self.sizes.is_causal else keys
        self.seen = self.keys_seen_by(self.owned)

    def scores(self, start: Term) -> list[Term]:
        scores, first = [], self.top + self.lane
        products = self.products(self.query, self.key, start)
        for key, product in zip(self.others(start), products, strict=True):
            bias = self.bias.read_anywhere(first, key, LANES, down=True) if self.bias else None
            scores.append(self.routine.let(self.score(product, key < self.seen, bias)))
        return scores


class _Forward(_QuerySide):
    def write(self) -> int:
        routine = self.routine
        self.exchange = routine.local(self.dtype, _SHARES * BLOCK)
        self.sums = self.new_sums(self.value)
        self.largest, self.total = map(routine.variable, (self.zero - math.inf, self.zero))
        with routine.loop(0, self.stop, BLOCK, unroll=1) as start:
            scores = self.scores(start)
            self.combine(self.sums, self.value, start, lambda: self._weigh(scores))
        total = self._across_shares(routine.read(self.total), Term.__add__)
        normaliser = routine.let(attention.normaliser_for(total))
        if AttentionPart.RESULT in self.parts:
            self.deliver(AttentionPart.RESULT, self.sums, normaliser)
        if statistics := self.parts.get(AttentionPart.STATISTICS):
            first, shift = self.top + self.lane, attention.shift_for(self.largest)
            with routine.when((self.share < 2) & (first < routine.size(self.sizes.queries))):
                statistics.write(self.share, first, select(self.share.equals(0), shift, normaliser))
        return self.groups

    def _weigh(self, scores: Sequence[Term]) -> list[Term]:
        """Return the exponentials, and rescale the earlier sums for the new maxima."""
        routine = self.routine
        largest = before = routine.read(self.largest)
        for score in scores:
            largest = attention.larger(largest, score)
        routine.assign(self.largest, self._across_shares(largest, attention.larger))
        shift = routine.let(attention.shift_for(self.largest))
        decay = routine.let(self.exp(before - shift))
        weights = [self.exp(score - shift) for score in scores]
        routine.assign(self.total, sum(weights, self.total * decay))
        for total in (total for chunk in self.sums for total in chunk):
            routine.assign(total, total * decay)
        return weights

    def _across_shares(self, value: Term, combine: Callable[[Term, Term], Term]) -> Term:
        """Combine over the work items that hold the same queries. Barriers precede each call."""
        self.routine.store(self.exchange, self.share * BLOCK + self.lane, value, aligned=True)
        self.routine.barrier()
        places = (self.lane + share * BLOCK for share in range(_SHARES))
        values = (self.exchange.load(at, LANES, aligned=True) for at in places)
        return self.routine.let(functools.reduce(combine, values))


class _QueryGradient(_QuerySide):
    def write(self) -> int:
        routine = self.routine
        shift, normaliser, expected = self.about_queries(self.top + self.lane, LANES)
        sums = self.new_sums(self.key)
        with routine.loop(0, self.stop, BLOCK, unroll=1) as start:
            weights = [routine.let(self.exp(x - shift) * normaliser) for x in self.scores(start)]
            flows = self.products(self.grad, self.value, start)
            slopes = [x * (flow - expected) for x, flow in zip(weights, flows, strict=True)]
            self.combine(sums, self.key, start, lambda: slopes)
        self.deliver(AttentionPart.QUERY_GRADIENT, sums, self.scale)
        return self.groups


class _KeySide(_Pass):
    def write(self) -> int:
        routine = self.routine
        for_values = AttentionPart.VALUE_GRADIENT in self.parts and self.new_sums(self.grad)
        for_keys = AttentionPart.KEY_GRADIENT in self.parts and self.new_sums(self.query)
        first = self.top if self.sizes.is_causal else 0
        with routine.loop(first, routine.size(self.sizes.queries), BLOCK, unroll=1) as start:
            about = self.about_queries(start + self.share * LANES, LANES)
            weights = self._weights(start, *about[:2])
            if for_values:
                self.combine(for_values, self.grad, start, lambda: weights)
            if for_keys:
                flows = enumerate(self.products(self.value, self.grad, start))
                slopes = [weights[at] * (flow - about[2].pick(at)) for at, flow in flows]
                self.combine(for_keys, self.query, start, lambda: slopes)
        if for_values:
            self.deliver(AttentionPart.VALUE_GRADIENT, for_values)
        if for_keys:
            self.deliver(AttentionPart.KEY_GRADIENT, for_keys, self.scale)
        return self.groups

    def _weights(self, start: Term, shift: Term, normaliser: Term) -> list[Term]:
        weights = []
        products = self.products(self.key, self.query, start)
        for line, query in enumerate(self.others(start)):
            bias = (
                self.bias.read_anywhere(query, self.top + self.lane, LANES) if self.bias else None
            )
            score = self.score(products[line], self.owned < self.keys_seen_by(query), bias)
            weight = self.exp(score - shift.pick(line)) * normaliser.pick(line)
            weights.append(self.routine.let(weight))
        return weights

"""Attention on tensor cores. The scores of one step exist only in registers.

A work group owns 128 queries (keys, for their gradients), and walks along the other side.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cldiff.builder import ptx
from cldiff.builder.ptx import CHUNK
from cldiff.builder.terms import Term, literal, minimum, vector
from cldiff.compiler.formula import Draft
from cldiff.compiler.templates import attention
from cldiff.compiler.templates.attention import Attention, Matrices
from cldiff.compiler.templates.tensor_cores.fillers import filler_for
from cldiff.compiler.templates.tensor_cores.sums import Sums, sums_for
from cldiff.compiler.templates.tensor_cores.tiles import Source, Tile
from cldiff.compiler.templates.tensor_cores.tiling import (
    OWNED_ROWS,
    TILE_ALIGNMENT,
    attention_tiling,
)
from cldiff.dtypes import bool_, float32, int32, uint8
from cldiff.graph.attention import AttentionPart

# Warps skip masked steps together, as many as one product takes.
_SKIPPING_ROWS = 64


def attend_on_tensor_cores(draft: Draft) -> int:
    """Write the forward pass, the queries' gradient, or the keys' and the values' gradients."""
    part = draft.members[0].arg.part
    kind = _KeySide if part.follows_keys else _QueryGradient if part.is_gradient else _Forward
    return kind(draft).write()


class _Rows:
    """Some rows of an array as a tile: `transposed`, or with a line for each."""

    def __init__(
        self, owner: _Pass, array: Matrices, rows: int, slots: int, transposed: bool = False
    ) -> None:
        self._transposed, width = transposed, owner.widths[array]
        self.steps = -(-array.columns.size * owner.stored.itemsize // (2 * CHUNK))
        source = Source(array.formula, array.term, [array.rows], [array.columns])
        self._lines, length = (width, rows) if transposed else (rows, width)
        source = source.transposed() if transposed else source
        self._filler = filler_for(source, owner.batch, self._lines, length, interleaved=transposed)
        self._memory, self._start, self._zero = owner.memory, owner.taken, owner.routine.index(0)
        self._bytes = rows * width * owner.stored.itemsize
        owner.taken += slots * self._bytes

    def tile(self, slot: Term, *, turned: bool = False) -> Tile:
        start = slot * self._bytes + self._start
        return Tile(self._memory, start, self._lines, turned and not self._transposed)

    def fetch(self, slot: Term, top: Term) -> None:
        corner = (self._zero, top) if self._transposed else (top, self._zero)
        self._filler.fetch(self.tile(slot), *corner)

    def stash(self, slot: Term) -> None:
        self._filler.stash(self.tile(slot))


class _Pass(Attention):
    def __init__(self, draft: Draft) -> None:
        super().__init__(draft)
        routine, node, cores = self.routine, draft.members[0], draft.target.tensor_cores
        self.stored = node.inputs[0].dtype
        tiling = attention_tiling(draft.target, self.sizes, self.stored, node.arg.part)
        assert tiling is not None and cores is not None
        self.block, self.kind = tiling.block, sums_for(cores)
        self.widths = {self.query: tiling.key_width, self.key: tiling.key_width}
        self.widths[self.value] = tiling.value_width
        if node.arg.part.is_gradient:
            self.widths[self.grad] = tiling.value_width
        ptx.begin(tiling.resident)(routine)
        self.memory, self.taken = routine.local(uint8, tiling.local_bytes, TILE_ALIGNMENT), 0
        self.zero = routine.index(0)
        self.groups, self.top = self.own_block(OWNED_ROWS, node.arg.part.follows_keys)
        self.band = routine.let(self.top + (routine.thread() >> 7) * _SKIPPING_ROWS)
        self._streams: dict[tuple[Matrices, bool], _Rows] = {}

    def own(self, array: Matrices) -> _Rows:
        rows = _Rows(self, array, OWNED_ROWS, 1)
        rows.fetch(self.zero, self.top)
        rows.stash(self.zero)
        return rows

    def stream(self, array: Matrices, *, weighted: bool = False) -> _Rows:
        """Return the other side's rows. To be `weighted`, TF32's need a tile of their own."""
        key = array, weighted and not self.stored.is_half
        if key not in self._streams:
            self._streams[key] = _Rows(self, array, self.block, 2, key[1])
        return self._streams[key]

    def new_sums(self, columns: int) -> Sums:
        return self.kind(self.routine, self.stored, OWNED_ROWS, columns)

    @contextmanager
    def walk(self, first: Term, stop: Term, matters: Callable[[Term], Term]) -> Iterator[Term]:
        """Yield each step's first row, with its tiles in `slot`, if a causal mask leaves any."""
        routine, streams = self.routine, self._streams.values()
        for rows in streams:
            rows.fetch(self.zero, first)
            rows.stash(self.zero)
        ptx.COMMIT_COPIES(routine)
        slot = routine.variable(0)
        with routine.loop(first, stop, self.block, unroll=1) as start:
            ptx.await_copies(0)(routine)
            self.kind.share_tiles(routine)
            self.slot = routine.read(slot)
            routine.assign(slot, self.slot ^ 1)
            with routine.when(start + self.block < stop):
                for rows in streams:
                    rows.fetch(self.slot ^ 1, start + self.block)
            ptx.COMMIT_COPIES(routine)
            is_needed = literal(True, bool_)
            if self.sizes.is_causal:
                is_needed = ptx.ANY.value(routine, matters(start).cast(int32)).differs(0)
            with routine.when(is_needed):
                yield start
            for rows in streams:
                rows.stash(self.slot ^ 1)
        ptx.await_copies(0)(routine)

    def products(self, *pairs: tuple[_Rows, _Rows]) -> list[Sums]:
        """Return the products of owned rows with this step's."""
        results = [self.new_sums(self.block) for _ in pairs]
        for sums in results:
            sums.prepare()
        for sums, (own, other) in zip(results, pairs, strict=True):
            sums.add(own.tile(self.zero), other.tile(self.slot), own.steps)
        for sums in results:
            sums.wait()
        return results

    def combine(self, *triples: tuple[Sums, Sequence[Term], _Rows]) -> None:
        """Add this step's rows, weighted, to sums."""
        lefts = [sums.fragments(weights) for sums, weights, _ in triples]
        for sums, _, _ in triples:
            sums.prepare()
        for (sums, _, rows), left in zip(triples, lefts, strict=True):
            sums.add([left], rows.tile(self.slot, turned=True), len(left))
        for sums, _, _ in triples:
            sums.wait()

    def scores(self, products: Sums, place: Callable[[int], tuple[Term, Term]]) -> list[Term]:
        """Return the scores, given the query and the key of each product."""
        scores = []
        for at, product in enumerate(products.values()):
            query, key = place(at)
            bias = self.bias.read_anywhere(query, key, 1) if self.bias else None
            scores.append(self.routine.let(self.score(product, self._sees(query, key), bias)))
        return scores

    def _sees(self, query: Term, key: Term) -> Term:
        seen = key <= query if self.sizes.is_causal else literal(True, bool_)
        for position, count in ((query, self.sizes.queries), (key, self.sizes.keys)):
            if count % OWNED_ROWS:
                seen = seen & (position < self.routine.size(count))
        return seen

    def exp(self, x: Term) -> Term:
        return ptx.EXP2(x * math.log2(math.e))

    def deliver(self, part: AttentionPart, sums: Sums, factors: Sequence[Term] = ()) -> None:
        """Store sums, each times the factor for its row."""
        routine, result = self.routine, self.parts[part]
        values = [x * factors[at // 2 % 2] if factors else x for at, x in enumerate(sums.values())]
        is_whole = result.columns.size == sums.columns
        for half in (0, 2):
            row = self.top + sums.row(half)
            with routine.when(row < routine.size(result.rows.size)):
                for at in range(half, sums.count, 4):
                    column, pair = sums.column(at), vector(values[at : at + 2])
                    inside = column < routine.size(result.columns.size)
                    with routine.when(literal(True, bool_) if is_whole else inside):
                        result.write(row, column, ptx.cast(pair, self.stored))


class _QuerySide(_Pass):
    @contextmanager
    def walk_keys(self) -> Iterator[Term]:
        keys = self.routine.size(self.sizes.keys)
        stop = minimum(self.top + OWNED_ROWS, keys) if self.sizes.is_causal else keys
        with self.walk(self.zero, stop, lambda x: x < self.band + _SKIPPING_ROWS) as start:
            yield start

    def scores_from(self, start: Term, sums: Sums) -> list[Term]:
        return self.scores(sums, lambda at: (self.top + sums.row(at), start + sums.column(at)))


class _Forward(_QuerySide):
    def write(self) -> int:
        routine, queries = self.routine, self.own(self.query)
        keys, values = self.stream(self.key), self.stream(self.value, weighted=True)
        self.sums = self.new_sums(self.widths[self.value])
        self.largest = [routine.variable(literal(-math.inf, float32)) for _ in range(2)]
        self.totals = [routine.variable(literal(0, float32)) for _ in range(2)]
        with self.walk_keys() as start:
            scores = self.scores_from(start, *self.products((queries, keys)))
            self.combine((self.sums, self._weigh(scores), values))
        totals = [self._across_row(routine.read(x), Term.__add__) for x in self.totals]
        normalisers = [routine.let(attention.normaliser_for(total)) for total in totals]
        if AttentionPart.RESULT in self.parts:
            self.deliver(AttentionPart.RESULT, self.sums, normalisers)
        for half in range(2) if AttentionPart.STATISTICS in self.parts else ():
            query = self.top + self.sums.row(2 * half)
            is_first = (self.sums.lane & 3).equals(0)
            with routine.when(is_first & (query < routine.size(self.sizes.queries))):
                rows = attention.shift_for(self.largest[half]), normalisers[half]
                for row, value in enumerate(rows):
                    self.parts[AttentionPart.STATISTICS].write(routine.index(row), query, value)
        return self.groups

    def _weigh(self, scores: Sequence[Term]) -> list[Term]:
        """Return the exponentials, and rescale the earlier sums for the new maxima."""
        routine, weights, earlier = self.routine, list(scores), self.sums.values()
        for half, (largest, total) in enumerate(zip(self.largest, self.totals, strict=True)):
            own = [at for at in range(len(scores)) if at // 2 % 2 == half]
            before = routine.read(largest)
            best = functools.reduce(attention.larger, (scores[at] for at in own), before)
            routine.assign(largest, self._across_row(best, attention.larger))
            shift = routine.let(attention.shift_for(largest))
            decay = routine.let(self.exp(before - shift))
            for at in own:
                weights[at] = routine.let(self.exp(scores[at] - shift))
            routine.assign(total, sum((weights[at] for at in own), total * decay))
            for at, value in enumerate(earlier):
                if at // 2 % 2 == half:
                    routine.store(self.sums.blocks[0], at, value * decay)
        return weights

    def _across_row(self, value: Term, combine: Callable[[Term, Term], Term]) -> Term:
        """Combine over the four items that share a row."""
        for mask in (1, 2):
            other = ptx.SWAP.value(self.routine, value, literal(mask, int32))
            value = self.routine.let(combine(value, other))
        return value


class _QueryGradient(_QuerySide):
    def write(self) -> int:
        queries, grads = self.own(self.query), self.own(self.grad)
        keys, values = self.stream(self.key), self.stream(self.value)
        weighted, sums = self.stream(self.key, weighted=True), self.new_sums(self.widths[self.key])
        about = [self.about_queries(self.top + sums.row(at), 1) for at in (0, 2)]
        with self.walk_keys() as start:
            products, flows = self.products((queries, keys), (grads, values))
            slopes = []
            pairs = zip(self.scores_from(start, products), flows.values(), strict=True)
            for at, (score, flow) in enumerate(pairs):
                shift, normaliser, expected = about[at // 2 % 2]
                slopes.append(self.exp(score - shift) * normaliser * (flow - expected))
            self.combine((sums, slopes, weighted))
        self.deliver(AttentionPart.QUERY_GRADIENT, sums, [self.scale] * 2)
        return self.groups


class _KeySide(_Pass):
    def write(self) -> int:
        routine = self.routine
        pairs = [(self.own(self.key), self.stream(self.query))]
        if AttentionPart.KEY_GRADIENT in self.parts:
            pairs.append((self.own(self.value), self.stream(self.grad)))
        weighed = {AttentionPart.VALUE_GRADIENT: self.grad, AttentionPart.KEY_GRADIENT: self.query}
        rows = {part: self.stream(weighed[part], weighted=True) for part in self.parts}
        sums = {part: self.new_sums(self.widths[weighed[part]]) for part in self.parts}
        first, stop = self.top if self.sizes.is_causal else self.zero, self.sizes.queries
        with self.walk(first, routine.size(stop), lambda x: x + self.block > self.band) as start:
            weights = self._weights(start, *self.products(*pairs))
            self.combine(*((sums[part], weights[part], rows[part]) for part in self.parts))
        for part in self.parts:
            self.deliver(part, sums[part], [self.scale] * 2 * (part is AttentionPart.KEY_GRADIENT))
        return self.groups

    def _weights(
        self, start: Term, products: Sums, flows: Sums | None = None
    ) -> dict[AttentionPart, list[Term]]:
        """Return what weighs this step's rows, for each gradient."""
        scores = self.scores(
            products, lambda at: (start + products.column(at), self.top + products.row(at))
        )
        firsts = range(0, products.count, 4)
        pairs = [self.about_queries(start + products.column(at), 2) for at in firsts]
        about = [[x.pick(at % 2) for x in pairs[at // 4]] for at in range(products.count)]
        weights = [self.exp(x - y[0]) * y[1] for x, y in zip(scores, about, strict=True)]
        found = zip(weights, flows.values() if flows else (), about, strict=False)
        slopes = [weight * (flow - expected) for weight, flow, (_, _, expected) in found]
        return {AttentionPart.VALUE_GRADIENT: weights, AttentionPart.KEY_GRADIENT: slopes}

"""A `vmap` under way: its function runs once, on values that stand for any one example.

Those have no data, so what follows from them stays a graph until it is batched. The results share
one record on the tape, whose rule takes one example's gradient and batches that in turn.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NoReturn

from cldiff.builder.ops import Op
from cldiff.graph.node import next_serial
from cldiff.tape import primitives as p
from cldiff.tape.backward import Leaf, Records, into_bundle, record_jointly, target_behind
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, mode, scalar
from cldiff.transforms.batching import batched
from cldiff.transforms.batching_rules import Unbatchable, spread
from cldiff.transforms.stretches import Stretch, is_wanted, recent_records
from cldiff.transforms.summing import sums_over_batch
from cldiff.transforms.tracing import observed_whole

__all__ = ["RANDOMNESS", "Batch", "BatchedGradient", "Unbatchable", "is_mapped"]

RANDOMNESS = ("error", "same", "different")


class _Examples:
    """What a stand-in has in place of a buffer: the `whole` batch, and which `vmap` made it."""

    size = 0

    def __init__(self, whole: Value, start: int) -> None:
        self.whole, self.start = whole, start

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise Unbatchable(
            "vmap: this needs the elements of a tensor that differs between examples, as item(), "
            "numpy(), an `if` on a tensor and a result whose shape depends on the data do. Such "
            "a tensor has none, inside the mapped function or if it is kept past its end"
        )


class Batch:
    """One call of `vmap`, over `size` examples."""

    def __init__(self, size: int, randomness: str = "error") -> None:
        self.size, self.randomness = size, randomness
        self.outer: Batch | None = None
        self._start = next_serial()
        self._known: dict[Value, Value] = {}
        self._own_storages: set[int] = set()

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Run a block on one example, unseen by the debugging modes, which compute every value."""
        before = regime.batch, regime.observer, regime.inspector
        try:
            self.outer = regime.batch
            regime.batch, regime.observer, regime.inspector = self, None, None
            yield
        finally:
            regime.batch, regime.observer, regime.inspector = before
            self.outer = None

    @contextmanager
    def left(self) -> Iterator[None]:
        """Run a block on whole batches, in the middle of `entered`."""
        before, regime.batch = regime.batch, self.outer
        try:
            yield
        finally:
            regime.batch = before

    def example_of(self, whole: Value) -> Value:
        """Return the stand-in for any one element along the first axis."""
        data = _Examples(whole, self._start)
        value = Value(Op.BUFFER, (), whole.shape[1:], whole.dtype, None, whole.device, data)
        if mode.recording and whole.record is not None:
            return Leaf().track(value)
        # A read then goes through the executor, which is sure to look at the buffer.
        return Value(Op.IDENTITY, (value,), value.shape, value.dtype, None, value.device)

    def unit_vectors(self, partners: Sequence[Value], first: int = 0) -> list[Value]:
        """Return values like some others. In example i, only their element `first + i` is one."""
        vectors, offsets = [], accumulate((x.size for x in partners), initial=-first)
        for x, offset in zip(partners, offsets, strict=False):
            shape, dtype = (self.size, x.size), p.index_dtype(x.size + self.size + abs(offset))
            units = p.iota(shape, 0, dtype).equals(p.iota(shape, 1, dtype) + scalar(offset, dtype))
            vectors.append(self.example_of(p.reshape(units.cast(x.dtype), (self.size, *x.shape))))
        return vectors

    def replacements(self, values: Sequence[Value]) -> list[Value]:
        """Return values with no stand-ins. Those that differ between examples gain a first axis."""
        return batched(values, self.size, self._known, self._start, self._whole_of)

    def reaches(self, value: Value) -> bool:
        """Whether a value follows from one of this call's stand-ins."""
        return self.replacements([value])[0] is not value

    @observed_whole
    def results(self, values: Sequence[Value]) -> list[Value]:
        """Return every example's values along a first axis, with their history."""
        records = self._own_records(values) if mode.recording else {}
        own = [at for at, x in enumerate(values) if x in records or self.reaches(x)]
        wholes = zip(own, self.replacements([values[at] for at in own]), strict=True)
        found = {at: spread(x.detached(), values[at], self.size) for at, x in wholes}
        if mode.recording and (tracked := [at for at in own if values[at].record]):
            stretch = Stretch([values[at] for at in tracked], records)
            operands = [*map(self._source_of, stretch.ends)]
            if regime.capture is not None:
                # A replay keeps for the gradient only what it can find from the tape.
                operands += [x.detached() for x in self.replacements(_read_by(records))]
            rule = BatchedGradient(self, stretch)
            recorded = record_jointly([found[at] for at in tracked], rule, *operands)
            found.update(zip(tracked, recorded, strict=True))
        return [found.get(at) or spread(x, x, self.size) for at, x in enumerate(values)]

    def _whole_of(self, value: Value) -> Value:
        data = value.data
        return data.whole if type(data) is _Examples and data.start == self._start else value

    def _source_of(self, end: Value) -> Value:
        """Return the whole batch for a stand-in, and any other end of the tape as it is."""
        inner = end.inputs[0] if end.op is Op.IDENTITY else end
        return end if (whole := self._whole_of(inner)) is inner else whole

    def _own_records(self, values: Sequence[Value]) -> Records:
        """Return the part of the tape whose gradients differ between examples."""
        records = recent_records(values, self._start)
        self.replacements([*values, *_read_by(records)])
        known, own = self._known, set()
        for value, (rule, _, *sources) in records.items():
            if any(x in own or known.get(x, x) is not x for x in (value, *sources)):
                own.add(value)
                # Only single gradients can be handed on, so an operation stays with its results.
                own.update(sources if getattr(rule, "inner", rule) is into_bundle else ())
        return {value: record for value, record in records.items() if value in own}

    def admit(self, storage: Any, value: Value) -> bool:
        """Check what a storage is about to hold. Return whether it is from outside every `vmap`."""
        is_outside = self.outer is None or self.outer.admit(storage, value)
        if storage.version < 0:
            self._own_storages.add(id(storage))
        if id(storage) in self._own_storages:
            return False
        if self.reaches(value):
            raise Unbatchable(
                "vmap: a value that differs between examples cannot be written in place into a "
                "tensor that they share, such as the running statistics of a batch norm"
            )
        return is_outside

    def adopt(self, storage: Any) -> None:
        """Let an older storage hold stand-ins. The caller must put its value back."""
        self._own_storages.add(id(storage))

    def random_key(self, key: Value) -> Value:
        """Return the key of a draw, which is a stand-in if each example gets its own numbers."""
        key = key if self.outer is None else self.outer.random_key(key)
        if self.randomness == "error":
            _refuse_randomness()
        return key if self.randomness == "same" else self.example_of(spread(key, key, self.size))

    def draw_on_host(self) -> None:
        """Raise unless all examples may share a draw."""
        if self.randomness == "error":
            _refuse_randomness()
        if self.randomness != "same":
            raise Unbatchable("vmap: numbers that the host draws need randomness='same'")
        if self.outer is not None:
            self.outer.draw_on_host()

    def resumed(self) -> Batch:
        """Return a copy in which to go on, so that this one keeps none of what follows alive."""
        batch = copy.copy(self)
        batch._known, batch._own_storages = dict(self._known), set()
        return batch


class BatchedGradient:
    """The rule that the results of one `vmap` share. `stretch` is one example's tape."""

    def __init__(self, batch: Batch, stretch: Stretch) -> None:
        self._batch, self.stretch = batch, stretch

    def __call__(self, grads: Sequence[Value | None], *sources: Value) -> list[Value | None]:
        """Return the gradient of each source. Those that the examples share get their sum."""
        batch, hub, ends = self._batch.resumed(), mode.differentiating, self.stretch.ends
        # Several ends may stand for one leaf.
        places = {target_behind(x): at for at, x in enumerate(ends) if is_wanted(hub, sources[at])}
        wanted = list(places.values())
        with batch.entered():
            seeds = [grad and batch.example_of(grad) for grad in grads]
            parts = self.stretch.pull_back(seeds, [ends[at] for at in wanted])
        reached = {at: x for at, x in zip(wanted, parts, strict=True) if x is not None}
        found = dict(zip(reached, batch.results([*reached.values()]), strict=True))
        shared = [at for at in found if sources[at] is ends[at]]
        found.update(zip(shared, sums_over_batch([found[at] for at in shared]), strict=True))
        return [*map(found.get, range(len(sources)))]


def _read_by(records: Records) -> list[Value]:
    """Return the values that the rules of some records are given."""
    return [*records, *(x for record in records.values() for x in record[2:])]


def is_mapped(value: Value) -> bool:
    """Whether a value follows from the examples of any `vmap` under way."""
    batch = regime.batch
    while batch is not None and not batch.reaches(value):
        batch = batch.outer
    return batch is not None


def _refuse_randomness() -> NoReturn:
    raise Unbatchable(
        "vmap: the function draws random numbers; pass randomness='different' or "
        "randomness='same', to say whether the examples share them"
    )

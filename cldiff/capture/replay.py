"""Doing again to the state what a captured function did: at once, or as a node of the graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from operator import attrgetter
from typing import Any

from cldiff.builder.ops import Op
from cldiff.capture.effects import Effects
from cldiff.capture.matching import Arguments, Matcher, finder
from cldiff.capture.program import Program
from cldiff.capture.recorder import Recorder
from cldiff.capture.results import Call
from cldiff.capture.settled import Settled
from cldiff.capture.traced import Traced, copy_graph, data_behind
from cldiff.compiler.target import settings_for
from cldiff.execution import ownership
from cldiff.execution.pending import submit
from cldiff.runtime.buffers import Buffer
from cldiff.runtime.exclusion import Uninterrupted
from cldiff.tape.backward import RELEASED, Leaf
from cldiff.tape.value import Value, constant, mode, recording, scalar
from cldiff.tensors.core import TensorCore, unwrap, wrap, write
from cldiff.tensors.storage import Storage

# Storages that a run overwrites in place, by the place of their buffer.
_Kept = dict[Any, Storage]

# What must have no other holder before a storage, or a tensor's gradient, is overwritten.
_VALUE, _BUFFER = attrgetter("value"), attrgetter("value.data")
_GRAD_PATHS = [
    attrgetter(f"_grad{x}") for x in ("", "._storage", "._storage.value", "._storage.value.data")
]


class Replay:
    """A captured call. Its outputs are the written storages, the new gradients and the results."""

    def __init__(self, recorder: Recorder, effects: Effects) -> None:
        self.matcher = matcher = Matcher(recorder, effects)
        self._make_result, self._thawed = effects.results.make, effects.thawed
        self._spent = [at for at, is_spent in enumerate(effects.is_spent) if is_spent]
        self._written = [matcher.storages.index(storage) for storage in effects.written]
        grads = [(finder(recorder, owner), grad) for owner, grad in effects.grads.items()]
        self._cleared = [find for find, grad in grads if grad is None]
        self._new_grads = [(find, grad._strides) for find, grad in grads if grad is not None]
        self._first_result = len(self._written) + len(self._new_grads)
        self._inputs = matcher.inputs
        del matcher.storages, matcher.inputs

    def prepare(self, effects: Effects) -> None:
        """Do the slow part of the preparation, after the recorded call has been undone."""
        raise NotImplementedError

    def is_current(self) -> bool:
        """Whether the kernels are those that the device's settings ask for."""
        return True

    def run(self, storages: list[Storage], arguments: Arguments) -> Any:
        """Do the call on this state and these arguments, and return its result."""
        for at in self._thawed:
            arguments[at].requires_grad = True
        values = self._compute(storages, arguments)
        for at in self._spent:
            values[at].record = RELEASED
        return self._make_result(Call(arguments, values, {}))

    def _compute(self, storages: list[Storage], arguments: Arguments) -> list[Value]:
        raise NotImplementedError

    def _store(self, values: Sequence[Any], storages: list[Storage], arguments: Arguments) -> None:
        """Put the outputs in their places. None stands for one that is there already."""
        first = self.matcher.state_count
        for number, value in zip(self._written, values, strict=False):
            if number >= first:
                with recording(False):
                    write(arguments[self.matcher.positions[number - first]], value)
            elif value is not None:
                storages[number].replace(value)
        for (find, strides), value in zip(
            self._new_grads, values[len(self._written) :], strict=False
        ):
            if value is not None:
                find(arguments)._grad = wrap(value, strides)

    def _finish(self, arguments: Arguments) -> None:
        for find in self._cleared:
            find(arguments)._grad = None
        self.matcher.advance_counts()


class Launched(Replay):
    """A replay that enqueues its own kernels, and overwrites the state in place."""

    def prepare(self, effects: Effects) -> None:
        """Plan and build the kernels."""
        nothing = effects.device.queue.pool.allocate(0)
        leaves, outputs = copy_graph(self._inputs, effects.outputs, nothing)
        del self._inputs
        written = dict(zip(self._written, outputs, strict=False))
        self._program = program = Program(effects.device, outputs, leaves, written)
        first, executor = self.matcher.state_count, program.executor
        self._in_place = {place: number for number, place in program.in_place if number < first}
        # A buffer that two tensors end up in must be new.
        places = Counter(made.place for made in program.made)
        self._grads_in_place = [
            (find, made.place, executor.sizes[made.place])
            for (find, strides), made in zip(
                self._new_grads, program.made[len(written) :], strict=False
            )
            if places[made.place] == 1 and made.place in executor.sizes
            if made.place not in executor.donors and strides is None
        ]
        self._settled: Settled | None = None
        self._settings = settings_for(program.pool)
        self._stored = program.made[: self._first_result]
        self._returned = program.made[self._first_result :]
        staying = {*self._in_place, *(place for _, place, _ in self._grads_in_place)}
        # What no kernel can overwrite, such as a running mean, gets a new buffer in each run.
        self._moved = [None if x.place in staying else x for x in self._stored]
        self._staying_count = self._moved.count(None)
        pairs = zip(self._written, self._moved, strict=False)
        self._moving = tuple([number for number, made in pairs if made and number < first])

    def is_current(self) -> bool:
        """Whether the kernels are those that the device's settings ask for."""
        return self._settings == settings_for(self._program.pool)

    def _compute(self, storages: list[Storage], arguments: Arguments) -> list[Value]:
        program, pool = self._program, self._program.pool
        given = [data_of(arguments[at]) for at in self.matcher.positions]
        inputs = program.ready([*given, *[storages[at].value for at in self._moving]])
        settled, self._settled = self._settled, None
        if settled and (overwritten := settled.overwritten(storages, arguments)) is not None:
            with Uninterrupted():
                repeated = settled.repeat(inputs)
                for storage in overwritten:
                    storage.version += 1
                if self._staying_count < len(self._stored):
                    moved = [made and made.value(repeated, pool) for made in self._moved]
                    self._store(moved, storages, arguments)
                self._finish(arguments)
                self._settled = settled
            return [made.value(repeated, pool) for made in self._returned]
        program.ready([*map(_VALUE, storages)])
        kept = self._overwritable(storages, arguments)
        leaves = [*map(_VALUE, storages), *given]
        with program.executor.guarded():
            buffers = program.run(leaves, dict(zip(kept, map(_BUFFER, kept.values()), strict=True)))
            for storage in kept.values():
                storage.version += 1
            if len(kept) < len(self._stored):
                homes = [storages[x] if x < len(storages) else None for x in self._written]
                grads = [find(arguments)._grad for find, _ in self._new_grads]
                homes += [None if grad is None else grad._storage for grad in grads]
                values = [
                    None if home and kept.get(made.place) is home else made.value(buffers, pool)
                    for made, home in zip(self._stored, homes, strict=True)
                ]
                self._store(values, storages, arguments)
            self._finish(arguments)
        if len(kept) == self._staying_count:
            self._settle(storages, arguments, buffers, kept)
        return [made.value(buffers, pool) for made in self._returned]

    def _settle(
        self, storages: list[Storage], arguments: Arguments, buffers: list[Buffer], kept: _Kept
    ) -> None:
        """Prepare to repeat a run that left all the state where it was, as far as any can."""
        program = self._program
        fresh = [place for place in program.executor.sizes if place not in kept]
        commands = program.executor.repeatable_commands(buffers)
        new = [*self._returned, *filter(None, self._moved)]
        if commands is not None and {x.place for x in new} <= {None, *fresh}:
            given = range(len(storages), len(storages) + len(self.matcher.positions))
            owners = [find for find, _, _ in self._grads_in_place]
            settled = Settled(program, commands, program.places_of([*given, *self._moving]), fresh)
            settled.note(storages, arguments, tuple(self._in_place.values()), self._moving, owners)
            self._settled = settled  # Only now, as Ctrl-C may come at any line.

    def _overwritable(self, storages: list[Storage], arguments: Arguments) -> _Kept:
        """Find the state and the old gradients whose buffers nothing else refers to."""
        state = [*map(storages.__getitem__, self._in_place.values())]
        alone = compress(
            zip(self._in_place, state, strict=True), ownership.alone(state, _VALUE, _BUFFER)
        )
        kept = {place: storage for place, storage in alone if storage.value.data.size}
        found = [(find(arguments), place, size) for find, place, size in self._grads_in_place]
        found = [x for x in found if x[0]._grad is not None]
        pool, buffer = self._program.pool, Op.BUFFER
        for owner, place, size in compress(
            found, ownership.alone([x[0] for x in found], *_GRAD_PATHS)
        ):
            grad = owner._grad
            if grad._cached is grad._leaf is grad._strides is None:
                value = grad._storage.value
                if value.op is buffer and value.data.pool is pool and value.data.size == size:
                    kept[place] = grad._storage
        would_move = self._program.executor.would_move
        return {place: x for place, x in kept.items() if not would_move(x.value.data)}


class Deferred(Replay):
    """A replay whose result needs a gradient. It adds one node to the graph, as does `backward`."""

    def __init__(self, recorder: Recorder, effects: Effects) -> None:
        super().__init__(recorder, effects)
        # A leaf that did not outlive the function has no owner, and is a source by itself.
        keys = {end: id(end if owner is None else owner) for end, owner in effects.ends.items()}
        numbers: dict[int, int] = {}
        self._ends = {end: numbers.setdefault(key, len(numbers)) for end, key in keys.items()}
        owners = {keys[end]: (end, owner) for end, owner in effects.ends.items()}
        self._sources = [
            finder(recorder, _lost_leaf(end) if owner is None else owner)
            for end, owner in owners.values()
        ]
        self._stand_ins = [*recorder.views.values(), *(x.input for x in recorder.used.values())]

    def prepare(self, effects: Effects) -> None:
        """Trace the graph, and cut it loose from the tensors that it was recorded on."""
        first = self._first_result
        outputs = [value.detached() for value in effects.outputs[:first]]
        for value, is_spent in zip(effects.outputs[first:], effects.is_spent, strict=True):
            outputs.append(value.detached() if is_spent else value)
        for value in self._stand_ins:
            value.op, value.inputs = Op.BUFFER, ()
        for end in self._ends:
            end.record = (None, Leaf())
        data = data_behind(outputs, self._ends, set(self._inputs))
        numbers = [x for x in data if x.op is Op.SCALAR and x.arg]
        self._numbers = [(x.arg, x.dtype, x.shape) for x in numbers]
        self._traced = Traced([*self._inputs, *numbers], outputs, self._ends)

    def _compute(self, storages: list[Storage], arguments: Arguments) -> list[Value]:
        values = [*map(_VALUE, storages), *(data_of(arguments[x]) for x in self.matcher.positions)]
        values = [value.detached() if value.record else value for value in values]
        values += [scalar(read(), dtype, shape) for read, dtype, shape in self._numbers]
        before, mode.recording = mode.recording, True
        try:
            sources = [unwrap(find(arguments)) for find in self._sources]
            made = self._traced(values, sources)
        finally:
            mode.recording = before
        if self._first_result:
            with Uninterrupted():
                self._store(made, storages, arguments)
                self._finish(arguments)
        else:
            self._finish(arguments)
        return made[self._first_result :]

    def run(self, storages: list[Storage], arguments: Arguments) -> Any:
        """Do the call. After a backward pass, start the work, as an optimizer's step would."""
        result = super().run(storages, arguments)
        if self._new_grads:
            submit()
        return result


def _lost_leaf(end: Value) -> TensorCore:
    """Return a tensor like an end of the tape, whose gradient nobody receives."""
    tensor = wrap(constant(0, end.dtype, end.shape))
    tensor._leaf = Leaf()
    return tensor


def data_of(tensor: TensorCore) -> Value:
    """Return a tensor's value, without making a new record of a leaf."""
    if tensor._cached is None:
        return tensor._storage.value
    with recording(False):
        return unwrap(tensor)

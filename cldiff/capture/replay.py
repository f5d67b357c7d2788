"""One capture: when it applies, and doing again to the state what the function did."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import compress
from operator import attrgetter
from typing import Any

from cldiff.builder.ops import Op
from cldiff.capture import trees
from cldiff.capture.program import Program
from cldiff.capture.recorder import Recorder
from cldiff.compiler.target import target_for
from cldiff.execution import ownership
from cldiff.runtime.buffers import Buffer
from cldiff.runtime.devices import Device
from cldiff.tape.value import Value, recording
from cldiff.tensors.core import TensorCore, unwrap, wrap, write
from cldiff.tensors.live import current
from cldiff.tensors.storage import Storage

Arguments = Sequence[Any]
# Storages that a run overwrites in place, by the place of their buffer.
_Kept = dict[Any, Storage]

_VALUE, _BUFFER = attrgetter("value"), attrgetter("value.data")
_GRAD_PATHS = [
    attrgetter(f"_grad{x}") for x in ("", "._storage", "._storage.value", "._storage.value.data")
]


class Replay:
    """A captured call. Its leaves are the state's storages, and then the tensor arguments."""

    def __init__(
        self, recorder: Recorder, outline: Any, results: Sequence[Any], device: Device
    ) -> None:
        self._outline = outline
        self._lives = recorder.lives
        self._readers = [read for read, _ in recorder.guards.values()]
        self._expected = [expected for _, expected in recorder.guards.values()]
        self._counts = [(x.counts, x.key, x.added) for x in recorder.counts.values()]
        storages = self._find_state(recorder)
        leaves = [recorder.used[storage].leaf for storage in storages]
        written = {at: x.value for at, x in enumerate(storages) if x.value is not leaves[at]}
        only_read = set(recorder.grads_read)
        before = recorder.grads_before.items()
        owners = [x for x, grad in before if x._grad is not grad or x not in only_read]
        tensors = [*(owner._grad for owner in owners), *results]
        values = [data_of(x) for x in tensors if isinstance(x, TensorCore)]
        self._program = program = Program(device, [*written.values(), *values], leaves, written)

        made = iter(program.made)
        self._written = [(number, next(made)) for number in written]
        self._new_grads = [
            (_finder(recorder, owner), None if owner._grad is None else next(made))
            for owner in owners
        ]
        self._results = [
            (next(made), None) if isinstance(x, TensorCore) else (None, x) for x in results
        ]
        first = self._state_count
        self._in_place = {place: number for number, place in program.in_place if number < first}
        # A buffer that two tensors end up in must be new.
        places = Counter(made.place for made in program.made)
        self._grads_in_place = [
            (find, made.place, program.executor.sizes[made.place])
            for find, made in self._new_grads
            if made is not None and places[made.place] == 1 and made.place in program.executor.sizes
            if made.place not in program.executor.donors
        ]
        self._changes_arguments = max(written, default=-1) >= first
        self._changes_arguments |= not recorder.stand_ins.keys().isdisjoint(owners)
        named = enumerate(storages[: len(self._named)])
        self._exclusive = {id(x) for at, x in named if at in written or self._changes_arguments}

    def _find_state(self, recorder: Recorder) -> list[Storage]:
        """Note how to find each used storage at a later call, and return them in that order."""
        positions = {tensor._storage: at for tensor, at in recorder.stand_ins.items()}
        grads = {x: used.owner for x, used in recorder.used.items() if used.owner is not None}
        named = [x for x in recorder.used if x not in positions and x not in grads]
        gradless = (x for x in recorder.grads_read if recorder.grads_before[x] is None)
        self._named = [weakref.ref(storage) for storage in named]
        self._generations = [storage.generation for storage in named]
        self._grad_owners = [_finder(recorder, owner) for owner in grads.values()]
        self._gradless = [_finder(recorder, owner) for owner in gradless]
        self._positions = list(positions.values())
        self._state_count = len(named) + len(grads)
        return [*named, *grads, *positions]

    def is_obsolete(self) -> bool:
        """Whether some of the state is gone for good."""
        return self._named_storages() is None

    def _named_storages(self) -> list[Storage] | None:
        storages: list[Any] = [reference() for reference in self._named]
        if None in storages or [x.generation for x in storages] != self._generations:
            return None
        return storages

    def match(self, arguments: Arguments) -> list[Storage] | None:
        """Return the state's storages if this capture fits the call, after reading its numbers."""
        storages = self._named_storages()
        if (
            storages is None
            or target_for(self._program.device) is not self._program.executor.target
        ):
            return None
        for find in self._grad_owners:
            grad = getattr(find(arguments), "_grad", None)
            if grad is None or grad._steps or grad.requires_grad:
                return None
            storages.append(grad._storage)
        if self._grad_owners:
            # The capture took each gradient to share memory with nothing else that it uses.
            grads = set(storages[len(self._named) :])
            others = [
                *storages[: len(self._named)],
                *(arguments[x]._storage for x in self._positions),
            ]
            if len(grads) < len(self._grad_owners) or not grads.isdisjoint(others):
                return None
        for find in self._gradless:
            if getattr(find(arguments), "_grad", True) is not None:
                return None
        for number in self._lives:
            number.value = number.read()
        return storages if [read() for read in self._readers] == self._expected else None

    def tangles_with(self, arguments: Arguments) -> bool:
        """Whether an argument shares memory with something that the function changes."""
        ids = [id(arguments[at]._storage) for at in self._positions]
        repeated = self._changes_arguments and len(set(ids)) < len(ids)
        return repeated or not self._exclusive.isdisjoint(ids)

    def run(self, storages: list[Storage], arguments: Arguments) -> Any:
        """Launch the kernels on this state and these arguments, and return the results."""
        program = self._program
        program.ready([*map(_VALUE, storages)])
        kept = self._overwritable(storages, arguments)
        leaves = [*map(_VALUE, storages)]
        leaves += program.ready([data_of(arguments[at]) for at in self._positions])
        with program.executor.guarded():
            buffers = program.run(leaves, dict(zip(kept, map(_BUFFER, kept.values()), strict=True)))
            for storage in kept.values():
                storage.version += 1
            if len(kept) < len(self._written) + len(self._new_grads):
                self._replace_state(buffers, storages, arguments, kept)
            for counts, key, added in self._counts:
                counts[key] += added
        results = [
            current(other) if made is None else wrap(made.value(buffers, program.pool))
            for made, other in self._results
        ]
        return trees.rebuild(self._outline, iter(results))

    def _overwritable(self, storages: list[Storage], arguments: Arguments) -> _Kept:
        """Find the state and the old gradients whose buffers nothing else refers to."""
        state = [*map(storages.__getitem__, self._in_place.values())]
        alone = compress(
            zip(self._in_place, state, strict=True), ownership.alone(state, _VALUE, _BUFFER)
        )
        kept = {place: storage for place, storage in alone if storage.value.data.size}
        found = [(find(arguments), place, size) for find, place, size in self._grads_in_place]
        found = [x for x in found if x[0] is not None and x[0]._grad is not None]
        pool, buffer = self._program.pool, Op.BUFFER
        for owner, place, size in compress(
            found, ownership.alone([x[0] for x in found], *_GRAD_PATHS)
        ):
            grad = owner._grad
            if grad._cached is grad._leaf is grad._strides is None:
                value = grad._storage.value
                if value.op is buffer and value.data.pool is pool and value.data.size == size:
                    kept[place] = grad._storage
        return kept

    def _replace_state(
        self, buffers: Sequence[Buffer], storages: list[Storage], arguments: Arguments, kept: _Kept
    ) -> None:
        pool = self._program.pool
        for number, made in self._written:
            if number >= self._state_count:
                argument = arguments[self._positions[number - self._state_count]]
                with recording(False):
                    write(argument, made.value(buffers, pool))
            elif kept.get(made.place) is not storages[number]:
                storages[number].replace(made.value(buffers, pool))
        for find, grad in self._new_grads:
            if (owner := find(arguments)) is None:
                continue
            if grad is None:
                owner._grad = None
            elif owner._grad is None or kept.get(grad.place) is not owner._grad._storage:
                owner._grad = wrap(grad.value(buffers, pool))


def data_of(tensor: TensorCore) -> Value:
    """Return a tensor's value, without making a new record of a leaf."""
    if tensor._cached is None:
        return tensor._storage.value
    with recording(False):
        return unwrap(tensor)


def _finder(recorder: Recorder, tensor: Any) -> Callable[[Arguments], Any]:
    """Return a function that finds a tensor, or the argument in its place, at a later call."""
    if tensor in recorder.stand_ins:
        position = recorder.stand_ins[tensor]
        return lambda arguments: arguments[position]
    reference = weakref.ref(tensor)
    return lambda arguments: reference()

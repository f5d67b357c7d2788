"""One capture: when it applies, and doing again to the state what the function did."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cldiff.capture import ownership, trees
from cldiff.capture.program import Program
from cldiff.capture.recorder import Recorder
from cldiff.compiler.target import target_for
from cldiff.runtime.buffers import Buffer
from cldiff.runtime.devices import Device
from cldiff.runtime.exclusion import Uninterrupted
from cldiff.tape.value import Value, recording
from cldiff.tensors.core import TensorCore, unwrap, wrap, write
from cldiff.tensors.live import current
from cldiff.tensors.storage import Storage

Arguments = Sequence[Any]
# Storages that a run overwrites in place, by the place of their buffer.
_Kept = dict[int | None, Storage]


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
        self._in_place = [(number, place) for number, place in program.in_place if number < first]
        self._argument_inputs = [(place, at - first) for place, at in program.inputs if at >= first]
        self._result_places = {made.place for made, _ in self._results if made is not None}
        self._returned = [pair for pair in program.outputs if pair[0] in self._result_places]
        self._changes_arguments = max(written, default=-1) >= first
        self._changes_arguments |= not recorder.stand_ins.keys().isdisjoint(owners)
        named = enumerate(storages[: len(self._named)])
        self._exclusive = {id(x) for at, x in named if at in written or self._changes_arguments}
        # The fingerprint of the state after a call that overwrote all of it in place.
        self._settled: list[Any] | None = None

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
        if storages is None or target_for(self._program.device) is not self._program.target:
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
        seen = self._fingerprint(storages, arguments) if self._settled else None
        if seen is not None and seen[0] == self._settled:
            results = self._run_settled(seen[1], arguments)
        else:
            seen = self._settled = None
            results, settled = self._run_anew(storages, arguments)
            if settled:
                self._settled = self._fingerprint(storages, arguments)[0]
        return trees.rebuild(self._outline, iter(results))

    def _fingerprint(self, storages: list[Storage], arguments: Arguments) -> Any:
        overwritten = [storages[number] for number, _ in self._in_place]
        owners = [find(arguments) for find, made in self._new_grads if made is not None]
        cleared = [find(arguments) for find, made in self._new_grads if made is None]
        return ownership.fingerprint(storages, overwritten, owners, cleared)

    def _run_settled(self, overwritten: list[Storage], arguments: Arguments) -> list[Any]:
        """Run with the state just where the last call left it, so only the rest is bound anew."""
        program = self._program
        values = program.ready([data_of(arguments[at]) for at in self._positions])
        buffers = {place: values[number].data for place, number in self._argument_inputs}
        for place, size in self._returned:
            buffers[place] = program.pool.take(size)
        program.launches.bind(buffers.items())
        with Uninterrupted():
            program.launches.launch()
            self._note_call(overwritten)
        return self._make_results(buffers)

    def _run_anew(self, storages: list[Storage], arguments: Arguments) -> tuple[list[Any], bool]:
        """Find every buffer and run. Also say whether all state was overwritten where it was."""
        program = self._program
        buffers = self._with_inputs(storages, arguments)
        kept = self._reuse_buffers(buffers, storages, arguments)
        fresh = {place: size for place, size in program.outputs if buffers[place] is None}
        for place, size in fresh.items():
            buffers[place] = program.pool.take(size)
        program.launches.bind(enumerate(buffers))
        with contextlib.nullcontext() if program.calls_host else Uninterrupted():
            program.launches.launch(buffers)
            self._replace_state(buffers, storages, arguments, kept)
            self._note_call(kept.values())
        changed = len(self._written) + sum(made is not None for _, made in self._new_grads)
        settled = len(kept) == changed and fresh.keys() == self._result_places
        return self._make_results(buffers), settled and not program.calls_host

    def _with_inputs(self, storages: list[Storage], arguments: Arguments) -> list[Any]:
        buffers, values = self._program.buffers.copy(), [storage.value for storage in storages]
        values += [data_of(arguments[at]) for at in self._positions]
        self._program.ready(values)
        for place, number in self._program.inputs:
            buffers[place] = values[number].data
        return buffers

    def _reuse_buffers(
        self, buffers: list[Any], storages: list[Storage], arguments: Arguments
    ) -> _Kept:
        """Let results take the buffers of the old values that nothing else refers to."""
        kept: _Kept = {}
        pool = self._program.pool
        for number, place in self._in_place:
            # The buffer's other reference is its place among the inputs.
            if ownership.is_sole_holder(storage := storages[number], pool, other_references=1):
                buffers[place], kept[place] = storage.value.data, storage
        for find, made in self._new_grads:
            if made is not None and made.place is not None and buffers[made.place] is None:
                old = ownership.private_grad(find(arguments))
                if old is not None and ownership.is_sole_holder(old, pool):
                    buffers[made.place], kept[made.place] = old.value.data, old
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

    def _note_call(self, overwritten: Iterable[Storage]) -> None:
        for storage in overwritten:
            storage.version += 1
        for counts, key, added in self._counts:
            counts[key] += added

    def _make_results(self, buffers: Any) -> list[Any]:
        return [
            current(other) if made is None else wrap(made.value(buffers, self._program.pool))
            for made, other in self._results
        ]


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

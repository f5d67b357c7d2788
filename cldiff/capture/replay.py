"""One capture: when it applies, and doing again to the state what the function did."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from cldiff.builder.ops import Op
from cldiff.capture import ownership, trees
from cldiff.capture.launches import BoundLaunches
from cldiff.capture.recorder import Recorder
from cldiff.compiler import submission
from cldiff.compiler.plan import GroupTooLargeError
from cldiff.compiler.planning import Request, make_plan
from cldiff.compiler.target import avoid_work_groups, target_for
from cldiff.dtypes import DType, Shape
from cldiff.graph.structure import creation_order
from cldiff.runtime.buffers import Buffer, Pool
from cldiff.runtime.devices import Device
from cldiff.runtime.exclusion import Uninterrupted
from cldiff.tape.value import Value, recording
from cldiff.tensors.core import TensorCore, unwrap, wrap, write
from cldiff.tensors.live import current
from cldiff.tensors.storage import Storage

# Finds a storage or a tensor at a later call, given that call's arguments.
_Finder = Callable[[Sequence[Any]], Any]


class _Made(NamedTuple):
    """A value that each call computes, and the place of its buffer (None if it is empty)."""

    place: int | None
    shape: Shape
    dtype: DType
    device: Device | None

    def value(self, buffers: Any, pool: Pool) -> Value:
        buffer = pool.allocate(0) if self.place is None else buffers[self.place]
        return Value(Op.BUFFER, (), self.shape, self.dtype, None, self.device, buffer)


class Replay:
    """A captured call. Its inputs are the used storages, then the tensor arguments."""

    def __init__(self, recorder: Recorder, outline: Any, results: Sequence[Any], device: Device):
        self._device = device
        self._lives = recorder.lives
        self._readers = [read for read, _ in recorder.guards.values()]
        self._expected = [expected for _, expected in recorder.guards.values()]
        self._counts = [(x.counts, x.key, x.added) for x in recorder.counts.values()]
        self._outline = outline
        by_storage = {tensor._storage: at for tensor, at in recorder.stand_ins.items()}
        named = [x for x, used in recorder.used.items() if x not in by_storage and used.owner is None]
        grads = [x for x, used in recorder.used.items() if used.owner is not None]
        self._named = [weakref.ref(storage) for storage in named]
        self._generations = [storage.generation for storage in named]
        self._grad_owners = [_finder(recorder, recorder.used[x].owner) for x in grads]
        self._gradless = [
            _finder(recorder, x) for x in recorder.grads_read if recorder.grads_before[x] is None
        ]
        self._positions = list(by_storage.values())
        self._state_count = len(named) + len(grads)
        storages = [*named, *grads, *by_storage]
        leaves = [recorder.used[storage].leaf for storage in storages]
        written = {at: x.value for at, x in enumerate(storages) if x.value is not leaves[at]}
        replaced = [x for x, before in recorder.grads_before.items() if x._grad is not before]
        replaced += [x for x in recorder.grads_before if x._grad is None and x not in {*replaced}]
        with recording(False):
            new_grads = [None if x._grad is None else unwrap(x._grad) for x in replaced]
            returned = [unwrap(x) if isinstance(x, TensorCore) else None for x in results]
        wanted = [x for x in (*written.values(), *new_grads, *returned) if x is not None]
        made = self._compile(wanted, leaves, written)
        self._written = [(at, made[value]) for at, value in written.items()]
        self._new_grads = [
            (_finder(recorder, owner), None if value is None else made[value])
            for owner, value in zip(replaced, new_grads, strict=True)
        ]
        self._results = [
            (None, result) if value is None else (made[value], None)
            for result, value in zip(results, returned, strict=True)
        ]
        self._changes_arguments = any(at >= self._state_count for at in written) or any(
            owner in recorder.stand_ins for owner in replaced
        )
        changed = (x for at, x in enumerate(named) if at in written or self._changes_arguments)
        self._exclusive_ids = set(map(id, changed))
        first = self._state_count
        self._argument_inputs = [(place, at - first) for place, at in self._inputs if at >= first]
        places = {made.place for made, _ in self._results if made is not None}
        self._returned = [(place, size) for place, size in self._outputs if place in places]
        # The fingerprint of the state after a call that overwrote all of it in place.
        self._settled: list[Any] | None = None

    def _compile(
        self, wanted: Sequence[Value], leaves: Sequence[Value], written: dict[int, Value]
    ) -> dict[Value, _Made]:
        queue = self._device.queue
        nodes, structure = submission.gather_graph(self._device, wanted)
        position = {node: at for at, node in enumerate(nodes)}
        frozen = {
            at: node.data for at, node in enumerate(nodes) if node.op is Op.SCALAR and not node.arg
        }
        replacing = {
            position[x]: position[leaves[at]] for at, x in written.items() if leaves[at] in position
        }
        request = Request(
            structure, creation_order(nodes), range(len(set(wanted))), (), frozen, replacing
        )
        try:
            plan = make_plan(request, target_for(self._device))
            self._launches = BoundLaunches(plan, queue, nodes)
        except GroupTooLargeError:
            avoid_work_groups(self._device)
            return self._compile(wanted, leaves, written)
        self._target = plan.target
        self._calls_host = plan.calls_host
        numbers = {position[leaf]: at for at, leaf in enumerate(leaves) if leaf in position}
        self._inputs = [(at, numbers[x]) for at, x in enumerate(plan.inputs) if x in numbers]
        places = {result.position: result.place for result in plan.results}
        first_slot, fresh = len(plan.inputs), set(places.values())
        # Constants and temporaries stay with the capture. None marks what each call supplies.
        self._buffers: list[Any] = [None if x in numbers else nodes[x].data for x in plan.inputs]
        self._outputs: list[tuple[int, int]] = []
        for place, (size, _) in enumerate(plan.slots, first_slot):
            self._buffers.append(None if place in fresh else queue.pool.take(size))
            if place in fresh:
                self._outputs.append((place, size))
        self._buffers.append(queue.fault_report)
        # State may be overwritten where the plan allows it, unless a host step could fail halfway.
        self._in_place = [
            (numbers[leaf], place)
            for result, leaf in replacing.items()
            if (place := places[result]) is not None and place >= first_slot and not plan.calls_host
            if plan.slots[place - first_slot].donor == leaf and numbers[leaf] < self._state_count
        ]
        return {x: _Made(places[position[x]], x.shape, x.dtype, x.device) for x in wanted}

    def is_obsolete(self) -> bool:
        """Whether some of the state is gone for good."""
        return self._named_storages() is None

    def _named_storages(self) -> list[Storage] | None:
        storages: list[Any] = [reference() for reference in self._named]
        if None in storages or [x.generation for x in storages] != self._generations:
            return None
        return storages

    def match(self, arguments: Sequence[Any]) -> list[Storage] | None:
        """Return the state's storages if this capture fits the call, after reading its numbers."""
        storages = self._named_storages()
        if storages is None or target_for(self._device) is not self._target:
            return None
        for find in self._grad_owners:
            grad = getattr(find(arguments), "_grad", None)
            if grad is None or grad._steps or grad.requires_grad:
                return None
            storages.append(grad._storage)
        if any([getattr(find(arguments), "_grad", True) is not None for find in self._gradless]):
            return None
        for number in self._lives:
            number.value = number.read()
        return storages if [read() for read in self._readers] == self._expected else None

    def tangles_with(self, arguments: Sequence[Any]) -> bool:
        """Whether an argument shares memory with something that the function changes."""
        ids = [id(arguments[at]._storage) for at in self._positions]
        repeated = self._changes_arguments and len(set(ids)) < len(ids)
        return repeated or not self._exclusive_ids.isdisjoint(ids)

    def run(self, storages: list[Storage], arguments: Sequence[Any]) -> Any:
        """Launch the kernels on this state and these arguments, and return the results."""
        seen = self._fingerprint(storages, arguments) if self._settled else None
        if seen is not None and seen[0] == self._settled:
            results = self._run_settled(seen[1], arguments)
        else:
            del seen
            results, all_in_place = self._run_anew(storages, arguments)
            seen = self._fingerprint(storages, arguments) if all_in_place else None
            self._settled = seen and seen[0]
        return trees.rebuild(self._outline, iter(results))

    def _fingerprint(self, storages: list[Storage], arguments: Sequence[Any]) -> Any:
        overwritten = [storages[number] for number, _ in self._in_place]
        return ownership.fingerprint(
            storages, overwritten, [x(arguments) for x, _ in self._new_grads]
        )

    def _run_settled(self, overwritten: list[Storage], arguments: Sequence[Any]) -> list[Any]:
        """Run with the state just where the last call left it, so only the rest is bound anew."""
        values = self._on_device([data_of(arguments[at]) for at in self._positions])
        buffers = {place: values[number].data for place, number in self._argument_inputs}
        take = self._launches.queue.pool.take
        for place, size in self._returned:
            buffers[place] = take(size)
        self._launches.bind(buffers.items())
        with Uninterrupted():
            self._launches.launch()
            self._note_call(overwritten)
        return self._make_results(buffers)

    def _run_anew(
        self, storages: list[Storage], arguments: Sequence[Any]
    ) -> tuple[list[Any], bool]:
        """Find every buffer and run. Also say whether all state was overwritten where it was."""
        buffers = self._buffers.copy()
        self._gather_inputs(buffers, storages, arguments)
        kept = self._reuse_buffers(buffers, storages, arguments)
        for place, size in self._outputs:
            if buffers[place] is None:
                buffers[place] = self._launches.queue.pool.take(size)
        self._settled = None
        self._launches.bind(enumerate(buffers))
        with contextlib.nullcontext() if self._calls_host else Uninterrupted():
            self._launches.launch(buffers)
            self._replace_state(buffers, storages, arguments, kept)
            self._note_call(kept.values())
        fresh = {place for place, _ in self._outputs} - kept.keys()
        returned = {made.place for made, _ in self._results if made is not None}
        all_kept = len(kept) == len(self._written) + len(self._new_grads)
        return self._make_results(buffers), all_kept and fresh == returned and not self._calls_host

    def _make_results(self, buffers: Any) -> list[Any]:
        pool = self._launches.queue.pool
        return [
            current(other) if made is None else wrap(made.value(buffers, pool))
            for made, other in self._results
        ]

    def _note_call(self, overwritten: Iterable[Storage]) -> None:
        for storage in overwritten:
            storage.version += 1
        for counts, key, added in self._counts:
            counts[key] += added

    def _gather_inputs(
        self, buffers: list[Any], storages: list[Storage], arguments: Sequence[Any]
    ) -> None:
        values = [storage.value for storage in storages]
        self._on_device(values := values + [data_of(arguments[at]) for at in self._positions])
        for place, number in self._inputs:
            buffers[place] = values[number].data

    def _on_device(self, values: list[Value]) -> list[Value]:
        pool, ready = self._launches.queue.pool, Op.BUFFER
        if late := [x for x in values if x.op is not ready or x.data.pool is not pool]:
            submission.compute([x for x in late if x.op is not Op.HOST], self._device)
            for value in late:
                if value.op is Op.HOST or value.data.pool is not pool:
                    submission.bring_to(self._device, value)
        return values

    def _reuse_buffers(
        self, buffers: list[Any], storages: list[Storage], arguments: Sequence[Any]
    ) -> dict[int | None, Storage]:
        """Write results over the old values that nothing else refers to; return those, by place."""
        kept: dict[int | None, Storage] = {}
        pool = self._launches.queue.pool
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
        self,
        buffers: Sequence[Buffer],
        storages: list[Storage],
        arguments: Sequence[Any],
        kept: dict[int | None, Storage],
    ) -> None:
        pool = self._launches.queue.pool
        for number, made in self._written:
            if number >= self._state_count:
                with recording(False):
                    write(
                        arguments[self._positions[number - self._state_count]],
                        made.value(buffers, pool),
                    )
            elif kept.get(made.place) is not storages[number]:
                storages[number].replace(made.value(buffers, pool))
        for find, made in self._new_grads:
            if (owner := find(arguments)) is None:
                continue
            if made is None:
                owner._grad = None
            elif owner._grad is None or kept.get(made.place) is not owner._grad._storage:
                owner._grad = wrap(made.value(buffers, pool))


def data_of(tensor: TensorCore) -> Value:
    """Return a tensor's value without its history."""
    if tensor._cached is None:
        return tensor._storage.value
    with recording(False):
        return unwrap(tensor)


def _finder(recorder: Recorder, tensor: Any) -> _Finder:
    if tensor in recorder.stand_ins:
        position = recorder.stand_ins[tensor]
        return lambda arguments: arguments[position]
    reference = weakref.ref(tensor)
    return lambda arguments: reference()

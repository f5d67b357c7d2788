"""One capture: when it applies, and doing again to the state what the function did."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Sequence
from sys import getrefcount
from typing import Any, NamedTuple

from cldiff.builder.ops import Op
from cldiff.capture import trees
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

    def value(self, buffers: Sequence[Buffer]) -> Value:
        buffer = buffers[-1].pool.allocate(0) if self.place is None else buffers[self.place]
        return Value(Op.BUFFER, (), self.shape, self.dtype, None, self.device, buffer)


def _count_sole_reference() -> int:
    storage = Storage(Value(Op.BUFFER, (), (), None))  # type: ignore[arg-type]
    return getrefcount(storage.value)


# What `getrefcount(holder.attribute)` gives when nothing else refers to the object.
_SOLE = _count_sole_reference()
_BUFFER = Op.BUFFER


def _is_sole_holder(storage: Storage, pool: Pool, other_references: int = 0) -> bool:
    """Whether nothing else could notice a write to a storage's buffer."""
    return (
        getrefcount(storage.value) == _SOLE
        and storage.value.op is _BUFFER
        and getrefcount(storage.value.data) == _SOLE + other_references
        and storage.value.data.pool is pool
        and storage.value.data.size > 0
    )


def _private_grad(owner: TensorCore | None) -> Storage | None:
    """Return the storage of a tensor's gradient, unless something else holds or views it."""
    if owner is None or owner._grad is None or getrefcount(owner._grad) != _SOLE:
        return None
    grad = owner._grad
    plain = grad._cached is None and grad._leaf is None and grad._strides is None
    return grad._storage if plain and getrefcount(grad._storage) == _SOLE else None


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
        named = [x for x, used in recorder.used.items() if x not in by_storage and not used.owner]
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
        buffers = self._buffers.copy()
        self._gather_inputs(buffers, storages, arguments)
        kept = self._reuse_buffers(buffers, storages, arguments)
        take = self._launches.queue.pool.take
        for place, size in self._outputs:
            if buffers[place] is None:
                buffers[place] = take(size)
        self._launches.bind(buffers)
        with contextlib.nullcontext() if self._calls_host else Uninterrupted():
            self._launches.launch(buffers)
            self._apply_effects(buffers, storages, arguments, kept)
        results = [
            current(x) if made is None else wrap(made.value(buffers)) for made, x in self._results
        ]
        return trees.rebuild(self._outline, iter(results))

    def _gather_inputs(
        self, buffers: list[Any], storages: list[Storage], arguments: Sequence[Any]
    ) -> None:
        values = [storage.value for storage in storages]
        values += [data_of(arguments[at]) for at in self._positions]
        pool, ready = self._launches.queue.pool, Op.BUFFER
        if late := [x for x in values if x.op is not ready or x.data.pool is not pool]:
            submission.compute([x for x in late if x.op is not Op.HOST], self._device)
            for value in late:
                if value.op is Op.HOST or value.data.pool is not pool:
                    submission.bring_to(self._device, value)
        for place, number in self._inputs:
            buffers[place] = values[number].data

    def _reuse_buffers(
        self, buffers: list[Any], storages: list[Storage], arguments: Sequence[Any]
    ) -> dict[int | None, Storage]:
        """Write results over the old values that nothing else refers to; return those, by place."""
        kept: dict[int | None, Storage] = {}
        pool = self._launches.queue.pool
        for number, place in self._in_place:
            # The buffer's other reference is its place among the inputs.
            if _is_sole_holder(storage := storages[number], pool, other_references=1):
                buffers[place], kept[place] = storage.value.data, storage
        for find, made in self._new_grads:
            if made is not None and made.place is not None and buffers[made.place] is None:
                old = _private_grad(find(arguments))
                if old is not None and _is_sole_holder(old, pool):
                    buffers[made.place], kept[made.place] = old.value.data, old
        return kept

    def _apply_effects(
        self,
        buffers: Sequence[Buffer],
        storages: list[Storage],
        arguments: Sequence[Any],
        kept: dict[int | None, Storage],
    ) -> None:
        for storage in kept.values():
            storage.version += 1
        for number, made in self._written:
            if number >= self._state_count:
                with recording(False):
                    write(
                        arguments[self._positions[number - self._state_count]], made.value(buffers)
                    )
            elif kept.get(made.place) is not storages[number]:
                storages[number].replace(made.value(buffers))
        for find, made in self._new_grads:
            if (owner := find(arguments)) is None:
                continue
            if made is None:
                owner._grad = None
            elif owner._grad is None or kept.get(made.place) is not owner._grad._storage:
                owner._grad = wrap(made.value(buffers))
        for counts, key, added in self._counts:
            counts[key] += added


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

"""Deciding when the pending values that tensors hold are computed."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from cldiff import errors
from cldiff.builder.ops import Op
from cldiff.execution import submission
from cldiff.execution.context import FIRST_SWEEP, context
from cldiff.execution.history import drop_spent_history, following_released
from cldiff.graph.host import Array, evaluate, host_array, limits, needs_device, settle
from cldiff.graph.node import Node, next_serial
from cldiff.graph.structure import walk, work_behind
from cldiff.runtime.devices import Device
from cldiff.runtime.exclusion import lock
from cldiff.runtime.queue import open_queues
from cldiff.tape.regime import regime
from cldiff.tape.value import Value

if TYPE_CHECKING:
    from cldiff.tensors.storage import Storage

# Bounds on the pending graph. The tape keeps a recorded graph alive anyway, so its bound is high.
_MOST_NODES = 2048
_MOST_RECORDED_NODES = 250_000
_MOST_HELD_BYTES = 8 << 20
_LARGEST_TOTAL = 1024

_HOST, _BUFFER, _IDENTITY = Op.HOST, Op.BUFFER, Op.IDENTITY
_FOLLOW, _SERIAL = weakref.ref.__call__, attrgetter("serial")
_TURNOVER = attrgetter("pool.turnover")


def read(value: Value) -> Array:
    """Return a value's elements, computing with it the held values that share its work."""
    if regime.tracing and host_array(value) is None:
        raise RuntimeError("a tensor's value cannot be read inside a function that is traced once")
    with lock:
        if value.op is not _BUFFER:
            if (array := known(value)) is not None:
                return array.copy()
            compute(value)
        return submission.read(value)


def known(value: Value) -> Array | None:
    """Return a value's elements if the host has them or can compute them. They must not change."""
    if needs_device(value):
        return None
    array = host_array(value)
    # A traced function's graph is used again, so it can hold no data.
    if array is None and value.record is None and not regime.tracing:
        return arrays[0] if (arrays := evaluate([value])) else None
    return array


def compute(value: Value) -> None:
    """Enqueue the work for a value, and for the held values that share it."""
    if regime.capture is not None:
        regime.capture.give_up("it needs a tensor's value")
    with lock:
        held = held_values()
        together = _connected(value, held) if held and held != [value] else [value]
        try:
            _enqueue(together, value.device)
        except errors.OpenCLError:
            if len(together) == 1:
                raise
            _enqueue([value], value.device)
        _submitted()
        _note_results()


def submit() -> None:
    """Enqueue the work for every pending value that a tensor holds."""
    if regime.capture is None:
        with lock:
            if context.pending:
                _compute_on_host(limits.small)
                _enqueue(held_values())
                _submitted()
            _note_results()


def submit_only(values: Sequence[Value]) -> None:
    """Enqueue the work for some values, and leave pending what follows from them."""
    if regime.capture is None:
        with lock:
            _enqueue([x for x in values if x.op is not _HOST])
            _submitted()


@contextlib.contextmanager
def updating() -> Iterator[None]:
    """Let the graph pass its bounds within a block, which a submission is about to follow."""
    context.in_update = True
    try:
        yield
    finally:
        context.in_update = False


def synchronize() -> None:
    """Compute every pending value that this thread's tensors hold, and wait for the devices."""
    if regime.capture is not None:
        return
    with lock:
        submit()
        for storage in _alive(context.hosted):
            if storage.value.op is Op.HOST and not storage.eager_reads:
                submission.bring_to(submission.device_of(storage.value), storage.value)
        context.hosted = []
        for queue in open_queues:
            queue.finish()


def _enqueue(values: Sequence[Value], device: Device | None = None) -> None:
    """Compute values. If that fails, only a read tries them again, so other work can go on."""
    recorded = _with_history(values)
    try:
        submission.compute([*values, *recorded], device)
    except Exception:
        failed = set(values)
        context.pending = [weakref.ref(x) for x in _pending_storages() if x.value not in failed]
        raise
    if recorded and (totals := following_released(recorded)):
        drop_spent_history(totals)


def _with_history(values: Sequence[Value]) -> list[Value]:
    """Return the recorded values among these, and those that they are aliases of.

    After a write in place, the storage holds an alias and the tensor goes on from the recorded
    value. Unless both are computed, every later write would repeat all the earlier ones.
    """
    found = []
    for value in values:
        if value.record or (value.op is _IDENTITY and (value := value.inputs[0]).record):
            found.append(value)
    return found


def _alive(references: Iterable[weakref.ref[Storage]]) -> list[Storage]:
    return [*dict.fromkeys(filter(None, map(_FOLLOW, references)))]


def _pending_storages() -> dict[Storage, None]:
    found: dict[Storage, None] = {}
    for reference in context.pending:
        if (storage := reference()) and (op := storage.value.op) is not _BUFFER and op is not _HOST:
            found[storage] = None
    return found


def _compute_on_host(most: int) -> None:
    """Turn the held values that follow from small host data into host data."""
    for storage in _pending_storages():
        value = storage.value
        if needs_device(value) or _with_history([value]):
            continue
        if arrays := evaluate([value], most, needed=False):
            if value.op is not _HOST:
                settle(value, arrays[0].copy())
            if value.size <= limits.small:
                storage.mirror = (storage.version, value.data)
            if value.size > limits.tiny:
                note_hosted(storage)


def held_values() -> list[Value]:
    """Return the pending values that this thread's tensors hold."""
    return [storage.value for storage in _pending_storages()]


def _submitted() -> None:
    context.pending = pending = [*map(weakref.ref, _pending_storages())]
    context.next_sweep = 2 * len(pending) + FIRST_SWEEP


def _connected(value: Value, held: Sequence[Value]) -> list[Value]:
    """Return `value` and the held values that share pending work with it, or with each other."""
    roots, owners = [value, *held], dict.fromkeys(work_behind(value), 0)
    since, context.last_read = context.last_read, next_serial()
    if all(map(owners.__contains__, held)):
        return roots
    leaders = list(range(len(roots)))

    def leader(number: int) -> int:
        while leaders[number] != number:
            leaders[number] = leaders[leaders[number]]
            number = leaders[number]
        return number

    # What earlier reads left, and is older than this one's work, is only counted now and then.
    is_thorough, own = context.passed_over > _MOST_NODES, len(owners)
    floor = -1 if is_thorough else min(since, *map(_SERIAL, owners))
    for number, root in enumerate(held, 1):
        stack: list[Node] = [root]
        while stack:
            node = stack.pop()
            if node in owners:
                if owners[node] != number:
                    leaders[leader(owners[node])] = leader(number)
            elif (node.inputs and node.serial >= floor) or node is root:
                owners[node] = number
                stack += node.inputs
    context.passed_over = 0 if is_thorough else context.passed_over + len(owners) - own
    # Looking at the others again on every read would cost more than computing them.
    takes_all, first = len(owners) > _MOST_NODES, leader(0)
    return [x for at, x in enumerate(roots) if (takes_all and not x.record) or leader(at) == first]


def note_hosted(storage: Storage) -> None:
    """Remember host data, which `synchronize` uploads."""
    context.hosted.append(weakref.ref(storage))
    if len(context.hosted) > context.next_hosted_sweep:
        context.hosted = [weakref.ref(x) for x in _alive(context.hosted) if x.value.op is Op.HOST]
        context.next_hosted_sweep = 2 * len(context.hosted) + FIRST_SWEEP


def _note_results() -> None:
    """End the loops under way, and count the buffers that the pools have handed out since."""
    context.loops = {}
    before, context.turnover = context.turnover, sum(map(_TURNOVER, open_queues))
    note_arrival(context.turnover - before)


def note_arrival(byte_count: int) -> None:
    """Count new data, such as a batch or an update, which a lazy result could keep alive."""
    context.arrived_bytes += byte_count
    if context.arrived_bytes >= _MOST_HELD_BYTES:
        context.arrived_bytes = 0
        if context.pending:
            sweep(weigh=True)


def _held_bytes(nodes: Sequence[Node]) -> int:
    return sum(x.size * x.dtype.itemsize for x in nodes if x.op in (Op.HOST, Op.BUFFER))


def _sharing_calls(nodes: Sequence[Node], held: Sequence[Value]) -> list[Value]:
    """Return the values that need a call which some nodes need too. Later, it would run again."""
    sharing = {x.inputs[0] for x in nodes if x.op is Op.RESULT}
    for node in sorted(walk(held)[0], key=_SERIAL) if sharing else ():
        if not sharing.isdisjoint(node.inputs):
            sharing.add(node)
    return [x for x in held if x in sharing]


def sweep(*, weigh: bool = False) -> None:
    """Forget dead tensors, and submit the graph if it has grown past its bounds."""
    if regime.capture is None and not regime.tracing and not context.in_update:
        # This runs in the middle of writes. A failure is left for a read to raise.
        with lock, contextlib.suppress(errors.OpenCLError):
            # New data is often samples, which are about to be joined.
            _compute_on_host(limits.sample if weigh else limits.small)
            held = held_values()
            totals = set(following_released(held))
            plain = [x for x in held if x.record is None or x in totals]
            # Running totals come first: cutting a model in the middle would need new kernels.
            for values in ([value for value in plain if value.size <= _LARGEST_TOTAL], plain):
                nodes = walk(values)[0]
                if len(nodes) > _MOST_NODES or (
                    weigh and _held_bytes(nodes) > _MOST_HELD_BYTES // 2
                ):
                    siblings = _sharing_calls(nodes, plain)
                    del nodes
                    _enqueue([*values, *siblings])
            if len(walk(held)[0]) > _MOST_RECORDED_NODES:
                _enqueue(held)
    _submitted()

"""Keeping NumPy arrays equal to the tensors whose memory they would share in PyTorch.

A write to the tensor is copied to the array at once. A write to the array cannot be intercepted,
so each use of the tensor compares the array with a snapshot. That would make indexing a large data
set slow, so comparing has a budget. Past it, a use looks at a few elements only, and a change that
is found late gives a warning.
"""

from __future__ import annotations

import atexit
import sys
import warnings
import weakref
from operator import attrgetter
from typing import Any

import numpy as np

from cldiff.builder.ops import Op
from cldiff.execution import ownership
from cldiff.execution.pending import read
from cldiff.graph.host import Array
from cldiff.ops.options import hosted
from cldiff.tape.regime import regime
from cldiff.tensors.aliasing import Step, read_through, write_through
from cldiff.tensors.storage import Storage

# The budget, in bytes compared. Each array counts as a little larger than it is.
_FIRST_CREDIT = 1 << 30
_CREDIT_FOR_A_USE = 32 << 10
_OVERHEAD = 8 << 10
_SAMPLED = 64

_BASE = attrgetter("base")
# The slots that the properties below hide.
_VALUE, _VERSION = vars(Storage)["value"], vars(Storage)["version"]


class _Twin:
    """An array, and what it held when it last agreed with the storage."""

    __slots__ = ("array", "sample", "sampled", "snapshot", "steps")

    def __init__(self, array: Array, steps: tuple[Step, ...]) -> None:
        self.array, self.steps = array.view(np.ndarray), steps
        self.sample: Array | None = None
        if array.nbytes > _CREDIT_FOR_A_USE - _OVERHEAD:
            gaps = [max(size // round(_SAMPLED ** (1 / array.ndim)), 1) for size in array.shape]
            self.sample = self.array[tuple(slice(gap // 2, None, gap) for gap in gaps)]
        self.remember()

    def remember(self) -> None:
        self.snapshot = self.array.tobytes("A")
        self.sampled = None if self.sample is None else self.sample.tobytes()

    def has_changed(self) -> bool:
        if self.sample is None:
            return self.array.tobytes("A") != self.snapshot
        return not self.snapshot.startswith(self.array.ravel("A").view(np.uint8).data)

    def unchanged(self) -> Array:
        order: Any = "F" if self.array.flags.fnc else "C"
        earlier = np.frombuffer(self.snapshot, self.array.dtype)
        return self.array == earlier.reshape(self.array.shape, order=order)

    def looks_changed(self) -> bool:
        return self.has_changed() if self.sample is None else self.sample.tobytes() != self.sampled

    def is_orphaned(self) -> bool:
        """Whether only the views here lead to the array's memory, so that none can change it."""
        if not (isinstance(self.array.base, np.ndarray) and self.array.base.flags.owndata):
            return False
        (count,) = ownership.references(map(_BASE, [self.array]))
        return count == ownership.ONE_HOLDER + (self.sample is not None)


class _Twins:
    """The arrays of one storage."""

    def __init__(self, storage: Storage) -> None:
        self.storage = weakref.ref(storage)
        self.members: dict[Any, _Twin] = {}
        self.credit, self.cost = _FIRST_CREDIT, 0
        self.is_busy = self.has_skipped = self.is_behind = False
        # While this refers to the storage's value, nothing overwrites it in place.
        self.held: Any = None

    def before_use(self, storage: Storage) -> None:
        self.credit += _CREDIT_FOR_A_USE
        if self.credit >= self.cost or next(iter(self.members.values())).looks_changed():
            self.settle(storage)
        else:
            self.has_skipped = True

    def settle(self, storage: Storage) -> None:
        """Take over the arrays' changes, hand on the storage's, and forget orphaned arrays."""
        self.credit = max(self.credit - self.cost, 0)
        self.is_busy = True
        try:
            for key, twin in list(self.members.items()):
                if twin.has_changed():
                    self._take(storage, twin)
                if twin.is_orphaned():
                    self.cost -= self.members.pop(key).array.nbytes + _OVERHEAD
            self.has_skipped = False
            if self.is_behind and (regime.capture is not None or storage in _written_in_capture):
                _written_in_capture.add(storage)
            elif self.is_behind:
                self._hand_on(storage)
        finally:
            self.is_busy = False
        if not self.members:
            separate(storage)

    def _take(self, storage: Storage, twin: _Twin) -> None:
        self.warn_if_late(twin)
        if regime.capture is not None:
            regime.capture.give_up("a NumPy array that shares a tensor's memory has changed")
        old = storage.value.detached()
        new = np.array(twin.array, old.dtype.numpy, order="C")
        if (
            len(self.members) > 1 and regime.capture is None
        ):  # Another array's changes must not be undone.
            new = np.where(twin.unchanged(), read(read_through(old, twin.steps)), new)
        changed = write_through(old, twin.steps, hosted(np.array(new, order="C"), old.device))
        storage.replace(changed)
        twin.remember()
        # A script that depends on the sharing gets every comparison.
        self.is_behind, self.credit = True, sys.maxsize

    def _hand_on(self, storage: Storage) -> None:
        self.held = value = storage.value
        for twin in self.members.values():
            elements = read(read_through(value.detached(), twin.steps) if twin.steps else value)
            if twin.array.flags.writeable:
                twin.array[...] = elements
            twin.remember()
        if value.op is Op.HOST:
            value.data.flags.writeable = False
        self.is_behind = False

    def warn_if_late(self, twin: _Twin) -> None:
        if self.has_skipped and not twin.looks_changed() and twin.has_changed():
            warnings.warn(
                f"a NumPy array of shape {twin.array.shape} was written to, and the tensor that "
                "shares its memory may have been used with the old values: it was too large to "
                "compare at every use. Write through the tensor, or call from_numpy again",
                RuntimeWarning,
                stacklevel=5,
            )


_twins: dict[int, _Twins] = {}
# Reading a value would spoil a capture, so these storages' arrays wait for the call's end.
_written_in_capture: set[Storage] = set()


class _Twinned(Storage):
    """What a storage becomes while it has arrays."""

    __slots__ = ()

    def _value(self) -> Any:
        self._before_use()
        return _VALUE.__get__(self)

    def _version(self) -> int:
        self._before_use()
        return _VERSION.__get__(self)

    def _before_use(self, twins: dict[int, _Twins] = _twins) -> None:
        mine = twins.get(id(self))
        if mine and not (mine.is_busy or regime.tracing):
            mine.before_use(self)

    def _count_write(self, version: int) -> None:
        _VERSION.__set__(self, version)
        if (mine := _twins.get(id(self))) and not mine.is_busy:
            mine.is_behind, mine.credit = True, max(mine.credit, mine.cost)
            self._before_use()

    value = property(_value, _VALUE.__set__)
    version = property(_version, _count_write)

    def __del__(self, twins: dict[int, _Twins] = _twins) -> None:
        if (mine := twins.pop(id(self), None)) and mine.has_skipped:
            for twin in mine.members.values():
                mine.warn_if_late(twin)


def twin_of(storage: Storage, steps: tuple[Step, ...]) -> Array | None:
    """Return the array that a view of a storage already has."""
    mine = _twins.get(id(storage))
    twin = mine and mine.members.get((steps, _VALUE.__get__(storage).dtype.numpy))
    return twin.array.view() if twin else None


def pair(storage: Storage, steps: tuple[Step, ...], array: Array) -> None:
    """Keep an array equal to a view of a storage, as it is now, while anything refers to it."""
    if (mine := _twins.get(id(storage))) is None:
        mine = _twins[id(storage)] = _Twins(storage)
        mine.held, storage.__class__ = storage.value, _Twinned
    mine.members[steps, array.dtype] = _Twin(array, steps)
    mine.cost += array.nbytes + _OVERHEAD


def settle_all() -> None:
    """Make every storage and its arrays agree, as a capture needs before it and after."""
    _written_in_capture.clear()
    for mine in list(_twins.values()):
        if (storage := mine.storage()) is not None:
            mine.settle(storage)


def separate(storage: Storage) -> None:
    """Let a storage and its arrays go their own ways."""
    storage.__class__ = Storage
    _twins.pop(id(storage), None)


@atexit.register
def _warn_of_unseen_writes() -> None:
    for mine in list(_twins.values()):
        for twin in mine.members.values():
            mine.warn_if_late(twin)
        mine.has_skipped = False

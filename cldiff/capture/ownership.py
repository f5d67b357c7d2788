"""Telling, by reference counts, whether a replay may write over a buffer unnoticed."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from sys import getrefcount
from typing import Any

from cldiff.builder.ops import Op
from cldiff.dtypes import float32
from cldiff.runtime.buffers import Pool
from cldiff.tape.value import Value
from cldiff.tensors.core import TensorCore
from cldiff.tensors.storage import Storage

_HANDLE, _VALUE, _BUFFER = map(attrgetter, ("value.data.handle", "value", "value.data"))
_GRAD, _STORAGE, _LEAF = map(attrgetter, ("_grad", "_storage", "_leaf"))


def _count_sole_reference() -> int:
    storage = Storage(Value(Op.BUFFER, (), (), float32))
    return getrefcount(storage.value)


# What `getrefcount(holder.attribute)` gives when nothing else refers to the object.
_SOLE = _count_sole_reference()


def is_sole_holder(storage: Storage, pool: Pool, other_references: int = 0) -> bool:
    """Whether nothing else could notice a write to a storage's buffer."""
    return (
        getrefcount(storage.value) == _SOLE
        and storage.value.op is Op.BUFFER
        and getrefcount(storage.value.data) == _SOLE + other_references
        and storage.value.data.pool is pool
        and storage.value.data.size > 0
    )


def private_grad(owner: TensorCore | None) -> Storage | None:
    """Return the storage of a tensor's gradient, unless something else holds or views it."""
    if owner is None or owner._grad is None or getrefcount(owner._grad) != _SOLE:
        return None
    grad = owner._grad
    plain = grad._cached is None and grad._leaf is None and grad._strides is None
    return grad._storage if plain and getrefcount(grad._storage) == _SOLE else None


def fingerprint(
    state: Sequence[Storage],
    overwritten: Sequence[Storage],
    grad_owners: Sequence[Any],
    gradless: Sequence[Any],
) -> tuple[list[Any] | None, list[Storage]]:
    """Describe which buffers some state is in, and how often what is overwritten is referred to.

    It is the tests above for a whole model at once, with no Python step for each tensor. The second
    result is every storage that a replay overwrites.
    """
    try:
        counts = [*map(getrefcount, map(_GRAD, grad_owners))]
        counts += map(getrefcount, map(_STORAGE, map(_GRAD, grad_owners)))
        others = [*map(_LEAF, map(_GRAD, grad_owners)), *map(id, map(_GRAD, gradless))]
        grads = [*map(_STORAGE, map(_GRAD, grad_owners))]
        written = [*overwritten, *grads]
        counts += map(getrefcount, map(_VALUE, written))
        counts += map(getrefcount, map(_BUFFER, written))
        return [*map(_HANDLE, state), *map(_HANDLE, grads), counts, others], written
    except AttributeError:
        return None, []  # A gradient is missing, or a value is not in a buffer.

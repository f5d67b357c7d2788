"""Serving `copy` and `pickle`. Tensors that share their elements still do afterwards."""

from __future__ import annotations

import copy
import math
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from cldiff.execution.pending import read
from cldiff.graph.host import Array
from cldiff.ops.options import hosted, strides_in
from cldiff.runtime.devices import Device
from cldiff.tape.value import recording
from cldiff.tensors import viewing
from cldiff.tensors.aliasing import Step, Strides
from cldiff.tensors.core import wrap
from cldiff.tensors.storage import Storage, storage_for

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

# A view does not bring its base into a pickle if that has more elements than both of these allow.
_LARGEST_BASE_RATIO = 4
_SMALL_BASE = 1024


def deep_copy(input: Tensor, memo: dict[int, Any]) -> Tensor:
    """Serve `copy.deepcopy`, which keeps the class, `requires_grad`, `grad` and attributes."""
    storage = input.detach()._storage
    if id(storage) not in memo:
        # Holding the original keeps its id from being used again.
        memo[id(storage)] = wrap(storage.value.detached())._storage, storage
    result = copy_onto(memo[id(storage)][0], input._steps, input, memo)
    result.grad = copy.deepcopy(input.grad, memo)
    return result


def copy_onto(
    storage: Storage, steps: tuple[Step, ...], input: Tensor, memo: dict[int, Any]
) -> Tensor:
    """Return a view of a storage, with a tensor's class, `requires_grad` and attributes."""
    if not input.is_leaf:
        raise RuntimeError("deepcopy: only leaf tensors can be copied; use detach() or clone()")
    strides = input._strides if steps else strides_in(None, input)
    result = restored(type(input), storage, steps, strides, input.requires_grad)
    memo[id(input)] = result
    vars(result).update(copy.deepcopy(_attributes(input), memo))
    return result


class _Elements:
    """A storage on its way into a pickle. The pickler holds it, and so writes it only once."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def __reduce__(self) -> tuple[Any, ...]:
        return stored, (read(self.storage.value), self.storage.value.device)


_being_pickled: weakref.WeakValueDictionary[tuple[int, int], _Elements]
_being_pickled = weakref.WeakValueDictionary()


def reduce_for_pickle(input: Tensor) -> tuple[Any, ...]:
    """Serve `pickle`, with the elements as a NumPy array."""
    alias = input.detach()
    largest_base = max(_LARGEST_BASE_RATIO * math.prod(alias._shape), _SMALL_BASE)
    if alias._storage.value.size > largest_base and _key(alias._storage) not in _being_pickled:
        alias = alias.clone()
    elements = _being_pickled.setdefault(_key(alias._storage), _Elements(alias._storage))
    state = (type(input), elements, alias._steps, alias._strides, input.requires_grad)
    return restored, state, _attributes(input) or None


def shallow_copy(input: Tensor) -> Tensor:
    """Serve `copy.copy`: a new leaf that shares the elements."""
    storage = input.detach()._storage
    result = restored(type(input), storage, input._steps, input._strides, input.requires_grad)
    vars(result).update(_attributes(input))
    return result


def stored(array: Array, device: Device | None) -> Storage:
    """Return a new storage for a pickle's array."""
    return storage_for(hosted(np.array(array, order="C"), device))


def restored(
    kind: type[Tensor],
    storage: Storage,
    steps: tuple[Step, ...],
    strides: Strides | None,
    requires_grad: bool,
) -> Tensor:
    """Return a leaf that views a storage."""
    with recording(False):
        whole = wrap(storage.value)
        whole._storage, whole._seen = storage, storage.version
        result = viewing.view(whole, *steps)
    result.__class__, result._strides = kind, strides
    result.requires_grad = requires_grad
    return result


def _key(storage: Storage) -> tuple[int, int]:
    return id(storage), storage.version


def _attributes(input: Tensor) -> dict[str, Any]:
    internal = ("_has_views", "_retains_grad")
    return {name: value for name, value in vars(input).items() if name not in internal}

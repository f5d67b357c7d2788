"""`from_numpy`, `as_tensor` and `numpy()` as PyTorch has them, where a write reaches both sides."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

import cldiff
from cldiff.capture.compiled import _Captures
from cldiff.dtypes import DType
from cldiff.graph.host import Array
from cldiff.ops import inspection
from cldiff.ops.making import construction
from cldiff.ops.options import DeviceLike
from cldiff.ops.tensor import Tensor
from cldiff.runner import twins
from cldiff.runtime.devices import Device
from cldiff.tape.regime import regime
from cldiff.tensors.storage import Storage

# Where PyTorch would have copied between the host and a GPU, though cldiff had no need to.
_crossed: weakref.WeakSet[Storage] = weakref.WeakSet()


def from_numpy(ndarray: Array) -> Tensor:
    """Return a tensor that stays equal to a NumPy array."""
    return _paired(construction.from_numpy(ndarray), ndarray)


def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Return a tensor of data. One that needed no conversion from an array stays equal to it."""
    result = construction.as_tensor(data, dtype, device)
    is_plain = isinstance(data, np.ndarray) and (dtype is None or result.dtype.numpy == data.dtype)
    return _paired(result, data) if is_plain and (device is None or result.is_cpu) else result


def _paired(tensor: Tensor, array: Array) -> Tensor:
    can_change = array.flags.writeable or isinstance(array.base, np.ndarray)
    if can_change and array.size and regime.capture is None:
        twins.pair(tensor._storage, tensor._steps, array)
    return tensor


def numpy(input: Tensor, *, force: bool = False) -> Array:
    """Return a NumPy array that stays equal to the tensor."""
    array = inspection.numpy(input, force=force)
    if (earlier := twins.twin_of(input._storage, input._steps)) is not None:
        return earlier
    if not (_crossed and input._storage in _crossed):
        _paired(input, array)
    return array


def as_array(input: Tensor, dtype: Any = None, copy: bool | None = None) -> Array:
    """Serve `np.asarray`."""
    return np.array(inspection.numpy(input), dtype) if copy else np.asarray(numpy(input), dtype)


def _ending_the_sharing(move: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(move)
    def method(input: Tensor, *targets: Any, **options: Any) -> Tensor:
        result = move(input, *targets, **options)
        if result is input and _names_device(move, targets, options) and input.is_cuda:
            twins.separate(input._storage)
            _crossed.add(input._storage)
        return result

    return method


def _names_device(move: Callable[..., Any], targets: Any, options: dict[str, Any]) -> bool:
    first = targets[0] if targets else options.get("device")
    return move.__name__ != "to" or isinstance(first, (Device, str, int))


def _settling_around(capture: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(capture)
    def method(*arguments: Any, **keywords: Any) -> Any:
        twins.settle_all()
        try:
            return capture(*arguments, **keywords)
        finally:
            twins.settle_all()

    return method


def install() -> None:
    """Put these in the place of the functions and methods that copy."""
    vars(cldiff).update(from_numpy=from_numpy, as_tensor=as_tensor)
    moves = {name: _ending_the_sharing(getattr(Tensor, name)) for name in ("to", "cpu", "cuda")}
    for name, method in {"numpy": numpy, "__array__": as_array, **moves}.items():
        setattr(Tensor, name, method)
    _Captures.add = _settling_around(_Captures.add)  # type: ignore[method-assign]

"""What PyTorch allows, but cldiff's own functions and methods do not pay for."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

import cldiff
from cldiff.graph.host import Array
from cldiff.ops.tensor import Tensor
from cldiff.runtime.devices import Device, is_meta
from cldiff.sparse import SparseTensor
from cldiff.tensors.core import TensorCore

# The reductions, `cat`, `stack` and a few more always take `axis`. `max` and `min` need `other`.
_NAMES = """
    argsort chunk cross diff gather index_add index_select log_softmax repeat_interleave scatter
    scatter_add softmax sort split take_along_dim tensor_split topk unbind unique unsqueeze_
    squeeze_ max min
"""
_outer_devices: list[tuple[Device, property]] = []


def _with_other_keywords(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def either(*arguments: Any, **keywords: Any) -> Any:
        if "axis" in keywords and "dim" not in keywords:
            keywords["dim"] = keywords.pop("axis")
        elif "other" in keywords and len(arguments) == 1:
            arguments += (keywords.pop("other"),)
        return function(*arguments, **keywords)

    either.__module__, either.__qualname__ = "cldiff", function.__name__  # for `pickle`
    return either


def _keeping_sparse(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(product)
    def either(*arguments: Any, **keywords: Any) -> Tensor:
        if len(arguments) == 2 and type(arguments[0]) is SparseTensor and not keywords:
            return arguments[0].matmul(arguments[1])
        return product(*arguments, **keywords)

    return either


def _array_wrap(input: Tensor, array: Array, context: Any = None, scalar: bool = False) -> Tensor:
    """Make the result of `np.exp(tensor)` and its like a tensor."""
    return cldiff.tensor(array.astype(np.uint8) if array.dtype == bool else array)


def _enter(device: Device) -> Device:
    outer = cldiff.get_default_device(), inspect.getattr_static(Tensor, "device")
    if is_meta(device):
        # Nothing is computed until it is used, so tensors need only say that they are there.
        Tensor.device = property(lambda x: x._storage.value.device or device)
    else:
        cldiff.set_default_device(device)
        Tensor.device = TensorCore.device
    _outer_devices.append(outer)
    return device


def _exit(device: Device, *exception: object) -> None:
    default, Tensor.device = _outer_devices.pop()
    cldiff.set_default_device(default)


def install() -> None:
    """Put these in place."""
    for owner in (cldiff, Tensor):
        for name in _NAMES.split():
            if inspect.isfunction(function := inspect.getattr_static(owner, name, None)):
                setattr(owner, name, _with_other_keywords(function))
    vars(cldiff).update({name: _keeping_sparse(getattr(cldiff, name)) for name in ("mm", "matmul")})
    Tensor.grad = TensorCore.grad.deleter(lambda x: setattr(x, "grad", None))  # type: ignore[attr-defined]
    Tensor.__array_wrap__ = _array_wrap
    Device.__enter__, Device.__exit__ = _enter, _exit  # type: ignore[attr-defined]

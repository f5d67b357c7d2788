"""A call's arguments: listing what their containers hold, and what a capture depends on."""

from __future__ import annotations

import copy
import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterable
from operator import is_
from types import MethodType
from typing import Any

import numpy as np

from cldiff.capture.vouching import Unvouched
from cldiff.dtypes import DType
from cldiff.ops.arguments import get_default_dtype
from cldiff.ops.tensor import Tensor
from cldiff.runtime.devices import Device, get_default_device
from cldiff.tape.value import mode
from cldiff.tensors.core import TensorCore

FLOATS = (float, np.float64)
_BY_VALUE = {type(None), bool, int, str, bytes, range, MethodType, DType, Device}
_MOST_ITEMS = 10_000


def settings() -> tuple[Any, ...]:
    """Return this package's settings that change what a function computes."""
    return mode.recording, mode.autocast, mode.low_types, get_default_device(), get_default_dtype()


def signature(positional: tuple[Any, ...], keywords: dict[str, Any], items: list[Any]) -> Any:
    """Describe a call. Append to `items` each argument, followed by what it contains."""
    parts = [settings(), *keywords]
    _describe((*positional, *keywords.values()) if keywords else positional, parts, items)
    return tuple(parts)


def _describe(group: Iterable[Any], parts: list[Any], items: list[Any]) -> None:
    for item in group:
        items.append(item)
        kind = type(item)
        if kind is Tensor or isinstance(item, TensorCore):
            value = item._storage.value
            # None, or whether gradients end here.
            flow = True if item._leaf else False if item._cached and item.requires_grad else None
            parts.append((kind, item._shape, item._strides, value.dtype, value.device, flow))
            if (flow or item.__dict__) and is_annotated(item):
                parts.append(id(item))
        elif kind in _BY_VALUE:
            parts.append((kind, item))
        elif kind in FLOATS:
            parts.append(kind)
        elif (inner := children(item)) is not None:
            if len(items) + len(inner) > _MOST_ITEMS:
                raise Unvouched(f"its arguments hold more than {_MOST_ITEMS:,} items")
            parts.append((kind, tuple(item) if isinstance(item, dict) else len(inner)))
            _describe(inner, parts, items)
        elif kind is complex or isinstance(item, (np.number, np.bool_)):
            parts.append((kind, np.asarray(item).tobytes()))
        elif isinstance(item, np.ndarray):
            raise Unvouched("an argument is a NumPy array; pass a tensor")
        else:
            parts.append(id(item))  # A capture keeps the object alive.


def is_annotated(tensor: TensorCore) -> bool:
    """Whether a tensor has hooks or attributes of the user's, so that no other can stand for it."""
    has_hooks = tensor._leaf is not None and bool(tensor._leaf.hooks)
    return has_hooks or not vars(tensor).keys() <= {"_has_views", "_retains_grad"}


def children(item: Any) -> list[Any] | None:
    """Return what an argument contains, or None if it is known by its identity or value."""
    kind = type(item)
    if kind is list or (isinstance(item, tuple) and not getattr(item, "__dict__", None)):
        return list(item)
    if kind is dict or (kind is OrderedDict and not vars(item)):
        return list(item.values()) if {*map(type, item)} <= {str, int} else None
    if kind is slice:
        return [item.start, item.stop, item.step]
    names = _fields(item)
    return None if names is None else [getattr(item, name) for name in names]


def _fields(item: Any) -> list[str] | None:
    """Name the fields of a dataclass that is frozen, or is a batch of tensors."""
    if (options := getattr(type(item), "__dataclass_params__", None)) is None:
        return None
    names = [field.name for field in dataclasses.fields(item)]
    values = [getattr(item, name, ...) for name in names]
    is_value = options.frozen or all(x is None or type(x) is Tensor for x in values)
    is_complete = not any(x is ... for x in values)
    has_no_others = getattr(item, "__dict__", {}).keys() <= {*names}
    return names if is_value and is_complete and has_no_others else None


def substitute(item: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to a tree's items, in the order of `signature`. Lists and dicts stay."""
    changed, old = change(item), children(item)
    if old is None:
        return changed
    new = [substitute(child, change) for child in old]
    if all(map(is_, old, new)):
        return item
    if isinstance(item, list):
        item[:] = new
    elif isinstance(item, dict):
        item.update(zip(list(item), new, strict=True))
    elif isinstance(item, tuple):
        item = tuple.__new__(type(item), new)
    elif isinstance(item, slice):
        item = slice(*new)
    else:
        item = copy.copy(item)
        for name, child in zip(_fields(item) or (), new, strict=True):
            object.__setattr__(item, name, child)
    return item

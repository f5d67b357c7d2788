"""A nested checkpoint as two flat parts: named arrays, and a JSON outline that refers to them.

In the outline, None, booleans, integers, strings, finite floats and lists are JSON's own.
Anything else is an object of one entry, `{kind: content}`. docs/checkpoints.md lists the kinds.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cldiff import dtypes
from cldiff.graph.host import Array
from cldiff.ops.tensor import Tensor
from cldiff.tensors.size import Size

VERSION = 1

_COLLECTIONS: dict[str, type] = {"size": Size, "tuple": tuple, "set": set}
_MAPPINGS: dict[str, Any] = {"counter": Counter, "dict": dict}
_DTYPES = {dtype.name: dtype for dtype in dtypes.TENSOR_DTYPES}


def flatten(item: Any, leaves: dict[str, Tensor | Array], path: tuple[Any, ...] = ()) -> Any:
    """Return the outline of `item`, and add its tensors and arrays to `leaves`."""
    if isinstance(item, Tensor):
        return {"trainable" if item.requires_grad else "tensor": _add(item, leaves, path)}
    if isinstance(item, np.ndarray) and item.dtype.kind in "biuf":
        return {"array": _add(item, leaves, path)}
    if isinstance(item, (np.bool_, np.integer, np.floating)):
        item = item.item()
    if isinstance(item, float) and not math.isfinite(item):
        return {"float": repr(item)}
    if item is None or isinstance(item, (int, float, str)):
        return item
    if isinstance(item, bytes):
        return {"bytes": item.hex()}
    if isinstance(item, dtypes.DType):
        return {"dtype": item.name}
    if isinstance(item, Mapping):
        pairs = [
            [flatten(key, leaves, path), flatten(value, leaves, (*path, key))]
            for key, value in item.items()
        ]
        return {"counter" if isinstance(item, Counter) else "dict": pairs}
    if isinstance(item, (list, tuple, set)):
        parts = [flatten(part, leaves, (*path, at)) for at, part in enumerate(item)]
        kinds = (kind for kind, known in _COLLECTIONS.items() if isinstance(item, known))
        return parts if isinstance(item, list) else {next(kinds): parts}
    place = "".join(f"[{key!r}]" for key in path)
    advice = "its state_dict()" if hasattr(item, "state_dict") else "tensors and plain values"
    raise TypeError(
        f"save: obj{place} is a {type(item).__name__}, and a checkpoint holds no code; "
        f"save {advice} instead, or pass format='torch'"
    )


def _add(leaf: Tensor | Array, leaves: dict[str, Tensor | Array], path: tuple[Any, ...]) -> str:
    name = ".".join(map(str, path))
    while name in leaves or name == "__metadata__":
        name += "_"
    leaves[name] = leaf
    return name


def rebuild(outline: Any, arrays: Mapping[str, Array], to_tensor: Callable[[str], Tensor]) -> Any:
    """Return what `flatten` took apart. A faulty outline raises a built-in error of any kind."""

    def build(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(build, part))
        if not isinstance(part, dict):
            return part
        ((kind, content),) = part.items()
        match kind:
            case "tensor" | "trainable":
                return to_tensor(content).requires_grad_(kind == "trainable")
            case "array":
                return arrays[content]
            case "float":
                return float(content)
            case "bytes":
                return bytes.fromhex(content)
            case "dtype":
                return _DTYPES[content]
            case "dict" | "counter":
                return _MAPPINGS[kind](dict(build(content)))
        return _COLLECTIONS[kind](build(content))

    return build(outline)

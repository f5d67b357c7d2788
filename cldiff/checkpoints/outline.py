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
from cldiff.ops.making.construction import holds_numbers
from cldiff.ops.tensor import Tensor
from cldiff.tensors.size import Size

FIRST_VERSION, VERSION = 1, 2

_COLLECTIONS: dict[str, type] = {"size": Size, "tuple": tuple, "set": set}
_MAPPINGS: dict[str, Any] = {"counter": Counter, "dict": dict}
_DTYPES = {dtype.name: dtype for dtype in dtypes.TENSOR_DTYPES}


class Parts:
    """What an outline refers to, and the oldest version of the format that can hold it all."""

    def __init__(self) -> None:
        self.leaves: dict[str, Tensor | Array] = {}
        self.version = FIRST_VERSION

    def add(self, leaf: Tensor | Array, path: tuple[Any, ...]) -> str:
        """Keep a tensor or an array, and return the name that it gets."""
        name = ".".join(map(str, path))
        while name in self.leaves or name == "__metadata__":
            name += "_"
        self.leaves[name] = leaf
        return name


def flatten(item: Any, found: Parts, path: tuple[Any, ...] = ()) -> Any:
    """Return the outline of `item`, and add its tensors and arrays to `found`."""
    if _needs_narrow_types(item):
        found.version = VERSION
    if isinstance(item, Tensor):
        return {"trainable" if item.requires_grad else "tensor": found.add(item, path)}
    if isinstance(item, np.ndarray) and holds_numbers(item):
        return {"array": found.add(item, path)}
    if isinstance(item, np.integer) or (isinstance(item, np.generic) and holds_numbers(item)):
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
            [flatten(key, found, path), flatten(value, found, (*path, key))]
            for key, value in item.items()
        ]
        return {"counter" if isinstance(item, Counter) else "dict": pairs}
    if isinstance(item, (list, tuple, set)):
        parts = [flatten(part, found, (*path, at)) for at, part in enumerate(item)]
        kinds = (kind for kind, known in _COLLECTIONS.items() if isinstance(item, known))
        return parts if isinstance(item, list) else {next(kinds): parts}
    place = "".join(f"[{key!r}]" for key in path)
    advice = "its state_dict()" if hasattr(item, "state_dict") else "tensors and plain values"
    raise TypeError(
        f"save: obj{place} is a {type(item).__name__}, and a checkpoint holds no code; "
        f"save {advice} instead, or pass format='torch'"
    )


def _needs_narrow_types(item: Any) -> bool:
    """Whether a reader of the first version would give this back as another type, or not at all."""
    if isinstance(item, np.ndarray):
        return item.dtype.name == dtypes.bfloat16.name
    dtype = item.dtype if isinstance(item, Tensor) else item
    return isinstance(dtype, dtypes.DType) and dtype.is_narrow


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

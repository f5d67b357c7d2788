"""From the bytes of a file to elements that a tensor can hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from cldiff import dtypes
from cldiff.graph.host import Array

_NOT_HELD = {"uint16": "int32", "uint32": "int64"}
_NARROW = {x.name: x.wide.name for x in dtypes.TENSOR_DTYPES if x.is_narrow}


def decoded(raw: Any, dtype: str, order: Any = "<") -> Array:
    """Return the elements of a named dtype in some bytes, in native byte order."""
    if dtype == dtypes.bfloat16.name:  # NumPy gives it no byte order.
        return decoded(raw, "uint16", order).view(dtypes.bfloat16.numpy)
    return np.frombuffer(raw, np.dtype(dtype).newbyteorder(order)).astype(dtype, copy=False)


def widened(array: Array, *, narrow_too: bool) -> Array:
    """Return an array in a wider dtype if no tensor has its own, or if asked and it is narrow."""
    wider = (_NOT_HELD | _NARROW if narrow_too else _NOT_HELD).get(array.dtype.name)
    return array if wider is None else array.astype(wider)

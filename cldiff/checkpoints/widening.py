"""Elements as files store them, in the narrowest dtype that a tensor can hold them in."""

from __future__ import annotations

import numpy as np

from cldiff.graph.host import Array

_WIDENED = {"float16": "f4", "int8": "i4", "int16": "i4", "uint16": "i4", "uint32": "i8"}


def widened(array: Array) -> Array:
    """Return an array in native byte order, and in a wider dtype if no tensor has its own."""
    return array.astype(_WIDENED.get(array.dtype.name, array.dtype.name), copy=False)


def from_bfloat16(bits: Array) -> Array:
    """Return float32 for the bits of bfloat16, which is its upper half."""
    return (bits.astype(np.uint32) << 16).view(np.float32)

"""Element types, and how they combine."""

from __future__ import annotations

import math
import struct
from typing import Any

import numpy as np

Number = bool | int | float
Shape = tuple[int, ...]

BOOLEAN, INTEGER, FLOATING = range(3)


class DType:
    """The type of a tensor's elements. There is one instance of each, so `is` compares them."""

    def __init__(self, name: str, symbol: str, category: int) -> None:
        self.name = name
        self.symbol = symbol
        self.category = category
        self.numpy: np.dtype[Any] = np.dtype(name)
        self.itemsize: int = self.numpy.itemsize
        self.is_floating_point = category == FLOATING
        self.is_complex = False
        self.is_signed = self.numpy.kind in "if"
        self.lowest: Number = -math.inf if self.is_floating_point else False
        self.highest: Number = math.inf if self.is_floating_point else True
        if category == INTEGER:
            self.lowest, self.highest = int(np.iinfo(name).min), int(np.iinfo(name).max)
        self.pack = struct.Struct(self.numpy.char).pack

    def __repr__(self) -> str:
        return f"cldiff.{self.name}"

    def __reduce__(self) -> str:
        return "bool_" if self.category == BOOLEAN else self.name

    def convert(self, number: Number) -> Number:
        """Return the Python number that this type makes of `number`; integers wrap around."""
        if self.category == FLOATING:
            number = float(number)
            overflows = self.itemsize == 4 and abs(number) >= _FLOAT32_OVERFLOW
            return math.copysign(math.inf, number) if overflows else number
        if self.category == BOOLEAN:
            return bool(number)
        return (int(number) - self.lowest) % (1 << 8 * self.itemsize) + self.lowest


_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103

bool_ = DType("bool", "uchar", BOOLEAN)
uint8 = DType("uint8", "uchar", INTEGER)
int32 = DType("int32", "int", INTEGER)
int64 = DType("int64", "long", INTEGER)
float32 = DType("float32", "float", FLOATING)
float64 = DType("float64", "double", FLOATING)

# Kernels use these for arithmetic that must wrap around; no tensor has them.
uint32 = DType("uint32", "uint", INTEGER)
uint64 = DType("uint64", "ulong", INTEGER)

TENSOR_DTYPES = (bool_, uint8, int32, int64, float32, float64)
_BY_NUMPY = {dtype.numpy: dtype for dtype in TENSOR_DTYPES}


def promote_types(type1: DType, type2: DType) -> DType:
    """Return the smallest dtype that is at least as wide, and of as high a kind, as both."""
    return max(type1, type2, key=TENSOR_DTYPES.index)


def from_numpy_dtype(dtype: np.dtype[Any]) -> DType:
    """Return the dtype for a NumPy dtype of either byte order."""
    found = _BY_NUMPY.get(dtype) or _BY_NUMPY.get(dtype.newbyteorder("="))
    if found is None:
        names = ", ".join(known.name for known in TENSOR_DTYPES)
        raise TypeError(f"a tensor cannot hold {dtype}; convert it to one of {names}")
    return found

"""Element types, and how they combine."""

from __future__ import annotations

import functools
import importlib
import math
import struct
from string import ascii_lowercase
from typing import Any

import numpy as np

Number = bool | int | float
Shape = tuple[int, ...]

BOOLEAN, INTEGER, FLOATING = range(3)


class DType:
    """The type of a tensor's elements. There is one instance of each, so `is` compares them.

    A narrow type is only stored, as the bits of `symbol`, and its arithmetic is done in `wide`.
    """

    def __init__(self, name: str, symbol: str, category: int, wide: DType | None = None) -> None:
        self.name = name
        self.symbol = symbol
        self.category = category
        self.wide, self.is_narrow = wide or self, wide is not None
        self.itemsize = 1 if category == BOOLEAN else int(name.lstrip(ascii_lowercase)) // 8
        self.is_floating_point = category == FLOATING
        self.is_complex = False
        self.is_signed = category != BOOLEAN and not name.startswith("u")
        self.is_half = self.is_narrow and self.is_floating_point
        self.lowest: Number = -math.inf if self.is_floating_point else False
        self.highest: Number = math.inf if self.is_floating_point else True
        if category == INTEGER:
            self.lowest, self.highest = int(np.iinfo(name).min), int(np.iinfo(name).max)
        self.pack = struct.Struct(self.wide.numpy.char).pack

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        """NumPy's type for the same elements."""
        if self.name == "bfloat16":
            importlib.import_module("ml_dtypes")  # It teaches NumPy that name.
        return np.dtype(self.name)

    def __repr__(self) -> str:
        return f"cldiff.{self.name}"

    def __reduce__(self) -> str:
        return "bool_" if self.category == BOOLEAN else self.name

    def convert(self, number: Number) -> Number:
        """Return the Python number that this type's arithmetic makes of `number`; integers wrap."""
        if self.category == FLOATING:
            number = float(number)
            overflows = self.itemsize <= 4 and abs(number) >= _FLOAT32_OVERFLOW
            return math.copysign(math.inf, number) if overflows else number
        if type(number) is type(self.lowest) and self.lowest <= number <= self.highest:
            return number
        if self.category == BOOLEAN:
            return bool(number)
        return (int(number) - self.lowest) % (1 << 8 * self.itemsize) + self.lowest

    def rounded(self, number: Number) -> Number:
        """Like `convert`, but a half type gives the number that it would store."""
        number = self.convert(number)
        if not self.is_half:
            return number
        with np.errstate(all="ignore"):
            return float(np.float32(number).astype(self.numpy))


_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103

bool_ = DType("bool", "uchar", BOOLEAN)
uint8 = DType("uint8", "uchar", INTEGER)
int32 = DType("int32", "int", INTEGER)
int64 = DType("int64", "long", INTEGER)
float32 = DType("float32", "float", FLOATING)
float64 = DType("float64", "double", FLOATING)
int8 = DType("int8", "uchar", INTEGER, int32)
int16 = DType("int16", "ushort", INTEGER, int32)
float16 = DType("float16", "ushort", FLOATING, float32)
bfloat16 = DType("bfloat16", "ushort", FLOATING, float32)

# Kernels use these for arithmetic that must wrap around; no tensor has them.
uint16 = DType("uint16", "ushort", INTEGER)
uint32 = DType("uint32", "uint", INTEGER)
uint64 = DType("uint64", "ulong", INTEGER)

TENSOR_DTYPES = (bool_, uint8, int8, int16, int32, int64, float16, bfloat16, float32, float64)
_BY_NUMPY = {dtype.numpy: dtype for dtype in TENSOR_DTYPES if dtype is not bfloat16}
# Of these pairs, neither holds the other.
_MEETINGS = {frozenset((uint8, int8)): int16, frozenset((float16, bfloat16)): float32}


def promote_types(type1: DType, type2: DType) -> DType:
    """Return the smallest dtype that is at least as wide, and of as high a kind, as both."""
    return _MEETINGS.get(frozenset((type1, type2))) or max(type1, type2, key=TENSOR_DTYPES.index)


def from_numpy_dtype(dtype: np.dtype[Any]) -> DType:
    """Return the dtype for a NumPy dtype of either byte order."""
    found = _BY_NUMPY.get(dtype) or _BY_NUMPY.get(dtype.newbyteorder("="))
    if found is None and dtype.name == bfloat16.name:
        return bfloat16
    if found is None:
        names = ", ".join(known.name for known in TENSOR_DTYPES)
        raise TypeError(f"a tensor cannot hold {dtype}; convert it to one of {names}")
    return found

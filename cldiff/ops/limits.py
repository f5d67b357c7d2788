"""The range and precision of each dtype."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from cldiff.dtypes import INTEGER, DType, bfloat16
from cldiff.ops.arguments import get_default_dtype
from cldiff.ops.options import UnsupportedDType


def _limits_of(dtype: DType) -> Any:
    if isinstance(dtype, UnsupportedDType):
        return importlib.import_module("ml_dtypes").finfo(dtype.name)
    library = importlib.import_module("ml_dtypes") if dtype is bfloat16 else np
    return library.finfo(dtype.numpy)


class finfo:
    """The limits of a floating dtype, as Python floats."""

    def __init__(self, type: DType | None = None) -> None:
        dtype = type or get_default_dtype()
        if not isinstance(dtype, UnsupportedDType) and not dtype.is_floating_point:
            raise TypeError(f"finfo: expected a floating point dtype; use iinfo for {dtype}")
        limits = _limits_of(dtype)
        self.dtype, self.bits = dtype.name, limits.bits
        self.min, self.max, self.eps = float(limits.min), float(limits.max), float(limits.eps)
        self.tiny = self.smallest_normal = float(limits.smallest_normal)
        self.resolution = 10.0**-limits.precision

    def __repr__(self) -> str:
        return f"finfo(min={self.min:g}, max={self.max:g}, eps={self.eps:g}, dtype={self.dtype})"


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: DType) -> None:
        if type.category != INTEGER:
            raise TypeError(f"iinfo: expected an integer dtype, not {type}")
        self.dtype, self.bits = type.name, 8 * type.itemsize
        self.min, self.max = int(type.lowest), int(type.highest)

    def __repr__(self) -> str:
        return f"iinfo(min={self.min}, max={self.max}, dtype={self.dtype})"

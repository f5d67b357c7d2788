"""The kernel builder: typed terms that render OpenCL C, and run fused on tensors."""

from cldiff import dtypes as _dtypes
from cldiff.builder.terms import Term
from cldiff.kernel.building import Kernel, build
from cldiff.kernel.functions import abs as abs
from cldiff.kernel.functions import ceil, cos, erf, exp, floor, log, select, sin, sqrt, tanh
from cldiff.kernel.functions import max as max
from cldiff.kernel.functions import min as min
from cldiff.kernel.functions import pow as pow
from cldiff.kernel.terms import (
    ArrayTerm,
    ArrayType,
    ScalarType,
    TupleTerm,
    array,
    fill,
    join,
    split,
)

bool = ScalarType(_dtypes.bool_)
uint8 = ScalarType(_dtypes.uint8)
int32 = ScalarType(_dtypes.int32)
int64 = ScalarType(_dtypes.int64)
float32 = ScalarType(_dtypes.float32)
float64 = ScalarType(_dtypes.float64)

# A star import must not hide Python's own names, so `abs`, `bool` and the like are left out.
__all__ = [
    "ArrayTerm",
    "ArrayType",
    "Kernel",
    "ScalarType",
    "Term",
    "TupleTerm",
    "array",
    "build",
    "ceil",
    "cos",
    "erf",
    "exp",
    "fill",
    "float32",
    "float64",
    "floor",
    "int32",
    "int64",
    "join",
    "log",
    "select",
    "sin",
    "split",
    "sqrt",
    "tanh",
    "uint8",
]

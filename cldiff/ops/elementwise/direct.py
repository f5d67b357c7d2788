"""Python's operators on a few host elements, computed at once and with no node."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from cldiff import dtypes
from cldiff.builder.ops import COMPARISONS, Op
from cldiff.dtypes import DType, Number, Shape
from cldiff.graph import equivalents
from cldiff.graph.host import Array, limits, quietly
from cldiff.ops.elementwise import arithmetic, comparison
from cldiff.tape.value import Value
from cldiff.tensors import hosting
from cldiff.tensors.aliasing import dense_strides
from cldiff.tensors.core import TensorCore, wrap, wrap_hosted

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

# The primitive behind an operation on numbers of one dtype, and whether it swaps the operands.
PRIMITIVES: dict[Callable[..., Tensor], tuple[Op, bool]] = {
    arithmetic.add: (Op.ADD, False),
    arithmetic.sub: (Op.SUB, False),
    arithmetic.mul: (Op.MUL, False),
    arithmetic.div: (Op.DIV, False),
    comparison.eq: (Op.EQUAL, False),
    comparison.ne: (Op.NOT_EQUAL, False),
    comparison.lt: (Op.LESS, False),
    comparison.le: (Op.LESS_EQUAL, False),
    comparison.gt: (Op.LESS, True),
    comparison.ge: (Op.LESS_EQUAL, True),
}

_HOST, _DIV = Op.HOST, Op.DIV
_arithmetic = quietly(equivalents.arithmetic)


def _number(number: Number, dtype: DType) -> Array:
    return np.array(dtype.convert(number), dtype.numpy)


_kept_number = functools.lru_cache(maxsize=256, typed=True)(_number)


def _operand(op: Op, tensor: Tensor, other: Any) -> Array | None:
    """Return the other operand, if it is the host's and needs no promotion and no new shape."""
    value = tensor._storage.value
    dtype = value.dtype
    if dtype.is_narrow:
        return None
    if not dtype.is_floating_point and (op is _DIV or dtype is dtypes.bool_):
        return None
    if type(other) is int or (type(other) is float and dtype.is_floating_point):
        # As keys, the two zeros would be one.
        return (_kept_number if other else _number)(other, dtype)
    if not isinstance(other, TensorCore) or not _spreads_over(other._shape, tensor._shape):
        return None
    theirs = other._storage.value
    if theirs.dtype is not dtype or theirs.device not in (None, value.device):
        return None
    return hosting.elements(other)


@functools.lru_cache(maxsize=256)
def _spreads_over(shape: Shape, goal: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(goal), strict=False)
    return len(shape) <= len(goal) and all(size in (1, wanted) for size, wanted in pairs)


def operate(op: Op, tensor: Tensor, other: Any, reflected: bool) -> Tensor | None:
    """Return `tensor op other` for a tensor of host data, or None if that is not so simple."""
    if not hosting.is_passing(tensor) or (right := _operand(op, tensor, other)) is None:
        return None
    if (left := hosting.elements(tensor)) is None:
        return None
    if reflected:
        left, right = right, left
    value = tensor._storage.value
    if (result := _arithmetic(op, value.device, left, right)) is None:
        return None
    dtype = dtypes.bool_ if op in COMPARISONS else value.dtype
    made = Value(_HOST, (), result.shape, dtype, None, value.device, result)
    if tensor._strides:
        return wrap(made, dense_strides(result.shape, tensor._strides))
    return wrap_hosted(made)


def update(op: Op, tensor: Tensor, other: Any) -> bool:
    """Do `tensor op= other` if both are the host's, and return whether they were."""
    if tensor._steps:
        is_small = 0 < math.prod(tensor._shape) <= limits.small
    else:
        is_small = tensor._storage.value.op is _HOST and hosting.is_passing(tensor)
    if (
        not is_small
        or not hosting.is_plain(tensor)
        or (right := _operand(op, tensor, other)) is None
    ):
        return False
    if right.base is not None:
        right = right.copy()  # As a part of the same array, it would make the write copy all that.
    if (part := hosting.writable(tensor)) is None:
        return False
    if part.dtype.kind != "f":
        equivalents.ARITHMETIC[op](part, right, out=part)  # Integers neither warn nor differ.
        return True
    if (result := _arithmetic(op, tensor._storage.value.device, part, right)) is not None:
        part[...] = result
    return result is not None

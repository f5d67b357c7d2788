"""Running results along a dimension, and their opposite, differences."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import DType
from cldiff.ops.arguments import normalize_dim, promote
from cldiff.ops.options import wrap_copy
from cldiff.ops.ordering import like_operands
from cldiff.ops.reducing.extremes import Selected
from cldiff.ops.reducing.reductions import along_dims, widened
from cldiff.tape.primitives import concatenate, iota, reshape, resized, scan, take_slice
from cldiff.tape.value import Value, select
from cldiff.tensors.core import unwrap

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def _running(operation: str, op: Op, x: Value, dim: int) -> Value:
    axis = normalize_dim(operation, dim, len(x.shape))
    if x.dtype is dtypes.bool_ and op in (Op.ADD, Op.MUL):
        raise NotImplementedError(f"{operation}: not implemented for a result of dtype bool")
    return scan(op, x, axis) if x.shape else x


@along_dims
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return the running sum along `dim`."""
    return wrap_copy(_running("cumsum", Op.ADD, widened(input, dtype), dim))


@along_dims
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return the running product along `dim`."""
    return wrap_copy(_running("cumprod", Op.MUL, widened(input, dtype), dim))


def _running_extreme(operation: str, op: Op, input: Tensor, dim: int) -> Selected:
    x = reshape(unwrap(input), input._shape or (1,))
    axis = normalize_dim(operation, dim, input.ndim)
    best = scan(op, x, axis)
    latest = scan(Op.MAX, select(x.equals(best) | x.differs(x), iota(x.shape, axis), 0), axis)
    return Selected(
        *(wrap_copy(reshape(y, input._shape)) for y in (best, latest.cast(dtypes.int64)))
    )


@along_dims
def cummax(input: Tensor, dim: int) -> Selected:
    """Return the running maximum along `dim`, and where it last occurred."""
    return _running_extreme("cummax", Op.MAX, input, dim)


@along_dims
def cummin(input: Tensor, dim: int) -> Selected:
    """Return the running minimum along `dim`, and where it last occurred."""
    return _running_extreme("cummin", Op.MIN, input, dim)


@along_dims
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Return the differences of neighbours along `dim`, taken `n` times."""
    n = operator.index(n)
    if not input.ndim or n < 0:
        raise RuntimeError(
            f"diff: expected at least one dimension and n >= 0, not shape {input._shape} and n={n}"
        )
    axis = normalize_dim("diff", dim, input.ndim)
    pieces = [piece for piece in (prepend, input, append) if piece is not None]
    if len({(piece.ndim, resized(piece._shape, axis)) for piece in pieces}) > 1:
        raise RuntimeError(
            f"diff: prepend and append must match the shape {input._shape} except along {dim}"
        )
    x = concatenate(promote(*pieces), axis) if n else unwrap(input)
    for _ in range(min(n, x.shape[axis])):
        later, earlier = (take_slice(x, axis, start, x.shape[axis] - 1) for start in (1, 0))
        x = later ^ earlier if x.dtype is dtypes.bool_ else later - earlier
    return like_operands(wrap_copy(x), input) if len(pieces) == 1 or not n else wrap_copy(x)

"""Norms and condition numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldiff.dtypes import DType
from cldiff.linalg.checks import require_matrices, require_square
from cldiff.linalg.spectral import svdvals
from cldiff.linalg.systems import invert
from cldiff.ops.arguments import normalize_dims
from cldiff.ops.casting import follows_autocast
from cldiff.ops.reducing import extremes, statistics
from cldiff.ops.reducing.reductions import Dims, along_dims, finish
from cldiff.ops.tensor import Tensor
from cldiff.ops.widening import rounds_once
from cldiff.tensors.core import unwrap

_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


@follows_autocast
@rounds_once
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """Return the norm of the elements along `dim`, or of all of them."""
    if isinstance(ord, str):
        raise TypeError(f"vector_norm: ord must be a number, not {ord!r}")
    return statistics.norm(x, ord, dim, keepdim, dtype=dtype)


def _require_order(operation: str, order: float | str) -> None:
    if order not in _ORDERS:
        raise RuntimeError(f"{operation}: a matrix norm's order is one of {_ORDERS}, not {order!r}")


@along_dims
@rounds_once
def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """Return the Frobenius norm, the nuclear norm (`"nuc"`), or an extreme.

    That is of the singular values (order ±2), the columns' sums (±1) or the rows' sums (±inf).
    """
    _require_order("matrix_norm", ord)
    if input.ndim < 2 or len(dim) != 2:
        raise RuntimeError(f"matrix_norm: dim={dim} is no matrix of the shape {input._shape}")
    axes = normalize_dims("matrix_norm", dim, input.ndim)
    if ord == "fro":
        return statistics.norm(input, 2, axes, keepdim, dtype=dtype)
    if isinstance(ord, str) or abs(ord) == 2:
        values = svdvals((input if dtype is None else input.to(dtype)).movedim(axes, (-2, -1)))
        if ord == "nuc" or (ord == 2 and not values._shape[-1]):
            result = values.sum(-1)
        else:
            result = values.amax(-1) if ord == 2 else values.amin(-1)
        return result[..., None, None].movedim((-2, -1), axes) if keepdim else result
    summed, compared = axes if abs(ord) == 1 else axes[::-1]
    sums = statistics.norm(input, 1, summed, True, dtype=dtype)
    if ord > 0 and not input._shape[compared]:
        return statistics.norm(sums, 1, axes, keepdim)
    extreme = (extremes.amax if ord > 0 else extremes.amin)(sums, compared, True)
    return finish(unwrap(extreme), axes, keepdim)


@along_dims
def norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """Return a vector norm along one dimension, or a matrix norm along two."""
    if ord is None:
        return vector_norm(input, 2, dim, keepdim, dtype=dtype)
    dims = range(input.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    if len(dims) == 1 and not isinstance(ord, str):
        return vector_norm(input, ord, dims, keepdim, dtype=dtype)
    return matrix_norm(input, ord, dims, keepdim, dtype=dtype)


@follows_autocast
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """Return the norm of order `p` of each matrix times that of its inverse."""
    order = 2 if p is None else p
    _require_order("cond", order)
    (require_matrices if order in (2, -2) else require_square)("cond", A)
    if not A.numel():
        return A.sum((-2, -1))
    if order in (2, -2):
        values = svdvals(A)
        largest, smallest = values[..., 0], values[..., -1]
        return largest / smallest if order == 2 else smallest / largest
    if order == "nuc":
        values = svdvals(A)
        product = values.sum(-1) * values.reciprocal().sum(-1)
    else:
        product = matrix_norm(A, order) * matrix_norm(invert(A), order)
    return product.masked_fill(product.isnan(), math.inf)

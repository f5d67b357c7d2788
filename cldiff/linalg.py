"""Norms and cross products. There are no factorisations or solvers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldiff.dtypes import DType
from cldiff.ops.arguments import normalize_dims
from cldiff.ops.products import ranked as products
from cldiff.ops.reducing import extremes, statistics
from cldiff.ops.reducing.reductions import Dims, along_dims, finish
from cldiff.ops.tensor import Tensor
from cldiff.tensors.core import unwrap

__all__ = ["cross", "matrix_norm", "norm", "vector_norm"]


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


@along_dims
def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """Return the Frobenius norm, or the extreme sum of a column (order ±1) or a row (±inf)."""
    if input.ndim < 2 or len(dim) != 2:
        raise RuntimeError(f"matrix_norm: dim={dim} is no matrix of the shape {input._shape}")
    axes = normalize_dims("matrix_norm", dim, input.ndim)
    if ord == "fro":
        return statistics.norm(input, 2, axes, keepdim, dtype=dtype)
    if isinstance(ord, str) or abs(ord) not in (1, math.inf):
        raise NotImplementedError(f"matrix_norm: ord={ord!r} is not supported; use 'fro', 1 or inf")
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


def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """Return cross products along `dim`."""
    return products.cross(input, other, dim)

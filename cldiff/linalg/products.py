"""Products of vectors, and of chains of matrices."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from cldiff.linalg.batching import identity
from cldiff.linalg.checks import require_matrices
from cldiff.ops.arguments import require_tensor
from cldiff.ops.casting import follows_autocast
from cldiff.ops.making.creation import arange
from cldiff.ops.products import ranked
from cldiff.ops.tensor import Tensor
from cldiff.ops.widening import rounds_once


@follows_autocast
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """Return cross products along `dim`."""
    return ranked.cross(input, other, dim)


@follows_autocast
@rounds_once
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """Return dot products along `dim`."""
    require_tensor("vecdot", x, y)
    return (x * y).sum(dim)


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Return a view of each matrix's diagonal."""
    require_tensor("diagonal", A)
    return A.diagonal(offset, dim1, dim2)


def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """Return the powers 0 to `N - 1` of each element, along a new last dimension."""
    require_tensor("vander", x)
    x = x if x.ndim else x[None]
    count = x._shape[-1] if N is None else N
    if count < 2:
        raise RuntimeError(f"vander: N must be greater than 1, not {count}")
    return x[..., None].where(arange(count) > 0, 1).cumprod(-1)


@follows_autocast
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """Return the product of matrices, in the cheapest order. The first and last may be vectors."""
    require_tensor("multi_dot", *tensors)
    shapes = [x._shape for x in tensors]
    is_chain = len(shapes) > 1 and all(len(shape) == 2 for shape in shapes[1:-1])
    if not is_chain or not {len(shapes[0]), len(shapes[-1])} <= {1, 2}:
        raise RuntimeError(f"multi_dot: expected two or more matrices, not the shapes {shapes}")
    ends = [shapes[0][0] if len(shapes[0]) == 2 else 1, *(shape[0] for shape in shapes[1:])]
    ends.append(shapes[-1][1] if len(shapes[-1]) == 2 else 1)

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """Return the multiplications that a run of the matrices takes, and where to split it."""
        costs = (
            (
                cheapest(start, at)[0]
                + cheapest(at, stop)[0]
                + ends[start] * ends[at] * ends[stop],
                at,
            )
            for at in range(start + 1, stop)
        )
        return min(costs, default=(0, start))

    def product(start: int, stop: int) -> Tensor:
        split = cheapest(start, stop)[1]
        return tensors[start] if split == start else product(start, split) @ product(split, stop)

    return product(0, len(tensors))


@follows_autocast
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """Return the first columns of the product of the reflections that LAPACK's QR stores."""
    require_matrices("householder_product", input)
    require_tensor("householder_product", tau)
    *batch, rows, columns = input._shape
    if not tau.ndim or [*tau._shape[:-1]] != batch or not rows >= columns >= tau._shape[-1]:
        raise RuntimeError(
            "householder_product: expected shapes (*, m, n) and (*, k) with m >= n >= k, "
            f"not {input._shape} and {tau._shape}"
        )
    start = identity(input, rows)[:, :columns]
    normals, result = input.tril(-1) + start, input.clone().copy_(start)
    for step in reversed(range(tau._shape[-1])):
        normal = normals[..., step, None]
        result = result - tau[..., step, None, None] * normal * (normal.mT @ result)
    return result

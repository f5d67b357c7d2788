"""Products of vectors and matrices of fixed ranks, and their relatives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cldiff.dtypes import Number
from cldiff.ops.arguments import (
    as_value,
    normalize_dim,
    normalize_dims,
    promote,
    require_tensor,
    result_type,
)
from cldiff.ops.casting import follows_autocast
from cldiff.ops.elementwise.arithmetic import mul
from cldiff.ops.ordering import like_operands
from cldiff.ops.products.einsum import sum_products
from cldiff.ops.products.matrix import matmul
from cldiff.ops.reducing.reductions import finish, floats_only
from cldiff.ops.reducing.statistics import p_norm
from cldiff.ops.shaping.diagonals import triu_indices
from cldiff.ops.widening import rounds_once
from cldiff.tape.primitives import concatenate, reshape, take_slice
from cldiff.tape.value import broadcast_shapes, select
from cldiff.tensors.core import unwrap, wrap

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def _require_ranks(operation: str, left: Tensor, right: Tensor, ranks: tuple[int, int]) -> None:
    require_tensor(operation, left, right)
    if (left.ndim, right.ndim) != ranks:
        raise RuntimeError(
            f"{operation}: expected tensors of {ranks[0]} and {ranks[1]} dimensions, "
            f"but got the shapes {left._shape} and {right._shape}"
        )


def _product(operation: str, left: Tensor, right: Tensor, ranks: tuple[int, int]) -> Tensor:
    _require_ranks(operation, left, right, ranks)
    if left._shape[:-2] != right._shape[:-2] or left._shape[-1] != right._shape[-2:][0]:
        raise RuntimeError(
            f"{operation}: the shapes {left._shape} and {right._shape} cannot be multiplied"
        )
    return matmul(left, right)


@follows_autocast
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """Multiply two matrices."""
    return _product("mm", input, mat2, (2, 2))


@follows_autocast
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """Multiply two equally long batches of matrices."""
    return _product("bmm", input, mat2, (3, 3))


@follows_autocast
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """Multiply a matrix by a vector."""
    return _product("mv", input, vec, (2, 1))


@follows_autocast
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """Return the dot product of two vectors."""
    return _product("dot", input, tensor, (1, 1))


@follows_autocast
def vdot(input: Tensor, other: Tensor) -> Tensor:
    """Return the dot product of two vectors, which are their own conjugates."""
    return _product("vdot", input, other, (1, 1))


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """Return the matrix of products of two vectors' elements."""
    _require_ranks("outer", input, vec2, (1, 1))
    return mul(wrap(reshape(unwrap(input), (*input._shape, 1))), vec2)


def _add_product(
    operation: str, input: Tensor, product: Tensor, beta: Number, alpha: Number
) -> Tensor:
    dtype, shape = product.dtype, product._shape
    if input.dtype is not dtype:
        raise RuntimeError(f"{operation}: {input.dtype.name} did not match {dtype.name}")
    if broadcast_shapes(operation, input._shape, shape) != shape:
        raise RuntimeError(f"{operation}: the shape {input._shape} does not broadcast to {shape}")
    start, result = unwrap(input), unwrap(product)
    if beta != 1:
        # A factor of zero leaves out NaN too.
        factor = as_value(beta, dtype)
        start = select(factor.equals(0), 0, start * factor)
    return wrap(start + (result if alpha == 1 else result * as_value(alpha, dtype)))


@follows_autocast
@rounds_once
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """Return `beta * input + alpha * mm(mat1, mat2)`."""
    return _add_product("addmm", input, _product("addmm", mat1, mat2, (2, 2)), beta, alpha)


@follows_autocast
@rounds_once
def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """Return `beta * input + alpha * mv(mat, vec)`."""
    return _add_product("addmv", input, _product("addmv", mat, vec, (2, 1)), beta, alpha)


@follows_autocast
@rounds_once
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """Return `beta * input + alpha * bmm(batch1, batch2)`."""
    return _add_product("baddbmm", input, _product("baddbmm", batch1, batch2, (3, 3)), beta, alpha)


@follows_autocast
@rounds_once
def addbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """Return `beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    products = _product("addbmm", batch1, batch2, (3, 3))
    return _add_product("addbmm", input, products.sum(0, dtype=products.dtype), beta, alpha)


@follows_autocast
@rounds_once
def addr(
    input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """Return `beta * input + alpha * outer(vec1, vec2)`."""
    product = outer(vec1, vec2)
    dtype = result_type(input, product)
    result = _add_product("addr", input.to(dtype), product.to(dtype), beta, alpha)
    return like_operands(result, input)


@follows_autocast
def tensordot(a: Tensor, b: Tensor, dims: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """Sum products over the last `dims` dimensions of `a` and the first of `b`, or those listed."""
    require_tensor("tensordot", a, b)
    if hasattr(dims, "tolist"):
        dims = dims.tolist()
    if isinstance(dims, int):
        if not 0 <= dims <= min(a.ndim, b.ndim):
            raise RuntimeError(f"tensordot: dims={dims} does not fit {a._shape} and {b._shape}")
        dims = range(-dims, 0), range(dims)
    first, second = (
        normalize_dims("tensordot", y, x.ndim) for x, y in zip((a, b), dims, strict=True)
    )
    if len(first) != len(second):
        raise RuntimeError(f"tensordot: the lists {first} and {second} differ in length")
    partner = dict(zip(second, first, strict=True))
    labels = range(a.ndim), [partner.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    kept = [label for label in itertools.chain(*labels) if label not in first]
    return wrap(sum_products("tensordot", [unwrap(a), unwrap(b)], labels, kept))


def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum products over the last dimension of both."""
    require_tensor("inner", input, other)
    if not input.ndim or not other.ndim:
        return mul(input, other)
    if input._shape[-1] != other._shape[-1]:
        raise RuntimeError(f"inner: the last sizes of {input._shape} and {other._shape} differ")
    return tensordot(input, other, ([-1], [-1]))


def kron(input: Tensor, other: Tensor) -> Tensor:
    """Return the Kronecker product: a copy of `other` scaled by each element of `input`."""
    require_tensor("kron", input, other)
    pairs = list(itertools.zip_longest(input._shape[::-1], other._shape[::-1], fillvalue=1))[::-1]
    blocks = reshape(unwrap(input), tuple(y for size, _ in pairs for y in (size, 1)))
    within = reshape(unwrap(other), tuple(y for _, size in pairs for y in (1, size)))
    product = unwrap(mul(wrap(blocks), wrap(within)))
    return wrap(reshape(product, tuple(map(math.prod, pairs))))


@follows_autocast
@rounds_once
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """Return cross products along `dim`, by default the first dimension of size 3."""
    require_tensor("cross", input, other)
    if dim is None:
        dim = input._shape.index(3) if 3 in input._shape else 0
    axis = normalize_dim("cross", dim, input.ndim)
    if input.ndim != other.ndim or any(x._shape[axis : axis + 1] != (3,) for x in (input, other)):
        raise RuntimeError(
            f"cross: expected equal ranks and size 3 along dimension {dim}, "
            f"but got the shapes {input._shape} and {other._shape}"
        )
    left, right = ([take_slice(x, axis, at, 1) for at in range(3)] for x in promote(input, other))
    parts = [left[at - 2] * right[at - 1] - left[at - 1] * right[at - 2] for at in range(3)]
    return wrap(concatenate(parts, axis))


@follows_autocast
def trace(input: Tensor) -> Tensor:
    """Return the sum of a matrix's diagonal."""
    require_tensor("trace", input)
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, but got the shape {input._shape}")
    x, side = unwrap(input), min(input._shape)
    return wrap(
        sum_products("trace", [take_slice(take_slice(x, 0, 0, side), 1, 0, side)], ["ii"], "")
    )


@follows_autocast
@rounds_once
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str | None = None) -> Tensor:
    """Return the `p`-norm distance from each row of `x1` to each row of `x2`.

    `compute_mode` is only a hint: the differences are always taken, which is the accurate way.
    """
    require_tensor("cdist", x1, x2)
    if min(x1.ndim, x2.ndim) < 2 or x1._shape[-1] != x2._shape[-1] or p < 0:
        raise RuntimeError(
            f"cdist: expected matrices with equally many columns and p >= 0, "
            f"but got the shapes {x1._shape} and {x2._shape}, and p={p}"
        )
    left, right = promote(x1, x2)
    floats_only("cdist", x1)
    rows = reshape(left, (*left.shape[:-1], 1, left.shape[-1]))
    differences = rows - reshape(right, (*right.shape[:-2], 1, *right.shape[-2:]))
    axes = [len(differences.shape) - 1]
    return finish(
        p_norm("cdist", differences, p if left.shape[-1] else 1, axes), axes, keepdim=False
    )


@follows_autocast
@rounds_once
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """Return the `p`-norm distance between each row and each later row."""
    require_tensor("pdist", input)
    if input.ndim != 2 or p < 0:
        raise RuntimeError(f"pdist: expected a matrix and p >= 0, not {input._shape} and p={p}")
    floats_only("pdist", input)
    earlier, later = triu_indices(len(input), len(input), 1, device=input.device)
    differences = unwrap(input[earlier] - input[later])
    return finish(p_norm("pdist", differences, p if input._shape[1] else 1, [1]), [1], False)

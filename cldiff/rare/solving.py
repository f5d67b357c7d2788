"""Linear systems. NumPy solves them on the host, and their gradients are tensor operations."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import cldiff
from cldiff import Tensor
from cldiff.autograd import Function
from cldiff.execution.context import context
from cldiff.ops.inspection import numpy


class LinAlgError(RuntimeError):
    """A matrix is singular, or not positive-definite."""


class SignAndLogarithm(NamedTuple):
    """What `slogdet` returns."""

    sign: Tensor
    logabsdet: Tensor


def _on_host(function: Callable[..., Any], matrix: Tensor, *others: Tensor) -> Any:
    name, shape = function.__name__, tuple(matrix.shape)
    if len(shape) < 2 or shape[-1] != shape[-2] or not matrix.is_floating_point():
        raise RuntimeError(
            f"{name}: expected square matrices of floats, not {matrix.dtype} {shape}"
        )
    if context.capture is not None:
        context.capture.give_up(f"{name} runs on the host")
    try:
        result = function(*(numpy(x, force=True) for x in (matrix, *others)))
    except np.linalg.LinAlgError as error:
        raise LinAlgError(f"{name}: {error}") from None
    if isinstance(result, tuple):
        return tuple(map(matrix.new_tensor, result))
    return matrix.new_tensor(result)


class _Solution(Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor, right: Tensor) -> Tensor:
        solution = _on_host(np.linalg.solve, matrix, right)
        ctx.save_for_backward(matrix, solution)
        return solution

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        matrix, solution = ctx.saved_tensors
        back = _Solution.apply(matrix.mT, grad)
        return -back @ solution.mT, back


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Return the X for which `A @ X`, or unless `left` `X @ A`, is B."""
    is_vector = B.ndim == 1 or A.shape[:-1] == B.shape
    return _solved(A, B[..., None], True)[..., 0] if is_vector and left else _solved(A, B, left)


def _solved(A: Tensor, B: Tensor, left: bool) -> Tensor:
    if not left:
        return _solved(A.mT, B.mT, True).mT
    return _Solution.apply(
        A, B.expand(*cldiff.broadcast_shapes(A.shape[:-2], B.shape[:-2]), -1, -1)
    )


def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Return `solve` for one triangle of A, with ones as its diagonal if `unitriangular`."""
    triangle = A.triu(int(unitriangular)) if upper else A.tril(-int(unitriangular))
    return _solved(triangle + _identity(A) if unitriangular else triangle, B, left)


def _identity(like: Tensor) -> Tensor:
    return like.new_ones(like.shape[-1]).diag()


def inv(A: Tensor) -> Tensor:
    """Return the inverse of each matrix."""
    return _solved(A, _identity(A), True)


class _LogDeterminant(Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor) -> tuple[Tensor, Tensor]:
        sign, logarithm = _on_host(np.linalg.slogdet, matrix)
        ctx.save_for_backward(matrix)
        ctx.mark_non_differentiable(sign)
        return sign, logarithm

    @staticmethod
    def backward(ctx: Any, _: Any, grad: Tensor) -> Tensor:
        return grad[..., None, None] * inv(ctx.saved_tensors[0]).mT


def slogdet(A: Tensor) -> SignAndLogarithm:
    """Return each determinant's sign, and the logarithm of its absolute value."""
    return SignAndLogarithm(*_LogDeterminant.apply(A))


def det(A: Tensor) -> Tensor:
    """Return each matrix's determinant. That of a singular one has no gradient."""
    sign, logarithm = slogdet(A)
    return sign * logarithm.exp()


def logdet(input: Tensor) -> Tensor:
    """Return the logarithm of each matrix's determinant."""
    sign, logarithm = slogdet(input)
    return logarithm + sign.log()


class _Cholesky(Function):
    @staticmethod
    def forward(ctx: Any, matrix: Tensor) -> Tensor:
        lower = _on_host(np.linalg.cholesky, matrix)
        ctx.save_for_backward(lower)
        return lower

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (lower,) = ctx.saved_tensors
        inner, inverse = (lower.mT @ grad).tril(), inv(lower)
        return inverse.mT @ ((inner + inner.tril(-1).mT) / 2) @ inverse


def cholesky(A: Tensor, upper: bool = False) -> Tensor:
    """Return the lower triangular L for which `L @ L.mT` is A, or with `upper` its transpose."""
    return _Cholesky.apply(A.mT).mT if upper else _Cholesky.apply(A)


def matrix_power(A: Tensor, n: int) -> Tensor:
    """Return each matrix multiplied by itself `n` times."""
    if n < 0:
        return matrix_power(inv(A), -n)
    if n < 2:
        return A.clone() if n else _identity(A).expand(A.shape).clone()
    half = matrix_power(A, n // 2)
    return half @ half @ A if n % 2 else half @ half


def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """Return the product of matrices, taken from the left."""
    return functools.reduce(cldiff.matmul, tensors)


inverse = inv

"""Eigenvalues of symmetric matrices, and singular values."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cldiff.linalg import dispatch, lapack
from cldiff.linalg.batching import Batched, identity
from cldiff.linalg.checks import require_matrices, require_square
from cldiff.ops.casting import follows_autocast
from cldiff.ops.tensor import Tensor


class Eigenpairs(NamedTuple):
    """What `eigh` returns."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class SingularFactors(NamedTuple):
    """What `svd` returns."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def _gaps(values: Tensor) -> Tensor:
    """Return `values[j] - values[i]` at (i, j), and on the diagonal ones, to divide zeros by."""
    return values[..., None, :] - values[..., None] + identity(values)


def _skew(matrix: Tensor) -> Tensor:
    return matrix - matrix.mT


class _Eigenpairs(Batched):
    @staticmethod
    def forward(matrix: Tensor, triangle: str) -> tuple[Tensor, Tensor]:
        return dispatch.on_host(np.linalg.eigh, [matrix], triangle)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(*output)
        # Equal eigenvalues have a gradient although their vectors have none.
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, to_values: Tensor | None, to_vectors: Tensor | None) -> Any:
        values, vectors = ctx.saved_tensors
        inner = (values.new_zeros(values.shape) if to_values is None else to_values).diag_embed()
        if to_vectors is not None:
            inner = inner + _skew(vectors.mT @ to_vectors) / (2 * _gaps(values))
        return vectors @ inner @ vectors.mT, None


class _Eigenvalues(Batched):
    @staticmethod
    def forward(matrix: Tensor, triangle: str) -> Tensor:
        return dispatch.on_host(np.linalg.eigvalsh, [matrix], triangle)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        matrix, ctx.triangle = inputs
        ctx.save_for_backward(matrix)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        _, vectors = _Eigenpairs.apply(ctx.saved_tensors[0], ctx.triangle)
        return (vectors * grad[..., None, :]) @ vectors.mT, None


def _triangle(operation: str, A: Tensor, UPLO: str) -> str:
    require_square(operation, A)
    if UPLO not in ("L", "U", "l", "u"):
        raise RuntimeError(f"{operation}: UPLO must be 'L' or 'U', not {UPLO!r}")
    return UPLO.upper()


@follows_autocast
def eigh(A: Tensor, UPLO: str = "L") -> Eigenpairs:
    """Return a symmetric matrix's ascending eigenvalues, and its eigenvectors as columns."""
    return Eigenpairs(*_Eigenpairs.apply(A, _triangle("eigh", A, UPLO)))


@follows_autocast
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """Return a symmetric matrix's ascending eigenvalues, reading only one of its triangles."""
    return _Eigenvalues.apply(A, _triangle("eigvalsh", A, UPLO))


class _SingularFactors(Batched):
    @staticmethod
    def forward(matrix: Tensor, full: bool) -> tuple[Tensor, Tensor, Tensor]:
        return dispatch.on_host(lapack.svd, [matrix], full, True)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.save_for_backward(*output)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(
        ctx: Any, to_left: Tensor | None, to_values: Tensor | None, to_right: Tensor | None
    ) -> Any:
        left, values, right = ctx.saved_tensors
        # The further vectors of full matrices are arbitrary, so they pass on no gradient.
        count = values.shape[-1]
        left, right = left[..., :count], right[..., :count, :].mT
        total = left.new_zeros(*left.shape[:-1], right.shape[-2])
        if to_values is not None:
            total = (left * to_values[..., None, :]) @ right.mT
        if to_left is not None:
            total = total + _through_vectors(left, to_left[..., :count], values) @ right.mT
        if to_right is not None:
            total = total + left @ _through_vectors(right, to_right.mT[..., :count], values).mT
        return total, None


def _through_vectors(vectors: Tensor, grad: Tensor, values: Tensor) -> Tensor:
    """Return the gradient through one side's singular vectors, less the other side's factor."""
    within, scales = vectors.mT @ grad, values[..., None, :]
    turning = vectors @ (_skew(within) * scales / _gaps(values * values))
    is_square = vectors._shape[-2] == vectors._shape[-1]
    return turning if is_square else turning + (grad - vectors @ within) / scales


class _SingularValues(Batched):
    @staticmethod
    def forward(matrix: Tensor) -> Tensor:
        return dispatch.on_host(lapack.svd, [matrix], False, False)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        left, _, right = _SingularFactors.apply(ctx.saved_tensors[0], False)
        return (left * grad[..., None, :]) @ right


@follows_autocast
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SingularFactors:
    """Return U, descending S and Vh, for which `U @ diag(S) @ Vh` is A. `driver` is a hint."""
    require_matrices("svd", A)
    return SingularFactors(*_SingularFactors.apply(A, bool(full_matrices)))


@follows_autocast
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """Return the singular values, descending. `driver` is a hint."""
    require_matrices("svdvals", A)
    return _SingularValues.apply(A)

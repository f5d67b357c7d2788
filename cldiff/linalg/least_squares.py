"""Rectangular systems: QR, rank, pseudoinverse and least squares."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cldiff.dtypes import int64
from cldiff.linalg import dispatch
from cldiff.linalg.batching import Batched
from cldiff.linalg.checks import require_matrices, require_system
from cldiff.linalg.spectral import eigh, eigvalsh, svd, svdvals
from cldiff.linalg.systems import holds_vectors
from cldiff.linalg.triangular import solve_triangular
from cldiff.ops.arguments import require_tensor
from cldiff.ops.casting import follows_autocast
from cldiff.ops.limits import finfo
from cldiff.ops.shaping.joining import cat
from cldiff.ops.tensor import Tensor

Tolerance = float | Tensor | None


class OrthogonalFactors(NamedTuple):
    """What `qr` returns."""

    Q: Tensor
    R: Tensor


class LeastSquares(NamedTuple):
    """What `lstsq` returns."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


class _Orthogonalisation(Batched):
    @staticmethod
    def forward(matrix: Tensor, mode: str) -> tuple[Tensor, Tensor]:
        return dispatch.on_host(np.linalg.qr, [matrix], mode)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(*output)

    @staticmethod
    def backward(ctx: Any, to_basis: Tensor, to_upper: Tensor) -> tuple[Tensor, None]:
        basis, upper = ctx.saved_tensors
        count, columns = upper.shape[-2:]
        if count > columns:
            raise RuntimeError("qr: mode='complete' has no gradient with more rows than columns")
        # The columns outside the square are `basis.mT` times those of the matrix.
        to_rest = to_upper[..., count:]
        if count < columns:
            to_basis = to_basis + basis @ upper[..., count:] @ to_rest.mT
        square = upper[..., :count]
        inner = (square @ to_upper[..., :count].mT - to_basis.mT @ basis).tril()
        product = to_basis + basis @ (inner + inner.tril(-1).mT)
        whole = solve_triangular(square.mT, product, upper=False, left=False)
        return cat([whole, basis @ to_rest], -1) if count < columns else whole, None


@follows_autocast
def qr(A: Tensor, mode: str = "reduced") -> OrthogonalFactors:
    """Return orthonormal columns Q and an upper triangle R whose product is A.

    Q is square in the mode `"complete"`, and empty in the mode `"r"`.
    """
    require_matrices("qr", A)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"qr: mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    basis, upper = _Orthogonalisation.apply(A, "reduced" if mode == "r" else mode)
    return OrthogonalFactors(A.new_empty(0) if mode == "r" else basis, upper)


def _significant(A: Tensor, values: Tensor, atol: Tolerance, rtol: Tolerance) -> Tensor:
    """Return which singular values or eigenvalues of A exceed both tolerances."""

    def for_each_matrix(tolerance: float | Tensor) -> Tensor:
        if isinstance(tolerance, Tensor):
            return tolerance[..., None]
        return values.new_ones(1) * tolerance

    sizes, absolute = values.abs(), for_each_matrix(0.0 if atol is None else atol)
    if not sizes._shape[-1]:
        return sizes > absolute
    if rtol is None:
        relative = (absolute <= 0).to(A.dtype) * (finfo(A.dtype).eps * max(A._shape[-2:]))
    else:
        relative = for_each_matrix(rtol)
    return sizes > absolute.maximum(relative * sizes.amax(-1, keepdim=True))


@follows_autocast
def matrix_rank(
    A: Tensor,
    tol: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    """Return how many singular values exceed both `atol` and `rtol` times the largest."""
    require_matrices("matrix_rank", A)
    if tol is not None:
        atol, rtol = tol, 0.0
    values = (eigvalsh if hermitian else svdvals)(A.detach())
    return _significant(A, values, atol, rtol).sum(-1)


class _Pseudoinverse(Batched):
    """Gives a pseudoinverse its gradient. That of the SVD would fail at equal singular values."""

    @staticmethod
    def forward(matrix: Tensor, inverse: Tensor) -> Tensor:
        return inverse.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0], output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        matrix, inverse = ctx.saved_tensors
        if matrix.shape[-2] < matrix.shape[-1]:
            return _through_tall(matrix.mT, inverse.mT, grad.mT).mT, None
        return _through_tall(matrix, inverse, grad), None


def _through_tall(matrix: Tensor, inverse: Tensor, grad: Tensor) -> Tensor:
    """Return a pseudoinverse's gradient, with no product larger than the matrix."""
    crossed = grad @ inverse.mT
    off_columns = (grad.mT - matrix @ crossed.mT) @ (inverse @ inverse.mT)
    off_rows = crossed.mT - crossed.mT @ (inverse @ matrix)
    return off_columns + inverse.mT @ (off_rows - crossed)


def _pseudoinverse(
    A: Tensor, atol: Tolerance, rtol: Tolerance, hermitian: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the pseudoinverse, the spectrum, and which of that was inverted."""
    if hermitian:
        values, left = eigh(A.detach())
        right = left.mT
    else:
        left, values, right = svd(A.detach(), full_matrices=False)
    kept = _significant(A, values, atol, rtol)
    inverse = (right.mT * values.reciprocal().where(kept, 0.0)[..., None, :]) @ left.mT
    return _Pseudoinverse.apply(A, inverse), values, kept


@follows_autocast
def pinv(
    A: Tensor,
    rcond: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
) -> Tensor:
    """Return the pseudoinverse, taking as zero the singular values that `matrix_rank` does."""
    require_matrices("pinv", A)
    return _pseudoinverse(A, atol, rtol if rcond is None else rcond, hermitian)[0]


@follows_autocast
def lstsq(
    A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """Return the shortest X that brings `A @ X` closest to B.

    The method is always the SVD. `driver` decides which of the other results are not empty.
    """
    driver = "gelsy" if driver is None else driver.lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"lstsq: driver must be gels, gelsy, gelsd or gelss, not {driver!r}")
    require_tensor("lstsq", A, B)
    is_vector = holds_vectors(A, B)
    B = B[..., None] if is_vector else B
    require_system("lstsq", A, B)
    if driver == "gels":
        rcond = 0.0
    elif rcond is not None and rcond < 0:
        rcond = finfo(A.dtype).eps
    inverse, values, kept = _pseudoinverse(A, None, rcond, False)
    solution = inverse @ B
    has_residuals = A._shape[-2] > A._shape[-1] and driver != "gelsy"
    has_residuals = has_residuals and (driver == "gels" or bool(kept.all()))
    # As in PyTorch, even empty residuals are on the tape.
    residuals = (A @ solution - B).square().sum(-2) if has_residuals else solution.flatten()[:0] * 0
    return LeastSquares(
        solution[..., 0] if is_vector else solution,
        residuals,
        A.new_empty(0, dtype=int64) if driver == "gels" else kept.sum(-1),
        values if driver in ("gelsd", "gelss") else A.new_empty(0),
    )

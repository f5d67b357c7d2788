"""Factorisations on the host, from arrays to arrays. SciPy is imported at its first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


def _routine(name: str, like: Array) -> Callable[..., Any]:
    from scipy import linalg

    find = linalg.get_blas_funcs if name == "trsm" else linalg.get_lapack_funcs
    return find(name, dtype=like.dtype)


def _batch(matrices: Array) -> list[tuple[int, ...]]:
    """Return the index of each matrix. LAPACK refuses empty ones."""
    return list(np.ndindex(matrices.shape[:-2])) if matrices.size else []


def cholesky(matrices: Array) -> tuple[Array, Array]:
    """Return lower factors, and for each the order of the first minor that is not definite."""
    potrf = _routine("potrf", matrices)
    factors, info = np.empty_like(matrices), np.zeros(matrices.shape[:-2], np.int32)
    for at in _batch(matrices):
        # To LAPACK a row-major matrix is its transpose, so this spares two transpositions.
        upper, info[at] = potrf(matrices[at].T)
        factors[at] = upper.T
        # OpenBLAS takes NaN for a positive number.
        if not info[at] and (is_lost := np.isnan(upper.diagonal())).any():
            info[at] = is_lost.argmax() + 1
    return factors, info


def lu(matrices: Array) -> tuple[Array, Array, Array]:
    """Return packed factors, pivots that count from 1, and the number of the first zero pivot."""
    getrf, batch = _routine("getrf", matrices), matrices.shape[:-2]
    factors, info = np.empty_like(matrices), np.zeros(batch, np.int32)
    pivots = np.empty((*batch, min(matrices.shape[-2:])), np.int32)
    for at in _batch(matrices):
        factors[at], pivots[at], info[at] = getrf(matrices[at])
    return factors, pivots + 1, info


def solve(matrices: Array, right: Array) -> tuple[Array, Array]:
    """Return solutions, and the `info` of `lu`."""
    getrf, getrs = _routine("getrf", matrices), _routine("getrs", matrices)
    solutions, info = np.empty_like(right), np.zeros(matrices.shape[:-2], np.int32)
    for at in _batch(matrices):
        factors, pivots, info[at] = getrf(matrices[at])
        if right.size:
            solutions[at], _ = getrs(factors, pivots, right[at])
    return solutions, info


def solve_triangular(matrices: Array, right: Array, upper: bool, unit: bool) -> tuple[Array]:
    """Return solutions for one triangle of each matrix."""
    trsm, solutions = _routine("trsm", matrices), np.empty_like(right)
    for at in _batch(right):
        solutions[at] = trsm(1, matrices[at].T, right[at].T, side=1, lower=upper, diag=unit).T
    return (solutions,)


def cholesky_solve(factors: Array, right: Array) -> tuple[Array]:
    """Return solutions, given lower Cholesky factors."""
    potrs, solutions = _routine("potrs", factors), np.empty_like(right)
    for at in _batch(right):
        solutions[at], _ = potrs(factors[at].T, right[at])
    return (solutions,)


def permutation(pivots: Array, length: int) -> Array:
    """Return the row that ends up in each place after the exchanges that `pivots` lists."""
    if pivots.size and not 1 <= pivots.min() <= pivots.max() <= length:
        raise RuntimeError(f"the pivots of an LU factorisation must be between 1 and {length}")
    rows = np.tile(np.arange(length), (*pivots.shape[:-1], 1))
    for step in range(pivots.shape[-1]):
        other = pivots[..., step, None] - 1
        moved = np.take_along_axis(rows, other, -1)
        np.put_along_axis(rows, other, rows[..., step, None].copy(), -1)
        rows[..., step, None] = moved
    return rows


def svd(matrices: Array, full: bool, with_vectors: bool) -> Any:
    """Return what NumPy's `svd` does. On an infinity LAPACK may never finish."""
    if not np.isfinite(matrices).all():
        raise np.linalg.LinAlgError("the matrix has elements that are not finite")
    return np.linalg.svd(matrices, full) if with_vectors else np.linalg.svd(matrices, full, False)


def cofactors(matrices: Array) -> Array:
    """Return the derivatives of determinants with no division, so also where they are zero."""

    def of_finite(finite: Array) -> Array:
        left, values, right = np.linalg.svd(finite)
        others = np.where(np.eye(values.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
        rotation = np.linalg.det(left @ right)[..., None, None]
        return rotation * (left * others[..., None, :]) @ right

    return _nan_unless_finite(of_finite, matrices)


def matrix_exp(matrices: Array) -> Array:
    """Return exponentials, by Padé approximation with scaling and squaring."""
    from scipy import linalg

    return _nan_unless_finite(linalg.expm, matrices) if matrices.size else matrices


def _nan_unless_finite(function: Callable[[Array], Array], matrices: Array) -> Array:
    is_finite = np.isfinite(matrices).all((-2, -1), keepdims=True)
    results = function(np.where(is_finite, matrices, 0).astype(np.float64))
    return np.where(is_finite, results, np.nan).astype(matrices.dtype)

"""PyTorch's older spellings, at the top level and as methods."""

from __future__ import annotations

from typing import NamedTuple

from cldiff.linalg import (
    determinants,
    elimination,
    least_squares,
    powers,
    spectral,
    systems,
    triangular,
)
from cldiff.ops.tensor import Tensor


class SingularVectors(NamedTuple):
    """What the older `svd` returns."""

    U: Tensor
    S: Tensor
    V: Tensor


class TriangularSolution(NamedTuple):
    """What `triangular_solve` returns."""

    solution: Tensor
    cloned_coefficient: Tensor


def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """Return `linalg.cholesky`."""
    return triangular.cholesky(input, upper=upper)


def inverse(input: Tensor) -> Tensor:
    """Return `linalg.inv`."""
    return systems.inv(input)


def det(input: Tensor) -> Tensor:
    """Return `linalg.det`."""
    return determinants.det(input)


def slogdet(input: Tensor) -> determinants.SignAndLogarithm:
    """Return `linalg.slogdet`."""
    return determinants.slogdet(input)


def matrix_power(input: Tensor, n: int) -> Tensor:
    """Return `linalg.matrix_power`."""
    return powers.matrix_power(input, n)


def matrix_exp(input: Tensor) -> Tensor:
    """Return `linalg.matrix_exp`."""
    return powers.matrix_exp(input)


def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """Return `linalg.pinv`."""
    return least_squares.pinv(input, rtol=rcond)


def qr(input: Tensor, some: bool = True) -> least_squares.OrthogonalFactors:
    """Return `linalg.qr`, which is complete unless `some`."""
    return least_squares.qr(input, "reduced" if some else "complete")


def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> SingularVectors:
    """Return `linalg.svd` with V for its transpose. Without `compute_uv`, U and V are zeros."""
    if compute_uv:
        left, values, right = spectral.svd(input, not some)
        return SingularVectors(left, values, right.mT)
    values = spectral.svdvals(input)
    left, right = (input.new_zeros(*input._shape[:-2], size, size) for size in input._shape[-2:])
    return SingularVectors(left, values, right)


def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """Return `linalg.lu_factor`, or with `get_infos` `linalg.lu_factor_ex`."""
    return elimination.lu_factor_ex(A, pivot=pivot, check_errors=not get_infos)[: 2 + get_infos]


def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """Return `linalg.lu_solve` for the right side `input`."""
    return elimination.lu_solve(LU_data, LU_pivots, input)


def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> TriangularSolution:
    """Return `linalg.solve_triangular` for the right side `input`, and a broadcast copy of A."""
    solution = triangular.solve_triangular(
        A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular
    )
    return TriangularSolution(solution, A.expand(*solution._shape[:-2], -1, -1).clone())

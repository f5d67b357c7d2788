"""LU factorisation with partial pivoting."""

from __future__ import annotations

from typing import Any, NamedTuple

from cldiff.dtypes import int32
from cldiff.linalg import dispatch, lapack
from cldiff.linalg.batching import Batched, identity
from cldiff.linalg.checks import (
    SINGULAR,
    raise_on_failure,
    require_matrices,
    require_square,
    require_system,
)
from cldiff.linalg.triangular import solve_triangular
from cldiff.ops.arguments import require_tensor
from cldiff.ops.casting import follows_autocast
from cldiff.ops.making.creation import arange
from cldiff.ops.shaping.joining import cat
from cldiff.ops.tensor import Tensor
from cldiff.tape.value import broadcast_shapes


class PackedFactors(NamedTuple):
    """What `lu_factor` returns."""

    LU: Tensor
    pivots: Tensor


class CheckedFactors(NamedTuple):
    """What `lu_factor_ex` returns."""

    LU: Tensor
    pivots: Tensor
    info: Tensor


class Factors(NamedTuple):
    """What `lu` returns."""

    P: Tensor
    L: Tensor
    U: Tensor


class _Permutation(Batched):
    """The row of A that each row of `L @ U` equals, or if `inverted` the other way round."""

    @staticmethod
    def forward(pivots: Tensor, length: int, inverted: bool) -> Tensor:
        def permutation(array: lapack.Array) -> lapack.Array:
            rows = lapack.permutation(array, length)
            return rows.argsort(-1) if inverted else rows

        return dispatch.on_host(permutation, [pivots])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.mark_non_differentiable(output)


def _exchanged(matrix: Tensor, pivots: Tensor, *, undo: bool = False) -> Tensor:
    """Return `P.mT @ matrix`, or with `undo` `P @ matrix`."""
    rows = _Permutation.apply(pivots, matrix._shape[-2], undo)[..., None]
    shape = broadcast_shapes("lu_solve", matrix._shape, rows._shape)
    return matrix.expand(shape).gather(-2, rows.expand(shape))


def _triangles(packed: Tensor) -> tuple[Tensor, Tensor]:
    rows, steps = packed._shape[-2], min(packed._shape[-2:])
    lower = packed[..., :steps].tril(-1) + identity(packed, rows)[:, :steps]
    return lower, packed[..., :steps, :].triu()


class _Elimination(Batched):
    @staticmethod
    def forward(matrix: Tensor, checked_as: str | None) -> tuple[Tensor, ...]:
        packed, pivots, info = dispatch.lu(matrix)
        raise_on_failure(checked_as, info, SINGULAR)
        return packed, pivots, info

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        ctx.save_for_backward(*output[:2])
        ctx.mark_non_differentiable(*output[1:])

    @staticmethod
    def backward(ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor, None]:
        packed, pivots = ctx.saved_tensors
        (rows, columns), steps = packed.shape[-2:], pivots.shape[-1]
        lower, upper = _triangles(packed[..., :steps, :steps])

        def through_lower(x: Tensor) -> Tensor:
            return solve_triangular(lower.mT, x, upper=True, unitriangular=True)

        def through_upper(x: Tensor) -> Tensor:
            return solve_triangular(upper.mT, x, upper=False, left=False)

        # What lies outside the square is a triangular solution, with one of the square's factors.
        to_lower = to_upper = grad[..., :steps, :steps]
        if columns > rows:
            rest = through_lower(grad[..., steps:])
            to_lower = to_lower - rest @ packed[..., steps:].mT
        elif rows > columns:
            rest = through_upper(grad[..., steps:, :])
            to_upper = to_upper - packed[..., steps:, :].mT @ rest
        inner = (lower.mT @ to_lower).tril(-1) + (to_upper @ upper.mT).triu()
        whole = through_lower(through_upper(inner))
        if rows != columns:
            whole = cat([whole, rest], -1 if columns > rows else -2)
        return _exchanged(whole, pivots, undo=True), None


@follows_autocast
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> CheckedFactors:
    """Return `lu_factor`, and for each matrix 0 or the number of its first zero pivot."""
    require_matrices("lu_factor", A)
    if not pivot:
        raise NotImplementedError("lu_factor: pivot=False is not supported")
    return CheckedFactors(*_Elimination.apply(A, "lu_factor" if check_errors else None))


@follows_autocast
def lu_factor(A: Tensor, *, pivot: bool = True) -> PackedFactors:
    """Return both factors of `lu` in one matrix, and the row that each step took, from 1."""
    return PackedFactors(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


def _require_pivots(operation: str, packed: Tensor, pivots: Tensor) -> None:
    require_tensor(operation, pivots)
    expected = (*packed._shape[:-2], min(packed._shape[-2:]))
    if pivots.dtype is not int32 or pivots._shape != expected:
        raise RuntimeError(
            f"{operation}: expected int32 pivots of shape {expected}, as lu_factor returns, "
            f"not {pivots.dtype.name} of shape {pivots._shape}"
        )


@follows_autocast
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> Factors:
    """Turn what `lu_factor` returns into what `lu` does. Parts that are not unpacked are empty."""
    require_matrices("lu_unpack", LU_data)
    permutation, lower, upper = (LU_data.new_empty(0) for _ in range(3))
    if unpack_pivots:
        _require_pivots("lu_unpack", LU_data, LU_pivots)
        length = LU_data._shape[-2]
        rows = _Permutation.apply(LU_pivots, length, False)[..., None, :]
        permutation = (rows == arange(length)[:, None]).to(LU_data.dtype)
    if unpack_data:
        lower, upper = _triangles(LU_data)
    return Factors(permutation, lower, upper)


@follows_autocast
def lu(A: Tensor, *, pivot: bool = True) -> Factors:
    """Return a permutation, a unit lower triangle and an upper triangle whose product is A."""
    return lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2])


@follows_autocast
def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """Return `solve`, given what `lu_factor` returns for A, or with `adjoint` for its transpose."""
    require_square("lu_solve", LU)
    require_system("lu_solve", LU, B, left)
    _require_pivots("lu_solve", LU, pivots)
    if not left:
        return lu_solve(LU, pivots, B.mT, adjoint=not adjoint).mT
    if adjoint:
        half = solve_triangular(LU.mT, B, upper=False)
        mixed = solve_triangular(LU.mT, half, upper=True, unitriangular=True)
        return _exchanged(mixed, pivots, undo=True)
    half = solve_triangular(LU, _exchanged(B, pivots), upper=False, unitriangular=True)
    return solve_triangular(LU, half, upper=True)

"""Cholesky factors, and triangular systems."""

from __future__ import annotations

from typing import Any, NamedTuple

from cldiff.linalg import dispatch
from cldiff.linalg.batching import Batched, Solver, identity
from cldiff.linalg.checks import INDEFINITE, raise_on_failure, require_square, require_system
from cldiff.ops.casting import follows_autocast
from cldiff.ops.tensor import Tensor


class CholeskyFactor(NamedTuple):
    """What `cholesky_ex` returns."""

    L: Tensor
    info: Tensor


class _Triangular(Solver):
    @staticmethod
    def forward(matrix: Tensor, right: Tensor, upper: bool, unit: bool) -> Tensor:
        return dispatch.solve_triangular(matrix, right, upper, unit)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        matrix, _, ctx.upper, ctx.unit = inputs
        ctx.save_for_backward(matrix, output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        matrix, solution = ctx.saved_tensors
        back = _Triangular.apply(matrix.mT, grad, not ctx.upper, ctx.unit)
        if not ctx.needs_input_grad[0]:
            return None, back, None, None
        whole, gap = -back @ solution.mT, int(ctx.unit)
        return whole.triu(gap) if ctx.upper else whole.tril(-gap), back, None, None


@follows_autocast
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Return `solve` for one triangle of A, with ones as its diagonal if `unitriangular`."""
    require_square("solve_triangular", A)
    require_system("solve_triangular", A, B, left)
    if left:
        return _Triangular.broadcasting(A, B, bool(upper), bool(unitriangular))
    return _Triangular.broadcasting(A.mT, B.mT, not upper, bool(unitriangular)).mT


class _Cholesky(Batched):
    @staticmethod
    def forward(matrix: Tensor, checked_as: str | None) -> tuple[Tensor, Tensor]:
        lower, info = dispatch.cholesky(matrix)
        raise_on_failure(checked_as, info, INDEFINITE)
        return lower, info

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(output[0])
        ctx.mark_non_differentiable(output[1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Tensor, None]:
        transposed = ctx.saved_tensors[0].mT
        inner = (transposed @ grad).tril()
        symmetric = (inner + inner.tril(-1).mT) / 2
        half = solve_triangular(transposed, symmetric, upper=True)
        return solve_triangular(transposed, half.mT, upper=True), None


@follows_autocast
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> CholeskyFactor:
    """Return `cholesky`, and for each matrix 0 or the order of its first indefinite minor."""
    require_square("cholesky", A)
    lower, info = _Cholesky.apply(A.mT if upper else A, "cholesky" if check_errors else None)
    return CholeskyFactor(lower.mT if upper else lower, info)


@follows_autocast
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """Return the lower triangular L for which `L @ L.mT` is A, or with `upper` its transpose."""
    return cholesky_ex(A, upper=upper, check_errors=True).L


class _CholeskySolution(Solver):
    @staticmethod
    def forward(lower: Tensor, right: Tensor) -> Tensor:
        return dispatch.cholesky_solve(lower, right)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0], output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor]:
        lower, solution = ctx.saved_tensors
        back = _CholeskySolution.apply(lower, grad)
        if not ctx.needs_input_grad[0]:
            return None, back
        outer = back @ solution.mT
        return -(outer + outer.mT) @ lower, back


@follows_autocast
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Return the X for which `A @ X` is `input`, where `input2` is the Cholesky factor of A."""
    require_square("cholesky_solve", input2)
    require_system("cholesky_solve", input2, input)
    return _CholeskySolution.broadcasting(input2.mT if upper else input2, input)


@follows_autocast
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """Return the inverse of the matrix whose Cholesky factor is `input`."""
    require_square("cholesky_inverse", input)
    return cholesky_solve(identity(input), input, upper)

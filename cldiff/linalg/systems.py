"""Square systems and inverses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from cldiff.linalg import dispatch
from cldiff.linalg.batching import Solver, identity
from cldiff.linalg.checks import SINGULAR, raise_on_failure, require_square, require_system
from cldiff.linalg.elimination import lu_factor_ex
from cldiff.ops.arguments import require_tensor
from cldiff.ops.casting import follows_autocast
from cldiff.ops.tensor import Tensor


class Solution(NamedTuple):
    """What `solve_ex` returns."""

    result: Tensor
    info: Tensor


class Inverse(NamedTuple):
    """What `inv_ex` returns."""

    inverse: Tensor
    info: Tensor


class _Solution(Solver):
    @staticmethod
    def forward(matrix: Tensor, right: Tensor, checked_as: str | None) -> Tensor:
        solution, info = dispatch.solve(matrix, right)
        raise_on_failure(checked_as, info, SINGULAR)
        return solution

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0], output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor, None]:
        matrix, solution = ctx.saved_tensors
        back = _Solution.apply(matrix.mT, grad, None)
        return -back @ solution.mT if ctx.needs_input_grad[0] else None, back, None


def holds_vectors(A: Tensor, B: Tensor) -> bool:
    """Whether a right side is a vector, or one for each matrix."""
    return B.ndim == 1 or A._shape[:-1] == B._shape


def _solve(A: Tensor, B: Tensor, left: bool, checked_as: str | None) -> Tensor:
    require_square("solve", A)
    require_tensor("solve", B)
    is_vector = holds_vectors(A, B)
    if is_vector and not left:
        raise RuntimeError(f"solve: with left=False B must hold matrices, not shape {B._shape}")
    B = B[..., None] if is_vector else B
    require_system("solve", A, B, left)
    if not left:
        return _Solution.broadcasting(A.mT, B.mT, checked_as).mT
    solution = _Solution.broadcasting(A, B, checked_as)
    return solution[..., 0] if is_vector else solution


@follows_autocast
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Return the X for which `A @ X`, or unless `left` `X @ A`, is B."""
    return _solve(A, B, left, "solve")


@follows_autocast
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> Solution:
    """Return `solve`, and for each matrix 0 or the number of its first zero pivot."""
    solution = _solve(A, B, left, "solve" if check_errors else None)
    return Solution(solution, lu_factor_ex(A.detach()).info)


def invert(A: Tensor, checked_as: str | None = None) -> Tensor:
    """Return inverses. Unless the check has a name, those of singular matrices are not finite."""
    return _Solution.broadcasting(A, identity(A), checked_as)


@follows_autocast
def inv(A: Tensor) -> Tensor:
    """Return the inverse of each matrix."""
    require_square("inv", A)
    return invert(A, "inv")


@follows_autocast
def inv_ex(A: Tensor, *, check_errors: bool = False) -> Inverse:
    """Return `inv`, and for each matrix 0 or the number of its first zero pivot."""
    require_square("inv", A)
    return Inverse(invert(A, "inv" if check_errors else None), lu_factor_ex(A.detach()).info)


def _as_square(operation: str, tensor: Tensor, row_axes: int) -> Tensor:
    rows, columns = math.prod(tensor._shape[:row_axes]), math.prod(tensor._shape[row_axes:])
    if rows != columns:
        raise RuntimeError(
            f"{operation}: the first {row_axes} dimensions of shape {tensor._shape} must have "
            "as many elements as the rest"
        )
    return tensor.reshape(rows, columns)


@follows_autocast
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """Return the inverse of A under `tensordot` over `ind` dimensions."""
    if ind < 1:
        raise RuntimeError(f"tensorinv: ind must be positive, not {ind}")
    return inv(_as_square("tensorinv", A, ind)).reshape(*A._shape[ind:], *A._shape[:ind])


@follows_autocast
def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """Return the X for which `tensordot(A, X, X.ndim)` is B. `dims` of A are first moved last."""
    if dims:
        A = A.movedim(list(dims), list(range(-len(dims), 0)))
    return solve(_as_square("tensorsolve", A, B.ndim), B.flatten()).reshape(A._shape[B.ndim :])

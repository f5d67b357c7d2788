"""Determinants, from the pivots of an LU factorisation."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from cldiff.linalg import dispatch, lapack
from cldiff.linalg.batching import Batched
from cldiff.linalg.checks import require_square
from cldiff.linalg.systems import invert
from cldiff.ops.casting import follows_autocast
from cldiff.ops.making.creation import arange
from cldiff.ops.tensor import Tensor


class SignAndLogarithm(NamedTuple):
    """What `slogdet` returns."""

    sign: Tensor
    logabsdet: Tensor


def _signed_pivots(matrix: Tensor) -> Tensor:
    """Return numbers whose product is the determinant: an exchange of rows negates one."""
    packed, pivots, _ = dispatch.lu(matrix)
    stayed = pivots == arange(1, matrix._shape[-1] + 1, dtype=pivots.dtype)
    diagonal = packed.diagonal(0, -2, -1)
    return diagonal.where(stayed, -diagonal)


class _Determinant(Batched):
    @staticmethod
    def forward(matrix: Tensor) -> Tensor:
        return _signed_pivots(matrix).prod(-1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0], output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        matrix, determinant = ctx.saved_tensors
        return grad[..., None, None] * _Cofactors.apply(matrix, determinant.detach())


class _Cofactors(Batched):
    """The derivative of a determinant, which a singular matrix has too."""

    @staticmethod
    def forward(matrix: Tensor, determinant: Tensor) -> Tensor:
        cofactors = determinant[..., None, None] * invert(matrix).mT
        is_usable = cofactors.isfinite().all() & (determinant != 0).all()
        return cofactors if is_usable else dispatch.on_host(lapack.cofactors, [matrix])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0], output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        matrix, cofactors = ctx.saved_tensors
        inverse, along = invert(matrix).mT, (grad * cofactors).sum((-2, -1), keepdim=True)
        return along * inverse - cofactors @ grad.mT @ inverse, None


class _LogDeterminant(Batched):
    @staticmethod
    def forward(matrix: Tensor) -> tuple[Tensor, Tensor]:
        pivots = _signed_pivots(matrix)
        return pivots.sign().prod(-1), pivots.abs().log().sum(-1)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx: Any, _: Any, grad: Tensor) -> Tensor:
        return grad[..., None, None] * invert(ctx.saved_tensors[0]).mT


@follows_autocast
def det(A: Tensor) -> Tensor:
    """Return each matrix's determinant."""
    require_square("det", A)
    return _Determinant.apply(A)


@follows_autocast
def slogdet(A: Tensor) -> SignAndLogarithm:
    """Return each determinant's sign, and the logarithm of its absolute value."""
    require_square("slogdet", A)
    return SignAndLogarithm(*_LogDeterminant.apply(A))


@follows_autocast
def logdet(input: Tensor) -> Tensor:
    """Return the logarithm of each determinant, which is NaN for a negative one."""
    require_square("logdet", input)
    sign, logarithm = _LogDeterminant.apply(input)
    return logarithm.masked_fill(sign < 0, math.nan)

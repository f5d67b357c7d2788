"""Powers and exponentials of matrices."""

from __future__ import annotations

import operator
from typing import Any

from cldiff.linalg import dispatch, lapack
from cldiff.linalg.batching import Batched, identity
from cldiff.linalg.checks import require_square
from cldiff.linalg.systems import invert
from cldiff.ops.arguments import require_tensor
from cldiff.ops.casting import follows_autocast
from cldiff.ops.shaping.joining import cat
from cldiff.ops.tensor import Tensor
from cldiff.ops.widening import rounds_once


@follows_autocast
def matrix_power(A: Tensor, n: int) -> Tensor:
    """Return the product of `n` copies of each matrix, or of its inverse if `n` is negative."""
    require_tensor("matrix_power", A)
    n = operator.index(n)
    if n < 0:
        require_square("matrix_power", A)
        return matrix_power(invert(A, "matrix_power"), -n)
    if A.ndim < 2 or A._shape[-1] != A._shape[-2]:
        raise RuntimeError(f"matrix_power: expected square matrices, not shape {A._shape}")
    if n < 2:
        return A.clone() if n else A.clone().copy_(identity(A))
    half = matrix_power(A, n // 2)
    return half @ half @ A if n % 2 else half @ half


class _Exponential(Batched):
    @staticmethod
    def forward(matrix: Tensor) -> Tensor:
        return dispatch.on_host(lapack.matrix_exp, [matrix])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        # The derivative of exp at X along G is the upper right block of exp([[X, G], [0, X]]).
        matrix, order = ctx.saved_tensors[0].mT, grad._shape[-1]
        # It is linear in G, and a large G would cost squarings, which lose digits.
        size = grad.detach().abs().sum((-2, -1), keepdim=True).clamp_min(1)
        above, below = cat([matrix, grad / size], -1), cat([grad.new_zeros(grad.shape), matrix], -1)
        return _Exponential.apply(cat([above, below], -2))[..., :order, order:] * size


@follows_autocast
@rounds_once
def matrix_exp(A: Tensor) -> Tensor:
    """Return the exponential of each matrix."""
    require_square("matrix_exp", A)
    return _Exponential.apply(A)

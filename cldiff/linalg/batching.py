"""`Function`s of matrices with any leading axes, which is all that `vmap` needs of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cldiff.autograd.function import Function
from cldiff.ops.making.creation import eye
from cldiff.ops.tensor import Tensor
from cldiff.tape.regime import regime
from cldiff.tape.value import broadcast_shapes
from cldiff.tensors.core import unwrap


class _OfMatrices(Function):
    @classmethod
    def apply(cls, *arguments: Any) -> Any:
        """Spare the bookkeeping, which outlasts a GPU's kernel, where nothing would come of it."""
        for x in arguments:
            if isinstance(x, Tensor) and (x.requires_grad or regime.batch is not None):
                return super().apply(*arguments)
        return cls.forward(*arguments)


class Batched(_OfMatrices):
    """A function whose tensors, given and returned, all have the same leading axes."""

    @classmethod
    def vmap(cls, info: Any, in_dims: Sequence[int | None], *arguments: Any) -> tuple[Any, Any]:
        """Treat the mapped axis as one more leading axis."""
        moved = (
            x.expand(info.batch_size, *x.shape[1:]) if isinstance(x, Tensor) else x
            for x in _mapped_axis_first(arguments, in_dims)
        )
        output = cls.apply(*moved)
        return output, (0,) * len(output) if isinstance(output, tuple) else 0


class Solver(_OfMatrices):
    """A function of square matrices and right sides, which treats each column by itself."""

    @classmethod
    def vmap(cls, info: Any, in_dims: Sequence[int | None], *arguments: Any) -> tuple[Any, Any]:
        """Treat the mapped axis as one more leading axis."""
        return cls.broadcasting(*_mapped_axis_first(arguments, in_dims)), 0

    @classmethod
    def broadcasting(cls, matrix: Tensor, right: Tensor, *settings: Any) -> Tensor:
        """Apply to batches that broadcast. Right sides that share a matrix become its columns."""
        if matrix._shape[:-2] == right._shape[:-2]:
            return cls.apply(matrix, right, *settings)
        batch = broadcast_shapes("solve", matrix._shape[:-2], right._shape[:-2])
        matrix = matrix[(None,) * (len(batch) + 2 - matrix.ndim)]
        shared = [axis for axis, size in enumerate(batch) if matrix._shape[axis] != size]
        last = list(range(-len(shared), 0))
        moved = right.expand(*batch, *right._shape[-2:]).movedim(shared, last)
        columns = math.prod(moved._shape[-len(shared) - 1 :])
        solution = cls.apply(matrix, moved.reshape(*matrix._shape[:-1], columns), *settings)
        return solution.reshape(moved._shape).movedim(last, shared)


def _mapped_axis_first(arguments: Sequence[Any], in_dims: Sequence[int | None]) -> list[Any]:
    return [
        x if not isinstance(x, Tensor) else x[None] if dim is None else x.movedim(dim, 0)
        for x, dim in zip(arguments, in_dims, strict=True)
    ]


def identity(like: Tensor, order: int | None = None) -> Tensor:
    """Return an identity matrix with a tensor's dtype and device, by default as wide as it."""
    order = like._shape[-1] if order is None else order
    return eye(order, dtype=like.dtype, device=unwrap(like).device)

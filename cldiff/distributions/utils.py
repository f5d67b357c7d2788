"""Small tools for writing a distribution, under PyTorch's names."""

from __future__ import annotations

import itertools
from functools import cached_property
from typing import Any, TypeVar

from cldiff.dtypes import DType, Shape
from cldiff.ops.arguments import get_default_dtype
from cldiff.ops.limits import finfo
from cldiff.ops.making.creation import full
from cldiff.ops.making.random import randn
from cldiff.ops.options import DeviceLike
from cldiff.ops.shaping.diagonals import tril_indices
from cldiff.ops.shaping.views import broadcast_tensors
from cldiff.ops.tensor import Tensor
from cldiff.tape.value import recording
from cldiff.tensors.fusing import tensors_as_one_node

__all__ = [
    *("broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"),
    *("tril_matrix_to_vec", "vec_to_tril_matrix"),
]

_Result = TypeVar("_Result")


class lazy_property(cached_property[_Result]):
    """A property that is computed once. It keeps its history, even if first used in `no_grad`."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        with recording(True):
            return super().__get__(instance, owner)


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Return tensors and numbers as tensors of one shape."""
    for x in values:
        if not isinstance(x, Tensor) or x._shape != values[0]._shape:
            break
    else:
        return values
    dtype = next((x.dtype for x in values if isinstance(x, Tensor)), get_default_dtype())
    return broadcast_tensors(
        *(x if isinstance(x, Tensor) else full((), x, dtype=dtype) for x in values)
    )


def clamp_probs(probs: Tensor) -> Tensor:
    """Keep probabilities from 0 and 1, so that their logarithms are finite."""
    margin = finfo(probs.dtype).eps
    return probs.clamp(margin, 1 - margin)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """Return the probabilities along the last dimension, or of each coin if `is_binary`."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


@tensors_as_one_node
def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Return finite logarithms of probabilities, or of their odds if `is_binary`."""
    return clamp_probs(probs).logit() if is_binary else clamp_probs(probs).log()


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """Return the elements on and below a diagonal of square matrices, row by row."""
    rows, columns = tril_indices(mat.shape[-1], mat.shape[-1], diag)
    return mat[..., rows, columns]


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """Undo `tril_matrix_to_vec`, with zeros above the diagonal."""
    side = _side_of_triangle(vec.shape[-1], diag)
    rows, columns = tril_indices(side, side, diag)
    matrix = vec.new_zeros((*vec.shape[:-1], side, side))
    matrix[..., rows, columns] = vec
    return matrix


def over_positive(numerator: Tensor, denominator: Tensor, otherwise: float) -> Tensor:
    """Divide where the denominator is above 0. No NaN reaches the gradient from elsewhere."""
    is_positive = denominator > 0
    quotient = numerator.where(is_positive, 0) / denominator.where(is_positive, 1)
    return quotient.where(is_positive, otherwise)


def _side_of_triangle(count: int, diag: int) -> int:
    for side in itertools.count(1):
        held = sum(min(max(row + 1 + diag, 0), side) for row in range(side))
        if held >= count:
            break
    if held != count:
        raise ValueError(f"{count} elements do not fill the lower triangle of a square matrix")
    return side


# PyTorch's code reaches for these two, despite their names.
def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


def _standard_normal(shape: Shape, dtype: DType, device: DeviceLike) -> Tensor:
    return randn(shape, dtype=dtype, device=device)

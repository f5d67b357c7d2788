"""Zeroing elements, or whole channels, at random."""

from __future__ import annotations

from cldiff.dtypes import Shape, float32
from cldiff.nn.functional.activations import delivered
from cldiff.nn.functional.formulas import require_floating
from cldiff.ops.arguments import as_value, require_tensor, wrap_like
from cldiff.ops.making.generators import draw_key
from cldiff.ops.making.random import uniform_from
from cldiff.ops.tensor import Tensor
from cldiff.tape.value import Value, select
from cldiff.tensors.core import unwrap
from cldiff.tensors.fusing import one_node


def check_probability(operation: str, p: float) -> None:
    """Refuse a number that is no probability."""
    if not 0 <= p <= 1:
        raise ValueError(f"{operation}: the probability has to be between 0 and 1, but got {p}")


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability `p` and scale the rest by `1 / (1 - p)`."""
    require_tensor("dropout", input)
    return _dropped("dropout", input, input._shape, p, training, inplace)


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Apply dropout to whole channels of signals."""
    if input.ndim not in (2, 3):
        raise RuntimeError(f"dropout1d: expected 2 or 3 dimensions, but got shape {input._shape}")
    return _dropped("dropout1d", input, (*input._shape[:-1], 1), p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Apply dropout to whole channels of images. The first dimension is always the batch."""
    if input.ndim < 2:
        raise RuntimeError(
            f"dropout2d: expected a batch and channels, but got shape {input._shape}"
        )
    draws = input._shape[:2] + (1,) * (input.ndim - 2)
    return _dropped("dropout2d", input, draws, p, training, inplace)


def _dropped(
    operation: str, input: Tensor, draws: Shape, p: float, training: bool, inplace: bool
) -> Tensor:
    check_probability(operation, p)
    if not training or p == 0:
        return input
    require_floating(operation, input)
    x = unwrap(input)
    scale = as_value(1 / (1 - p) if p < 1 else 0, x.dtype.wide)
    mask = _mask(draw_key(None), as_value(p, float32), scale, shape=draws)
    result = (x.cast(mask.dtype) * mask).cast(x.dtype)
    return delivered(operation, input, wrap_like(result, input), inplace)


@one_node
def _mask(key: Value, p: Value, scale: Value, *, shape: Shape) -> Value:
    return select(uniform_from(key, shape) < p, 0, scale)

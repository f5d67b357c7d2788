"""The strides of results that PyTorch lays out like their operands. They decide what aliases."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from cldiff.ops.options import channels_last_strides
from cldiff.tensors.aliasing import dense_strides

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def like_operands(result: Tensor, *operands: Tensor) -> Tensor:
    """Give a new tensor the order of axes of the first operand that has as many."""
    for operand in operands:
        if len(operand._shape) == len(result._shape):
            result._strides = operand._strides and dense_strides(result._shape, operand._strides)
            break
    return result


def like_images(result: Tensor, *images: Tensor) -> Tensor:
    """Make a new tensor channels-last if any of the images is."""
    for image in images:
        if image._strides and is_channels_last(image) and image.ndim == result.ndim:
            result._strides = channels_last_strides(result._shape)
            break
    return result


def is_channels_last(tensor: Tensor) -> bool:
    """Whether the axes of a batch of images or volumes lie in that order, with gaps or without."""
    shape, strides = tensor._shape, tensor._strides
    if strides is None or len(shape) not in (4, 5) or not strides[1]:
        return False
    outward = (1, *range(len(shape) - 1, 1, -1), 0)
    return all(strides[b] >= strides[a] * shape[a] for a, b in itertools.pairwise(outward))

"""Moving pixels between channels and space."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from cldiff.ops.ordering import like_images
from cldiff.ops.tensor import Tensor
from cldiff.tape import primitives
from cldiff.tensors.core import unwrap, wrap


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Turn each `upscale_factor ** 2` channels into a square of pixels."""
    factor = operator.index(upscale_factor)
    if input.ndim < 3 or factor < 1 or input.shape[-3] % factor**2:
        raise RuntimeError(
            f"pixel_shuffle: shape {input._shape} cannot form squares of side {factor}"
        )
    *batch, channels, height, width = input.shape
    channels //= factor**2
    split = (channels, factor, factor, height, width)
    return _regrouped(
        input, batch, split, (0, 3, 1, 4, 2), (channels, height * factor, width * factor)
    )


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """Turn each square of pixels into `downscale_factor ** 2` channels."""
    factor = operator.index(downscale_factor)
    if input.ndim < 3 or factor < 1 or input.shape[-2] % factor or input.shape[-1] % factor:
        raise RuntimeError(
            f"pixel_unshuffle: shape {input._shape} cannot form squares of side {factor}"
        )
    *batch, channels, height, width = input.shape
    height, width = height // factor, width // factor
    split = (channels, height, factor, width, factor)
    return _regrouped(input, batch, split, (0, 2, 4, 1, 3), (channels * factor**2, height, width))


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Split the channels into groups, and deal them out one from each group in turn."""
    count = operator.index(groups)
    if input.ndim < 3 or count < 1 or input.shape[1] % count:
        raise RuntimeError(f"channel_shuffle: shape {input._shape} cannot form {count} groups")
    batch, channels, *rest = input.shape
    split = (count, channels // count, math.prod(rest))
    return _regrouped(input, [batch], split, (1, 0, 2), (channels, *rest))


def _regrouped(
    input: Tensor,
    batch: Sequence[int],
    split: Sequence[int],
    order: Sequence[int],
    joined: Sequence[int],
) -> Tensor:
    axes = (*range(len(batch)), *(len(batch) + axis for axis in order))
    moved = primitives.permute(primitives.reshape(unwrap(input), (*batch, *split)), axes)
    return like_images(wrap(primitives.reshape(moved, (*batch, *joined))), input)

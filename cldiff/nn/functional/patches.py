"""The sliding patches of an image, as columns."""

from __future__ import annotations

import math

from cldiff.dtypes import Shape
from cldiff.ops.arguments import require_tensor
from cldiff.ops.neural import windows
from cldiff.ops.neural.windows import Sliding, Slidings, per_axis
from cldiff.ops.options import Sizes
from cldiff.ops.tensor import Tensor
from cldiff.tape.primitives import permute, reshape
from cldiff.tensors.core import unwrap, wrap

# From (batch, channel, patch row, patch column, row, column) to the places within patches first.
_SWAPPED = (0, 1, 4, 5, 2, 3)


def unfold(
    input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """Return each patch of an image as a column, in the shape ([batch,] elements, patches)."""
    require_tensor("unfold", input)
    if input.ndim not in (3, 4):
        raise RuntimeError(f"unfold: expected 3 or 4 dimensions, but got shape {input._shape}")
    *batch, channels, height, width = input._shape
    down, across = slidings = _slidings(
        "unfold", (height, width), kernel_size, dilation, padding, stride
    )
    images = reshape(unwrap(input), (math.prod(batch), channels, height, width))
    patches = permute(windows.windows(images, slidings), _SWAPPED)
    return wrap(
        reshape(patches, (*batch, channels * down.size * across.size, down.count * across.count))
    )


def fold(
    input: Tensor,
    output_size: Sizes,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> Tensor:
    """Add columns back into an image, at the places where `unfold` would read them."""
    require_tensor("fold", input)
    image = per_axis("fold", "output_size", output_size, 2, 1)
    down, across = slidings = _slidings("fold", image, kernel_size, dilation, padding, stride)
    area, count = down.size * across.size, down.count * across.count
    if input.ndim not in (2, 3) or input._shape[-2] % area or input._shape[-1] != count:
        raise RuntimeError(
            f"fold: expected {count} columns with a multiple of {area} elements, "
            f"but got shape {input._shape}"
        )
    batch, channels = input._shape[:-2], input._shape[-2] // area
    outer = math.prod(batch), channels
    patches = reshape(unwrap(input), (*outer, down.size, across.size, down.count, across.count))
    images = windows.fold(permute(patches, _SWAPPED), slidings, (*outer, *image))
    return wrap(reshape(images, (*batch, channels, *image)))


def _slidings(
    operation: str, image: Shape, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes
) -> Slidings:
    axes = zip(
        image,
        per_axis(operation, "kernel_size", kernel_size, 2, 1),
        per_axis(operation, "stride", stride, 2, 1),
        per_axis(operation, "padding", padding, 2, 0),
        per_axis(operation, "dilation", dilation, 2, 1),
        strict=True,
    )
    slidings = tuple(
        Sliding((length + 2 * side - gap * (size - 1) - 1) // step + 1, size, step, side, gap)
        for length, size, step, side, gap in axes
    )
    if any(sliding.count < 1 for sliding in slidings):
        raise RuntimeError(f"{operation}: no patch of size {kernel_size} fits an image of {image}")
    return slidings

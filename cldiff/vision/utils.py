"""Laying a batch of images out as one, and saving it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from cldiff import paths
from cldiff.graph.host import Array
from cldiff.ops.inspection import numpy, without_halves
from cldiff.ops.tensor import Tensor
from cldiff.vision import pixels

__all__ = ["make_grid", "save_image"]


def make_grid(
    tensor: Tensor | Sequence[Tensor],
    nrow: int = 8,
    padding: int = 2,
    normalize: bool = False,
    value_range: tuple[float, float] | None = None,
    scale_each: bool = False,
    pad_value: float = 0.0,
) -> Tensor:
    """Return images side by side, `nrow` to a row. `normalize` stretches their range to 0 to 1."""
    parts: Any = [tensor] if isinstance(tensor, Tensor) else tensor
    if not isinstance(parts, (list, tuple)) or not all(isinstance(x, Tensor) for x in parts):
        raise TypeError(f"make_grid: expected a tensor or a list of them, not {type(tensor)}")
    arrays = [without_halves(numpy(part, force=True)) for part in parts]
    images = arrays[0] if isinstance(tensor, Tensor) else np.stack(arrays)
    if not 2 <= images.ndim <= 4 or not images.size or nrow < 1:
        raise ValueError(f"make_grid: cannot lay out shape {images.shape}, {nrow} to a row")
    images = images.reshape((1,) * (4 - images.ndim) + images.shape)
    if images.shape[1] == 1:
        images = images.repeat(3, 1)
    if normalize:
        groups = images[:, None] if scale_each else [images]
        images = np.concatenate([_stretched(group, value_range) for group in groups])
    if parts[0].dtype.is_half:
        images = images.astype(parts[0].dtype.numpy)
    if len(images) == 1:
        return pixels.as_tensor(images[0], parts[0])
    count, channels, height, width = images.shape
    columns, down, across = min(nrow, count), height + padding, width + padding
    shape = (channels, math.ceil(count / columns) * down + padding, columns * across + padding)
    grid = np.full(shape, pad_value, images.dtype)
    for number, image in enumerate(images):
        top, left = number // columns * down + padding, number % columns * across + padding
        grid[:, top : top + height, left : left + width] = image
    return pixels.as_tensor(grid, parts[0])


def _stretched(images: Array, value_range: tuple[float, float] | None) -> Array:
    low, high = map(float, value_range or (images.min(), images.max()))
    images = images if images.dtype.kind == "f" else images.astype(np.float32)
    return (images.clip(low, high) - low) / max(high - low, 1e-5)


def save_image(
    tensor: Tensor | Sequence[Tensor], fp: Any, format: str | None = None, **kwargs: Any
) -> None:
    """Save images whose values lie from 0 to 1, laid out by `make_grid`, to a path or a file."""
    grid = without_halves(numpy(make_grid(tensor, **kwargs)))
    levels = np.nan_to_num(grid * 255.0 + 0.5).clip(0, 255).astype(np.uint8)
    Image.fromarray(levels.transpose(1, 2, 0)).save(fp, format=format)


paths.complete(__name__)

"""Cropping, padding, flipping and erasing, which only move pixels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from cldiff.ops.options import Sizes
from cldiff.ops.tensor import Tensor
from cldiff.vision import pixels

Fill = float | Sequence[float] | None


def pair(size: Any) -> tuple[Any, Any]:
    """Return two numbers, given as two or as one for both."""
    given = tuple(size) if isinstance(size, (Sequence, np.ndarray)) else (size,)
    if len(given) not in (1, 2):
        raise ValueError(f"expected one number or two, not {size!r}")
    return given[0], given[-1]


def color(fill: Fill, image: Image.Image) -> Any:
    """Return a number, or one for each channel, as Pillow wants a colour."""
    count = len(image.getbands())
    given = list(fill) if isinstance(fill, Sequence) else [fill or 0]
    if len(given) not in (1, count):
        raise ValueError(f"fill has {len(given)} values, but the image has {count} channels")
    values = [float(x) if image.mode == "F" else int(x) for x in given * (count // len(given))]
    return tuple(values) if count > 1 else values[0]


def pad(img: Any, padding: Sizes, fill: Fill = 0, padding_mode: str = "constant") -> Any:
    """Add a border: one width, two for the sides and the ends, or left, top, right and bottom."""
    if padding_mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(f"pad: unknown padding_mode {padding_mode!r}")
    is_full = isinstance(padding, Sequence) and len(padding) == 4
    sides: Any = padding if is_full else pair(padding) * 2
    left, top, right, bottom = map(int, sides)
    height, width = pixels.size_of(img)
    size = (left + width + right, top + height + bottom)
    if padding_mode == "constant" and pixels.is_pillow(img):
        result = Image.new(img.mode, size, color(fill, img))
        result.paste(img, (left, top))
        return _with_palette(result, img)
    rows = _sources(height, top, bottom, padding_mode)
    columns = _sources(width, left, right, padding_mode)
    if pixels.is_pillow(img):
        result = Image.fromarray(np.asarray(img)[rows][:, columns])
        if result.mode != img.mode:
            result = Image.frombytes(img.mode, size, result.tobytes())
        return _with_palette(result, img)
    values = pixels.operand(img)[..., rows.clip(0), :][..., columns.clip(0)]
    if padding_mode == "constant":
        inside = (rows[:, None] >= 0) & (columns >= 0)
        border = np.array(0 if fill is None else fill, img.dtype.numpy)
        border = border.reshape(-1, 1, 1) if border.ndim else border
        if isinstance(values, Tensor):
            return values.where(pixels.as_tensor(inside), pixels.as_tensor(border))
        values = np.where(inside, values, border)
    return pixels.as_tensor(values, img)


def _with_palette(image: Image.Image, source: Any) -> Image.Image:
    if source.palette is not None:
        image.putpalette(source.getpalette())
    return image


def _sources(size: int, before: int, after: int, mode: str) -> Any:
    """Return where each row of the result comes from, with -1 for a constant."""
    kept = np.arange(max(-before, 0), size - max(-after, 0))
    if mode == "constant":
        return np.concatenate([np.full(max(before, 0), -1), kept, np.full(max(after, 0), -1)])
    return np.pad(kept, (max(before, 0), max(after, 0)), mode)  # type: ignore[call-overload]


def crop(img: Any, top: int, left: int, height: int, width: int) -> Any:
    """Return a rectangle of an image. Whatever lies outside is zero."""
    if pixels.is_pillow(img):
        return img.crop((left, top, left + width, top + height))
    rows, columns = pixels.size_of(img)
    beyond = [max(x, 0) for x in (-left, -top, left + width - columns, top + height - rows)]
    if any(beyond):
        img, left, top = pad(img, beyond), max(left, 0), max(top, 0)
    return img[..., top : top + height, left : left + width]


def center_crop(img: Any, output_size: Sizes) -> Any:
    """Return the middle of an image, padded with zeros if it is too small."""
    wanted = pair(output_size)
    spare = [had - size for had, size in zip(pixels.size_of(img), wanted, strict=True)]
    top, left = (round(x / 2) if x >= 0 else -(-x // 2) for x in spare)
    return crop(img, top, left, *wanted)


def five_crop(img: Any, size: Sizes) -> tuple[Any, ...]:
    """Return the four corners of an image, row by row, and its middle."""
    (rows, columns), (height, width) = pixels.size_of(img), pair(size)
    if height > rows or width > columns:
        raise ValueError(
            f"five_crop: {(height, width)} is larger than the image, {(rows, columns)}"
        )
    corners = [(top, left) for top in (0, rows - height) for left in (0, columns - width)]
    return (*(crop(img, *corner, height, width) for corner in corners), center_crop(img, size))


def ten_crop(img: Any, size: Sizes, vertical_flip: bool = False) -> tuple[Any, ...]:
    """Return `five_crop` of an image and of its mirror image."""
    return five_crop(img, size) + five_crop(vflip(img) if vertical_flip else hflip(img), size)


def _flipped(img: Any, axis: int, method: Image.Transpose) -> Any:
    if pixels.is_pillow(img):
        return img.transpose(method)
    values = pixels.operand(img)
    return img.flip(axis) if values is img else pixels.as_tensor(np.flip(values, axis), img)


def hflip(img: Any) -> Any:
    """Swap left and right."""
    return _flipped(img, -1, Image.Transpose.FLIP_LEFT_RIGHT)


def vflip(img: Any) -> Any:
    """Swap top and bottom."""
    return _flipped(img, -2, Image.Transpose.FLIP_TOP_BOTTOM)


def erase(img: Tensor, i: int, j: int, h: int, w: int, v: Any, inplace: bool = False) -> Tensor:
    """Set the rectangle of `h` rows from `i` and `w` columns from `j` to `v`."""
    if pixels.is_pillow(img):
        raise TypeError("erase: expected a tensor; use ToTensor first")
    result = img if inplace else img.clone()
    result[..., i : i + h, j : j + w] = v
    return result

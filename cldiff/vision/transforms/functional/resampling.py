"""Resizing and warping. Pillow does the work, on each plane of a tensor in turn."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from cldiff.nn.functional.interpolation import interpolate
from cldiff.ops.options import Sizes
from cldiff.ops.tensor import Tensor
from cldiff.vision import pixels
from cldiff.vision.transforms.functional.framing import Fill, color, crop, pair


class InterpolationMode(enum.Enum):
    """How a value between pixels is found. Pillow's constants may stand for these."""

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"

    @classmethod
    def _missing_(cls, value: Any) -> InterpolationMode | None:
        return cls[Image.Resampling(value).name] if isinstance(value, int) else None


Interpolation = InterpolationMode | int | str
NEAREST, BILINEAR = InterpolationMode.NEAREST, InterpolationMode.BILINEAR


def _filter(interpolation: Interpolation) -> Image.Resampling:
    return Image.Resampling[InterpolationMode(interpolation).name.removesuffix("_EXACT")]


def _by_pillow(operation: str, img: Any, work: Callable[..., Image.Image], fill: Fill = 0) -> Any:
    """Return `work(image, colour)`."""
    if pixels.is_pillow(img):
        return work(img, color(fill, img))
    planes = pixels.fetched(operation, img).astype(np.float32)
    fills = np.broadcast_to(np.squeeze(fill or 0), planes.shape[:-2]).ravel().tolist()
    pairs = zip(planes.reshape(-1, *planes.shape[-2:]), fills, strict=True)
    result = np.stack([np.asarray(work(Image.fromarray(plane), x)) for plane, x in pairs])
    return _rounded(result.reshape(*planes.shape[:-2], *result.shape[1:]), img)


def _rounded(result: Any, like: Tensor) -> Tensor:
    if not like.dtype.is_floating_point:
        result = result.round().clip(like.dtype.lowest, like.dtype.highest)
    return pixels.in_dtype_of(result, like)


def _resized_size(size: Any, max_size: int | None, height: int, width: int) -> tuple[int, int]:
    if isinstance(size, Sequence) and len(size) == 2:
        if max_size is not None:
            raise ValueError("resize: max_size needs one size, that of the shorter side")
        return int(size[0]), int(size[1])
    short, long = sorted((height, width))
    new_short = max_size if size is None else pair(size)[0]
    if new_short is None:
        raise ValueError("resize: needs a size or a max_size")
    new_long = int(new_short * long / short)
    if max_size is not None and new_long > max_size:
        exact = (short, long) if size is None else (new_short, new_long)
        new_short, new_long = int(max_size * exact[0] / exact[1]), max_size
    return (new_long, new_short) if width <= height else (new_short, new_long)


def resize(
    img: Any,
    size: Sizes | None,
    interpolation: Interpolation = BILINEAR,
    max_size: int | None = None,
    antialias: bool | None = True,
) -> Any:
    """Return an image of a height and a width, or with one size for its shorter side."""
    old, mode = pixels.size_of(img), InterpolationMode(interpolation)
    height, width = new = _resized_size(size, max_size, *old)
    if new == old:
        return img
    if isinstance(img, Tensor):
        if mode is NEAREST:  # On tensors this takes the pixel at the corner, not at the centre.
            rows, columns = (_corner_pixels(*sizes) for sizes in zip(old, new, strict=True))
            return pixels.as_tensor(pixels.operand(img)[..., rows, :][..., columns], img)
        if not antialias or pixels.needs_tape(img):
            grows = mode is BILINEAR and height >= old[0] and width >= old[1]
            planes = img.reshape(1, -1, *old)
            planes = planes if img.is_floating_point() else planes.float()
            result = interpolate(
                planes, new, mode=mode.value, antialias=bool(antialias) and not grows
            )
            return _rounded(result.reshape(*img.shape[:-2], *new), img)
    return _by_pillow("resize", img, lambda x, _: x.resize((width, height), _filter(mode)))


def _corner_pixels(old: int, new: int) -> Any:
    return (
        (np.arange(new, dtype=np.float32) * np.float32(old / new)).astype(np.int64).clip(0, old - 1)
    )


def resized_crop(
    img: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    size: Sizes,
    interpolation: Interpolation = BILINEAR,
    antialias: bool | None = True,
) -> Any:
    """Return a rectangle of an image, resized."""
    return resize(crop(img, top, left, height, width), size, interpolation, antialias=antialias)


def rotate(
    img: Any,
    angle: float,
    interpolation: Interpolation = NEAREST,
    expand: bool = False,
    center: Sequence[float] | None = None,
    fill: Fill = None,
) -> Any:
    """Turn an image anticlockwise by an angle in degrees. `expand` makes room for its corners."""
    method, pivot = _filter(interpolation), None if center is None else pair(center)
    return _by_pillow(
        "rotate", img, lambda x, hue: x.rotate(angle, method, expand, pivot, fillcolor=hue), fill
    )


def _warped(img: Any, kind: Image.Transform, numbers: Any, mode: Interpolation, fill: Fill) -> Any:
    def work(image: Image.Image, hue: Any) -> Image.Image:
        return image.transform(image.size, kind, numbers.tolist(), _filter(mode), fillcolor=hue)

    return _by_pillow(kind.name.lower(), img, work, fill)


def affine(
    img: Any,
    angle: float,
    translate: Sequence[float],
    scale: float,
    shear: float | Sequence[float],
    interpolation: Interpolation = NEAREST,
    fill: Fill = None,
    center: Sequence[float] | None = None,
) -> Any:
    """Shear, scale and turn an image clockwise about its centre, in degrees, then shift it."""
    if scale <= 0:
        raise ValueError(f"affine: the scale must be positive, not {scale}")
    along_x, along_y = np.tan(
        np.radians(pair(shear) if isinstance(shear, Sequence) else (shear, 0))
    )
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    forward = (
        np.array([[cos, -sin], [sin, cos]]) @ [[1, 0], [-along_y, 1]] @ [[1, -along_x], [0, 1]]
    )
    back = np.linalg.inv(scale * forward)
    pivot = np.array(pixels.size_of(img)[::-1]) / 2 if center is None else np.array(center)
    numbers = np.column_stack([back, pivot - back @ (pivot + np.array(translate))]).ravel()
    return _warped(img, Image.Transform.AFFINE, numbers, interpolation, fill)


def perspective(
    img: Any,
    startpoints: Sequence[Sequence[int]],
    endpoints: Sequence[Sequence[int]],
    interpolation: Interpolation = BILINEAR,
    fill: Fill = None,
) -> Any:
    """Warp an image so that four points, each (x, y), move to four others."""
    rows = []
    for (u, v), (x, y) in zip(startpoints, endpoints, strict=True):
        rows += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    numbers = np.linalg.lstsq(np.array(rows, float), np.ravel(startpoints), rcond=None)[0]
    return _warped(img, Image.Transform.PERSPECTIVE, numbers, interpolation, fill)

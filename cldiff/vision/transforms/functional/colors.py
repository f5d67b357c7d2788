"""Changes of tone, colour and sharpness."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from cldiff.ops.options import Sizes
from cldiff.ops.tensor import Tensor
from cldiff.vision import pixels
from cldiff.vision.transforms.functional.conversions import pil_to_tensor, to_pil_image
from cldiff.vision.transforms.functional.framing import pad, pair


def _clipped(values: Any, like: Tensor) -> Tensor:
    return pixels.in_dtype_of(values.clip(0, pixels.brightest(like)), like)


def _blended(img: Tensor, other: Any, factor: float) -> Tensor:
    if factor < 0:
        raise ValueError(f"the factor must not be negative, but is {factor}")
    return _clipped(float(factor) * pixels.floats(img) + (1 - float(factor)) * other, img)


def _gray(img: Tensor) -> Any:
    if img.ndim < 3 or img.shape[-3] not in (1, 3):
        raise TypeError(f"expected an image of 1 or 3 channels, not shape {img._shape}")
    values = pixels.floats(img)
    if img.shape[-3] == 1:
        return values
    red, green, blue = (values[..., at : at + 1, :, :] for at in range(3))
    gray = 0.2989 * red + 0.587 * green + 0.114 * blue
    return gray if img.dtype.is_floating_point else gray // 1


def rgb_to_grayscale(img: Any, num_output_channels: int = 1) -> Any:
    """Return an image's luminance, in one channel or in three."""
    if num_output_channels not in (1, 3):
        raise ValueError(f"a gray image has 1 or 3 channels, not {num_output_channels}")
    if pixels.is_pillow(img):
        return img.convert("L").convert("L" if num_output_channels == 1 else "RGB")
    gray = _gray(img)
    return pixels.in_dtype_of(gray if num_output_channels == 1 else gray[..., [0] * 3, :, :], img)


def adjust_brightness(img: Any, brightness_factor: float) -> Any:
    """Scale the distance from black."""
    if pixels.is_pillow(img):
        return ImageEnhance.Brightness(img).enhance(brightness_factor)
    return _blended(img, 0, brightness_factor)


def adjust_contrast(img: Any, contrast_factor: float) -> Any:
    """Scale the distance from the mean gray."""
    if pixels.is_pillow(img):
        return ImageEnhance.Contrast(img).enhance(contrast_factor)
    return _blended(img, _gray(img).mean((-3, -2, -1))[..., None, None, None], contrast_factor)


def adjust_saturation(img: Any, saturation_factor: float) -> Any:
    """Scale each pixel's distance from its gray."""
    if pixels.is_pillow(img):
        return ImageEnhance.Color(img).enhance(saturation_factor)
    return _blended(img, _gray(img), saturation_factor)


def adjust_hue(img: Any, hue_factor: float) -> Any:
    """Turn the colours by a part of the colour wheel, from -0.5 to 0.5."""
    if not -0.5 <= hue_factor <= 0.5:
        raise ValueError(f"adjust_hue: the factor must lie from -0.5 to 0.5, not {hue_factor}")
    if pixels.is_pillow(img):
        if len(img.getbands()) == 1:
            return img
        hue, *others = img.convert("HSV").split()
        turned = hue.point([(level + int(hue_factor * 255)) % 256 for level in range(256)])
        return Image.merge("HSV", (turned, *others)).convert(img.mode)
    if img.shape[-3] == 1:
        return img
    red, green, blue = values = np.moveaxis(pixels.fetched("adjust_hue", img), -3, 0).astype(float)
    top, chroma = values.max(0), np.ptp(values, axis=0)
    lead = np.select(
        [top == red, top == green],
        [green - blue, blue - red + 2 * chroma],
        red - green + 4 * chroma,
    )
    sixths = lead / np.where(chroma, chroma, 1) + 6 * hue_factor
    places = [(offset + sixths) % 6 for offset in (5, 3, 1)]
    result = np.stack([top - chroma * np.minimum(x, 4 - x).clip(0, 1) for x in places], -3)
    return _clipped(result if img.dtype.is_floating_point else result.round(), img)


def adjust_gamma(img: Any, gamma: float, gain: float = 1) -> Any:
    """Raise each value, as a part of white, to a power."""
    if gamma < 0:
        raise ValueError(f"adjust_gamma: gamma must not be negative, but is {gamma}")
    if pixels.is_pillow(img):
        return _as_tensor_of_bytes(img, lambda x: adjust_gamma(x, gamma, gain))
    white = pixels.brightest(img)
    top = white if img.dtype.is_floating_point else white + 1 - 1e-3
    return _clipped(top * gain * (pixels.floats(img) / white) ** gamma, img)


def _as_tensor_of_bytes(img: Image.Image, work: Callable[[Tensor], Tensor]) -> Image.Image:
    return to_pil_image(work(pil_to_tensor(img)), img.mode)


def invert(img: Any) -> Any:
    """Return the negative."""
    if pixels.is_pillow(img):
        return ImageOps.invert(img)
    return pixels.in_dtype_of(pixels.brightest(img) - pixels.operand(img), img)


def solarize(img: Any, threshold: float) -> Any:
    """Invert the values from a threshold up."""
    if pixels.is_pillow(img):
        return ImageOps.solarize(img, threshold)  # type: ignore[arg-type]
    values = pixels.operand(img)
    is_high = values >= threshold
    return pixels.in_dtype_of(is_high * (pixels.brightest(img) - values) + ~is_high * values, img)


def autocontrast(img: Any) -> Any:
    """Stretch each channel to run from black to white."""
    if pixels.is_pillow(img):
        return ImageOps.autocontrast(img)
    values = pixels.fetched("autocontrast", img).astype(np.result_type(img.dtype.numpy, "f4"))
    low, spread = values.min((-2, -1), keepdims=True), np.ptp(values, (-2, -1), keepdims=True)
    stretched = (values - low) * (pixels.brightest(img) / np.where(spread, spread, 1))
    return _clipped(np.where(spread, stretched, values), img)


def _on_bytes(operation: str, img: Any, work: Callable[[Image.Image], Image.Image]) -> Any:
    if pixels.is_pillow(img):
        return work(img)
    planes = pixels.fetched(operation, img).reshape(-1, *pixels.size_of(img))
    is_float = img.dtype.is_floating_point
    planes = (planes.clip(0, 1) * 255.999 if is_float else planes).astype(np.uint8)
    result = np.stack([np.asarray(work(Image.fromarray(x))) for x in planes]).reshape(img.shape)
    return pixels.in_dtype_of(result / 255 if is_float else result, img)


def posterize(img: Any, bits: int) -> Any:
    """Keep the highest of each value's eight bits."""
    return _on_bytes("posterize", img, lambda x: ImageOps.posterize(x, bits))


def equalize(img: Any) -> Any:
    """Flatten each channel's histogram."""
    return _on_bytes("equalize", img, ImageOps.equalize)


def _smoothed(values: Any, across: Sequence[float], down: Sequence[float]) -> Any:
    """Return the weighted sums of each window that fits."""
    height, width = values.shape[-2] - len(down) + 1, values.shape[-1] - len(across) + 1
    rows: Any = sum(weight * values[..., at : at + height, :] for at, weight in enumerate(down))
    return sum(weight * rows[..., at : at + width] for at, weight in enumerate(across))


def adjust_sharpness(img: Any, sharpness_factor: float) -> Any:
    """Scale the distance from a slightly blurred image."""
    if pixels.is_pillow(img):
        return ImageEnhance.Sharpness(img).enhance(sharpness_factor)
    if min(pixels.size_of(img)) <= 2:
        return img
    values = pixels.floats(img)
    blurred = values * 1
    inner = (_smoothed(values, [1] * 3, [1] * 3) + 4 * values[..., 1:-1, 1:-1]) / 13
    blurred[..., 1:-1, 1:-1] = inner if img.dtype.is_floating_point else inner.round()
    return _blended(img, blurred, sharpness_factor)


def gaussian_blur(
    img: Any, kernel_size: Sizes, sigma: float | Sequence[float] | None = None
) -> Any:
    """Blur with a Gaussian of an odd size: one, or a width and a height."""
    if pixels.is_pillow(img):
        return _as_tensor_of_bytes(img, lambda x: gaussian_blur(x, kernel_size, sigma))
    sizes = pair(kernel_size)
    sigmas = [0.15 * size + 0.35 for size in sizes] if sigma is None else pair(sigma)
    if any(size < 1 or size % 2 == 0 for size in sizes) or min(sigmas) <= 0:
        raise ValueError(
            f"gaussian_blur: needs odd sizes and positive sigmas, not {sizes}, {sigmas}"
        )
    bells = [
        np.exp(-0.5 * ((np.arange(n) - n // 2) / x) ** 2)
        for n, x in zip(sizes, sigmas, strict=True)
    ]
    padded = pad(img, [size // 2 for size in sizes], padding_mode="reflect")
    result = _smoothed(pixels.floats(padded), *((bell / bell.sum()).tolist() for bell in bells))
    return pixels.in_dtype_of(result if img.dtype.is_floating_point else result.round(), img)

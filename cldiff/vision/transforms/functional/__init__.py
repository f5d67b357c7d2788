"""Changes to an image, which is Pillow's or a tensor of shape (..., channels, height, width)."""

# The lists are packed, as in the top-level package.
# ruff: noqa: I001
# fmt: off

from cldiff import paths
from cldiff.vision.transforms.functional.colors import (
    adjust_brightness, adjust_contrast, adjust_gamma, adjust_hue, adjust_saturation,
    adjust_sharpness, autocontrast, equalize, gaussian_blur, invert, posterize, rgb_to_grayscale,
    solarize,
)
from cldiff.vision.transforms.functional.conversions import (
    convert_image_dtype, get_dimensions, get_image_num_channels, get_image_size, get_size,
    normalize, pil_to_tensor, to_dtype, to_image, to_pil_image, to_tensor,
)
from cldiff.vision.transforms.functional.framing import (
    center_crop, crop, erase, five_crop, hflip, pad, ten_crop, vflip,
)
from cldiff.vision.transforms.functional.resampling import (
    InterpolationMode, affine, perspective, resize, resized_crop, rotate,
)

horizontal_flip, vertical_flip, to_grayscale = hflip, vflip, rgb_to_grayscale

__all__ = [
    "InterpolationMode", "adjust_brightness", "adjust_contrast", "adjust_gamma", "adjust_hue",
    "adjust_saturation", "adjust_sharpness", "affine", "autocontrast", "center_crop",
    "convert_image_dtype", "crop", "equalize", "erase", "five_crop", "gaussian_blur",
    "get_dimensions", "get_image_num_channels", "get_image_size", "get_size", "hflip",
    "horizontal_flip", "invert", "normalize", "pad", "perspective", "pil_to_tensor", "posterize",
    "resize", "resized_crop", "rgb_to_grayscale", "rotate", "solarize", "ten_crop", "to_dtype",
    "to_grayscale", "to_image", "to_pil_image", "to_tensor", "vertical_flip", "vflip",
]

paths.complete(__name__)

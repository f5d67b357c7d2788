"""The transforms that make no random choice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from cldiff.dtypes import DType
from cldiff.ops.options import Sizes
from cldiff.vision.transforms import functional as F
from cldiff.vision.transforms.base import Plain, Transform
from cldiff.vision.transforms.functional.framing import Fill, pair
from cldiff.vision.transforms.functional.resampling import BILINEAR, Interpolation


class ToTensor(Plain):
    """Makes an image or an array a tensor of (channels, height, width), scaling bytes to 0 to 1."""

    _function, _takes = staticmethod(F.to_tensor), (Image.Image, np.ndarray)


class PILToTensor(Plain):
    """Makes an image a tensor of (channels, height, width), with the same values."""

    _function = staticmethod(F.pil_to_tensor)


class ToImage(Plain):
    """Makes an image or an array a tensor of (channels, height, width), with the same values."""

    _function, _takes = staticmethod(F.to_image), (Image.Image, np.ndarray)


class ToPILImage(Plain):
    """Makes a tensor or an array one of Pillow's images."""

    _function, _takes = staticmethod(F.to_pil_image), (np.ndarray,)

    def __init__(self, mode: str | None = None) -> None:
        super().__init__(mode=mode)


class RGB(Transform):
    """Gives a gray image three channels."""

    def transform(self, inpt: Any, params: Any) -> Any:
        """Return one changed image."""
        if isinstance(inpt, Image.Image):
            return inpt.convert("RGB")
        return F.rgb_to_grayscale(inpt, 3) if F.get_image_num_channels(inpt) == 1 else inpt


class ConvertImageDtype(Plain):
    """Changes a tensor's dtype, scaling its values so that white stays white."""

    _function = staticmethod(F.convert_image_dtype)

    def __init__(self, dtype: DType) -> None:
        super().__init__(dtype=dtype)


class ToDtype(Transform):
    """Changes a tensor's dtype. With `scale`, white stays white. Pillow's images pass through."""

    def __init__(self, dtype: DType, scale: bool = False) -> None:
        super().__init__(dtype=dtype, scale=scale)

    def transform(self, inpt: Any, params: Any) -> Any:
        """Return one changed image."""
        return inpt if isinstance(inpt, Image.Image) else F.to_dtype(inpt, self.dtype, self.scale)


class Normalize(Plain):
    """Subtracts each channel's mean, and divides by its standard deviation."""

    _function = staticmethod(F.normalize)

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
        super().__init__(mean=mean, std=std, inplace=inplace)


class Resize(Plain):
    """Resizes to a height and a width, or to one size for the shorter side."""

    _function = staticmethod(F.resize)

    def __init__(
        self,
        size: Sizes | None,
        interpolation: Interpolation = BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        mode = F.InterpolationMode(interpolation)
        super().__init__(size=size, interpolation=mode, max_size=max_size, antialias=antialias)


class CenterCrop(Transform):
    """Keeps the middle."""

    def __init__(self, size: Sizes) -> None:
        super().__init__(size=tuple(map(int, pair(size))))

    def transform(self, inpt: Any, params: Any) -> Any:
        """Return one changed image."""
        return F.center_crop(inpt, self.size)


class FiveCrop(Plain):
    """Gives the four corners and the middle."""

    _function = staticmethod(F.five_crop)

    def __init__(self, size: Sizes) -> None:
        super().__init__(size=size)


class TenCrop(Plain):
    """Gives the four corners and the middle, of an image and of its mirror image."""

    _function = staticmethod(F.ten_crop)

    def __init__(self, size: Sizes, vertical_flip: bool = False) -> None:
        super().__init__(size=size, vertical_flip=vertical_flip)


class Pad(Plain):
    """Adds a border."""

    _function = staticmethod(F.pad)

    def __init__(self, padding: Sizes, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__(padding=padding, fill=fill, padding_mode=padding_mode)


class Grayscale(Plain):
    """Keeps the luminance, in one channel or in three."""

    _function = staticmethod(F.rgb_to_grayscale)

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__(num_output_channels=num_output_channels)

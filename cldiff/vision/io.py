"""Reading image files into tensors."""

from __future__ import annotations

import enum
import io
import os
from typing import Any

from PIL import Image, ImageOps

from cldiff import paths
from cldiff.ops.inspection import numpy
from cldiff.ops.tensor import Tensor
from cldiff.vision.transforms.functional import pil_to_tensor

__all__ = ["ImageReadMode", "decode_image", "read_image"]

_PILLOW_MODES = {"GRAY": "L", "GRAY_ALPHA": "LA", "RGB": "RGB", "RGB_ALPHA": "RGBA"}


class ImageReadMode(enum.Enum):
    """The channels that an image is read with."""

    UNCHANGED = 0
    GRAY = 1
    GRAY_ALPHA = 2
    RGB = 3
    RGB_ALPHA = RGBA = 4


def decode_image(
    input: Tensor | str | os.PathLike[str],
    mode: ImageReadMode | str = ImageReadMode.UNCHANGED,
    apply_exif_orientation: bool = False,
) -> Tensor:
    """Return the image in a file, or in a tensor of its bytes, as (channels, height, width)."""
    mode = ImageReadMode[mode.upper()] if isinstance(mode, str) else mode
    source: Any = io.BytesIO(numpy(input).tobytes()) if isinstance(input, Tensor) else input
    with Image.open(source) as stored:
        image = ImageOps.exif_transpose(stored) if apply_exif_orientation else stored
        if mode is not ImageReadMode.UNCHANGED:
            image = image.convert(_PILLOW_MODES[mode.name])
        return pil_to_tensor(image)


read_image = decode_image
paths.complete(__name__)

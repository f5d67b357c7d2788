"""Between Pillow's images, arrays and tensors, and between ranges of values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from cldiff import dtypes
from cldiff.dtypes import DType
from cldiff.graph.host import Array
from cldiff.ops.arguments import get_default_dtype
from cldiff.ops.inspection import numpy, without_halves
from cldiff.ops.making.construction import tensor
from cldiff.ops.options import chosen_dtype
from cldiff.ops.tensor import Tensor
from cldiff.vision import pixels
from cldiff.vision.pixels import Picture


def get_dimensions(img: Any) -> list[int]:
    """Return the channels, the height and the width."""
    if pixels.is_pillow(img):
        return [len(img.getbands()), img.height, img.width]
    return [1, *img.shape][-3:]


def get_image_num_channels(img: Picture) -> int:
    """Return the number of channels."""
    return get_dimensions(img)[0]


def get_image_size(img: Picture) -> list[int]:
    """Return the width and the height."""
    return get_size(img)[::-1]


def get_size(img: Picture) -> list[int]:
    """Return the height and the width."""
    return list(pixels.size_of(img))


def _planes(operation: str, pic: Any) -> Array:
    if not isinstance(pic, (Image.Image, np.ndarray)):
        raise TypeError(f"{operation}: expected a PIL Image or an array, not {type(pic).__name__}")
    array = np.asarray(pic)
    if array.ndim not in (2, 3):
        raise ValueError(f"{operation}: an image has 2 or 3 dimensions, not shape {array.shape}")
    return array[None] if array.ndim == 2 else array.transpose(2, 0, 1)


def pil_to_tensor(pic: Image.Image) -> Tensor:
    """Return an image's own values, as (channels, height, width)."""
    return tensor(_planes("pil_to_tensor", pic))


def to_image(inpt: Any) -> Tensor:
    """Return an image's or an array's own values as (channels, height, width). A tensor stays."""
    if isinstance(inpt, Tensor):
        return inpt[None] if inpt.ndim == 2 else inpt
    return tensor(_planes("to_image", inpt))


def to_tensor(pic: Any) -> Tensor:
    """Return an image or an array as (channels, height, width), with bytes scaled to 0 to 1."""
    if isinstance(pic, Image.Image) and pic.mode == "1":
        pic = pic.convert("L")
    planes = _planes("to_tensor", pic)
    if planes.dtype != np.uint8:
        return tensor(planes)
    dtype = get_default_dtype()
    return pixels.as_tensor(_cast(np.divide(planes, 255, dtype=dtype.wide.numpy), dtype))


def to_pil_image(pic: Any, mode: str | None = None) -> Image.Image:
    """Return Pillow's image of a tensor, or of an array whose channels come last."""
    if not isinstance(pic, (Tensor, np.ndarray)):
        raise TypeError(f"to_pil_image: expected a tensor or an array, not {type(pic).__name__}")
    array = without_halves(numpy(pic, force=True) if isinstance(pic, Tensor) else pic)
    if array.ndim == 3 and isinstance(pic, Tensor):
        array = array.transpose(1, 2, 0)
    if array.ndim not in (2, 3) or array.shape[2:] > (4,):
        raise ValueError(f"to_pil_image: shape {tuple(pic.shape)} is not that of one image")
    if array.dtype.kind == "f" and mode != "F":
        with np.errstate(invalid="ignore"):
            array = (array * 255).astype(np.int64).astype(np.uint8)
    array = np.ascontiguousarray(array[..., 0] if array.shape[2:] == (1,) else array)
    image = Image.fromarray(array)
    if mode is None or mode == image.mode:
        return image
    if array.dtype != np.uint8 or mode in "IF" or Image.getmodebands(mode) != len(image.getbands()):
        raise ValueError(f"to_pil_image: {image.mode} data cannot have the mode {mode}")
    return Image.frombytes(mode, image.size, array.tobytes())


def convert_image_dtype(image: Tensor, dtype: DType = dtypes.float32) -> Tensor:
    """Return an image in another dtype, with its values scaled so that white stays white."""
    dtype = chosen_dtype("convert_image_dtype", dtype, dtypes.float32)
    if pixels.is_pillow(image):
        raise TypeError("convert_image_dtype: expected a tensor; use ToTensor or ToImage first")
    if dtype is image.dtype or (dtype.is_floating_point and image.dtype.is_floating_point):
        return image.to(dtype)
    values = pixels.operand(image)
    if dtype.is_floating_point:
        result = _cast(_cast(values, dtype.wide) / dtype.convert(image.dtype.highest), dtype)
    elif image.dtype.is_floating_point:
        if dtype.itemsize >= image.dtype.wide.itemsize:
            raise RuntimeError(f"convert_image_dtype: {image.dtype} cannot safely become {dtype}")
        result = _cast(pixels.floats(image) * (dtype.highest + 1 - 1e-3), dtype)
    elif image.dtype.highest > dtype.highest:
        result = _cast(values // ((image.dtype.highest + 1) // (dtype.highest + 1)), dtype)
    else:
        result = _cast(values, dtype) * ((dtype.highest + 1) // (image.dtype.highest + 1))
    return pixels.as_tensor(result, image)


def _cast(values: Any, dtype: DType) -> Any:
    return (
        values.to(dtype) if isinstance(values, Tensor) else values.astype(dtype.numpy, copy=False)
    )


def to_dtype(inpt: Tensor, dtype: DType = dtypes.float32, scale: bool = False) -> Tensor:
    """Return an image in another dtype. With `scale`, white stays white."""
    return convert_image_dtype(inpt, dtype) if scale else inpt.to(dtype)


def normalize(
    tensor: Tensor, mean: Sequence[float], std: Sequence[float], inplace: bool = False
) -> Tensor:
    """Subtract each channel's mean, and divide by its standard deviation."""
    if pixels.is_pillow(tensor) or not tensor.dtype.is_floating_point:
        raise TypeError("normalize: expected a tensor of floats; use ToTensor first")
    shift, scale = (np.array(x, tensor.dtype.numpy).reshape(-1, 1, 1) for x in (mean, std))
    if tensor.ndim < 3 or not {len(shift), len(scale)} <= {1, tensor._shape[-3]}:
        raise RuntimeError(
            f"normalize: {len(shift)} means and {len(scale)} deviations do not fit the channels "
            f"of shape {tensor._shape}"
        )
    if not scale.all():
        raise ValueError("normalize: a standard deviation is zero")
    result = pixels.as_tensor((pixels.operand(tensor) - shift) / scale, tensor)
    return tensor.copy_(result) if inplace else result

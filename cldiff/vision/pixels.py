"""Images as NumPy arrays. One image at a time is work for the host, which builds no kernel."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

from cldiff.graph.host import Array, host_array
from cldiff.ops.inspection import numpy, without_halves
from cldiff.ops.options import hosted
from cldiff.ops.tensor import Tensor
from cldiff.tape.regime import regime
from cldiff.tensors.core import unwrap, wrap

Picture = Image.Image | Tensor


def is_pillow(image: Any) -> bool:
    """Whether an image is Pillow's. It raises unless the image is that or a tensor."""
    if isinstance(image, Image.Image):
        return True
    if not isinstance(image, Tensor) or image.ndim < 2:
        found = f"shape {image._shape}" if isinstance(image, Tensor) else type(image).__name__
        raise TypeError(f"expected a PIL Image, or a tensor of shape (..., H, W), not {found}")
    return False


def size_of(image: Any) -> tuple[int, int]:
    """Return an image's height and width."""
    return (image.height, image.width) if is_pillow(image) else image._shape[-2:]


def needs_tape(image: Tensor) -> bool:
    """Whether work on a tensor must be tensor operations: for its gradient, or for `compile`."""
    return image.requires_grad or regime.capture is not None


def operand(image: Tensor) -> Any:
    """Return the host's array of a tensor that needs no gradient, or else the tensor itself.

    Arithmetic on it is written in what the two kinds share. The array must not be changed.
    """
    if needs_tape(image):
        return image
    array = host_array(unwrap(image))
    return image if array is None else array


def floats(image: Tensor) -> Any:
    """Return `operand` as floats of at least 32 bits."""
    values = operand(image)
    if image.dtype.is_floating_point and not image.dtype.is_half:
        return values
    return image.float() if values is image else values.astype(np.float32)


def fetched(operation: str, image: Tensor) -> Array:
    """Return the elements of a tensor, with halves widened, for work that has no gradient."""
    if image.requires_grad:
        raise RuntimeError(f"{operation}: has no gradient; detach() the image first")
    return without_halves(numpy(image))


def as_tensor(result: Any, like: Tensor | None = None) -> Tensor:
    """Return a tensor of an array, on another's device. A tensor passes through."""
    if isinstance(result, Tensor):
        return result
    device = None if like is None else like._storage.value.device
    return wrap(hosted(np.array(result, order="C"), device))


def in_dtype_of(result: Any, like: Tensor) -> Tensor:
    """Return a result as a tensor with the dtype and the device of the image that it came from."""
    if isinstance(result, Tensor):
        return result.to(like.dtype)
    if like.dtype.is_half:  # A cast goes by way of float32.
        result = result.astype(np.float32, copy=False)
    return as_tensor(result.astype(like.dtype.numpy, copy=False), like)


def brightest(image: Tensor) -> Any:
    """Return the value of white."""
    return 1.0 if image.dtype.is_floating_point else image.dtype.highest

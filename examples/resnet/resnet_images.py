"""Find image files, and prepare them as the published model expects."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import cldiff
from cldiff import Tensor
from cldiff.vision.transforms.functional import normalize

# The published model sees the middle 95% of an image, scaled by ImageNet's statistics.
KEPT = 0.95
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def find_images(folder: Path) -> dict[str, list[Path]]:
    """Return the images below each subfolder, which is their class. Hidden files do not count."""
    readable = {x for x, kind in Image.registered_extensions().items() if kind in Image.OPEN}
    if not folder.is_dir():
        raise ValueError(f"there is no folder {folder}")
    classes: dict[str, list[Path]] = {}
    for subfolder in sorted(filter(Path.is_dir, folder.iterdir())):
        for path in sorted(subfolder.rglob("*")):
            hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
            if path.suffix.lower() in readable and path.is_file() and not hidden:
                classes.setdefault(subfolder.name, []).append(path)
    if len(classes) < 2:
        raise ValueError(f"{folder} needs a subfolder of images for each class, and two at least")
    return classes


def read_image(path: Path, size: int) -> np.ndarray:
    """Return the middle of an image, upright, as bytes of shape (size, size, 3)."""
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I;16"):  # Converting would clip these, not scale them.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path}: {error}") from None
    side = min(image.size) * KEPT
    left, top = (image.width - side) / 2, (image.height - side) / 2
    middle = (left, top, left + side, top + side)
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, middle))


def read_images(paths: Sequence[Path], size: int) -> Tensor:
    """Return images as bytes of shape (count, size, size, 3)."""
    return cldiff.from_numpy(np.stack([read_image(path, size) for path in paths]))


def normalized(pixels: Tensor) -> Tensor:
    """Return the model's input for what `read_images` gave."""
    return normalize(pixels.permute(0, 3, 1, 2) / 255, MEAN, DEVIATION)

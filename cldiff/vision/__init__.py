"""Image data sets, transforms and models, spelled like torchvision. Each loads at its first use."""

from typing import TYPE_CHECKING

from cldiff import paths

if TYPE_CHECKING:
    from cldiff.vision import datasets, io, models, transforms, utils

__all__ = ["datasets", "io", "models", "transforms", "utils"]
# The release of torchvision whose behaviour this follows.
__version__ = "0.28.0"

paths.complete(__name__)

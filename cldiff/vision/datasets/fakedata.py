"""A data set of noise, for trying a script out."""

from __future__ import annotations

from typing import Any

import numpy as np

from cldiff.vision.datasets.vision import Function, VisionDataset
from cldiff.vision.transforms.functional import to_pil_image


class FakeData(VisionDataset):
    """Random images and classes. An index always gives the same, whatever the seed."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Function = None,
        target_transform: Function = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size = size, image_size
        self.num_classes, self.random_offset = num_classes, random_offset

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        random = np.random.default_rng(range(self.size)[index] + self.random_offset)
        channels, *sides = self.image_size
        image = to_pil_image(random.integers(256, size=(*sides, channels), dtype=np.uint8))
        return self._transformed(image, int(random.integers(self.num_classes)))

"""Augmentations that mix each image of a batch with the one before it, and their labels."""

from __future__ import annotations

import math
from typing import Any

from cldiff.nn.functional import one_hot
from cldiff.ops.tensor import Tensor
from cldiff.vision.transforms.base import Transform, draw


class _Mixing(Transform):
    def __init__(self, *, alpha: float = 1.0, num_classes: int | None = None) -> None:
        super().__init__(alpha=alpha, num_classes=num_classes)

    def _mixed(self, images: Tensor, kept: float) -> tuple[Tensor, float]:
        """Return the new images, and the share of each that is its own."""
        raise NotImplementedError

    def forward(self, *inputs: Any) -> Any:
        """Return the mixed images, and for each the shares of the classes."""
        images, labels = inputs[0] if len(inputs) == 1 else inputs
        name = type(self).__name__
        if images.ndim != 4 or len(labels) != len(images):
            raise ValueError(
                f"{name}: expected a batch of images and their labels, but got the shapes "
                f"{images._shape} and {labels._shape}"
            )
        if labels.ndim == 1:
            if self.num_classes is None:
                raise ValueError(f"{name}: labels that are indices need num_classes")
            labels = one_hot(labels, self.num_classes)
        images, kept = self._mixed(images, draw().beta(self.alpha, self.alpha))
        return images, _blended(labels, kept)


def _blended(batch: Tensor, kept: float) -> Tensor:
    return batch * kept + batch.roll(1, 0) * (1 - kept)


class MixUp(_Mixing):
    """Blends whole images, by a share from a beta distribution (Zhang et al.)."""

    def _mixed(self, images: Tensor, kept: float) -> tuple[Tensor, float]:
        return _blended(images, kept), kept


class CutMix(_Mixing):
    """Pastes in a rectangle, whose area comes from a beta distribution (Yun et al.)."""

    def _mixed(self, images: Tensor, kept: float) -> tuple[Tensor, float]:
        sides, pasted = [], 1.0
        for size in images.shape[2:]:
            center, reach = int(draw().integers(size)), int(size * math.sqrt(1 - kept) / 2)
            sides.append(slice(max(center - reach, 0), min(center + reach, size)))
            pasted *= (sides[-1].stop - sides[-1].start) / size
        box, result = (..., *sides), images.clone()
        result[box] = images[box].roll(1, 0)
        return result, 1 - pasted

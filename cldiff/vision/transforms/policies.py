"""Augmentations that draw from a fixed list of changes (Cubuk et al.; Müller and Hutter)."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from cldiff.vision import pixels
from cldiff.vision.transforms import functional as F
from cldiff.vision.transforms.base import Transform, draw
from cldiff.vision.transforms.functional.framing import Fill
from cldiff.vision.transforms.functional.resampling import NEAREST, Interpolation

_CHANGES = (
    *("nothing", "shear x", "shear y", "shift x", "shift y", "rotate", "brightness", "saturation"),
    *("contrast", "sharpness", "posterize", "solarize", "autocontrast", "equalize"),
)


class _Reach(NamedTuple):
    """The changes at full strength."""

    shear: float
    shifts: tuple[float, float]
    degrees: float
    factor: float
    bits: int


class _Policy(Transform):
    def _changed(self, image: Any, name: str, strength: float, reach: _Reach) -> Any:
        """Apply one change, with a strength from -1 to 1."""
        border = {"interpolation": self.interpolation, "fill": self.fill}
        along = (name.endswith(" x"), name.endswith(" y"))
        match name.partition(" ")[0]:
            case "nothing":
                return image
            case "shear":
                angles = [math.degrees(math.atan(strength * reach.shear)) * on for on in along]
                return F.affine(image, 0, (0, 0), 1, angles, center=(0, 0), **border)
            case "shift":
                shift = [int(strength * x) * on for x, on in zip(reach.shifts, along, strict=True)]
                return F.affine(image, 0, shift, 1, 0, **border)
            case "rotate":
                return F.rotate(image, strength * reach.degrees, **border)
            case "posterize":
                return F.posterize(image, 8 - round(abs(strength) * reach.bits))
            case "solarize":
                white = 255 if pixels.is_pillow(image) else pixels.brightest(image)
                return F.solarize(image, white * (1 - abs(strength)))
            case "autocontrast" | "equalize" | "invert":
                return getattr(F, name)(image)
        return getattr(F, f"adjust_{name}")(image, 1 + strength * reach.factor)


class Sequenced(_Policy):
    """A policy whose choices are changes to apply in turn, with their strengths."""

    def transform(self, inpt: Any, params: list[tuple[str, float]]) -> Any:
        """Return one changed image."""
        height, width = pixels.size_of(inpt)
        reach = _Reach(0.3, (150 / 331 * width, 150 / 331 * height), 30, 0.9, 4)
        for name, strength in params:
            inpt = self._changed(inpt, name, strength, reach)
        return inpt


class RandAugment(Sequenced):
    """Applies `num_ops` random changes, each of one magnitude."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__(
            num_ops=num_ops, magnitude=magnitude, num_magnitude_bins=num_magnitude_bins
        )
        self.interpolation, self.fill = interpolation, fill

    def make_params(self, flat_inputs: list[Any]) -> list[tuple[str, float]]:
        """Choose the changes, and the direction of each."""
        strength = self.magnitude / (self.num_magnitude_bins - 1)
        picks = draw().integers((len(_CHANGES), 2), size=(self.num_ops, 2))
        return [(_CHANGES[at], -strength if is_back else strength) for at, is_back in picks]


class TrivialAugmentWide(_Policy):
    """Applies one random change, of a random magnitude."""

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__(num_magnitude_bins=num_magnitude_bins)
        self.interpolation, self.fill = interpolation, fill

    def make_params(self, flat_inputs: list[Any]) -> tuple[str, float]:
        """Choose the change and its strength."""
        at, level, is_back = draw().integers((len(_CHANGES), self.num_magnitude_bins, 2)).tolist()
        return _CHANGES[at], (-level if is_back else level) / (self.num_magnitude_bins - 1)

    def transform(self, inpt: Any, params: tuple[str, float]) -> Any:
        """Return one changed image."""
        return self._changed(inpt, *params, _Reach(0.99, (32, 32), 135, 0.99, 6))

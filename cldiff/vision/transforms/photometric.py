"""The random transforms that change pixels' values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cldiff.ops.options import Sizes
from cldiff.vision.transforms import functional as F
from cldiff.vision.transforms.base import Plain, Sometimes, Transform, draw
from cldiff.vision.transforms.functional.framing import pair

Spread = float | Sequence[float] | None


class ColorJitter(Transform):
    """Changes four qualities in a random order, each within a range, or by up to an amount."""

    def __init__(
        self, brightness: Spread = 0, contrast: Spread = 0, saturation: Spread = 0, hue: Spread = 0
    ) -> None:
        given = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        ranges = {name: _range(name, x, 1, 0, float("inf")) for name, x in given.items()}
        super().__init__(**ranges, hue=_range("hue", hue, 0, -0.5, 0.5))

    def make_params(self, flat_inputs: list[Any]) -> dict[str, float]:
        """Choose the order and the factors."""
        random = draw()
        names = [self._shown[at] for at in random.permutation(len(self._shown))]
        return {name: random.uniform(*span) for name in names if (span := getattr(self, name))}

    def transform(self, inpt: Any, params: dict[str, float]) -> Any:
        """Return one changed image."""
        for name, factor in params.items():
            inpt = getattr(F, f"adjust_{name}")(inpt, factor)
        return inpt


def _range(name: str, spread: Spread, unchanged: float, least: float, most: float) -> Any:
    if not isinstance(spread, Sequence):
        spread = (max(unchanged - (spread or 0), least), unchanged + (spread or 0))
    if len(spread) != 2 or not least <= spread[0] <= spread[1] <= most:
        raise ValueError(f"ColorJitter: {name} must range within {least} to {most}, not {spread}")
    return None if spread[0] == spread[1] == unchanged else tuple(spread)


class GaussianBlur(Transform):
    """Blurs with a Gaussian whose deviation is `sigma`, or is drawn from that range."""

    def __init__(self, kernel_size: Sizes, sigma: Spread = (0.1, 2.0)) -> None:
        super().__init__(kernel_size=pair(kernel_size), sigma=pair(sigma))

    def make_params(self, flat_inputs: list[Any]) -> float:
        """Choose the deviation."""
        return draw().uniform(self.sigma[0], self.sigma[1])

    def transform(self, inpt: Any, params: float) -> Any:
        """Return one changed image."""
        return F.gaussian_blur(inpt, self.kernel_size, params)


class RandomGrayscale(Sometimes):
    """With probability `p`, makes every channel the luminance."""

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def transform(self, inpt: Any, params: Any) -> Any:
        """Return one changed image."""
        return F.rgb_to_grayscale(inpt, F.get_image_num_channels(inpt))


class RandomInvert(Sometimes, Plain):
    """With probability `p`, takes the negative."""

    _function = staticmethod(F.invert)


class RandomAutocontrast(Sometimes, Plain):
    """With probability `p`, stretches each channel to run from black to white."""

    _function = staticmethod(F.autocontrast)


class RandomEqualize(Sometimes, Plain):
    """With probability `p`, flattens each channel's histogram."""

    _function = staticmethod(F.equalize)


class RandomPosterize(Sometimes, Plain):
    """With probability `p`, keeps the highest bits."""

    _function = staticmethod(F.posterize)

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p, bits=bits)


class RandomSolarize(Sometimes, Plain):
    """With probability `p`, inverts the values from a threshold up."""

    _function = staticmethod(F.solarize)

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p, threshold=threshold)


class RandomAdjustSharpness(Sometimes, Plain):
    """With probability `p`, sharpens or softens."""

    _function = staticmethod(F.adjust_sharpness)

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p, sharpness_factor=sharpness_factor)

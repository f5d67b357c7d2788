"""The random transforms that move pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cldiff.ops.options import Sizes
from cldiff.vision import pixels
from cldiff.vision.transforms import functional as F
from cldiff.vision.transforms.base import Plain, Random, Sometimes, Transform, draw
from cldiff.vision.transforms.functional.framing import Fill, pair
from cldiff.vision.transforms.functional.resampling import BILINEAR, NEAREST, Interpolation

Range = Sequence[float]
Box = tuple[int, int, int, int]
_ATTEMPTS = 10


def _both_ways(degrees: float | Range) -> list[float]:
    if not isinstance(degrees, Sequence) and degrees < 0:
        raise ValueError(f"a single angle must not be negative, but is {degrees}")
    return list(map(float, degrees if isinstance(degrees, Sequence) else (-degrees, degrees)))


def _somewhere(random: Random, rows: int, columns: int, height: int, width: int) -> Box:
    top, left = int(random.integers(rows - height + 1)), int(random.integers(columns - width + 1))
    return top, left, height, width


def _random_sides(random: Random, area: int, scale: Range, ratio: Range) -> tuple[int, int]:
    """Return two sides that enclose a part of an area, the second being `ratio` times the first."""
    part = area * random.uniform(min(scale), max(scale))
    aspect = math.exp(random.uniform(math.log(min(ratio)), math.log(max(ratio))))
    return round(math.sqrt(part / aspect)), round(math.sqrt(part * aspect))


class RandomHorizontalFlip(Sometimes, Plain):
    """Swaps left and right with probability `p`."""

    _function = staticmethod(F.hflip)


class RandomVerticalFlip(Sometimes, Plain):
    """Swaps top and bottom with probability `p`."""

    _function = staticmethod(F.vflip)


class RandomCrop(Transform):
    """Pads, then keeps a rectangle of a size from a random place."""

    def __init__(
        self,
        size: Sizes,
        padding: Sizes | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__(size=tuple(map(int, pair(size))), padding=padding)
        self.pad_if_needed, self.fill, self.padding_mode = pad_if_needed, fill, padding_mode

    @staticmethod
    def get_params(img: Any, output_size: Sequence[int]) -> Box:
        """Return the top, left, height and width of a random rectangle."""
        (rows, columns), (height, width) = pixels.size_of(img), output_size
        if height > rows or width > columns:
            raise ValueError(
                f"RandomCrop: {output_size} is larger than the image, {(rows, columns)}"
            )
        return _somewhere(draw(), rows, columns, height, width)

    def _padded(self, image: Any) -> Any:
        if self.padding is not None:
            image = F.pad(image, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            short = np.maximum(np.subtract(self.size, pixels.size_of(image)), 0)
            image = F.pad(image, short[::-1].tolist(), self.fill, self.padding_mode)
        return image

    def transform(self, inpt: Any, params: Any) -> Any:
        """Return one changed image. The first of a sample chooses the place."""
        padded = self._padded(inpt)
        if "box" not in params:
            params["box"] = self.get_params(padded, self.size)
        return F.crop(padded, *params["box"])


class RandomResizedCrop(Transform):
    """Keeps a rectangle of a random area, shape and place, and resizes it."""

    def __init__(
        self,
        size: Sizes,
        scale: Range = (0.08, 1.0),
        ratio: Range = (3 / 4, 4 / 3),
        interpolation: Interpolation = BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(size=pair(size), scale=scale, ratio=ratio)
        self.interpolation, self.antialias = interpolation, antialias

    @staticmethod
    def get_params(img: Any, scale: Range, ratio: Range) -> Box:
        """Return the top, left, height and width of a random rectangle."""
        (rows, columns), random = pixels.size_of(img), draw()
        for _ in range(_ATTEMPTS):
            height, width = _random_sides(random, rows * columns, scale, ratio)
            if 0 < height <= rows and 0 < width <= columns:
                return _somewhere(random, rows, columns, height, width)
        height, width = (
            min(rows, round(columns / min(ratio))),
            min(columns, round(rows * max(ratio))),
        )
        return (rows - height) // 2, (columns - width) // 2, height, width

    def make_params(self, flat_inputs: list[Any]) -> Box:
        """Choose the rectangle."""
        return self.get_params(flat_inputs[0], self.scale, self.ratio)

    def transform(self, inpt: Any, params: Box) -> Any:
        """Return one changed image."""
        return F.resized_crop(inpt, *params, self.size, self.interpolation, self.antialias)


class RandomRotation(Transform):
    """Turns by an angle from a range, or from as many degrees either way."""

    def __init__(
        self,
        degrees: float | Range,
        interpolation: Interpolation = NEAREST,
        expand: bool = False,
        center: Range | None = None,
        fill: Fill = 0,
    ) -> None:
        super().__init__(degrees=_both_ways(degrees), interpolation=interpolation, expand=expand)
        self.center, self.fill = center, fill

    @staticmethod
    def get_params(degrees: Range) -> float:
        """Return a random angle."""
        return draw().uniform(degrees[0], degrees[1])

    def make_params(self, flat_inputs: list[Any]) -> float:
        """Choose the angle."""
        return self.get_params(self.degrees)

    def transform(self, inpt: Any, params: float) -> Any:
        """Return one changed image."""
        return F.rotate(inpt, params, self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(Transform):
    """Turns, shifts by up to a part of the width and height, scales and shears."""

    def __init__(
        self,
        degrees: float | Range,
        translate: Range | None = None,
        scale: Range | None = None,
        shear: float | Range | None = None,
        interpolation: Interpolation = NEAREST,
        fill: Fill = 0,
        center: Range | None = None,
    ) -> None:
        shear = None if shear is None else _both_ways(shear)
        super().__init__(degrees=_both_ways(degrees), translate=translate, scale=scale, shear=shear)
        self.interpolation, self.fill, self.center = interpolation, fill, center

    def make_params(self, flat_inputs: list[Any]) -> dict[str, Any]:
        """Choose the angle, the shift, the scale and the shears."""
        uniform, shears = draw().uniform, [*(self.shear or ()), 0, 0, 0, 0]
        reach = np.multiply(self.translate or 0, F.get_image_size(flat_inputs[0]))
        return {
            "angle": uniform(*self.degrees),
            "translate": uniform(-reach, reach).round().tolist(),
            "scale": uniform(*(self.scale or (1, 1))),
            "shear": (uniform(*shears[:2]), uniform(*shears[2:4])),
        }

    def transform(self, inpt: Any, params: Any) -> Any:
        """Return one changed image."""
        mode = self.interpolation
        return F.affine(inpt, **params, interpolation=mode, fill=self.fill, center=self.center)


class RandomPerspective(Sometimes):
    """With probability `p`, moves each corner inwards by up to a part of the way to the middle."""

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: Interpolation = BILINEAR,
        fill: Fill = 0,
    ) -> None:
        super().__init__(
            p, distortion_scale=distortion_scale, interpolation=interpolation, fill=fill
        )

    def make_params(self, flat_inputs: list[Any]) -> tuple[Any, Any]:
        """Choose where the corners go."""
        size = np.array(F.get_image_size(flat_inputs[0]))
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        steps = draw().integers((self.distortion_scale * (size // 2)).astype(int) + 1, size=(4, 2))
        start = corners * (size - 1)
        return start.tolist(), (start + (1 - 2 * corners) * steps).tolist()

    def transform(self, inpt: Any, params: tuple[Any, Any]) -> Any:
        """Return one changed image."""
        return F.perspective(inpt, *params, self.interpolation, self.fill)


class RandomErasing(Sometimes):
    """With probability `p`, sets a rectangle of a tensor to a value, or with "random" to noise."""

    def __init__(
        self,
        p: float = 0.5,
        scale: Range = (0.02, 0.33),
        ratio: Range = (0.3, 3.3),
        value: float | Range | str = 0,
        inplace: bool = False,
    ) -> None:
        if isinstance(value, str) and value != "random":
            raise ValueError(f"RandomErasing: the value must be numbers or 'random', not {value!r}")
        super().__init__(p, scale=scale, ratio=ratio, value=value, inplace=inplace)

    def transform(self, inpt: Any, params: Any) -> Any:
        """Return one changed image."""
        (channels, rows, columns), random = F.get_dimensions(inpt), draw()
        for _ in range(_ATTEMPTS):
            width, height = _random_sides(random, rows * columns, self.scale, self.ratio)
            if height < rows and width < columns:
                is_noise = isinstance(self.value, str)
                patch = random.normal(size=(channels, height, width)) if is_noise else self.value
                patch = patch if is_noise else np.reshape(patch, (-1, 1, 1))
                box = _somewhere(random, rows, columns, height, width)
                return F.erase(inpt, *box, pixels.as_tensor(np.float32(patch)), self.inplace)
        return inpt

"""The augmentations that the search of Cubuk et al. (2019) found."""

from __future__ import annotations

import enum
from typing import Any

from cldiff.vision.transforms.base import draw
from cldiff.vision.transforms.functional.framing import Fill
from cldiff.vision.transforms.functional.resampling import NEAREST, Interpolation
from cldiff.vision.transforms.policies import Sequenced

# Pairs of changes, each with its chance in tenths and its strength in ninths.
_PAIRS = {
    "imagenet": """
        posterize:4:8+rotate:6:9 solarize:6:5+autocontrast:6:0 equalize:8:0+equalize:6:0
        posterize:6:7+posterize:6:6 equalize:4:0+solarize:2:4 equalize:4:0+rotate:8:8
        solarize:6:3+equalize:6:0 posterize:8:5+equalize:10:0 rotate:2:3+solarize:6:8
        equalize:6:0+posterize:4:6 rotate:8:8+saturation:4:0 rotate:4:9+equalize:6:0
        equalize:0:0+equalize:8:0 invert:6:0+equalize:10:0 saturation:6:4+contrast:10:8
        rotate:8:8+saturation:10:2 saturation:8:8+solarize:8:7 sharpness:4:7+invert:6:0
        shear_x:6:5+equalize:10:0 saturation:4:0+equalize:6:0 equalize:4:0+solarize:2:4
        solarize:6:5+autocontrast:6:0 invert:6:0+equalize:10:0 saturation:6:4+contrast:10:8
        equalize:8:0+equalize:6:0
    """,
    "cifar10": """
        invert:1:0+contrast:2:6 rotate:7:2+shift_x:3:9 sharpness:8:1+sharpness:9:3
        shear_y:5:8+shift_y:7:9 autocontrast:5:0+equalize:9:0 shear_y:2:7+posterize:3:7
        saturation:4:3+brightness:6:7 sharpness:3:9+brightness:7:9 equalize:6:0+equalize:5:0
        contrast:6:7+sharpness:6:5 saturation:7:7+shift_x:5:8 equalize:3:0+autocontrast:4:0
        shift_y:4:3+sharpness:2:6 brightness:9:6+saturation:2:8 solarize:5:2+invert:0:0
        equalize:2:0+autocontrast:6:0 equalize:2:0+equalize:6:0 saturation:9:9+equalize:6:0
        autocontrast:8:0+solarize:2:8 brightness:1:3+saturation:7:0 solarize:4:5+autocontrast:9:0
        shift_y:9:9+shift_y:7:9 autocontrast:9:0+solarize:8:3 equalize:8:0+invert:1:0
        shift_y:7:9+autocontrast:9:0
    """,
    "svhn": """
        shear_x:9:4+invert:2:0 shear_y:9:8+invert:7:0 equalize:6:0+solarize:6:6
        invert:9:0+equalize:6:0 equalize:6:0+rotate:9:3 shear_x:9:4+autocontrast:8:0
        shear_y:9:8+invert:4:0 shear_y:9:5+solarize:2:6 invert:9:0+autocontrast:8:0
        equalize:6:0+rotate:9:3 shear_x:9:4+solarize:3:3 shear_y:8:8+invert:7:0
        equalize:9:0+shift_y:6:6 invert:9:0+equalize:6:0 contrast:3:3+rotate:8:4
        invert:8:0+shift_y:0:2 shear_y:7:6+solarize:4:8 invert:6:0+rotate:8:4
        shear_y:3:7+shift_x:9:3 shear_x:1:6+invert:6:0 solarize:7:2+shift_y:6:7
        shear_y:8:4+invert:8:0 shear_x:7:9+shift_y:8:3 shear_y:8:5+autocontrast:7:0
        shear_x:7:2+invert:1:0
    """,
}


class AutoAugmentPolicy(enum.Enum):
    """The data set on which a policy was found."""

    IMAGENET, CIFAR10, SVHN = _PAIRS


class AutoAugment(Sequenced):
    """Applies one of a policy's 25 pairs of changes."""

    def __init__(
        self,
        policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET,
        interpolation: Interpolation = NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__(policy=AutoAugmentPolicy(policy))
        self.interpolation, self.fill = interpolation, fill
        self._pairs = _PAIRS[self.policy.value].split()

    def make_params(self, flat_inputs: list[Any]) -> list[tuple[str, float]]:
        """Choose a pair, which of its changes act, and in which direction."""
        random, chosen = draw(), []
        for change in self._pairs[random.integers(len(self._pairs))].split("+"):
            name, chance, level = change.split(":")
            if random.integers(10) < int(chance):
                sign = -1 if random.integers(2) else 1
                chosen.append((name.replace("_", " "), sign * int(level) / 9))
        return chosen

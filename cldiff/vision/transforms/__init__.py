"""Changes to images, for a data set's `transform`. `transforms.v2` has the same."""

# The lists are packed, as in the top-level package.
# ruff: noqa: I001, RUF022
# fmt: off

from cldiff import paths
from cldiff.vision.transforms import functional
from cldiff.vision.transforms.base import (
    Compose, Identity, Lambda, RandomApply, RandomChoice, RandomOrder, Transform,
)
from cldiff.vision.transforms.fixed import (
    RGB, CenterCrop, ConvertImageDtype, FiveCrop, Grayscale, Normalize, Pad, PILToTensor, Resize,
    TenCrop, ToDtype, ToImage, ToPILImage, ToTensor,
)
from cldiff.vision.transforms.functional import InterpolationMode
from cldiff.vision.transforms.geometric import (
    RandomAffine, RandomCrop, RandomErasing, RandomHorizontalFlip, RandomPerspective,
    RandomResizedCrop, RandomRotation, RandomVerticalFlip,
)
from cldiff.vision.transforms.learned import AutoAugment, AutoAugmentPolicy
from cldiff.vision.transforms.mixing import CutMix, MixUp
from cldiff.vision.transforms.photometric import (
    ColorJitter, GaussianBlur, RandomAdjustSharpness, RandomAutocontrast, RandomEqualize,
    RandomGrayscale, RandomInvert, RandomPosterize, RandomSolarize,
)
from cldiff.vision.transforms.policies import RandAugment, TrivialAugmentWide

# There are no tensors of other kinds, such as images and masks, to make plain.
ToPureTensor = Identity

__all__ = [
    "AutoAugment", "AutoAugmentPolicy", "CutMix", "MixUp",
    "CenterCrop", "ColorJitter", "Compose", "ConvertImageDtype", "FiveCrop", "GaussianBlur",
    "Grayscale", "Identity", "InterpolationMode", "Lambda", "Normalize", "PILToTensor", "Pad",
    "RGB", "RandAugment", "RandomAdjustSharpness", "RandomAffine", "RandomApply",
    "RandomAutocontrast", "RandomChoice", "RandomCrop", "RandomEqualize", "RandomErasing",
    "RandomGrayscale", "RandomHorizontalFlip", "RandomInvert", "RandomOrder", "RandomPerspective",
    "RandomPosterize", "RandomResizedCrop", "RandomRotation", "RandomSolarize",
    "RandomVerticalFlip", "Resize", "TenCrop", "ToDtype", "ToImage", "ToPILImage", "ToPureTensor",
    "ToTensor", "Transform", "TrivialAugmentWide", "functional",
]

paths.complete(__name__)

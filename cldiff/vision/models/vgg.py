"""Simonyan and Zisserman's networks, whose features serve style transfer and perceptual losses."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from cldiff import nn
from cldiff.ops.tensor import Tensor
from cldiff.vision.models.registry import published

_WIDTHS = (64, 128, 256, 512, 512)


class VGG(nn.Module):
    """Convolutional `features`, and a `classifier` of three linear layers."""

    def __init__(
        self,
        features: nn.Module,
        num_classes: int = 1000,
        init_weights: bool = True,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        self.features, self.avgpool = features, nn.AdaptiveAvgPool2d((7, 7))
        self.classifier = nn.Sequential()
        for inputs in (512 * 7 * 7, 4096):
            self.classifier.extend([nn.Linear(inputs, 4096), nn.ReLU(True), nn.Dropout(dropout)])
        self.classifier.append(nn.Linear(4096, num_classes))
        for module in self.modules() if init_weights else ():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=0.01)
            if getattr(module, "bias", None) is not None:
                nn.init.zeros_(module.bias)

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits of normalized images, of shape (batch, 3, height, width)."""
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


def _build(depths: Sequence[int], normalized: bool, **options: Any) -> VGG:
    features, inputs = nn.Sequential(), 3
    for width, depth in zip(_WIDTHS, depths, strict=True):
        for _ in range(depth):
            norm = [nn.BatchNorm2d(width)] if normalized else []
            features.extend([nn.Conv2d(inputs, width, 3, padding=1), *norm, nn.ReLU(True)])
            inputs = width
        features.append(nn.MaxPool2d(2, 2))
    return VGG(features, **options)


_11, _13, _16, _19 = (1, 1, 2, 2, 2), (2, 2, 2, 2, 2), (2, 2, 3, 3, 3), (2, 2, 4, 4, 4)

vgg11, VGG11_Weights = published("VGG11", partial(_build, _11, False), "8a719046")
vgg13, VGG13_Weights = published("VGG13", partial(_build, _13, False), "19584684")
vgg16, VGG16_Weights = published("VGG16", partial(_build, _16, False), "397923af")
vgg19, VGG19_Weights = published("VGG19", partial(_build, _19, False), "dcbb9e9d")
vgg11_bn, VGG11_BN_Weights = published("VGG11_BN", partial(_build, _11, True), "6002323d")
vgg13_bn, VGG13_BN_Weights = published("VGG13_BN", partial(_build, _13, True), "abd245e5")
vgg16_bn, VGG16_BN_Weights = published("VGG16_BN", partial(_build, _16, True), "6c64b313")
vgg19_bn, VGG19_BN_Weights = published("VGG19_BN", partial(_build, _19, True), "c79401a0")

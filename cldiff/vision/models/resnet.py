"""Residual networks (He, Zhang, Ren and Sun), and their wide and grouped kinds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from cldiff import nn
from cldiff.ops.tensor import Tensor
from cldiff.vision.models.registry import published

Norm = Callable[[int], nn.Module] | None


def conv3x3(
    in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1
) -> nn.Conv2d:
    """Return a 3x3 convolution without bias, padded so that only its stride shrinks an image."""
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    """Return a 1x1 convolution without bias."""
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


class _Block(nn.Module):
    """Convolutions `conv1`, `conv2` and so on, each with its norm, added to their input."""

    expansion = 1
    # Where `children()` lists the activation.
    _relu_after = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: Norm = None,
    ) -> None:
        super().__init__()
        width = planes * base_width // 64 * groups
        chain = self._convolutions(inplanes, width, planes, stride, groups, dilation)
        for number, convolution in enumerate(chain, 1):
            self.add_module(f"conv{number}", convolution)
            self.add_module(f"bn{number}", (norm_layer or nn.BatchNorm2d)(convolution.out_channels))
            if number == self._relu_after:
                self.relu = nn.ReLU()
        self.downsample, self.stride = downsample, stride

    def _joined(self, x: Tensor, change: Tensor) -> Tensor:
        return self.relu(change + (x if self.downsample is None else self.downsample(x)))


class BasicBlock(_Block):
    """Two 3x3 convolutions, added to their input."""

    def _convolutions(
        self, inputs: int, width: int, planes: int, stride: int, groups: int, dilation: int
    ) -> list[nn.Conv2d]:
        if (width, groups, dilation) != (planes, 1, 1):
            raise ValueError("BasicBlock takes no groups, base_width or dilation")
        return [conv3x3(inputs, planes, stride), conv3x3(planes, planes)]

    def forward(self, x: Tensor) -> Tensor:
        """Return the next block's input."""
        return self._joined(x, self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))


class Bottleneck(_Block):
    """A 3x3 convolution between two of 1x1 that narrow and widen, added to their input."""

    expansion, _relu_after = 4, 3

    def _convolutions(
        self, inputs: int, width: int, planes: int, stride: int, groups: int, dilation: int
    ) -> list[nn.Conv2d]:
        middle = conv3x3(width, width, stride, groups, dilation)
        return [conv1x1(inputs, width), middle, conv1x1(width, planes * self.expansion)]

    def forward(self, x: Tensor) -> Tensor:
        """Return the next block's input."""
        hidden = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        return self._joined(x, self.bn3(self.conv3(hidden)))


class ResNet(nn.Module):
    """A stem, four stages with `layers` blocks each, and a linear classifier."""

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: Norm = None,
    ) -> None:
        super().__init__()
        self._norm_layer = norm_layer or nn.BatchNorm2d
        self.inplanes, self.dilation = 64, 1
        self.groups, self.base_width = groups, width_per_group
        self.conv1 = nn.Conv2d(3, self.inplanes, 7, stride=2, padding=3, bias=False)
        self.bn1 = self._norm_layer(self.inplanes)
        self.relu = nn.ReLU()
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        dilated = [False, *(replace_stride_with_dilation or [False] * 3)]
        for stage, (count, dilate) in enumerate(zip(layers, dilated, strict=True)):
            blocks = self._make_layer(block, 64 << stage, count, 2 if stage else 1, dilate)
            self.add_module(f"layer{stage + 1}", blocks)
        self.avgpool = nn.AdaptiveAvgPool2d((1, 1))
        self.fc = nn.Linear(self.inplanes, num_classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(module, _Block):
                nn.init.zeros_(getattr(module, "bn3", module.bn2).weight)

    def _make_layer(
        self, block: Any, planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        outputs, norm, earlier = planes * block.expansion, self._norm_layer, self.dilation
        if dilate:
            self.dilation, stride = self.dilation * stride, 1
        shortcut = None
        if stride != 1 or self.inplanes != outputs:
            shortcut = nn.Sequential(conv1x1(self.inplanes, outputs, stride), norm(outputs))
        make = partial(block, groups=self.groups, base_width=self.base_width, norm_layer=norm)
        first = make(self.inplanes, planes, stride, shortcut, dilation=earlier)
        others = [make(outputs, planes, dilation=self.dilation) for _ in range(blocks - 1)]
        self.inplanes = outputs
        return nn.Sequential(first, *others)

    def _forward_impl(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(self.avgpool(x).flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits of normalized images, of shape (batch, 3, height, width)."""
        return self._forward_impl(x)


_50, _101 = partial(ResNet, Bottleneck, (3, 4, 6, 3)), partial(ResNet, Bottleneck, (3, 4, 23, 3))

resnet18, ResNet18_Weights = published(
    "ResNet18", partial(ResNet, BasicBlock, (2, 2, 2, 2)), "f37072fd"
)
resnet34, ResNet34_Weights = published(
    "ResNet34", partial(ResNet, BasicBlock, (3, 4, 6, 3)), "b627a593"
)
resnet50, ResNet50_Weights = published("ResNet50", _50, "0676ba61", "11ad3fa6")
resnet101, ResNet101_Weights = published("ResNet101", _101, "63fe2227", "cd907fc2")
resnet152, ResNet152_Weights = published(
    "ResNet152", partial(ResNet, Bottleneck, (3, 8, 36, 3)), "394f9c45", "f82ba261"
)
resnext50_32x4d, ResNeXt50_32X4D_Weights = published(
    "ResNeXt50_32X4D", partial(_50, groups=32, width_per_group=4), "7cdf4587", "1a0047aa"
)
resnext101_32x8d, ResNeXt101_32X8D_Weights = published(
    "ResNeXt101_32X8D", partial(_101, groups=32, width_per_group=8), "8ba56ff5", "110c445d"
)
wide_resnet50_2, Wide_ResNet50_2_Weights = published(
    "Wide_ResNet50_2", partial(_50, width_per_group=128), "95faca4d", "9ba9bcbe"
)
wide_resnet101_2, Wide_ResNet101_2_Weights = published(
    "Wide_ResNet101_2", partial(_101, width_per_group=128), "32ee1156", "d733dc28"
)

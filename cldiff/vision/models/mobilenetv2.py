"""MobileNetV2 (Sandler et al., 2018), whose blocks widen, filter each channel, and narrow."""

from __future__ import annotations

from collections.abc import Sequence

from cldiff import nn
from cldiff.ops.tensor import Tensor
from cldiff.vision.models.registry import published

# Each stage's expansion, width, number of blocks and first stride.
_STAGES = (
    *((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)),
    *((6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)),
)


def _unit(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU6(True))


def _rounded(width: float, unit: int) -> int:
    """Return the nearest multiple of `unit`, or the next if that would lose over a tenth."""
    nearest = max(int(width / unit + 0.5), 1) * unit
    return nearest if nearest >= 0.9 * width else nearest + unit


class InvertedResidual(nn.Module):
    """One block. Where the shape stays, its input is added to its output."""

    def __init__(self, inp: int, oup: int, stride: int, expand_ratio: float) -> None:
        super().__init__()
        wide = round(inp * expand_ratio)
        self.use_res_connect = stride == 1 and inp == oup
        self.conv = nn.Sequential(
            *([] if expand_ratio == 1 else [_unit(inp, wide, 1)]),
            _unit(wide, wide, 3, stride, wide),
            *_unit(wide, oup, 1)[:2],
        )

    def forward(self, x: Tensor) -> Tensor:
        """Return the block's features."""
        return x + self.conv(x) if self.use_res_connect else self.conv(x)


class MobileNetV2(nn.Module):
    """Inverted residual blocks as `features`, and a linear `classifier`."""

    def __init__(
        self,
        num_classes: int = 1000,
        width_mult: float = 1.0,
        inverted_residual_setting: Sequence[Sequence[int]] | None = None,
        round_nearest: int = 8,
        *,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        inputs = _rounded(32 * width_mult, round_nearest)
        self.last_channel = _rounded(1280 * max(width_mult, 1), round_nearest)
        self.features = nn.Sequential(_unit(3, inputs, 3, 2))
        for expansion, width, depth, first_stride in inverted_residual_setting or _STAGES:
            outputs = _rounded(width * width_mult, round_nearest)
            for stride in [first_stride] + [1] * (depth - 1):
                self.features.append(InvertedResidual(inputs, outputs, stride, expansion))
                inputs = outputs
        self.features.append(_unit(inputs, self.last_channel, 1))
        head = nn.Linear(self.last_channel, num_classes)
        self.classifier = nn.Sequential(nn.Dropout(dropout), head)
        for module in self.features.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out")
        nn.init.normal_(head.weight, std=0.01)
        nn.init.zeros_(head.bias)

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits of normalized images, of shape (batch, 3, height, width)."""
        return self.classifier(self.features(x).mean((2, 3)))


mobilenet_v2, MobileNet_V2_Weights = published("MobileNet_V2", MobileNetV2, "b0353104", "7ebf99e0")

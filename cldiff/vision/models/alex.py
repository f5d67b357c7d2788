"""AlexNet, in the form of Krizhevsky's "One weird trick" (2014)."""

from __future__ import annotations

from cldiff import nn
from cldiff.ops.tensor import Tensor
from cldiff.vision.models.registry import published

# Each convolution's width, kernel size, stride and padding, and whether pooling follows.
_CONVOLUTIONS = (
    (64, 11, 4, 2, True),
    (192, 5, 1, 2, True),
    (384, 3, 1, 1, False),
    (256, 3, 1, 1, False),
    (256, 3, 1, 1, True),
)


class AlexNet(nn.Module):
    """Five convolutions as `features`, and a `classifier` of three linear layers."""

    def __init__(self, num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        self.features, inputs = nn.Sequential(), 3
        for width, size, stride, padding, is_pooled in _CONVOLUTIONS:
            self.features.extend([nn.Conv2d(inputs, width, size, stride, padding), nn.ReLU(True)])
            self.features.extend([nn.MaxPool2d(3, 2)] if is_pooled else [])
            inputs = width
        self.avgpool, self.classifier = nn.AdaptiveAvgPool2d((6, 6)), nn.Sequential()
        for count in (inputs * 6 * 6, 4096):
            self.classifier.extend([nn.Dropout(dropout), nn.Linear(count, 4096), nn.ReLU(True)])
        self.classifier.append(nn.Linear(4096, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        """Return the logits of normalized images, of shape (batch, 3, height, width)."""
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


alexnet, AlexNet_Weights = published("AlexNet", AlexNet, "owt-7be5be79")

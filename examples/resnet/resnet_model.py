"""ResNet-18. Its parts have the published checkpoint's names."""

from pathlib import Path

import cldiff
from cldiff import Tensor, nn
from cldiff.nn import functional as F

PUBLISHED = "timm/resnet18.a1_in1k"


class Block(nn.Module):
    """Two convolutions, added to their input."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        """Return the next block's input."""
        hidden = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(hidden)) + self.downsample(x))


class ResNet18(nn.Module):
    """An image classifier."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64, 1), Block(64, 64, 1))
        self.layer2 = nn.Sequential(Block(64, 128, 2), Block(128, 128, 1))
        self.layer3 = nn.Sequential(Block(128, 256, 2), Block(256, 256, 1))
        self.layer4 = nn.Sequential(Block(256, 512, 2), Block(512, 512, 1))
        self.fc = nn.Linear(512, classes)

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits of normalized images, of shape (batch, 3, height, width)."""
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(images))), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


def load_model(source: str = PUBLISHED) -> tuple[ResNet18, list[str]]:
    """Return a model and its classes, from a file or by its Hugging Face name."""
    if not (source.endswith(".safetensors") or Path(source).is_file()):
        from huggingface_hub import hf_hub_download

        source = hf_hub_download(source, "model.safetensors")
    saved = cldiff.load(source)
    weights = saved.get("weights", saved)
    if "fc.bias" not in weights:
        raise ValueError(f"{source} does not hold a ResNet")
    model = ResNet18(len(weights["fc.bias"]))
    model.load_state_dict(weights)
    return model.eval(), saved.get("classes") or [f"class {n}" for n in range(len(model.fc.bias))]

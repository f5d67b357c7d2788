"""Load ResNet-18 with published or fine-tuned weights."""

from pathlib import Path

import cldiff
from cldiff.vision.models import ResNet, resnet18

PUBLISHED = "timm/resnet18.a1_in1k"


def load_model(source: str = PUBLISHED) -> tuple[ResNet, list[str]]:
    """Return a model and its classes, from a file or by its Hugging Face name."""
    if not (source.endswith(".safetensors") or Path(source).is_file()):
        from huggingface_hub import hf_hub_download

        source = hf_hub_download(source, "model.safetensors")
    saved = cldiff.load(source)
    weights = saved.get("weights", saved)
    if "fc.bias" not in weights:
        raise ValueError(f"{source} does not hold a ResNet")
    model = resnet18(num_classes=len(weights["fc.bias"]))
    model.load_state_dict(weights)
    return model.eval(), saved.get("classes") or [f"class {n}" for n in range(len(model.fc.bias))]

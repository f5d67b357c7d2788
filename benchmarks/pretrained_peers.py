"""The pretrained examples' models in PyTorch, on the same weights."""

from collections.abc import Callable

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional as F


def resnet18(name: str, device: str = "cpu") -> Callable[[Tensor], Tensor]:
    """Return the logits of a published ResNet-18 as a function of images."""
    weights = load_file(hf_hub_download(name, "model.safetensors"), device)

    def unit(x: Tensor, convolution: str, norm: str, stride: int = 1) -> Tensor:
        filters = weights[f"{convolution}.weight"]
        x = F.conv2d(x, filters, None, stride, filters.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(x, *(weights[f"{norm}.{part}"] for part in parts))

    def forward(images: Tensor) -> Tensor:
        x = F.max_pool2d(unit(images, "conv1", "bn1", 2).relu_(), 3, 2, 1)
        for block in (f"layer{layer}.{number}." for layer in "1234" for number in "01"):
            stride = 2 if f"{block}downsample.0.weight" in weights else 1
            hidden = unit(x, block + "conv1", block + "bn1", stride).relu_()
            if stride > 1:
                x = unit(x, block + "downsample.0", block + "downsample.1", stride)
            x = unit(hidden, block + "conv2", block + "bn2").add_(x).relu_()
        return F.linear(x.mean((2, 3)), weights["fc.weight"], weights["fc.bias"])

    return forward


def gpt2(name: str, device: str = "cpu") -> torch.nn.Module:
    """Return the transformers library's model."""
    from transformers import GPT2LMHeadModel

    return GPT2LMHeadModel.from_pretrained(name).to(device).eval()


@torch.no_grad()
def greedy(model: torch.nn.Module, prompt: list[int], count: int) -> list[int]:
    """Return the likeliest next tokens, one after another, with the library's key-value cache."""
    text, unread, cache = [], prompt, None
    for _ in range(count):
        tokens = torch.tensor([unread], device=model.device)
        output = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
        unread, cache = [output.logits[0, -1].argmax().item()], output.past_key_values
        text += unread
    return text

"""Saving and loading tensors and plain values, as safetensors files or as PyTorch's."""

from cldiff.checkpoints.files import load, save

__all__ = ["load", "save"]

"""Saving and loading tensors and plain values, as safetensors files."""

from cldiff.checkpoints.files import load as load
from cldiff.checkpoints.files import save as save

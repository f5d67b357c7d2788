"""`safetensors.torch`, whose own functions would take `data_ptr` for an address."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.numpy

from cldiff import Tensor, nn, tensor
from cldiff.checkpoints import files

Filename = str | os.PathLike[str]


def save(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Return the content of a file with these tensors."""
    arrays = {name: x.numpy(force=True) for name, x in tensors.items()}
    return safetensors.numpy.save(arrays, metadata)


def save_file(
    tensors: Mapping[str, Tensor], filename: Filename, metadata: dict[str, str] | None = None
) -> None:
    """Write tensors to a file."""
    files.replace(Path(filename), save(tensors, metadata))


def save_model(
    model: nn.Module, filename: Filename, metadata: dict[str, str] | None = None, **hints: Any
) -> None:
    """Write a model's state, with a tied tensor under the first of its names."""
    state = model.state_dict()
    save_file({min(names): state[names[0]] for names in _tied(state)}, filename, metadata)


def load(data: bytes) -> dict[str, Tensor]:
    """Return the tensors in a file's content."""
    return {name: tensor(array) for name, array in files.parse("the data", data)[0].items()}


def load_file(filename: Filename, device: Any = "cpu", **hints: Any) -> dict[str, Tensor]:
    """Return the tensors in a file."""
    arrays, _ = files.parse(str(filename), Path(filename).read_bytes())
    return {name: tensor(array, device=device) for name, array in arrays.items()}


def load_model(
    model: nn.Module, filename: Filename, strict: bool = True, device: Any = "cpu", **hints: Any
) -> Any:
    """Load what `save_model` wrote, and return the missing and the unexpected keys."""
    state = load_file(filename, device)
    for names in _tied(model.state_dict()):
        if stored := state.keys() & names:
            state |= dict.fromkeys(set(names) - stored, state[min(stored)])
    return model.load_state_dict(state, strict)


def storage_ptr(tensor: Any) -> int:
    """Return a number that a tensor shares with its aliases."""
    return int(tensor.untyped_storage().data_ptr())


def storage_size(tensor: Any) -> int:
    """Return the bytes of all that a tensor and its aliases view."""
    return int(tensor.untyped_storage().nbytes())


def _tied(state: Mapping[str, Any]) -> list[list[str]]:
    names: dict[Any, list[str]] = {}
    for name, x in state.items():
        names.setdefault((x.data_ptr(), x.shape, x.stride()), []).append(name)
    return list(names.values())

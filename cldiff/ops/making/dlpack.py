"""Exchanging host data with other libraries through DLPack. Both directions copy."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cldiff.execution.pending import read
from cldiff.ops.making.construction import tensor
from cldiff.ops.options import DeviceLike
from cldiff.tensors.core import unwrap

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

# DLPack's number for the CPU, and which one.
_HOST = (1, 0)


class _Capsule:
    """A bare capsule as the object that NumPy asks for."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self.capsule


def from_dlpack(ext_tensor: Any, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """Return a copy of another library's array in host memory, or of a capsule's."""
    if copy is False:
        raise ValueError("from_dlpack: a tensor cannot share another library's memory")
    is_capsule = type(ext_tensor).__name__ == "PyCapsule"
    if not (is_capsule or hasattr(ext_tensor, "__dlpack__")):
        raise TypeError(f"from_dlpack: a {type(ext_tensor).__name__} does not support DLPack")
    source: Any = _Capsule(ext_tensor) if is_capsule else ext_tensor
    return tensor(np.from_dlpack(source), device=device)


def to_dlpack(tensor: Tensor) -> Any:
    """Return a capsule that holds a copy of a tensor, in host memory."""
    return export(tensor.detach())


def export(input: Tensor, *, copy: bool | None = None, **options: Any) -> Any:
    """Serve `__dlpack__`."""
    if input.requires_grad:
        raise BufferError("can't export a tensor that requires grad; use tensor.detach()")
    if copy is False:
        raise BufferError("a tensor cannot be exported without a copy")
    given = {name: value for name, value in options.items() if value is not None}
    return read(unwrap(input)).__dlpack__(**given)


def exported_device(input: Tensor) -> tuple[int, int]:
    """Serve `__dlpack_device__`: the copy is on the host, wherever the tensor is."""
    return _HOST

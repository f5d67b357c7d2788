"""Exchanging host data with other libraries through DLPack. Both directions copy."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

import numpy as np

from cldiff.dtypes import bfloat16
from cldiff.execution.pending import read
from cldiff.ops.making.construction import tensor
from cldiff.ops.options import DeviceLike
from cldiff.tensors.core import unwrap

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

# DLPack's number for the CPU, and which one.
_HOST = (1, 0)
# Two of DLPack's kinds of element. NumPy has no bfloat16, so it carries the bits as unsigned.
_UNSIGNED, _BFLOAT = 1, 4
# By a capsule's name, the bytes before its tensor: a version, a context, a deleter and flags.
_PREFIXES = {b"dltensor": 0, b"dltensor_versioned": 16 + 2 * ctypes.sizeof(ctypes.c_void_p)}


class _Header(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("kind", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


def _is_capsule(item: Any) -> bool:
    return type(item).__name__ == "PyCapsule"


def _header_in(capsule: Any) -> _Header:
    api, prototype = ctypes.pythonapi, ctypes.PYFUNCTYPE
    name_of = prototype(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", api))
    open_ = prototype(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    if (name := name_of(capsule)) not in _PREFIXES:
        raise ValueError("from_dlpack: the capsule holds no tensor; each can be used only once")
    return _Header.from_address(
        open_(("PyCapsule_GetPointer", api))(capsule, name) + _PREFIXES[name]
    )


class _Source:
    """A bare capsule, or an array that gives one, as the object that NumPy asks for."""

    def __init__(self, given: Any) -> None:
        self.given, self.is_bfloat16 = given, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.given if _is_capsule(self.given) else self.given.__dlpack__(**options)
        header = _header_in(capsule)
        if (header.kind, header.bits, *header.device) == (_BFLOAT, 16, *_HOST):
            header.kind, self.is_bfloat16 = _UNSIGNED, True
        return capsule


def from_dlpack(ext_tensor: Any, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """Return a copy of another library's array in host memory, or of a capsule's."""
    if copy is False:
        raise ValueError("from_dlpack: a tensor cannot share another library's memory")
    if not (_is_capsule(ext_tensor) or hasattr(ext_tensor, "__dlpack__")):
        raise TypeError(f"from_dlpack: a {type(ext_tensor).__name__} does not support DLPack")
    source: Any = _Source(ext_tensor)
    array = np.from_dlpack(source)
    return tensor(array.view(bfloat16.numpy) if source.is_bfloat16 else array, device=device)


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
    array = read(unwrap(input))
    if input.dtype is not bfloat16:
        return array.__dlpack__(**given)
    capsule = array.view(np.uint16).__dlpack__(**given)
    _header_in(capsule).kind = _BFLOAT
    return capsule


def exported_device(input: Tensor) -> tuple[int, int]:
    """Serve `__dlpack_device__`: the copy is on the host, wherever the tensor is."""
    return _HOST

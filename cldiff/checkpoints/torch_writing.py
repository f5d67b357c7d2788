"""Writing the zip archive that `torch.load` reads."""

from __future__ import annotations

import io
import pickle
import struct
import sys
import zipfile
from collections import OrderedDict
from collections.abc import Hashable
from typing import IO, Any, NamedTuple

import numpy as np

from cldiff.checkpoints.strided import gapless_layout, layout_in_storage
from cldiff.checkpoints.torch_names import STORAGES
from cldiff.dtypes import DType
from cldiff.execution import pending
from cldiff.graph.host import Array
from cldiff.nn.parameter import Buffer, Parameter
from cldiff.ops.tensor import Tensor
from cldiff.runtime.devices import Device
from cldiff.sparse import SparseTensor
from cldiff.tensors.size import Size

_STORAGE_CLASSES = {dtype: name for name, dtype in STORAGES.items()}
# PyTorch can map a file into memory when its records start at multiples of this.
_ALIGNMENT = 64
_LOCAL_HEADER_BYTES = 30
_ZIP64_BYTES = 20


class _Global(NamedTuple):
    """One of PyTorch's names, which the pickle holds without our importing it."""

    module: str
    name: str

    def __call__(self) -> None:
        """Never runs: the pickler only checks that it could."""


class _Coordinates:
    """The layout of a sparse tensor."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Global("torch.serialization", "_get_layout"), ("torch.sparse_coo",)


class _Record(NamedTuple):
    key: str
    elements: Array


class _Pickler(pickle._Pickler):
    """It is the pickler written in Python, because the other imports every name that it writes."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, protocol=2)
        self.file = file
        self.records: dict[Hashable, _Record] = {}

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        if isinstance(obj, DType):
            obj = _Global("torch", obj.name)
        if isinstance(obj, _Global):
            self.file.write(pickle.GLOBAL + f"{obj.module}\n{obj.name}\n".encode())
        else:
            super().save(obj, save_persistent_id)  # type: ignore[misc]

    def persistent_id(self, obj: Any) -> Any:
        if not isinstance(obj, _Record):
            return None
        kind = _Global("torch", _STORAGE_CLASSES[obj.elements.dtype.name])
        return "storage", kind, obj.key, "cpu", obj.elements.size

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Size):
            return _Global("torch", "Size"), (tuple(obj),)
        if isinstance(obj, Device):
            return _Global("torch", "device"), ("cpu",) if obj.type == "cpu" else (
                "cuda",
                obj.index,
            )
        if not isinstance(obj, Tensor):
            return NotImplemented
        if isinstance(obj, SparseTensor):
            entries = obj._indices(), obj._values().detach(), obj.shape
            return _Global("torch._utils", "_rebuild_sparse_tensor"), (_Coordinates(), entries)
        state = {name: x for name, x in vars(obj).items() if not name.startswith("_")}
        if type(obj) is Parameter:
            name = "_rebuild_parameter_with_state" if state else "_rebuild_parameter"
            arguments: Any = (obj.detach(), obj.requires_grad, OrderedDict())
            return _Global("torch._utils", name), (*arguments, state) if state else arguments
        plain = _Global("torch._utils", "_rebuild_tensor_v2"), self._arguments(obj)
        if type(obj) is Buffer or (type(obj) is Tensor and not state):
            return plain
        kind = _Global("torch", "Tensor") if type(obj) is Tensor else type(obj)
        return _Global("torch._tensor", "_rebuild_from_type_v2"), (plain[0], kind, plain[1], state)

    def _arguments(self, tensor: Tensor) -> tuple[Any, ...]:
        shared = layout_in_storage(tensor)
        layout = shared or gapless_layout(tensor)
        identity = tensor._storage if shared else (tensor._storage, tensor._steps, layout)
        if identity not in self.records:
            if shared:
                elements = pending.read(tensor._storage.value)
            else:
                elements = tensor.numpy(force=True).transpose(layout.order())
            self.records[identity] = _Record(str(len(self.records)), np.ravel(elements))
        return self.records[identity], *layout, tensor.requires_grad, OrderedDict()


def archived(obj: Any) -> bytes:
    """Return the content of the file."""
    pending.submit()
    pickled, content = io.BytesIO(), io.BytesIO()
    pickler = _Pickler(pickled)
    pickler.dump(obj)
    entries: dict[str, Any] = {"data.pkl": pickled.getvalue(), "byteorder": sys.byteorder.encode()}
    entries |= {f"data/{x.key}": x.elements.view(np.uint8).data for x in pickler.records.values()}
    entries["version"] = b"3\n"
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in entries.items():
            entry = zipfile.ZipInfo(f"archive/{name}")
            header = _LOCAL_HEADER_BYTES + len(entry.filename) + 4 + _ZIP64_BYTES
            padding = -(content.tell() + header) % _ALIGNMENT
            entry.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
            with archive.open(entry, "w", force_zip64=True) as record:
                record.write(data)
    return content.getvalue()

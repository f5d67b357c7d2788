"""Reading what `torch.save` writes: a zip archive, or the older run of pickles and storages."""

from __future__ import annotations

import io
import pickle
import struct
import zipfile
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from cldiff.checkpoints.placing import Placer
from cldiff.checkpoints.strided import FlatStorage
from cldiff.checkpoints.torch_names import DTYPES, LEGACY_MAGIC
from cldiff.checkpoints.unpickling import Refusal, Skimmer, Unpickler
from cldiff.checkpoints.widening import decoded, widened
from cldiff.graph.host import Array

_DAMAGE = (
    *(EOFError, IndexError, KeyError, OverflowError, TypeError, ValueError, NotImplementedError),
    *(pickle.UnpicklingError, struct.error, zipfile.BadZipFile, zlib.error),
)


def read(
    name: str, content: bytes, place: Placer, trusting: bool, encoding: str, widen: bool
) -> Any:
    """Return the object in a file."""
    try:
        archive = _Zip(content) if content.startswith(b"PK") else _Legacy(content)
        storages: dict[str, _Storage] = {}

        def opened(elements: Array, location: str) -> FlatStorage:
            elements = widened(elements, narrow_too=widen)
            elements = np.require(elements, requirements=["ALIGNED", "WRITEABLE"])
            return FlatStorage(elements, place(elements, location))

        def stored(reference: Any) -> Any:
            if reference[0] == "module":  # An old file keeps a class's source beside it.
                return reference[1]
            _, dtype, key, location, count, *view = reference
            if any(view):
                raise Refusal("holds a view of a storage, as PyTorch wrote before 0.4")
            if key not in storages:
                raw = archive.elements(key, count * _itemsize(dtype))
                storages[key] = _Storage(raw, dtype, archive.order, lambda x: opened(x, location))
            return storages[key]

        return Unpickler(io.BytesIO(archive.pickled), stored, trusting, encoding).load()
    except Refusal as refusal:
        raise Refusal(f"load: {name} {refusal}") from None
    except AttributeError as error:  # Most often the file names a class that is not defined.
        raise AttributeError(f"load: {name} cannot be rebuilt: {error}") from error
    except _DAMAGE as error:
        cause = str(error) or "it ends early"
        raise RuntimeError(f"load: {name} is truncated or damaged: {cause}") from error


def _itemsize(dtype: Any) -> int:
    if dtype not in DTYPES:
        raise Refusal("holds a storage of a type that no tensor can hold")
    return 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize


class _Storage:
    """Bytes from the file. They are decoded for the first tensor, which may name their dtype."""

    def __init__(
        self, raw: Any, dtype: str, order: Any, open: Callable[[Array], FlatStorage]
    ) -> None:
        self.raw, self.dtype, self.order, self.open = raw, dtype, order, open
        self.decoded: FlatStorage | None = None

    def flat(self) -> FlatStorage:
        if self.decoded is None:
            _itemsize(self.dtype)
            self.raw, self.decoded = None, self.open(decoded(self.raw, self.dtype, self.order))
        return self.decoded


class _Zip:
    def __init__(self, content: bytes) -> None:
        self.archive = zipfile.ZipFile(io.BytesIO(content))
        names = self.archive.namelist()
        self.folder = names[0].partition("/")[0]
        if f"{self.folder}/constants.pkl" in names:
            raise Refusal("is a TorchScript archive; save the model's state_dict() instead")
        if f"{self.folder}/data.pkl" not in names:
            raise Refusal("is a zip archive, but not one that torch.save wrote")
        self.pickled = self.archive.read(f"{self.folder}/data.pkl")
        order = f"{self.folder}/byteorder"
        self.order = ">" if order in names and self.archive.read(order) == b"big" else "<"

    def elements(self, key: str, size: int) -> bytes:
        entry = self.archive.getinfo(f"{self.folder}/data/{key}")
        if entry.file_size != size:
            raise ValueError(f"storage {key} has {entry.file_size:,} bytes, not {size:,}")
        return self.archive.read(entry)


class _Legacy:
    """Five pickles (a magic number, a version, a machine, the object, keys), then the storages."""

    order = "<"

    def __init__(self, content: bytes) -> None:
        stream = io.BytesIO(content)
        dtypes: dict[str, str] = {}

        def note(reference: Any) -> Any:
            if reference[0] == "storage":
                dtypes[reference[2]] = reference[1]
            return reference[1]

        def skim() -> Any:
            return Skimmer(stream, note, False, "latin1").load()

        if Unpickler(stream, note, False).load() != LEGACY_MAGIC:
            raise Refusal("is a pickle, but not one that torch.save wrote; use pickle.load")
        skim(), skim()
        start = stream.tell()
        skim()
        self.pickled = content[start : stream.tell()]
        self.storages = {}
        for key in skim():
            (count,) = struct.unpack("<Q", stream.read(8))
            start = stream.tell()
            if (end := start + count * _itemsize(dtypes[key])) > len(content):
                raise ValueError(f"storage {key} would end at byte {end:,} of {len(content):,}")
            self.storages[key] = memoryview(content)[start:end]
            stream.seek(end)

    def elements(self, key: str, size: int) -> memoryview:
        if len(raw := self.storages[key]) != size:
            raise ValueError(f"storage {key} has {len(raw):,} bytes, not {size:,}")
        return raw

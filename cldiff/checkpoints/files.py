"""Writing a checkpoint so that a crash loses nothing, and reading one that may be bad."""

from __future__ import annotations

import errno
import io
import json
import os
import shutil
import uuid
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import safetensors
import safetensors.numpy

from cldiff.checkpoints import outline
from cldiff.checkpoints.placing import MapLocation, placer
from cldiff.checkpoints.widening import decoded, widened
from cldiff.execution import pending
from cldiff.graph.host import Array
from cldiff.ops.options import hosted
from cldiff.ops.tensor import Tensor
from cldiff.tensors.core import unwrap, wrap

File = str | os.PathLike[str] | IO[bytes]

_METADATA_KEY = "cldiff"
_LENGTH_BYTES = 8
# Some releases of safetensors write a longer header, and none reads it.
_LONGEST_HEADER = 100_000_000
_ENTRY_BYTES = 80  # The most that the header says of an array, beside its name and shape.
_STORED = {"BOOL": "bool", "BF16": "bfloat16", "F16": "float16", "F32": "float32", "F64": "float64"}
_STORED |= {f"{x[0].upper()}{n}": f"{x}{n}" for x in ("int", "uint") for n in (8, 16, 32, 64)}
_TAR_MARK = slice(257, 262)
_PICKLE_STARTS = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")

default_format: Literal["safetensors", "torch"] = "safetensors"
# Programs that were written before tensors had narrow types count on this.
widens_by_default = True


def save(
    obj: Any,
    f: File,
    *,
    format: Literal["safetensors", "torch"] | None = None,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Write tensors and plain values, nested in dicts, lists and tuples, to a path or a file.

    The format is safetensors, except under `python -m cldiff run`. `"torch"` writes what
    `torch.load` reads, and takes whatever can be pickled. The last two arguments are only hints.
    A file that is already at the path stays whole until the new one is complete.
    """
    format = default_format if format is None else format
    if format == "torch":
        from cldiff.checkpoints import torch_writing

        content = torch_writing.archived(obj)
    elif format == "safetensors":
        content = _as_safetensors(obj)
    else:
        raise ValueError(f"save: the format must be 'safetensors' or 'torch', not {format!r}")
    if isinstance(f, (str, os.PathLike)):
        replace(Path(os.path.realpath(f)), content)
    else:
        _write(f, content)


def load(
    f: File,
    map_location: MapLocation = None,
    *,
    weights_only: bool | None = True,
    mmap: bool | None = False,
    encoding: str = "utf-8",
    widen: bool | None = None,
) -> Any:
    """Return what `save` or `torch.save` wrote, or the tensors of any safetensors file by name.

    The tensors name no device unless `map_location` does. No code from a file is run unless
    `weights_only` is False. `encoding` is for Python 2's strings, and `mmap` is only a hint.

    `widen` says whether float16 and bfloat16 become float32, and int8 and int16 become int32. By
    default they do only in another library's safetensors file, outside `python -m cldiff run`.
    """
    place = placer(map_location)
    if isinstance(f, (str, os.PathLike)):
        name, content = os.fspath(f), Path(f).read_bytes()
    else:
        name, content = getattr(f, "name", "the file"), f.read()
    if content.startswith(_PICKLE_STARTS) and not _starts_as_safetensors(content):
        from cldiff.checkpoints import torch_reading

        trusting = weights_only is False
        return torch_reading.read(name, content, place, trusting, encoding, bool(widen))
    arrays, metadata = parse(name, content)

    def to_tensor(key: str, version: int = outline.FIRST_VERSION) -> Tensor:
        array = arrays[key]
        if array.dtype == np.uint64:
            raise RuntimeError(f"load: {name} holds {key!r} as uint64, which no tensor can hold")
        by_default = widens_by_default and version == outline.FIRST_VERSION
        array = widened(array, narrow_too=by_default if widen is None else widen)
        return wrap(hosted(array, place(array, "cpu")))

    if _METADATA_KEY not in metadata:
        return {key: to_tensor(key) for key in sorted(arrays)}
    try:
        description = json.loads(metadata[_METADATA_KEY])
        if (version := description["version"]) not in range(1, outline.VERSION + 1):
            raise RuntimeError(
                f"load: {name} has format version {version}, but this cldiff "
                f"reads up to version {outline.VERSION}; upgrade cldiff"
            )
        return outline.rebuild(description["outline"], arrays, lambda key: to_tensor(key, version))
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise RuntimeError(f"load: {name} has a damaged outline ({error!r})") from None


def _as_safetensors(obj: Any) -> bytes:
    parts = outline.Parts()
    flat = outline.flatten(obj, parts)
    description = {"version": parts.version, "outline": flat}
    pending.submit()
    arrays = {name: _array_of(leaf) for name, leaf in parts.leaves.items()}
    # PyTorch's users have tools that insist on the entry "format".
    metadata = {"format": "pt", _METADATA_KEY: json.dumps(description)}
    _check_header(arrays, metadata)
    return safetensors.numpy.save(arrays, metadata)


def _array_of(leaf: Tensor | Array) -> Array:
    return pending.read(unwrap(leaf)) if isinstance(leaf, Tensor) else np.array(leaf, order="C")


def _check_header(arrays: dict[str, Array], metadata: dict[str, str]) -> None:
    shapes = {name: array.shape for name, array in arrays.items()}
    length = len(json.dumps([metadata, shapes])) + _ENTRY_BYTES * (1 + len(arrays))
    if length > _LONGEST_HEADER:
        raise ValueError(
            f"save: the names and plain values take {length:,} bytes, but a file can hold only "
            f"{_LONGEST_HEADER:,}; keep long lists, strings and bytes as arrays or tensors"
        )


def _write(file: IO[bytes], content: bytes) -> None:
    """Write everything or raise: a raw file may take only a part, and a buffer hides a failure."""
    if isinstance(file, io.RawIOBase):
        rest = memoryview(content)
        while rest:
            if not (taken := file.write(rest)):
                raise OSError(
                    errno.EIO, f"save: the file did not take the last {len(rest):,} bytes"
                )
            rest = rest[taken:]
    else:
        file.write(content)
    if hasattr(file, "flush"):
        file.flush()


def replace(path: Path, content: bytes) -> None:
    """Write a file whole, or leave the old one."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"save: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        path.write_bytes(content)  # A pipe or a device must not be replaced by a file.
        return
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                shutil.copymode(path, partial)
            _write(file, content)
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def parse(name: str, content: bytes) -> tuple[dict[str, Array], dict[str, str]]:
    """Return the arrays and the metadata in a safetensors file's content."""
    try:
        entries = safetensors.deserialize(content)
    except safetensors.SafetensorError as error:
        raise RuntimeError(f"load: {name} {_diagnosis(content, error)}") from None
    # The library gives the metadata only of a file that has a path.
    length = int.from_bytes(content[:_LENGTH_BYTES], "little")
    header = json.loads(content[_LENGTH_BYTES : _LENGTH_BYTES + length])
    arrays = {key: _decode(name, key, entry) for key, entry in entries}
    return arrays, header.get("__metadata__") or {}


def _decode(name: str, key: str, entry: dict[str, Any]) -> Array:
    if entry["dtype"] not in _STORED:
        raise RuntimeError(
            f"load: {name} holds {key!r} as {entry['dtype']}, which no tensor can hold"
        )
    return decoded(entry["data"], _STORED[entry["dtype"]]).reshape(entry["shape"])


def _starts_as_safetensors(content: bytes) -> bool:
    return len(content) <= _LENGTH_BYTES or content[_LENGTH_BYTES] == ord("{")


def _diagnosis(content: bytes, error: Exception) -> str:
    if _starts_as_safetensors(content):
        return f"is truncated or damaged: it has {len(content):,} bytes ({error})"
    if content[_TAR_MARK].startswith(b"ustar"):
        return "is a tar archive; unpack it, or if PyTorch 0.1 wrote it, save it again in PyTorch"
    if content.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the weights; run `git lfs pull`"
    return f"is not a safetensors file, nor one of PyTorch's ({error})"

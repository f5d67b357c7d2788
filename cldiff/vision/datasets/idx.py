"""IDX, the format of MNIST's files."""

from __future__ import annotations

import gzip
import hashlib
import math
import struct
import zlib
from pathlib import Path

import numpy as np

from cldiff.graph.host import Array


class DataError(RuntimeError):
    """A data set cannot be loaded. The message is one line: the file, then the cause."""


def find_copies(folder: Path, name: str) -> list[Path]:
    """List the files that hold `name`, under any of the spellings that unzipping tools leave."""
    stems = (name, name.replace("-idx", ".idx"))
    spellings = [stem + suffix for suffix in ("", ".gz") for stem in stems]
    places = (folder, folder / name)
    paths = (place / spelling for place in places for spelling in spellings)
    return [path for path in paths if path.is_file()]


def unzipped(path: Path) -> bytes:
    """Read a file, undoing gzip by its content: browsers often unzip one and keep its name."""
    try:
        content = path.read_bytes()
        return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except EOFError as error:
        raise DataError(f"{path}: truncated: the gzip stream ends early") from error
    except (OSError, zlib.error) as error:
        raise DataError(f"{path}: unreadable: {error}") from error


def has_checksum(accepted: set[str], path: Path) -> bool:
    """Whether a file has one of these MD5 sums, as it is or unzipped."""
    try:
        forms = (read(path) for read in (Path.read_bytes, unzipped))
        return any(hashlib.md5(x, usedforsecurity=False).hexdigest() in accepted for x in forms)
    except DataError:
        return False


def read_idx(path: Path, rank: int) -> Array:
    """Read a file of bytes that has `rank` dimensions."""
    content, header = unzipped(path), struct.Struct(f">4s{rank}I")
    if len(content) < header.size:
        raise DataError(f"{path}: truncated: {len(content)} bytes cannot hold an IDX header")
    magic, *shape = header.unpack_from(content)
    if magic != bytes([0, 0, 8, rank]):
        raise DataError(f"{path}: not an idx{rank}-ubyte file: it starts with 0x{magic.hex()}")
    found, promised = len(content) - header.size, math.prod(shape)
    if found != promised:
        fault = "truncated" if found < promised else "too long"
        raise DataError(f"{path}: {fault}: {found:,} bytes of data, its header says {promised:,}")
    return np.frombuffer(content, np.uint8, offset=header.size).reshape(shape)

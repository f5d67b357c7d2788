"""Editing the programs that pip's PoCL saves."""

from __future__ import annotations

import struct
from typing import Any

from cldiff.runtime.pocl_cpu import RELEASE

# The header names its device here, by a hash of the end of the device's version.
_OWNER = slice(8, 16)
_FNV_BASIS, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3
# Files follow the header, each as a path and a content, and both of these after their length.
_HEADER_BYTES = 73
_LENGTH = struct.Struct("<I")


def without_bitcode(device: Any, binary: bytes) -> bytes:
    """Leave only the machine code. Loading would write and parse the rest, and never use it."""
    opening = binary[:_HEADER_BYTES] + _counted(b"/program.bc")
    if RELEASE not in device.platform.version or not binary.startswith(opening):
        return binary
    (length,) = _LENGTH.unpack_from(binary, len(opening))
    rest = binary[len(opening) + _LENGTH.size + length :]
    # Some file must come first, and one that exists is not written.
    return binary[:_HEADER_BYTES] + _counted(b"/") + _counted(b" ") + rest


def readdressed(device: Any, binary: bytes) -> bytes:
    """Return a binary for another device that runs the same machine code."""
    digest = _FNV_BASIS
    for byte in device.version.partition("HSTR: ")[2].encode():
        digest = (digest * _FNV_PRIME) % (1 << 64) ^ byte
    return binary[: _OWNER.start] + digest.to_bytes(8, "little") + binary[_OWNER.stop :]


def _counted(content: bytes) -> bytes:
    return _LENGTH.pack(len(content)) + content

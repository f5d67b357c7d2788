"""Built programs on disk. Any failure here costs a rebuild and nothing else."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from pathlib import Path

import platformdirs

LIMIT_BYTES = 512 << 20
_WRITES_BETWEEN_PRUNES = 200
_DIGEST_SIZE = hashlib.sha256().digest_size

_writes = 0


def directory() -> Path:
    """Return the cache's folder, which `CLDIFF_CACHE_DIR` overrides."""
    root = os.environ.get("CLDIFF_CACHE_DIR") or platformdirs.user_cache_dir("cldiff")
    return Path(root) / "programs"


def load(key: str) -> bytes | None:
    """Return what was stored under `key`, unless it is missing or damaged."""
    path = _path(key)
    try:
        content = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    # Drivers crash on a damaged binary, so they never see one.
    digest, binary = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
    return binary if _digest(key, binary) == digest else None


def store(key: str, binary: bytes) -> None:
    """Store `binary` by rename, so that other processes see all of it or none."""
    global _writes
    with contextlib.suppress(OSError):
        directory().mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=directory(), delete=False) as file:
            file.write(_digest(key, binary) + binary)
        os.replace(file.name, _path(key))
        if _writes % _WRITES_BETWEEN_PRUNES == 0:
            _prune()
        _writes += 1


def _digest(key: str, binary: bytes) -> bytes:
    return hashlib.sha256(key.encode() + binary).digest()


def _path(key: str) -> Path:
    return directory() / hashlib.sha256(key.encode()).hexdigest()


def _prune() -> None:
    """Delete the least recently used files beyond the limit."""
    files = [(entry.stat(), entry.path) for entry in os.scandir(directory())]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if total > LIMIT_BYTES:
            os.unlink(path)

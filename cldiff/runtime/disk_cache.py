"""Built programs on disk. Any failure here costs a rebuild and nothing else."""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
import time
from pathlib import Path

import platformdirs

LIMIT_BYTES = 512 << 20
_WRITES_BETWEEN_PRUNES = 200
_PARTIAL = ".partial"
_SECONDS_TO_WRITE = 60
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
        with tempfile.NamedTemporaryFile(dir=directory(), suffix=_PARTIAL, delete=False) as file:
            file.write(_digest(key, binary) + binary)
        os.replace(file.name, _path(key))
        if _writes % _WRITES_BETWEEN_PRUNES == 0:
            _prune()
        _writes += 1


def check_writable() -> None:
    """Raise the error that `store` would pass over."""
    directory().mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=directory()).close()


def _digest(key: str, binary: bytes) -> bytes:
    return hashlib.sha256(key.encode() + binary).digest()


def _path(key: str) -> Path:
    return directory() / hashlib.sha256(key.encode()).hexdigest()


def _prune() -> None:
    """Delete the least recently used files beyond the limit, and what killed writers left."""
    files, total = [], 0
    with os.scandir(directory()) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):  # Another process has renamed it.
                files.append((entry.stat(), entry.path))
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        is_abandoned = path.endswith(_PARTIAL) and time.time() - status.st_mtime > _SECONDS_TO_WRITE
        if total > LIMIT_BYTES or is_abandoned:
            Path(path).unlink(missing_ok=True)

"""A working folder for PoCL that lasts as long as the process.

PoCL's own cache grows without bound, hides the device when it is read-only, and ends the process
when a file in it is damaged. The programs in `disk_cache` make it unnecessary.
"""

from __future__ import annotations

import contextlib
import os
import platform
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from cldiff.runtime import disk_cache

_VARIABLE = "POCL_CACHE_DIR"
_SECONDS_TO_TAKE_THE_LOCK = 60

# By process, since a forked child must leave its parent's alone.
_folders: dict[int, str] = {}


@contextlib.contextmanager
def offered() -> Iterator[None]:
    """Name the folder while the drivers start, unless the user has named one."""
    if _VARIABLE in os.environ or (folder := _folder()) is None:
        yield
        return
    os.environ[_VARIABLE] = folder
    try:
        yield
    finally:
        del os.environ[_VARIABLE]


def _folder() -> str | None:
    # The cache folder comes second, because users delete it while PoCL still needs its files.
    parents = (tempfile.gettempdir, lambda: disk_cache.directory().with_name("pocl"))
    for parent in parents:
        if os.getpid() not in _folders:
            with contextlib.suppress(OSError):
                _create_in(Path(parent()))
    return _folders.get(os.getpid())


def _create_in(parent: Path) -> None:
    """Make a folder and lock it for life. Remove the unlocked ones, left by killed processes."""
    if sys.platform == "win32":
        return
    import fcntl

    prefix = f"cldiff-{platform.node()}-"
    parent.mkdir(parents=True, exist_ok=True)
    if os.statvfs(parent).f_flag & getattr(os, "ST_NOEXEC", 0):
        return  # PoCL could not load its kernels from there.
    folder = _folders[os.getpid()] = tempfile.mkdtemp(prefix=prefix, dir=parent)
    fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    for other in parent.glob(f"{prefix}{'?' * (len(Path(folder).name) - len(prefix))}"):
        with contextlib.suppress(OSError):
            descriptor = os.open(other, os.O_RDONLY)
            try:
                if time.time() - os.fstat(descriptor).st_mtime > _SECONDS_TO_TAKE_THE_LOCK:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(other)
            finally:
                os.close(descriptor)


def restore() -> None:
    """Make the folder again if it was deleted, since PoCL does not."""
    if folder := _folders.get(os.getpid()):
        with contextlib.suppress(OSError):
            os.makedirs(folder, mode=0o700, exist_ok=True)


def remove() -> None:
    """Delete the folder, once PoCL has no more work."""
    if folder := _folders.pop(os.getpid(), None):
        shutil.rmtree(folder, ignore_errors=True)


def current() -> str:
    """Return a folder that is deleted when this process has ended."""
    if (folder := _folder()) is None:
        raise FileNotFoundError("there is no working folder")
    return folder

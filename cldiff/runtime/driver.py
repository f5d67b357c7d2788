"""Access to pyopencl, with its failures turned into `cldiff.errors`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyopencl

from cldiff import errors

# Typed as Any because pyopencl's annotations change from release to release.
cl: Any = pyopencl
DriverError: type[Exception] = pyopencl.Error

_loaded = False
_forked = False


class ForkedProcessError(RuntimeError):
    """A child of a process that had started a driver needed one."""

    was_raised = False


def translate(error: Exception) -> errors.OpenCLError:
    """Return the cldiff exception for one of pyopencl's."""
    return errors.from_error_code(getattr(error, "code", 0), str(error))


@contextmanager
def translating() -> Iterator[None]:
    """Raise pyopencl's failures within a block as cldiff's."""
    try:
        yield
    except DriverError as error:
        raise translate(error) from None


def platforms() -> list[Any]:
    """Load the installed drivers, and return their platforms."""
    global _loaded
    check_process()
    _loaded = True
    # Otherwise PoCL compiles each kernel twice: for its binary, and again at its first launch.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    # Its cache has an entry for every kernel, has no bound, and raises when it is read-only.
    if "PYOPENCL_NO_CACHE" not in os.environ:
        cl._PYOPENCL_NO_CACHE = True
    try:
        return list(cl.get_platforms())
    except DriverError:
        return []


def check_process() -> None:
    """Raise in a forked child, which lacks the driver's threads and would wait for ever."""
    if _forked:
        ForkedProcessError.was_raised = True
        raise ForkedProcessError(
            "OpenCL cannot be used in a forked process once its parent has used it; "
            "start processes with multiprocessing's 'spawn' method"
        )


def _note_fork() -> None:
    global _forked
    _forked = _loaded


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)

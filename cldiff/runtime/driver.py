"""Access to pyopencl, with its failures turned into `cldiff.errors`."""

from __future__ import annotations

import os
from typing import Any

import pyopencl

from cldiff import errors

# Typed as Any because pyopencl's annotations change from release to release.
cl: Any = pyopencl
DriverError: type[Exception] = pyopencl.Error


def translate(error: Exception) -> errors.OpenCLError:
    """Return the cldiff exception for one of pyopencl's."""
    return errors.from_error_code(getattr(error, "code", 0), str(error))


def platforms() -> list[Any]:
    """Load the installed drivers, and return their platforms."""
    # Otherwise PoCL compiles each kernel twice: for its binary, and again at its first launch.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    try:
        return list(cl.get_platforms())
    except DriverError:
        return []

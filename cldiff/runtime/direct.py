"""Enqueueing a kernel without an event, which pyopencl always asks for.

On NVIDIA's driver the event is a quarter of a launch's cost, and launches are a small model's time.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from cldiff.runtime.driver import cl


def _find_entry() -> Callable[..., int] | None:
    """Return clEnqueueNDRangeKernel from the very loader that pyopencl is linked with."""
    try:
        return ctypes.CDLL(cl._cl.__file__).clEnqueueNDRangeKernel
    except (OSError, AttributeError):
        return None  # Windows does not search a library's dependencies.


enqueue = _find_entry()


def launch_arguments(kernel: Any, items: int, group_size: int, offset: int) -> tuple[Any, ...]:
    """Return what `enqueue` takes after the queue, for a launch in one dimension."""
    start, *sizes = (ctypes.byref(ctypes.c_size_t(size)) for size in (offset, items, group_size))
    return (pointer(kernel), 1, start if offset else None, *sizes, 0, None, None)


def pointer(handle: Any) -> Any:
    """Return a pyopencl object as `enqueue` takes it."""
    return ctypes.c_void_p.from_param(handle.int_ptr)

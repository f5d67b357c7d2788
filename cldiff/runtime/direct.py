"""Enqueueing kernels and copies without an event, which pyopencl always asks for.

On NVIDIA's driver the event is a quarter of a launch's cost, and launches are a small model's time.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from cldiff.runtime.driver import cl


def _entry(name: str) -> Callable[..., int] | None:
    """Return a function from the very loader that pyopencl is linked with."""
    try:
        return getattr(ctypes.CDLL(cl._cl.__file__), name)
    except (OSError, AttributeError):
        return None  # Windows does not search a library's dependencies.


def _transfer(name: str) -> Callable[[Any, Any, Any, bool], bool]:
    """Return a function that copies between a buffer and a row-major array, and says if it did."""
    entry: Any = _entry(name)
    if entry is None:
        return lambda *arguments: False
    address, size, count = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_uint
    entry.argtypes = (address, address, count, size, size, address, count, address, address)

    def transfer(queue: Any, memory: Any, array: Any, wait: bool) -> bool:
        start = array.ctypes.data
        return not entry(queue.int_ptr, memory.int_ptr, wait, 0, array.nbytes, start, 0, None, None)

    return transfer


enqueue = _entry("clEnqueueNDRangeKernel")
read, write = _transfer("clEnqueueReadBuffer"), _transfer("clEnqueueWriteBuffer")


def launch_arguments(kernel: Any, items: int, group_size: int, offset: int) -> tuple[Any, ...]:
    """Return what `enqueue` takes after the queue, for a launch in one dimension."""
    start = _size(offset) if offset else None
    return (pointer(kernel), 1, start, _size(items), _size(group_size), 0, None, None)


@functools.lru_cache(maxsize=1024)
def _size(number: int) -> Any:
    return ctypes.byref(ctypes.c_size_t(number))


def pointer(handle: Any) -> Any:
    """Return a pyopencl object as `enqueue` takes it."""
    return ctypes.c_void_p.from_param(handle.int_ptr)

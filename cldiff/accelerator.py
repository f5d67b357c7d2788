"""PyTorch's questions about accelerators, which here are the GPUs."""

from __future__ import annotations

from cldiff import cuda
from cldiff.cuda import (
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    memory_allocated,
    reset_peak_memory_stats,
    synchronize,
)
from cldiff.runtime.devices import Device, find_device

__all__ = [
    "current_accelerator",
    "current_device_index",
    "device_count",
    "empty_cache",
    "is_available",
    "max_memory_allocated",
    "memory_allocated",
    "reset_peak_memory_stats",
    "set_device_index",
    "synchronize",
]

current_device_index = cuda.current_device
set_device_index = cuda.set_device


def current_accelerator(check_available: bool = False) -> Device | None:
    """Return the GPU in use, or None if there is none."""
    return find_device("gpu") if is_available() else None

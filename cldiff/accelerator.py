"""PyTorch's questions about accelerators, which here are the GPUs."""

from __future__ import annotations

from cldiff import cuda
from cldiff.cuda import device_count as device_count
from cldiff.cuda import empty_cache as empty_cache
from cldiff.cuda import is_available as is_available
from cldiff.cuda import max_memory_allocated as max_memory_allocated
from cldiff.cuda import memory_allocated as memory_allocated
from cldiff.cuda import reset_peak_memory_stats as reset_peak_memory_stats
from cldiff.cuda import synchronize as synchronize
from cldiff.runtime.devices import Device

current_device_index = cuda.current_device
set_device_index = cuda.set_device


def current_accelerator(check_available: bool = False) -> Device | None:
    """Return the GPU in use, or None if there is none."""
    return Device("gpu") if is_available() else None

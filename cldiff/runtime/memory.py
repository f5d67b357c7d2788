"""How much device memory tensors use. Lazy results and data still on the host use none."""

from __future__ import annotations

from cldiff.runtime.buffers import Pool
from cldiff.runtime.devices import Device, get_default_device
from cldiff.runtime.exclusion import lock
from cldiff.runtime.queue import open_queues


def memory_allocated(device: Device | str | int | None = None) -> int:
    """Return the bytes of a device's buffers that are in use."""
    return _pool(device).in_use


def max_memory_allocated(device: Device | str | int | None = None) -> int:
    """Return the highest that `memory_allocated` has been since the last reset."""
    return _pool(device).peak


def reset_peak_memory_stats(device: Device | str | int | None = None) -> None:
    """Start `max_memory_allocated` again from what is in use now."""
    with lock:
        pool = _pool(device)
        pool.peak = pool.in_use


def empty_cache() -> None:
    """Return every device's idle buffers to its driver."""
    with lock:
        for queue in open_queues:
            if queue.side:
                queue.side.release_spares()
            queue.pool.trim()


def _pool(device: Device | str | int | None) -> Pool:
    return (get_default_device() if device is None else Device(device)).queue.pool

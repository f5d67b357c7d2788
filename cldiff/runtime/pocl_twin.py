"""A second device of the PoCL that pip installs, which runs each command in the calling thread.

It shares its memory and its machine code with the ordinary device, whose threads take longer to
wake than a small model takes to run.
"""

from __future__ import annotations

import ctypes
import os
import struct
from typing import Any

import numpy as np

from cldiff.runtime import pocl_cpu
from cldiff.runtime.driver import cl, translating

_VARIABLE = "POCL_DEVICES"
_HEAD_BYTES = 128

_twins: dict[Any, Any] = {}


def devices_of(platform: Any) -> list[Any]:
    """Return a platform's devices. Start a twin too, unless other code has started the driver."""
    if pocl_cpu.RELEASE not in platform.version or _VARIABLE in os.environ:
        return list(platform.get_devices())
    os.environ[_VARIABLE] = "basic pthread"
    try:
        devices = platform.get_devices()
    finally:
        del os.environ[_VARIABLE]
    if [x.name.partition("-")[0] for x in devices] != ["basic", "pthread"]:
        return list(devices)
    twin, device = devices
    pocl_cpu.correct_name(twin)
    _unlist(twin)
    _twins[device] = twin
    return [device]


def _unlist(twin: Any) -> None:
    """Give it no type, or other code would take it for the platform's first and best device."""
    fields = struct.pack("QII", twin.type, twin.vendor_id, twin.max_compute_units)
    if (offset := ctypes.string_at(twin.int_ptr, _HEAD_BYTES).find(fields)) >= 0:
        ctypes.c_uint64.from_address(twin.int_ptr + offset).value = 0


def twin_of(device: Any) -> Any:
    """Return a device's twin, or None."""
    return _twins.get(device)


def memory_of(queue: Any, buffer: Any) -> np.ndarray[Any, Any]:
    """Return a buffer's bytes, without keeping it alive. This driver maps them where they lie."""
    with translating():
        both_ways = cl.map_flags.READ | cl.map_flags.WRITE
        mapped, _ = cl.enqueue_map_buffer(queue, buffer, both_ways, 0, buffer.size, np.uint8)
        address = mapped.ctypes.data
        mapped.base.release(queue).wait()
    return np.frombuffer((ctypes.c_char * buffer.size).from_address(address), np.uint8)


def with_twin(device: Any) -> list[Any]:
    """Return the devices that a context for this one holds."""
    return [device, _twins[device]] if device in _twins else [device]

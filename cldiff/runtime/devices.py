"""Devices, their names and the default one."""

from __future__ import annotations

import os
import re
import threading
import warnings
from typing import Any

from cldiff import errors
from cldiff.runtime import discovery
from cldiff.runtime.queue import Queue

_lock = threading.RLock()
_devices: list[Device] = []
_default: Device | None = None


class Device:
    """An OpenCL device, named as `"gpu"`, `"gpu:1"` or `"cpu"`; `"cuda"` means `"gpu"`.

    There is one instance for each device. Without a CPU driver, `"cpu"` names the best GPU.
    """

    handle: Any
    device_type: str
    index: int
    name: str
    platform: str
    driver_version: str
    max_compute_units: int
    max_work_group_size: int
    max_work_item_dimensions: int
    max_work_item_sizes: tuple[int, ...]
    memory: int
    supports_float64: bool
    _queue: Queue | None

    def __new__(cls, type: Device | str | int, index: int | None = None) -> Device:
        """Look up the device with this name."""
        if isinstance(type, Device):
            return type
        name = f"gpu:{type}" if isinstance(type, int) else type
        name = name if index is None else f"{name}:{index}"
        match = re.fullmatch(r"(cpu|gpu|cuda)(?::(\d+))?", str(name))
        if match is None:
            raise ValueError(f"unknown device {name!r}; use 'cpu', 'gpu' or 'gpu:N'")
        kind = "cpu" if match[1] == "cpu" else "gpu"
        matching = [device for device in devices() if device.device_type == kind]
        if match[2] is None and _default in matching:
            return _default
        if not matching and kind == "cpu":
            return _default or devices()[0]
        if int(match[2] or 0) >= len(matching):
            known = ", ".join(f"{device} ({device.name})" for device in devices())
            raise errors.DeviceNotFound(f"there is no device {name!r}; the devices are {known}")
        return matching[int(match[2] or 0)]

    @classmethod
    def _describe(cls, handle: Any, earlier: list[Device]) -> Device:
        device = object.__new__(cls)
        device.handle = handle
        device.device_type = "gpu" if discovery.is_gpu(handle) else "cpu"
        device.index = sum(other.device_type == device.device_type for other in earlier)
        device.name = handle.name.strip()
        device.platform = handle.platform.name.strip()
        device.driver_version = handle.driver_version
        device.max_compute_units = handle.max_compute_units
        device.max_work_group_size = handle.max_work_group_size
        device.max_work_item_dimensions = handle.max_work_item_dimensions
        device.max_work_item_sizes = tuple(handle.max_work_item_sizes)
        device.memory = handle.global_mem_size
        device.supports_float64 = "cl_khr_fp64" in handle.extensions
        device._queue = None
        return device

    @property
    def type(self) -> str:
        """PyTorch's word for the kind of device: `"cuda"` for any GPU, else `"cpu"`."""
        return "cuda" if self.device_type == "gpu" else "cpu"

    @property
    def queue(self) -> Queue:
        """The device's command queue, opened at first use."""
        if self._queue is None:
            with _lock:
                self._queue = self._queue or Queue(self.handle)
        return self._queue

    def __str__(self) -> str:
        if self.device_type == "cpu" and self.index == 0:
            return "cpu"
        return f"{self.device_type}:{self.index}"

    def __repr__(self) -> str:
        return f"device('{self}')"

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (self.device_type, self.index)


def devices() -> list[Device]:
    """Return every usable device, best first."""
    with _lock:
        if not _devices:
            for handle in discovery.working_handles():
                _devices.append(Device._describe(handle, _devices))
        return list(_devices)


def open_queues() -> list[Queue]:
    """Return the queues of the devices that have been used."""
    return [device._queue for device in _devices if device._queue is not None]


def get_default_device() -> Device:
    """Return the device of tensors that name none: `CLDIFF_DEVICE`, else the best that works."""
    global _default
    if _default is None:
        with _lock:
            name = os.environ.get("CLDIFF_DEVICE")
            _default = Device(name) if name else _best_working_device()
    return _default


def set_default_device(device: Device | str | int | None) -> None:
    """Choose where tensors that name no device compute; `None` restores the automatic choice."""
    global _default
    _default = None if device is None else Device(device)


def _best_working_device() -> Device:
    *candidates, last = devices()
    for device in candidates:
        try:
            device.queue.programs.probe()
        except errors.OpenCLError as error:
            warnings.warn(f"skipping {device.name}, which does not work: {error}", stacklevel=2)
        else:
            return device
    return last

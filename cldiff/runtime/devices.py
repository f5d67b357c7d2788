"""Devices, their names and the default one."""

from __future__ import annotations

import os
import re
import threading
import warnings
from typing import Any

from cldiff import errors
from cldiff.runtime import discovery
from cldiff.runtime.building import rounds_correctly
from cldiff.runtime.driver import check_process, cl
from cldiff.runtime.queue import Queue

_lock = threading.RLock()
_devices: list[Device] = []
_default: Device | None = None
_absent: dict[tuple[str, int], Device] = {}


class Device:
    """An OpenCL device, named as `"gpu"`, `"gpu:1"` or `"cpu"`; `"cuda"` means `"gpu"`.

    There is one instance for each device. Without a CPU driver, `"cpu"` names the best GPU.
    A device that the machine lacks can be named, and raises when it is used.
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
    # Whether float32 follows IEEE 754 where OpenCL leaves it open.
    keeps_subnormals: bool
    rounds_quotients: bool
    _queue: Queue | None

    def __new__(cls, type: Device | str | int, index: int | None = None) -> Device:
        """Look up the device with this name."""
        if isinstance(type, Device):
            return type
        if _default is not None and index is None and type in (_default.device_type, _default.type):
            return _default
        name = f"gpu:{type}" if isinstance(type, int) else type
        name = name if index is None else f"{name}:{index}"
        match = re.fullmatch(r"(cpu|gpu|cuda|mps|xpu|meta)(?::(\d+))?", str(name))
        if match is None:
            raise ValueError(f"unknown device {name!r}; use 'cpu', 'gpu' or 'gpu:N'")
        kind, number = match[1].replace("cuda", "gpu"), int(match[2] or 0)
        try:
            present = devices()
        except (errors.DeviceNotFound, errors.PlatformNotFoundKhr):
            present = []
        matching = [device for device in present if device.device_type == kind]
        if match[2] is None and _default in matching:
            return _default
        if present and not matching and kind == "cpu":
            return _default or present[0]
        if number < len(matching):
            return matching[number]
        return _absent.setdefault((kind, number), _AbsentDevice._named(kind, number))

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
        device.keeps_subnormals = bool(handle.single_fp_config & cl.device_fp_config.DENORM)
        device.rounds_quotients = rounds_correctly(handle)
        device._queue = None
        return device

    @property
    def type(self) -> str:
        """PyTorch's word for the kind of device: `"cuda"` for any GPU, else `"cpu"`."""
        return "cuda" if self.device_type == "gpu" else self.device_type

    @property
    def queue(self) -> Queue:
        """The device's command queue, opened at first use."""
        check_process()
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


class _AbsentDevice(Device):
    """Only a name: asking for anything that a driver would report raises."""

    @classmethod
    def _named(cls, kind: str, index: int) -> Device:
        device = object.__new__(cls)
        device.device_type, device.index, device._queue = kind, index, None
        return device

    def __getattr__(self, name: str) -> Any:
        if name in Device.__annotations__:
            find_device(self)
        raise AttributeError(f"'device' object has no attribute {name!r}")


def is_meta(name: object) -> bool:
    """Whether a name is PyTorch's for no device at all."""
    return name == "meta" or (isinstance(name, _AbsentDevice) and name.device_type == "meta")


def find_device(name: Device | str | int) -> Device:
    """Return the device with this name, for use; raise if the machine lacks it."""
    device = Device(name)
    if isinstance(device, _AbsentDevice):
        known = ", ".join(f"{device} ({device.name})" for device in devices())
        raise errors.DeviceNotFound(f"there is no device {str(name)!r}; the devices are {known}")
    return device


def devices() -> list[Device]:
    """Return every usable device, best first."""
    with _lock:
        if not _devices:
            for handle in discovery.working_handles():
                _devices.append(Device._describe(handle, _devices))
        return list(_devices)


def get_default_device() -> Device:
    """Return the device of tensors that name none: `CLDIFF_DEVICE`, else the best that works."""
    global _default
    if _default is None:
        with _lock:
            name = os.environ.get("CLDIFF_DEVICE")
            _default = find_device(name) if name else _best_working_device()
    return _default


def chosen_device() -> Device | None:
    """Return the default device if it is known without starting a driver."""
    return _default


def set_default_device(device: Device | str | int | None) -> None:
    """Choose where tensors that name no device compute; `None` restores the automatic choice."""
    global _default
    _default = None if device is None else find_device(device)


def _best_working_device() -> Device:
    """Pass over a card that is full, or that another process holds."""
    *candidates, last = devices()
    for device in candidates:
        try:
            device.queue.finish()
        except errors.OpenCLError as error:
            warnings.warn(f"skipping {device.name}, which does not work: {error}", stacklevel=2)
        else:
            return device
    return last

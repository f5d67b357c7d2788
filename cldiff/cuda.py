"""PyTorch's questions about GPUs, answered for every GPU that OpenCL offers."""

from __future__ import annotations

from typing import NamedTuple

from cldiff import errors
from cldiff.execution import pending
from cldiff.ops.making import generators
from cldiff.ops.options import DeviceLike
from cldiff.runtime.devices import (
    Device,
    devices,
    find_device,
    get_default_device,
    set_default_device,
)
from cldiff.runtime.memory import (
    empty_cache,
    max_memory_allocated,
    memory_allocated,
    reset_peak_memory_stats,
)

__all__ = [
    "current_device",
    "device_count",
    "empty_cache",
    "get_device_name",
    "get_device_properties",
    "is_available",
    "is_bf16_supported",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "memory_allocated",
    "reset_peak_memory_stats",
    "set_device",
    "synchronize",
]


class DeviceProperties(NamedTuple):
    """What `get_device_properties` returns."""

    name: str
    total_memory: int
    multi_processor_count: int


def _gpu(device: DeviceLike) -> Device:
    return find_device("gpu" if device is None else device)


def device_count() -> int:
    """Return the number of GPUs."""
    try:
        return sum(device.device_type == "gpu" for device in devices())
    except (errors.DeviceNotFound, errors.PlatformNotFoundKhr):
        return 0


def is_available() -> bool:
    """Whether the default device is a GPU. `CLDIFF_DEVICE=cpu` hides them from a script."""
    return device_count() > 0 and get_default_device().device_type == "gpu"


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether there is a GPU: bfloat16 works on every one, by computing in float32."""
    return including_emulation and is_available()


def current_device() -> int:
    """Return the number of the GPU that `"cuda"` names."""
    return _gpu(None).index


def set_device(device: Device | str | int) -> None:
    """Make a GPU the default device. A negative number changes nothing."""
    if not isinstance(device, int) or device >= 0:
        set_default_device(device)


def get_device_name(device: DeviceLike = None) -> str:
    """Return a GPU's name."""
    return _gpu(device).name


def get_device_properties(device: DeviceLike = None) -> DeviceProperties:
    """Return a GPU's `name`, `total_memory` in bytes and `multi_processor_count`."""
    gpu = _gpu(device)
    return DeviceProperties(gpu.name, gpu.memory, gpu.max_compute_units)


def synchronize(device: DeviceLike = None) -> None:
    """Compute every pending value, and wait for all devices."""
    pending.synchronize()


def manual_seed(seed: int) -> None:
    """Seed the default generator, which all devices share."""
    generators.manual_seed(seed)


manual_seed_all = manual_seed

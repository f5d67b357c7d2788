"""The rarer names of `cuda`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import cldiff
from cldiff import cuda, errors
from cldiff.ops.making.construction import TensorType
from cldiff.ops.options import DeviceLike
from cldiff.ops.tensor import Tensor
from cldiff.runtime.devices import Device, get_default_device, set_default_device
from cldiff.runtime.queue import open_queues

OutOfMemoryError = errors.MemObjectAllocationFailure
reset_max_memory_allocated = reset_max_memory_cached = cuda.reset_peak_memory_stats
initial_seed, seed, seed_all = cldiff.initial_seed, cldiff.seed, cldiff.seed


def _chosen(device: DeviceLike) -> Device:
    return get_default_device() if device is None else Device(device)


def memory_reserved(device: DeviceLike = None) -> int:
    """Return the bytes of a device's buffers, in use or idle."""
    pool = _chosen(device).queue.pool
    return pool.in_use + sum(size * len(handles) for size, handles in list(pool.idle.items()))


def max_memory_reserved(device: DeviceLike = None) -> int:
    """Return the larger of `memory_reserved` and `max_memory_allocated`."""
    return max(memory_reserved(device), cuda.max_memory_allocated(device))


memory_cached, max_memory_cached = memory_reserved, max_memory_reserved


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """Return the bytes that this process has not reserved, and the total."""
    total = _chosen(device).memory
    return total - memory_reserved(device), total


def memory_stats(device: DeviceLike = None) -> dict[str, int]:
    """Return the four memory figures, under PyTorch's keys."""
    return {
        "allocated_bytes.all.current": cuda.memory_allocated(device),
        "allocated_bytes.all.peak": cuda.max_memory_allocated(device),
        "reserved_bytes.all.current": memory_reserved(device),
        "reserved_bytes.all.peak": max_memory_reserved(device),
    }


def memory_summary(device: DeviceLike = None, abbreviated: bool = False) -> str:
    """Return `memory_stats` as lines of text."""
    return "\n".join(f"{key}: {count:,}" for key, count in memory_stats(device).items())


def get_device_capability(device: DeviceLike = None) -> tuple[int, int]:
    """Return (0, 0), so that a script asks for none of CUDA's features."""
    return 0, 0


def is_initialized() -> bool:
    """Whether a GPU has been used."""
    return bool(open_queues) and cuda.is_available()


def get_rng_state(device: DeviceLike = None) -> Tensor:
    """Return the state of the default generator, which all devices share."""
    return cldiff.get_rng_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = None) -> None:
    """Restore the default generator, which all devices share."""
    cldiff.set_rng_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """Return `get_rng_state` once for each GPU."""
    return [get_rng_state() for _ in range(cuda.device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restore what `get_rng_state_all` returned."""
    for state in new_states:
        set_rng_state(state)


@contextlib.contextmanager
def device(device: Device | str | int) -> Iterator[None]:
    """Make a GPU the default device within a block."""
    earlier = get_default_device()
    cuda.set_device(device)
    try:
        yield
    finally:
        set_default_device(earlier)


class _OnGpu(TensorType):
    def __call__(self, *arguments: Any, device: DeviceLike = None) -> Tensor:
        return super().__call__(*arguments, device="gpu" if device is None else device)

    def __instancecheck__(self, instance: Any) -> bool:
        return super().__instancecheck__(instance) and instance.is_cuda


BoolTensor = _OnGpu("cuda.BoolTensor", cldiff.bool)
ByteTensor = _OnGpu("cuda.ByteTensor", cldiff.uint8)
IntTensor = _OnGpu("cuda.IntTensor", cldiff.int32)
LongTensor = _OnGpu("cuda.LongTensor", cldiff.int64)
FloatTensor = _OnGpu("cuda.FloatTensor", cldiff.float32)
DoubleTensor = _OnGpu("cuda.DoubleTensor", cldiff.float64)
CharTensor = _OnGpu("cuda.CharTensor", cldiff.int8)
ShortTensor = _OnGpu("cuda.ShortTensor", cldiff.int16)
HalfTensor = _OnGpu("cuda.HalfTensor", cldiff.float16)
BFloat16Tensor = _OnGpu("cuda.BFloat16Tensor", cldiff.bfloat16)

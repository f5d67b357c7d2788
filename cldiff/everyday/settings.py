"""Older and rarer ways to set up a process."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import cldiff
from cldiff.ops.options import DeviceLike


def set_default_tensor_type(t: Any) -> None:
    """Set the default dtype from a type such as `DoubleTensor`, or from its name."""
    cldiff.set_default_dtype(cldiff.empty(0).type(t).dtype)


def set_num_interop_threads(num: int) -> None:
    """Accept a number of threads. It is only a hint."""


def set_flush_denormal(mode: bool) -> bool:
    """Return False: the driver decides what becomes of subnormal numbers."""
    return False


def get_device_module(device: DeviceLike = None) -> ModuleType:
    """Return `cuda` or `cpu`, by the kind of a device."""
    chosen = cldiff.get_default_device() if device is None else cldiff.device(device)
    return importlib.import_module(f"cldiff.{chosen.type}")


@contextlib.contextmanager
def fork_rng(devices: Any = None, enabled: bool = True, device_type: Any = None) -> Iterator[None]:
    """Put the default generator back as it was, after a block."""
    state = cldiff.get_rng_state()
    try:
        yield
    finally:
        if enabled:
            cldiff.set_rng_state(state)

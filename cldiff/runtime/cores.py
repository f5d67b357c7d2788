"""The processor cores that this process may use."""

from __future__ import annotations

import os


def allowed_cores() -> set[int]:
    """Return the cores' numbers. `taskset` and job schedulers leave fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))

"""The older spellings in `cuda.amp`, which name no device."""

from __future__ import annotations

import functools
from typing import Any

from cldiff import amp
from cldiff.dtypes import DType, float16

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd"]

custom_fwd = functools.partial(amp.custom_fwd, device_type="cuda")
custom_bwd = functools.partial(amp.custom_bwd, device_type="cuda")


def autocast(enabled: bool = True, dtype: DType = float16, cache_enabled: bool = True) -> Any:
    """`amp.autocast` for "cuda"."""
    return amp.autocast("cuda", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    """`amp.GradScaler` for "cuda"."""

    def __init__(self, *settings: Any, **named: Any) -> None:
        super().__init__("cuda", *settings, **named)

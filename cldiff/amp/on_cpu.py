"""The older spellings in `cpu.amp`, which name no device."""

from __future__ import annotations

from typing import Any

from cldiff import amp
from cldiff.dtypes import DType, bfloat16

__all__ = ["GradScaler", "autocast"]


def autocast(enabled: bool = True, dtype: DType = bfloat16, cache_enabled: bool = True) -> Any:
    """`amp.autocast` for "cpu"."""
    return amp.autocast("cpu", dtype, enabled, cache_enabled)


class GradScaler(amp.GradScaler):
    """`amp.GradScaler` for "cpu"."""

    def __init__(self, *settings: Any, **named: Any) -> None:
        super().__init__("cpu", *settings, **named)

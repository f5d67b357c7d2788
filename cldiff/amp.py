"""Mixed precision's controls. There is no half precision, so all of them are disabled."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from cldiff import paths
from cldiff.optim.optimizer import Optimizer

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]


class autocast(contextlib.ContextDecorator):
    """A block or a function whose operations keep their dtypes, whatever is asked for."""

    def __init__(
        self,
        device_type: Any = None,
        dtype: Any = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        pass

    def __enter__(self) -> autocast:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


def is_autocast_available(device_type: str) -> bool:
    """Return False."""
    return False


def is_autocast_enabled(device_type: str | None = None) -> bool:
    """Return False, inside `autocast` too."""
    return False


def custom_fwd(fwd: Any = None, *, device_type: str | None = None, cast_inputs: Any = None) -> Any:
    """Return a `Function`'s forward as it is, since nothing is cast."""
    return custom_fwd if fwd is None else fwd


def custom_bwd(bwd: Any = None, *, device_type: str | None = None) -> Any:
    """Return a `Function`'s backward as it is, since nothing is cast."""
    return custom_bwd if bwd is None else bwd


class GradScaler:
    """A scaler that acts as PyTorch's does with `enabled=False`: the scale is always one."""

    def __init__(
        self,
        device: Any = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        pass

    def scale(self, outputs: Any) -> Any:
        """Return the outputs."""
        return outputs

    def unscale_(self, optimizer: Optimizer) -> None:
        """Leave the gradients as they are."""

    def step(self, optimizer: Optimizer, *arguments: Callable[[], Any], **keywords: Any) -> Any:
        """Take the optimizer's step."""
        return optimizer.step(*arguments, **keywords)

    def update(self, new_scale: Any = None) -> None:
        """Leave the scale at one."""

    def get_scale(self) -> float:
        """Return one."""
        return 1.0

    def is_enabled(self) -> bool:
        """Return False."""
        return False

    def state_dict(self) -> dict[str, Any]:
        """Return an empty dict."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Ignore a saved scale."""


paths.complete(__name__)

"""Loss scaling. The scale and all decisions stay on the device; `compile` watches this code."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable
from typing import Any

from cldiff import float32, int32, tensor, where
from cldiff.amp.autocast_mode import is_present
from cldiff.ops.tensor import Tensor
from cldiff.optim.optimizer import Optimizer
from cldiff.optim.skipping import step_unless, unscale


class GradScaler:
    """Multiplies the loss, so that float16 gradients do not vanish, and skips steps that overflow.

    The scale shrinks after an overflow, and grows after `growth_interval` steps without one.
    """

    def __init__(
        self,
        device: Any = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = bool(enabled) and is_present("GradScaler", str(device).partition(":")[0])
        if self._enabled and not (growth_factor > 1 and backoff_factor < 1):
            raise ValueError(
                "GradScaler: growth_factor must be above 1 and backoff_factor below 1, "
                f"not {growth_factor} and {backoff_factor}"
            )
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        self._scale = tensor(init_scale, dtype=float32)
        self._growth_tracker = tensor(0, dtype=int32)
        # Since the last update: whether each optimizer's gradients overflowed, and who has stepped.
        self._overflows: dict[Optimizer, Tensor | None] = {}
        self._stepped: list[Optimizer] = []

    def scale(self, outputs: Any) -> Any:
        """Multiply a tensor, or each in a collection, by the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return outputs * self._scale
        if isinstance(outputs, str) or not isinstance(outputs, Iterable):
            raise ValueError(f"scale: expected a tensor or several, not {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, (list, tuple)) else scaled

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide an optimizer's gradients by the scale ahead of `step`, say to clip them."""
        if not self._enabled:
            return
        if optimizer in self._stepped:
            raise RuntimeError("unscale_() must come before step(), not after it")
        if optimizer in self._overflows:
            raise RuntimeError("unscale_() has already been called since the last update()")
        self._overflows[optimizer] = unscale(optimizer, self._scale)

    def step(self, optimizer: Optimizer, *arguments: Any, **keywords: Any) -> Any:
        """Unscale the gradients if that is still to do, and step unless one is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*arguments, **keywords)
        if "closure" in keywords:
            raise RuntimeError("an enabled GradScaler does not support a closure")
        if optimizer in self._stepped:
            raise RuntimeError("step() has already been called since the last update()")
        if optimizer not in self._overflows:
            self.unscale_(optimizer)
        if (overflowed := self._overflows[optimizer]) is None:
            raise RuntimeError("step: none of the optimizer's parameters has a gradient")
        result = step_unless(overflowed, optimizer, *arguments, **keywords)
        self._stepped.append(optimizer)
        return result

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adjust the scale after all optimizers have stepped, or set it."""
        if not self._enabled:
            return
        if new_scale is None:
            self._adjust()
        elif isinstance(new_scale, Tensor):
            self._scale.copy_(new_scale.detach().reshape(()))
        else:
            self._scale.fill_(new_scale)
        self._overflows.clear()
        self._stepped.clear()

    def _adjust(self) -> None:
        flags = [x for x in self._overflows.values() if x is not None]
        if not flags:
            raise RuntimeError("update() must follow step() or unscale_()")
        overflowed = functools.reduce(operator.or_, flags)
        streak = where(overflowed, 0, self._growth_tracker + 1)
        is_due, grown = streak >= self._growth_interval, self._scale * self._growth_factor
        kept = where(is_due & grown.isfinite(), grown, self._scale)
        self._scale.copy_(where(overflowed, self._scale * self._backoff_factor, kept))
        self._growth_tracker.copy_(where(is_due, 0, streak))

    def get_scale(self) -> float:
        """Return the scale, which waits for the device; 1 if disabled."""
        return float(self._scale) if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """Return what the scale is multiplied by when it grows."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Choose what the scale is multiplied by when it grows."""
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """Return what the scale is multiplied by after an overflow."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Choose what the scale is multiplied by after an overflow."""
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """Return how many steps in a row without an overflow make the scale grow."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Choose how many steps in a row without an overflow make the scale grow."""
        self._growth_interval = new_interval

    def is_enabled(self) -> bool:
        """Whether this scaler does anything."""
        return self._enabled

    def state_dict(self) -> dict[str, Any]:
        """Return the scale and the settings as plain numbers; nothing if disabled."""
        if not self._enabled:
            return {}
        return {
            "scale": self.get_scale(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": int(self._growth_tracker),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over what `state_dict` returned. A disabled scaler ignores it."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("the state dict is empty; it may be that of a disabled GradScaler")
        self._scale.fill_(state_dict["scale"])
        self._growth_tracker.fill_(state_dict["_growth_tracker"])
        self._growth_factor = state_dict["growth_factor"]
        self._backoff_factor = state_dict["backoff_factor"]
        self._growth_interval = state_dict["growth_interval"]

"""The schedule that swings between two rates."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cldiff.optim.lr_scheduler.base import (
    LRScheduler,
    PerGroup,
    attributes_of,
    line,
    per_group,
    set_momentum,
)
from cldiff.optim.optimizer import Optimizer

_SCALE_MODES = {"triangular": "cycle", "triangular2": "cycle", "exp_range": "iterations"}


class CyclicLR(LRScheduler):
    """Moves the rate from `base_lr` to `max_lr` and back along triangles, and momentum opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None and mode not in _SCALE_MODES:
            raise ValueError(f"CyclicLR needs a scale_fn, or a mode among {list(_SCALE_MODES)}")
        if cycle_momentum and not {"momentum", "betas"} & set(optimizer.defaults):
            raise ValueError("CyclicLR: cycle_momentum needs an optimizer with momentum or betas")
        self.total_size = float(
            step_size_up + (step_size_up if step_size_down is None else step_size_down)
        )
        self.step_ratio = float(step_size_up) / self.total_size
        self.mode, self.gamma, self.cycle_momentum = mode, gamma, cycle_momentum
        self._scale_fn_custom = scale_fn
        self.scale_mode = scale_mode if scale_fn else _SCALE_MODES[mode]
        self.max_lrs = per_group("max_lr", max_lr, optimizer)
        self.base_momentums = per_group("base_momentum", base_momentum, optimizer)
        self.max_momentums = per_group("max_momentum", max_momentum, optimizer)
        rates = per_group("base_lr", base_lr, optimizer)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            if last_epoch == -1:
                group["lr"] = rate
        super().__init__(optimizer, last_epoch)
        self.base_lrs = rates
        self._set(self.get_lr())

    def scale_fn(self, x: float) -> float:
        """Return the triangle's height in a cycle, counted from 1, or at an iteration."""
        if self._scale_fn_custom:
            return self._scale_fn_custom(x)
        if self.mode == "exp_range":
            return self.gamma**x
        return 0.5 ** (x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[float]:
        """Return each parameter group's rate, and set its momentum."""
        cycles, phase = divmod(self.last_epoch / self.total_size, 1)
        peak = self.step_ratio
        height = phase / peak if phase <= peak else (1 - phase) / (1 - peak)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        for at, group in enumerate(self.optimizer.param_groups if self.cycle_momentum else ()):
            set_momentum(group, line(self.max_momentums[at], self.base_momentums[at], height))
        return [line(*ends, height) for ends in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        """Return the schedule's state, with the attributes of a callable object but no code."""
        return super().state_dict() | {"_scale_fn_custom": attributes_of(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over what `state_dict` returned."""
        if attributes := state_dict["_scale_fn_custom"]:
            vars(self._scale_fn_custom).update(attributes)
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})

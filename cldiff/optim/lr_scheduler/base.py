"""What all schedules share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from cldiff.optim.optimizer import Optimizer
from cldiff.tensors.live import stop_capture

PerGroup = float | Sequence[float]


class Schedule:
    """What every schedule has: an optimizer, and attributes that are its state."""

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set(self, rates: Iterable[float]) -> None:
        stop_capture("it steps a learning-rate schedule; do that outside")
        self._last_lr = list(rates)
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate

    def get_last_lr(self) -> list[float]:
        """Return the rate that the schedule last gave each parameter group."""
        return self._last_lr

    def state_dict(self) -> dict[str, Any]:
        """Return the schedule's state. The present rates belong to the optimizer's."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over what `state_dict` returned."""
        vars(self).update(state_dict)


def per_group(name: str, given: Any, optimizer: Optimizer) -> list[Any]:
    """Return a setting that is given once, or for each parameter group, as a list."""
    count = len(optimizer.param_groups)
    listed = list(given) if isinstance(given, (list, tuple)) else [given] * count
    if len(listed) != count:
        raise ValueError(f"expected {count} values for {name}, one a group, but got {len(listed)}")
    return listed


class LRScheduler(Schedule):
    """The base of schedules. `get_lr` gives each group's rate at `last_epoch`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        super().__init__(optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(f"to resume a schedule, group {number} needs an 'initial_lr'")
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self._begin(last_epoch)

    def _begin(self, last_epoch: int) -> None:
        self.last_epoch, self._is_initial = last_epoch, True
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[float]:
        """Return each parameter group's rate."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def step(self) -> None:
        """Move on by one epoch, or for OneCycleLR by one batch."""
        self.last_epoch += 1
        self._set(self.get_lr())

    def _scaled(self, factor: float) -> list[float]:
        """Scale the present rates, so that schedules on one optimizer combine."""
        return [rate * factor for rate in self._rates()]


def line(start: float, end: float, progress: float) -> float:
    """Return the point that is part of the way from `start` to `end`."""
    return start + (end - start) * progress

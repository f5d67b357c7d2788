"""What all schedules share."""

from __future__ import annotations

import types
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

from cldiff.optim.optimizer import Group, Optimizer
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


def plain(number: Any) -> Any:
    """Return a NumPy or tensor number as Python's."""
    return number.item() if hasattr(number, "item") else number


def per_group(name: str, given: Any, optimizer: Optimizer) -> list[Any]:
    """Return a setting that is given once, or for each parameter group, as a list."""
    count = len(optimizer.param_groups)
    listed = list(given) if isinstance(given, (list, tuple)) else [given] * count
    if len(listed) != count:
        raise ValueError(f"expected {count} values for {name}, one a group, but got {len(listed)}")
    return listed


class LRScheduler(Schedule):
    """The base of schedules. `get_lr` gives each group's rate at `last_epoch`."""

    last_epoch: Any
    _step_count = 0
    _takes_fractions = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        super().__init__(optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError(f"to resume a schedule, group {number} needs an 'initial_lr'")
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self._begin(last_epoch)

    def _begin(self, last_epoch: int) -> None:
        self.last_epoch, self._is_initial, self._step_count = last_epoch, True, 0
        self.step()
        self._is_initial = False

    def get_lr(self) -> list[float]:
        """Return each parameter group's rate."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def step(self, epoch: Any = None) -> None:
        """Move on by one epoch, or for the cycles by one batch; or go to `epoch`."""
        self._step_count += 1
        if epoch is None:
            self.last_epoch += 1
            self._set(self.get_lr())
            return
        if not self._takes_fractions:
            warnings.warn(
                f"{type(self).__name__}.step was given an epoch; call it with no argument, "
                "unless you mean to jump there",
                stacklevel=2,
            )
        self.last_epoch = epoch
        self._set(self._get_closed_form_lr())

    def _get_closed_form_lr(self) -> list[float]:
        """Return the rates at `last_epoch`, whatever they are now."""
        return self.get_lr()

    def _from_base(self, factor: float) -> list[float]:
        return [rate * factor for rate in self.base_lrs]

    def _scaled(self, factor: float) -> list[float]:
        """Scale the present rates, so that schedules on one optimizer combine."""
        return [rate * factor for rate in self._rates()]


def attributes_of(function: Any) -> dict[str, Any] | None:
    """Return the state of a callable object. A function has none."""
    if function is None or isinstance(function, types.FunctionType):
        return None
    return dict(getattr(function, "__dict__", {}))


def set_momentum(group: Group, momentum: float) -> None:
    """Set a group's momentum, or the first of its betas."""
    if "betas" in group:
        group["betas"] = (momentum, *group["betas"][1:])
    else:
        group["momentum"] = momentum


def line(start: float, end: float, progress: float) -> float:
    """Return the point that is part of the way from `start` to `end`."""
    return start + (end - start) * progress

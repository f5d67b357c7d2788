"""Schedules that change course at a milestone, or when progress stops."""

from __future__ import annotations

import bisect
import math
from collections.abc import Sequence
from typing import Any

from cldiff.optim.lr_scheduler.base import LRScheduler, PerGroup, Schedule, per_group, plain
from cldiff.optim.optimizer import Optimizer


class _Combination(LRScheduler):
    """Schedules of one optimizer, which have already begun."""

    def __init__(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
        Schedule.__init__(self, optimizer)
        for schedule in schedulers:
            if schedule.optimizer is not optimizer or isinstance(schedule, ReduceLROnPlateau):
                raise ValueError(
                    f"{type(self).__name__} needs schedules of its optimizer, that take no metric"
                )
        self._schedulers, self.base_lrs, self.last_epoch = (
            list(schedulers),
            schedulers[0].base_lrs,
            0,
        )

    def state_dict(self) -> dict[str, Any]:
        """Return the state of this schedule and of its parts."""
        return super().state_dict() | {"_schedulers": [x.state_dict() for x in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over what `state_dict` returned."""
        for schedule, state in list(zip(self._schedulers, state_dict["_schedulers"], strict=True)):
            schedule.load_state_dict(state)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


class SequentialLR(_Combination):
    """Schedules that take over from one another at the milestones, each from the first rate."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        if len(milestones) != len(schedulers) - 1:
            raise ValueError("SequentialLR needs a milestone between each two schedules")
        if last_epoch != -1:
            raise NotImplementedError("SequentialLR: to resume, use load_state_dict")
        super().__init__(optimizer, schedulers)
        self._milestones = list(map(plain, milestones))
        self._begin(-1)

    def step(self) -> None:  # type: ignore[override]
        """Move on by one epoch."""
        self.last_epoch += 1
        schedule = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in (0, *self._milestones):
            self._set(schedule.base_lrs)
            schedule._begin(-1)
        else:
            schedule.step()
        self._last_lr = schedule.get_last_lr()


class ChainedScheduler(_Combination):
    """Schedules that all act at every step, one after another."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        if not schedulers:
            raise ValueError("ChainedScheduler needs at least one schedule")
        super().__init__(optimizer or schedulers[0].optimizer, schedulers)

    def _begin(self, last_epoch: int) -> None:
        for schedule in self._schedulers:
            schedule._begin(last_epoch)
        self.last_epoch, self._last_lr = last_epoch + 1, self._rates()

    def step(self) -> None:  # type: ignore[override]
        """Move on by one epoch."""
        for schedule in self._schedulers:
            schedule.step()
        self.last_epoch, self._last_lr = self.last_epoch + 1, self._rates()


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` when a metric has not improved for over `patience` epochs."""

    default_min_lr: PerGroup | None = None

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: PerGroup = 0,
        eps: float = 1e-8,
    ) -> None:
        Schedule.__init__(self, optimizer)
        if factor >= 1 or mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(
                "ReduceLROnPlateau: factor is below 1, mode 'min' or 'max', and threshold_mode "
                "'rel' or 'abs'"
            )
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.min_lrs = per_group("min_lr", min_lr, optimizer)
        self.default_min_lr = None if isinstance(min_lr, (list, tuple)) else min_lr
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def _improves(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def _adopt_new_groups(self) -> None:
        if self.default_min_lr is None:
            raise RuntimeError(
                f"ReduceLROnPlateau: min_lr was given for {len(self.min_lrs)} parameter groups, "
                f"but there are now {len(self._rates())}; update `min_lrs`"
            )
        self.min_lrs = per_group("min_lr", self.default_min_lr, self.optimizer)

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Note an epoch's metric."""
        metric, rates = float(metrics), self._rates()
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            if len(self.min_lrs) != len(rates):
                self._adopt_new_groups()
            for number, (rate, floor) in enumerate(zip(rates, self.min_lrs, strict=True)):
                if rate - (lower := max(rate * self.factor, floor)) > self.eps:
                    rates[number] = lower
        self._set(rates)

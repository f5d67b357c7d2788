"""Schedules that follow a cosine."""

from __future__ import annotations

import itertools
import math

from cldiff.optim.lr_scheduler.base import (
    LRScheduler,
    PerGroup,
    line,
    per_group,
    plain,
    set_momentum,
)
from cldiff.optim.optimizer import Optimizer


def _wave(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine wave of `T_max` epochs."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = plain(T_max), eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """Return each parameter group's rate."""
        if self._is_initial or not self.last_epoch:
            return self._rates()
        now, before = (
            _wave(1, 0, epoch / self.T_max) for epoch in (self.last_epoch, self.last_epoch - 1)
        )
        if not before:
            pairs = zip(self._rates(), self.base_lrs, strict=True)
            return [rate + (base - self.eta_min) * now for rate, base in pairs]
        return [line(self.eta_min, rate, now / before) for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [_wave(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosine waves, the first of `T_0` epochs and each `T_mult` times as long as the last."""

    _takes_fractions = True

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        if T_0 < 1 or T_mult < 1:
            raise ValueError(f"T_0 and T_mult must be at least 1, not {T_0} and {T_mult}")
        self.T_0, self.T_mult, self.eta_min = plain(T_0), plain(T_mult), eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """Return each parameter group's rate."""
        epoch, period = self.last_epoch, self.T_0
        while self.T_mult > 1 and epoch >= period:
            epoch, period = epoch - period, period * self.T_mult
        return [_wave(base, self.eta_min, epoch % period / period) for base in self.base_lrs]


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr` and lowers it far below its start, with momentum opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            total_steps = (epochs or 0) * (steps_per_epoch or 0)
        if (total_steps := plain(total_steps)) < 1:
            raise ValueError(
                "OneCycleLR needs a positive total_steps, or epochs and steps_per_epoch"
            )
        if not 0 <= pct_start <= 1 or anneal_strategy not in ("cos", "linear"):
            raise ValueError(
                "OneCycleLR: pct_start is from 0 to 1, and anneal_strategy 'cos' or 'linear'"
            )
        if cycle_momentum and not {"momentum", "betas"} & set(optimizer.defaults):
            raise ValueError("OneCycleLR: cycle_momentum needs an optimizer with momentum or betas")
        self.total_steps, self.pct_start, self.three_phase = total_steps, pct_start, three_phase
        self.anneal_strategy, self.cycle_momentum = anneal_strategy, cycle_momentum
        given = {"max_lr": max_lr, "base_momentum": base_momentum, "max_momentum": max_momentum}
        settings = {name: per_group(name, value, optimizer) for name, value in given.items()}
        for number, group in enumerate(optimizer.param_groups if last_epoch == -1 else ()):
            group.update({name: values[number] for name, values in settings.items()})
            group["initial_lr"] = group["max_lr"] / div_factor
            group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def _along(self, first: float, peak: float, last: float) -> float:
        """Return the present value of a setting that passes through these three."""
        rise = self.pct_start * self.total_steps - 1
        knots = [
            (0, first),
            (rise, peak),
            *[(2 * rise, first)] * self.three_phase,
            (self.total_steps - 1, last),
        ]
        phases = list(itertools.pairwise(knots))
        (begin, start), (finish, end) = next(
            (x for x in phases if self.last_epoch <= x[1][0]), phases[-1]
        )
        progress = (self.last_epoch - begin) / (finish - begin) if finish != begin else 1
        return (_wave if self.anneal_strategy == "cos" else line)(start, end, progress)

    def get_lr(self) -> list[float]:
        """Return each parameter group's rate, and set its momentum."""
        if self.last_epoch > self.total_steps:
            raise ValueError(
                f"OneCycleLR: step {self.last_epoch} is past total_steps, {self.total_steps}"
            )
        groups = self.optimizer.param_groups
        for group in groups if self.cycle_momentum else ():
            momentum = self._along(
                group["max_momentum"], group["base_momentum"], group["max_momentum"]
            )
            set_momentum(group, momentum)
        return [self._along(x["initial_lr"], x["max_lr"], x["min_lr"]) for x in groups]


class SWALR(LRScheduler):
    """Brings the rate to `swa_lr` within `anneal_epochs`, and keeps it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: PerGroup,
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        if anneal_epochs < 0 or anneal_strategy not in ("cos", "linear"):
            raise ValueError(
                "SWALR: anneal_epochs is at least 0, and anneal_strategy 'cos' or 'linear'"
            )
        self.anneal_epochs, self._anneal_strategy = plain(anneal_epochs), anneal_strategy
        rates = per_group("swa_lr", swa_lr, optimizer)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["swa_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def _share_left(self, steps: int) -> float:
        progress = min(max(steps, 0) / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return (_wave if self._anneal_strategy == "cos" else line)(1, 0, progress)

    def get_lr(self) -> list[float]:
        """Return each parameter group's rate."""
        now, before = (self._share_left(self._step_count - back) for back in (1, 2))
        groups = self.optimizer.param_groups
        return [line(x["swa_lr"], x["lr"], now / before if before else 0) for x in groups]

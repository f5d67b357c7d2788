"""Schedules for the learning rate. Call `step` after the optimizer's, outside `compile`."""

from __future__ import annotations

import bisect
import itertools
import math
import types
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cldiff.optim.optimizer import Optimizer
from cldiff.tensors.context import context

__all__ = [
    *("ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "ExponentialLR"),
    *("LRScheduler", "LambdaLR", "LinearLR", "MultiStepLR", "OneCycleLR", "ReduceLROnPlateau"),
    *("SequentialLR", "StepLR"),
]

PerGroup = float | Sequence[float]


class _Schedule:
    """What every schedule has: an optimizer, and attributes that are its state."""

    def __init__(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set(self, rates: Iterable[float]) -> None:
        if context.capture is not None:
            context.capture.give_up("it steps a learning-rate schedule; do that outside")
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


def _per_group(name: str, given: Any, optimizer: Optimizer) -> list[Any]:
    count = len(optimizer.param_groups)
    listed = list(given) if isinstance(given, (list, tuple)) else [given] * count
    if len(listed) != count:
        raise ValueError(f"expected {count} values for {name}, one a group, but got {len(listed)}")
    return listed


class LRScheduler(_Schedule):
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


_LRScheduler = LRScheduler


class LambdaLR(LRScheduler):
    """The first rate times `lr_lambda(epoch)`, with one function or one for each group."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = _per_group("lr_lambda", lr_lambda, optimizer)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """Return each parameter group's rate."""
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * factor(self.last_epoch) for base, factor in pairs]

    def state_dict(self) -> dict[str, Any]:
        """Return the schedule's state, with the attributes of callable objects but no code."""
        saved = [
            None if isinstance(x, types.FunctionType) else dict(getattr(x, "__dict__", {}))
            for x in self.lr_lambdas
        ]
        return super().state_dict() | {"lr_lambdas": saved}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over what `state_dict` returned."""
        for function, attributes in list(
            zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True)
        ):
            if attributes:
                vars(function).update(attributes)
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` epochs."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """Return each parameter group's rate."""
        due = self.last_epoch and self.last_epoch % self.step_size == 0
        return self._scaled(self.gamma if due else 1)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = dict(Counter(milestones)), gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """Return each parameter group's rate."""
        return self._scaled(self.gamma ** self.milestones.get(self.last_epoch, 0))


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """Return each parameter group's rate."""
        return self._scaled(1 if self._is_initial else self.gamma)


class _Ramp(LRScheduler):
    def _factor(self, epoch: int) -> float:
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        """Return each parameter group's rate."""
        if not self.last_epoch:
            return self._scaled(self._factor(0))
        change = self._factor(self.last_epoch) / (self._factor(self.last_epoch - 1) or 1)
        return self._scaled(1 if self._is_initial else change)


class ConstantLR(_Ramp):
    """Scales the rate by `factor` for the first `total_iters` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not 0 < factor <= 1:
            raise ValueError(f"ConstantLR: factor must be above 0 and at most 1, not {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < max(self.total_iters, 1) else 1


class LinearLR(_Ramp):
    """Scales the rate by a factor that moves evenly from one value to another."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError("LinearLR: start_factor must be in (0, 1], and end_factor in [0, 1]")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        progress = min(epoch, self.total_iters) / max(self.total_iters, 1)
        return _line(self.start_factor, self.end_factor, progress)


def _line(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


def _wave(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(LRScheduler):
    """Lowers the rate to `eta_min` along half a cosine wave of `T_max` epochs."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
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
        return [_line(self.eta_min, rate, now / before) for rate in self._rates()]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosine waves, the first of `T_0` epochs and each `T_mult` times as long as the last."""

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
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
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
        if total_steps < 1:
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
        settings = {name: _per_group(name, value, optimizer) for name, value in given.items()}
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
        return (_wave if self.anneal_strategy == "cos" else _line)(start, end, progress)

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
            group.update(
                {"betas": (momentum, *group["betas"][1:])}
                if "betas" in group
                else {"momentum": momentum}
            )
        return [self._along(x["initial_lr"], x["max_lr"], x["min_lr"]) for x in groups]


class SequentialLR(_Schedule):
    """Schedules that take over from one another at the milestones, each from the first rate."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer)
        if len(milestones) != len(schedulers) - 1 or any(
            x.optimizer is not optimizer for x in schedulers
        ):
            raise ValueError(
                "SequentialLR needs schedules of its optimizer, with a milestone between each two"
            )
        if last_epoch != -1:
            raise NotImplementedError("SequentialLR: to resume, use load_state_dict")
        self._schedulers, self._milestones, self.last_epoch = list(schedulers), list(milestones), -1
        self.step()

    def step(self) -> None:
        """Move on by one epoch."""
        self.last_epoch += 1
        schedule = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in (0, *self._milestones):
            self._set(schedule.base_lrs)
            schedule._begin(-1)
        else:
            schedule.step()
        self._last_lr = schedule.get_last_lr()

    def state_dict(self) -> dict[str, Any]:
        """Return the state of this schedule and of its parts."""
        return super().state_dict() | {"_schedulers": [x.state_dict() for x in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over what `state_dict` returned."""
        for schedule, state in list(zip(self._schedulers, state_dict["_schedulers"], strict=True)):
            schedule.load_state_dict(state)
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})


class ReduceLROnPlateau(_Schedule):
    """Multiplies the rate by `factor` when a metric has not improved for over `patience` epochs."""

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
        super().__init__(optimizer)
        if factor >= 1 or mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(
                "ReduceLROnPlateau: factor is below 1, mode 'min' or 'max', and threshold_mode "
                "'rel' or 'abs'"
            )
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.min_lrs = _per_group("min_lr", min_lr, optimizer)
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def _improves(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def step(self, metrics: Any) -> None:
        """Note an epoch's metric."""
        metric, rates = float(metrics), self._rates()
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            for number, (rate, floor) in enumerate(zip(rates, self.min_lrs, strict=True)):
                if rate - (lower := max(rate * self.factor, floor)) > self.eps:
                    rates[number] = lower
        self._set(rates)

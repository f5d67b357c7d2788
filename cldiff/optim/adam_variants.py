"""Adam's relatives: with a maximum for its variance, with Nesterov's momentum, and rectified."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cldiff.builder.ops import Op
from cldiff.optim.adam import check_betas, decayed
from cldiff.optim.counting import Step, either, is_first, share_seen
from cldiff.optim.elementwise import ElementwiseOptimizer
from cldiff.optim.optimizer import Group, Parameters
from cldiff.tape.value import Value, select


class Adamax(ElementwiseOptimizer):
    """Adam with a fading maximum of the gradient's magnitude in place of its root mean square."""

    _switches = ("weight_decay", "maximize")

    def __init__(
        self,
        params: Parameters,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        check_betas(betas)
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"maximize": maximize}, hints)

    @staticmethod
    def _state_names(on: frozenset[str]) -> Sequence[str]:
        return "exp_avg", "exp_inf"

    @staticmethod
    def _coefficients(group: Group, step: Step) -> Sequence[Any]:
        first, second = group["betas"]
        rate = group["lr"] / share_seen(first, step)
        return rate, 1 - first, second, group["eps"], group["weight_decay"]

    @staticmethod
    def _update(
        weight: Value, grad: Value, state: list[Value], numbers: list[Value], on: frozenset[str]
    ) -> Sequence[Value]:
        rate, share, kept, eps, decay = numbers
        grad = grad + decay * weight if "weight_decay" in on else grad
        mean = state[0] + share * (grad - state[0])
        peak = (kept * state[1]).maximum(abs(grad) + eps)
        return weight - rate * mean / peak, mean, peak


class NAdam(ElementwiseOptimizer):
    """Adam with Nesterov's momentum, which grows toward the first beta."""

    _switches = ("weight_decay", "decoupled_weight_decay", "maximize")
    _scalar_state = ("mu_product",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        check_betas(betas)
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        defaults |= {"momentum_decay": momentum_decay, "maximize": maximize}
        defaults |= {"decoupled_weight_decay": decoupled_weight_decay}
        super().__init__(params, defaults, hints)

    @staticmethod
    def _state_names(on: frozenset[str]) -> Sequence[str]:
        return "mu_product", "exp_avg", "exp_avg_sq"

    @staticmethod
    def _coefficients(group: Group, step: Step) -> Sequence[Any]:
        momenta = (
            group["betas"][0] * (1 - 0.96 ** (at * group["momentum_decay"]) / 2)
            for at in (step, step + 1)
        )
        correction = share_seen(group["betas"][1], step) ** -0.5
        return group["lr"], *momenta, is_first(step), correction, *_moment_numbers(group)

    @staticmethod
    def _update(
        weight: Value, grad: Value, state: list[Value], numbers: list[Value], on: frozenset[str]
    ) -> Sequence[Value]:
        rate, momentum, next_momentum, start, correction, eps, *rest = numbers
        weight, grad, mean, square = _moments(weight, grad, state[1:], rest, on)
        product = (state[0] + start) * momentum
        ahead = next_momentum / (1 - product * next_momentum)
        direction = (1 - momentum) / (1 - product) * grad + ahead * mean
        scale = square.apply(Op.SQRT) * correction + eps
        return weight - rate * direction / scale, product, mean, square


class RAdam(ElementwiseOptimizer):
    """Adam that takes plain momentum steps until it has seen enough to estimate a variance."""

    _switches = ("weight_decay", "decoupled_weight_decay", "maximize")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        check_betas(betas)
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        defaults |= {"decoupled_weight_decay": decoupled_weight_decay, "maximize": maximize}
        super().__init__(params, defaults, hints)

    @staticmethod
    def _state_names(on: frozenset[str]) -> Sequence[str]:
        return "exp_avg", "exp_avg_sq"

    @staticmethod
    def _coefficients(group: Group, step: Step) -> Sequence[Any]:
        first, second = group["betas"]
        rate, seen = group["lr"] / share_seen(first, step), share_seen(second, step)
        # The length of the plain average that the fading one is like: in the end, and now.
        final = 2 / (1 - second) - 1
        length = final - 2 * step * second**step / seen
        adapts = length > 5
        now, then = ((x - 4) * (x - 2) / x for x in (either(adapts, x, 5) for x in (length, final)))
        rate = rate * either(adapts, seen * now / then, 1) ** 0.5
        return rate, 1.0 * adapts, *_moment_numbers(group)

    @staticmethod
    def _update(
        weight: Value, grad: Value, state: list[Value], numbers: list[Value], on: frozenset[str]
    ) -> Sequence[Value]:
        rate, adapts, eps, *rest = numbers
        weight, _, mean, square = _moments(weight, grad, state, rest, on)
        scale = select(adapts > 0, square.apply(Op.SQRT) + eps, 1)
        return weight - rate * mean / scale, mean, square


def _moment_numbers(group: Group) -> Sequence[float]:
    """Return `eps`, and then the numbers for `_moments`."""
    (first, second), decay = group["betas"], group["weight_decay"]
    return group["eps"], 1 - first, second, 1 - second, decay, 1 - group["lr"] * decay


def _moments(
    weight: Value, grad: Value, state: list[Value], numbers: list[Value], on: frozenset[str]
) -> Sequence[Value]:
    """Return the weight and the gradient after weight decay, and the gradient's new moments."""
    mean_share, square_kept, square_share, decay, shrink = numbers
    weight, grad = decayed(weight, grad, decay, shrink, on)
    mean = state[0] + mean_share * (grad - state[0])
    return weight, grad, mean, square_kept * state[1] + square_share * grad * grad

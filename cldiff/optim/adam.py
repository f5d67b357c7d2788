"""Adam, with its two kinds of weight decay."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cldiff.builder.ops import Op
from cldiff.optim.counting import Step, share_seen
from cldiff.optim.elementwise import ElementwiseOptimizer
from cldiff.optim.optimizer import Group, Parameters
from cldiff.tape.value import Value


def check_betas(betas: Sequence[float]) -> None:
    """Refuse anything but two shares to keep, each below 1."""
    if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
        raise ValueError(f"invalid betas: {betas}")


def decayed(
    weight: Value, grad: Value, decay: Value, shrink: Value, on: frozenset[str]
) -> tuple[Value, Value]:
    """Return the weight and its gradient, one of them changed by weight decay if that is on."""
    if "weight_decay" not in on:
        return weight, grad
    if "decoupled_weight_decay" in on:
        return weight * shrink, grad
    return weight, grad + decay * weight


class Adam(ElementwiseOptimizer):
    """Steps scaled by running estimates of the gradient's first two moments."""

    _switches = ("weight_decay", "decoupled_weight_decay", "amsgrad", "maximize")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        **hints: Any,
    ) -> None:
        check_betas(betas)
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        defaults |= {"amsgrad": amsgrad, "maximize": maximize}
        super().__init__(
            params, defaults | {"decoupled_weight_decay": decoupled_weight_decay}, hints
        )

    @staticmethod
    def _state_names(on: frozenset[str]) -> Sequence[str]:
        return ["exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if "amsgrad" in on else [])]

    @staticmethod
    def _coefficients(group: Group, step: Step) -> Sequence[Any]:
        rate, (first, second), decay = group["lr"], group["betas"], group["weight_decay"]
        corrections = rate / share_seen(first, step), share_seen(second, step) ** -0.5
        return *corrections, 1 - first, second, 1 - second, group["eps"], decay, 1 - rate * decay

    @staticmethod
    def _update(
        weight: Value, grad: Value, state: list[Value], numbers: list[Value], on: frozenset[str]
    ) -> Sequence[Value]:
        rate, correction, mean_share, square_kept, square_share, eps, decay, shrink = numbers
        weight, grad = decayed(weight, grad, decay, shrink, on)
        mean = state[0] + mean_share * (grad - state[0])
        squares = [square_kept * state[1] + square_share * grad * grad]
        if "amsgrad" in on:
            squares.append(state[2].maximum(squares[0]))
        return (
            weight - rate * mean / (squares[-1].apply(Op.SQRT) * correction + eps),
            mean,
            *squares,
        )


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **options: Any,
    ) -> None:
        settings = (lr, betas, eps, weight_decay, amsgrad)
        super().__init__(params, *settings, decoupled_weight_decay=True, **options)

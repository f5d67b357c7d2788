"""Optimizers that divide by the gradient's running root mean square."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cldiff.builder.ops import Op
from cldiff.optim.counting import Step
from cldiff.optim.elementwise import ElementwiseOptimizer
from cldiff.optim.optimizer import Group, Parameters
from cldiff.tape.value import Value


class RMSprop(ElementwiseOptimizer):
    """Steps divided by the gradient's recent magnitude, optionally centred and with momentum."""

    _switches = ("weight_decay", "momentum", "centered", "maximize")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        defaults = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay}
        defaults |= {"momentum": momentum, "centered": centered, "maximize": maximize}
        super().__init__(params, defaults, hints)

    @staticmethod
    def _state_names(on: frozenset[str]) -> Sequence[str]:
        optional = {"centered": "grad_avg", "momentum": "momentum_buffer"}
        return ["square_avg", *(name for switch, name in optional.items() if switch in on)]

    @staticmethod
    def _coefficients(group: Group, step: Step) -> Sequence[Any]:
        named = (group[name] for name in ("lr", "eps", "weight_decay", "momentum", "alpha"))
        return *named, 1 - group["alpha"]

    @staticmethod
    def _update(
        weight: Value, grad: Value, state: list[Value], numbers: list[Value], on: frozenset[str]
    ) -> Sequence[Value]:
        rate, eps, decay, momentum, kept, share = numbers
        grad = grad + decay * weight if "weight_decay" in on else grad
        variance = kept * state[0] + share * grad * grad
        new = [variance]
        if "centered" in on:
            new.append(state[1] + share * (grad - state[1]))
            variance = variance - new[1] * new[1]
        direction = grad / (variance.apply(Op.SQRT) + eps)
        if "momentum" in on:
            direction = momentum * state[-1] + direction
            new.append(direction)
        return weight - rate * direction, *new


class Adadelta(ElementwiseOptimizer):
    """Steps scaled by the ratio of recent steps to recent gradients."""

    _switches = ("weight_decay", "maximize")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        if rho > 1:
            raise ValueError(f"invalid rho: {rho}")
        defaults = {"lr": lr, "rho": rho, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"maximize": maximize}, hints)

    @staticmethod
    def _state_names(on: frozenset[str]) -> Sequence[str]:
        return "square_avg", "acc_delta"

    @staticmethod
    def _coefficients(group: Group, step: Step) -> Sequence[Any]:
        return group["lr"], group["eps"], group["weight_decay"], group["rho"], 1 - group["rho"]

    @staticmethod
    def _update(
        weight: Value, grad: Value, state: list[Value], numbers: list[Value], on: frozenset[str]
    ) -> Sequence[Value]:
        rate, eps, decay, kept, share = numbers
        grad = grad + decay * weight if "weight_decay" in on else grad
        squares = kept * state[0] + share * grad * grad
        delta = (state[1] + eps).apply(Op.SQRT) / (squares + eps).apply(Op.SQRT) * grad
        return weight - rate * delta, squares, kept * state[1] + share * delta * delta

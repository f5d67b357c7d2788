"""Stochastic gradient descent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cldiff.optim.counting import Step, is_first
from cldiff.optim.elementwise import ElementwiseOptimizer
from cldiff.optim.optimizer import Group, Parameters
from cldiff.tape.value import Value


class SGD(ElementwiseOptimizer):
    """Gradient descent, with optional momentum (Nesterov's too) and weight decay."""

    _switches = ("momentum", "weight_decay", "nesterov", "maximize")
    _counts_from_new_state = True

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        if nesterov and (momentum <= 0 or dampening != 0):
            raise ValueError("Nesterov momentum requires a momentum and zero dampening")
        defaults = {"lr": lr, "momentum": momentum, "dampening": dampening}
        defaults |= {"weight_decay": weight_decay, "nesterov": nesterov, "maximize": maximize}
        super().__init__(params, defaults, hints)

    @staticmethod
    def _state_names(on: frozenset[str]) -> Sequence[str]:
        return ["momentum_buffer"] if "momentum" in on else []

    @staticmethod
    def _coefficients(group: Group, step: Step) -> Sequence[Any]:
        share = 1 - group["dampening"] * (1 - is_first(step))
        return group["lr"], group["momentum"], share, group["weight_decay"]

    @staticmethod
    def _update(
        weight: Value, grad: Value, state: list[Value], numbers: list[Value], on: frozenset[str]
    ) -> Sequence[Value]:
        rate, momentum, share, decay = numbers
        grad = grad + decay * weight if "weight_decay" in on else grad
        if "momentum" not in on:
            return [weight - rate * grad]
        velocity = momentum * state[0] + share * grad
        direction = grad + momentum * velocity if "nesterov" in on else velocity
        return weight - rate * direction, velocity

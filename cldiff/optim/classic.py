"""Optimizers from before Adam: summed squares, averaged weights, and steps by sign."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cldiff.builder.ops import Op
from cldiff.optim.counting import Step, either, is_first
from cldiff.optim.elementwise import ElementwiseOptimizer
from cldiff.optim.optimizer import Group, Parameters
from cldiff.tape.primitives import sign
from cldiff.tape.value import Value, select


class Adagrad(ElementwiseOptimizer):
    """Steps divided by the root of all the squared gradients so far."""

    _switches = ("weight_decay", "maximize")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        defaults = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay}
        defaults |= {"initial_accumulator_value": initial_accumulator_value, "maximize": maximize}
        super().__init__(params, defaults, hints)

    @staticmethod
    def _state_names(on: frozenset[str]) -> Sequence[str]:
        return ["sum"]

    @staticmethod
    def _coefficients(group: Group, step: Step) -> Sequence[Any]:
        rate = group["lr"] / (1 + (step - 1) * group["lr_decay"])
        start = group["initial_accumulator_value"] * is_first(step)
        return rate, start, 1 - is_first(step), group["eps"], group["weight_decay"]

    @staticmethod
    def _update(
        weight: Value, grad: Value, state: list[Value], numbers: list[Value], on: frozenset[str]
    ) -> Sequence[Value]:
        rate, start, kept, eps, decay = numbers
        grad = grad + decay * weight if "weight_decay" in on else grad
        squares = start + kept * state[0] + grad * grad
        return weight - rate * grad / (squares.apply(Op.SQRT) + eps), squares


class ASGD(ElementwiseOptimizer):
    """Gradient descent at a falling rate. From step `t0`, the state `ax` averages the weights."""

    _switches = ("weight_decay", "maximize")
    _scalar_state = ("eta", "mu")

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        defaults = {"lr": lr, "lambd": lambd, "alpha": alpha, "t0": t0}
        defaults |= {"weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, defaults, hints)

    @staticmethod
    def _state_names(on: frozenset[str]) -> Sequence[str]:
        return "eta", "mu", "ax"

    @staticmethod
    def _coefficients(group: Group, step: Step) -> Sequence[Any]:
        rate, shrinking = group["lr"], group["lambd"]
        averaged = step - group["t0"]
        coming = (
            rate / (1 + shrinking * rate * step) ** group["alpha"],
            1 / either(averaged > 1, averaged, 1),
        )
        return is_first(step), rate, shrinking, group["weight_decay"], *coming

    @staticmethod
    def _update(
        weight: Value, grad: Value, state: list[Value], numbers: list[Value], on: frozenset[str]
    ) -> Sequence[Value]:
        start, first_rate, shrinking, decay, *coming = numbers
        rate, share, average = state[0] + start * first_rate, state[1] + start, state[2]
        grad = grad + decay * weight if "weight_decay" in on else grad
        weight = weight * (1 - shrinking * rate) - rate * grad
        average = select(share.equals(1), weight, average + (weight - average) * share)
        return weight, *(x.apply(Op.IDENTITY) for x in coming), average


class Rprop(ElementwiseOptimizer):
    """Steps of a size for each weight, which grows while the gradient keeps its sign."""

    _switches = ("maximize",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        if not 0 < etas[0] < 1 < etas[1]:
            raise ValueError(f"invalid etas: {etas}")
        defaults = {"lr": lr, "etas": etas, "step_sizes": step_sizes, "maximize": maximize}
        super().__init__(params, defaults, hints)

    @staticmethod
    def _state_names(on: frozenset[str]) -> Sequence[str]:
        return "prev", "step_size"

    @staticmethod
    def _coefficients(group: Group, step: Step) -> Sequence[Any]:
        return group["lr"] * is_first(step), *group["etas"], *group["step_sizes"]

    @staticmethod
    def _update(
        weight: Value, grad: Value, state: list[Value], numbers: list[Value], on: frozenset[str]
    ) -> Sequence[Value]:
        start, shrink, grow, least, most = numbers
        agreement = grad * state[0]
        factor = select(agreement > 0, grow, select(agreement < 0, shrink, 1))
        size = ((state[1] + start) * factor).maximum(least).minimum(most)
        grad = select(agreement < 0, 0, grad)
        return weight - sign(grad) * size, grad, size

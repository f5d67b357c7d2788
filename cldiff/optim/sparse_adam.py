"""Adam for tables, of which a step uses few rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cldiff.builder.ops import Op
from cldiff.optim.adam import check_betas
from cldiff.optim.counting import Step, share_seen
from cldiff.optim.elementwise import ElementwiseOptimizer
from cldiff.optim.optimizer import Group, Parameters
from cldiff.tape.primitives import reduce
from cldiff.tape.value import Value, select


class SparseAdam(ElementwiseOptimizer):
    """Adam that leaves alone each row whose gradient is all zeros, and that row's moments."""

    _switches = ("maximize",)

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        check_betas(betas)
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize}, {})

    @staticmethod
    def _state_names(on: frozenset[str]) -> Sequence[str]:
        return ["exp_avg", "exp_avg_sq"]

    @staticmethod
    def _coefficients(group: Group, step: Step) -> Sequence[Any]:
        first, second = group["betas"]
        rate = group["lr"] * share_seen(second, step) ** 0.5 / share_seen(first, step)
        return rate, 1 - first, 1 - second, group["eps"]

    @staticmethod
    def _update(
        weight: Value, grad: Value, state: list[Value], numbers: list[Value], on: frozenset[str]
    ) -> Sequence[Value]:
        rate, mean_share, square_share, eps = numbers
        mean = state[0] + mean_share * (grad - state[0])
        square = state[1] + square_share * (grad * grad - state[1])
        stepped = weight - rate * mean / (square.apply(Op.SQRT) + eps)
        is_used = reduce(Op.MAX, abs(grad), range(1, len(grad.shape))).differs(0)
        pairs = zip((stepped, mean, square), (weight, *state), strict=True)
        return [select(is_used, new, old) for new, old in pairs]

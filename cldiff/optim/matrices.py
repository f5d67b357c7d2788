"""Optimizers that treat a weight as a matrix, and so are written in tensor operations."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cldiff.dtypes import DType
from cldiff.execution import pending
from cldiff.ops.tensor import Tensor
from cldiff.optim.optimizer import Group, Optimizer, Parameters, check_settings
from cldiff.tape.value import recording

_MUON_SCALES: dict[str | None, Callable[[int, int], float]] = {
    None: lambda rows, columns: math.sqrt(max(rows / columns, 1)),
    "match_rms_adamw": lambda rows, columns: 0.2 * math.sqrt(max(rows, columns)),
}
_MUON_SCALES["original"] = _MUON_SCALES[None]


class _EachParameter(Optimizer):
    def _update(self, weight: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters from their gradients. Return what `closure` does, if given."""
        with recording(True):
            loss = closure() if closure else None
        with recording(False):
            for group in self.param_groups:
                for weight in group["params"]:
                    if weight.grad is not None:
                        wide = weight.to(weight.dtype.wide)
                        self._update(wide, weight.grad.to(wide.dtype), self.state[weight], group)
                        if wide is not weight:
                            weight.copy_(wide)
        pending.submit()
        return loss

    def _state_dtype(self, name: str, parameter: Tensor) -> DType:
        return parameter.dtype.wide


class Adafactor(_EachParameter):
    """Steps relative to the weights' size, with a matrix's variances kept by row and column."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        if not (beta2_decay <= 0 and d >= 1 and all(x is None or x >= 0 for x in eps)):
            raise ValueError(
                "Adafactor: beta2_decay is at most 0, d at least 1, and eps at least 0"
            )
        check_settings(defaults := {"lr": lr, "eps": eps, "d": d, "weight_decay": weight_decay})
        super().__init__(params, defaults | {"beta2_decay": beta2_decay, "maximize": maximize})

    def _update(self, weight: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        step = state["step"] = state.get("step", 0) + 1
        tiny, least_size = group["eps"]
        tiny = float(np.finfo(weight.dtype.numpy).eps) if tiny is None else tiny

        def faded(name: str, squares: Tensor) -> Tensor:
            if name not in state:
                state[name] = squares.new_zeros(squares.shape)
            return state[name].lerp_(squares, step ** group["beta2_decay"])

        if grad.ndim > 1:
            rows = faded("row_var", grad.square().mean(-1, keepdim=True))
            columns = faded("col_var", grad.square().mean(-2, keepdim=True))
            variance = rows * columns / rows.mean(-2, keepdim=True).clamp(min=tiny)
        else:
            variance = faded("variance", grad.square())
        direction = grad * variance.clamp(min=tiny * tiny).rsqrt()
        rate = _root_mean_square(weight).clamp(min=least_size) * min(group["lr"], step**-0.5)
        rate = rate / (_root_mean_square(direction) / group["d"]).clamp(min=1)
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.addcmul_(direction, rate, value=1 if group["maximize"] else -1)


def _root_mean_square(x: Tensor) -> Tensor:
    return x.square().mean().sqrt()


class Muon(_EachParameter):
    """Momentum for matrices, with its singular values brought near 1 by Newton-Schulz steps."""

    def __init__(
        self,
        params: Parameters,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        if adjust_lr_fn not in _MUON_SCALES:
            raise ValueError(f"Muon: adjust_lr_fn must be one of {list(_MUON_SCALES)}")
        defaults: dict[str, Any] = {"lr": lr, "weight_decay": weight_decay, "momentum": momentum}
        defaults |= {"nesterov": nesterov, "ns_coefficients": ns_coefficients, "eps": eps}
        defaults |= {"ns_steps": ns_steps, "adjust_lr_fn": adjust_lr_fn}
        check_settings(defaults)
        super().__init__(params, defaults)
        for weight in (x for group in self.param_groups for x in group["params"]):
            if weight.ndim != 2:
                raise ValueError(f"Muon updates only matrices, not shape {weight._shape}")

    def _update(self, weight: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        if "momentum_buffer" not in state:
            state["momentum_buffer"] = grad.new_zeros(grad.shape)
        direction = state["momentum_buffer"].lerp_(grad, 1 - group["momentum"])
        if group["nesterov"]:
            direction = grad.lerp(direction, group["momentum"])
        rows, columns = weight.shape
        wide = _evened(direction.t() if rows > columns else direction, group)
        rate = group["lr"] * _MUON_SCALES[group["adjust_lr_fn"]](rows, columns)
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.sub_((wide.t() if rows > columns else wide) * rate)


def _evened(wide: Tensor, group: Group) -> Tensor:
    """Pass a matrix's singular values through an odd polynomial, again and again."""
    linear, cubic, quintic = group["ns_coefficients"]
    wide = wide / wide.norm().clamp(min=group["eps"])
    for _ in range(group["ns_steps"]):
        square = wide @ wide.t()
        wide = linear * wide + (cubic * square + quintic * (square @ square)) @ wide
    return wide

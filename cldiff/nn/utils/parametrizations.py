"""`weight_norm` and `spectral_norm`, as parametrizations."""

from __future__ import annotations

import functools
from typing import Any, TypeVar

from cldiff import paths
from cldiff.nn.module import Module
from cldiff.nn.utils.norms import SpectralNorm, WeightNorm
from cldiff.nn.utils.parametrize import register_parametrization

__all__ = ["spectral_norm", "weight_norm"]

_Module = TypeVar("_Module", bound=Module)
_FIRST_ITERATIONS = 15


def weight_norm(module: _Module, name: str = "weight", dim: int | None = 0) -> _Module:
    """Learn a weight as lengths and directions. State dicts of the older form load too."""
    register_parametrization(module, name, WeightNorm(dim))
    module.register_load_state_dict_pre_hook(functools.partial(_rename_older_keys, name))
    return module


def _rename_older_keys(name: str, module: Module, state: Any, prefix: str, *others: Any) -> None:
    for number, suffix in enumerate("gv"):
        if (older := f"{prefix}{name}_{suffix}") in state:
            state[f"{prefix}parametrizations.{name}.original{number}"] = state.pop(older)


def spectral_norm(
    module: _Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _Module:
    """Divide a weight by an estimate of its largest singular value."""
    norm, weight = SpectralNorm(module, n_power_iterations, eps, dim), getattr(module, name)
    if weight.ndim > 1:
        left, right = norm.first_guesses(weight)
        norm.improve(norm.matrix(weight), left, right, _FIRST_ITERATIONS)
        norm.register_buffer("_u", left)
        norm.register_buffer("_v", right)
    return register_parametrization(module, name, norm)


paths.complete(__name__)

"""Finding the formula for the Kullback-Leibler divergence of two distributions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from cldiff.distributions.distribution import Distribution
from cldiff.ops.tensor import Tensor

_Formula = Callable[[Any, Any], Tensor]
_Decorated = TypeVar("_Decorated", bound=_Formula)
_formulas: dict[tuple[type, type], _Formula] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Decorated], _Decorated]:
    """Decorate the function that `kl_divergence` calls for two classes and their subclasses."""
    for kind in (type_p, type_q):
        if not (isinstance(kind, type) and issubclass(kind, Distribution)):
            raise TypeError(f"register_kl: expected a subclass of Distribution, not {kind}")

    def register(formula: _Decorated) -> _Decorated:
        _formulas[type_p, type_q] = formula
        _formula_for.cache_clear()
        return formula

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """Return the mean of `p.log_prob(x) - q.log_prob(x)` over the samples `x` of `p`."""
    kinds: tuple[type, type] = type(p), type(q)
    return _formula_for(*kinds)(p, q)


@functools.cache
def _formula_for(type_p: type, type_q: type) -> _Formula:
    """Return the formula for the nearest base of `type_p` that has one, then of `type_q`."""
    for base_p in type_p.__mro__:
        for base_q in type_q.__mro__:
            if (base_p, base_q) in _formulas:
                return _formulas[base_p, base_q]
    raise NotImplementedError(
        f"kl_divergence: no formula for {type_p.__name__} and {type_q.__name__}; "
        "register_kl adds one"
    )

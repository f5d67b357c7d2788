"""The divergences between continuous families.

Each is minus the entropy of `p`, less the mean log density of `q`. That needs only a few of the
moments of `p`, so one table of moments and one of densities serve all the pairs.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numpy import euler_gamma

from cldiff.distributions.continuous import LOG_ROOT_TWO_PI, Normal, Uniform
from cldiff.distributions.divergence import register_kl
from cldiff.distributions.gamma_family import Gamma, log_beta
from cldiff.distributions.half_line import Exponential, Pareto
from cldiff.distributions.proportions import Beta, ContinuousBernoulli
from cldiff.distributions.real_line import Gumbel, Laplace
from cldiff.ops.elementwise.arithmetic import xlogy
from cldiff.ops.shaping.views import broadcast_shapes
from cldiff.ops.tensor import Tensor

_Table = dict[type, Callable[..., Tensor]]


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (xlogy(high, high) - xlogy(low, low)) / (high - low) - 1


def _normal_distance(p: Normal, point: Tensor) -> Tensor:
    gap = (p.loc - point) / (p.scale * math.sqrt(2))
    return p.scale * math.sqrt(2) * (gap * gap.erf() + (-gap.square()).exp() / math.sqrt(math.pi))


def _laplace_distance(p: Laplace, point: Tensor) -> Tensor:
    gap = (p.loc - point).abs()
    return gap + p.scale * (-gap / p.scale).exp()


# The mean of log(x).
_MEAN_LOG: _Table = {
    Beta: lambda p: p._dirichlet._mean_log()[..., 0],
    Exponential: lambda p: -p.rate.log() - euler_gamma,
    Gamma: lambda p: p.concentration.digamma() - p.rate.log(),
    Pareto: lambda p: p.scale.log() + 1 / p.alpha,
    Uniform: lambda p: _mean_log_between(p.low, p.high),
}
# The logarithm of the mean of exp(-x / scale).
_LOG_MEAN_DECAY: _Table = {
    Exponential: lambda p, scale: -(1 / (p.rate * scale)).log1p(),
    Gamma: lambda p, scale: -p.concentration * (1 / (p.rate * scale)).log1p(),
    Gumbel: lambda p, scale: (1 + p.scale / scale).lgamma() - p.loc / scale,
    Normal: lambda p, scale: (p.scale / scale).square() / 2 - p.loc / scale,
    Uniform: lambda p, scale: (
        (((p.low - p.high) / scale).expm1() * scale / (p.low - p.high)).log() - p.low / scale
    ),
}
# The mean of abs(x - point).
_MEAN_DISTANCE: _Table = {Laplace: _laplace_distance, Normal: _normal_distance}


def _moment(table: _Table, p: Any, *arguments: Tensor) -> Tensor:
    return next(table[kind] for kind in type(p).__mro__ if kind in table)(p, *arguments)


def _under_normal(p: Any, q: Normal) -> Tensor:
    spread = (p.variance + (p.mean - q.loc).square()) / q.scale.square()
    return -spread / 2 - q.scale.log() - LOG_ROOT_TWO_PI


def _under_gamma(p: Any, q: Gamma) -> Tensor:
    return (q.concentration - 1) * _moment(_MEAN_LOG, p) - q.rate * p.mean - q._log_normalizer()


def _under_beta(p: Uniform, q: Beta) -> Tensor:
    a, b = q._pair
    powers = (a - 1) * _moment(_MEAN_LOG, p) + (b - 1) * _mean_log_between(1 - p.high, 1 - p.low)
    return powers - log_beta(a, b)


def _under_gumbel(p: Any, q: Gumbel) -> Tensor:
    decay = (q.loc / q.scale + _moment(_LOG_MEAN_DECAY, p, q.scale)).exp()
    return (q.loc - p.mean) / q.scale - decay - q.scale.log()


def _under_pareto(p: Any, q: Pareto) -> Tensor:
    return q.alpha.log() + q.alpha * q.scale.log() - (q.alpha + 1) * _moment(_MEAN_LOG, p)


def _under_laplace(p: Any, q: Laplace) -> Tensor:
    return -_moment(_MEAN_DISTANCE, p, q.loc) / q.scale - (2 * q.scale).log()


_WHOLE_LINE = (Gumbel, Laplace, Normal)
_HALF_LINE = (Exponential, Gamma, Pareto)
_FAMILIES = (*_WHOLE_LINE, *_HALF_LINE, Beta, ContinuousBernoulli, Uniform)

# For each `q`: its mean log density, and the families that have the moments for it.
_DENSITIES: dict[type, tuple[Callable[..., Tensor], tuple[type, ...]]] = {
    Beta: (_under_beta, (Uniform,)),
    ContinuousBernoulli: (lambda p, q: q.logits * p.mean - q._log_normalizer(), _FAMILIES),
    Exponential: (lambda p, q: q.rate.log() - q.rate * p.mean, _FAMILIES),
    Gamma: (_under_gamma, tuple(_MEAN_LOG)),
    Gumbel: (_under_gumbel, tuple(_LOG_MEAN_DECAY)),
    Laplace: (_under_laplace, tuple(_MEAN_DISTANCE)),
    Normal: (_under_normal, _FAMILIES),
    Pareto: (_under_pareto, tuple(_MEAN_LOG)),
    Uniform: (lambda p, q: -q.entropy(), _FAMILIES),
}


def _ends(distribution: Any) -> tuple[Any, Any]:
    support = distribution.support
    return getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)


def _from_moments(mean_log_density: Callable[..., Tensor]) -> Callable[[Any, Any], Tensor]:
    def divergence(p: Any, q: Any) -> Tensor:
        (low, high), (floor, ceiling) = _ends(p), _ends(q)
        result, strays = -p.entropy() - mean_log_density(p, q), (low < floor) | (high > ceiling)
        return result if strays is False else result.masked_fill(strays, math.inf)

    return divergence


def _infinite(p: Any, q: Any) -> Tensor:
    return p.mean.new_full(broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)


def _always_strays(p: type, q: type) -> bool:
    """Whether `p` has samples outside the support of `q`, whatever their parameters."""
    if p in _WHOLE_LINE:
        return q not in _WHOLE_LINE
    if q is Pareto:
        return p not in (Pareto, Uniform)
    return p in _HALF_LINE and q not in (*_WHOLE_LINE, *_HALF_LINE)


# The two pairs that are left out have shorter formulas in `divergence_within`.
for _q, (_density, _served) in _DENSITIES.items():
    for _p in _FAMILIES:
        if _always_strays(_p, _q):
            register_kl(_p, _q)(_infinite)
        elif _p in _served and (_p, _q) not in ((Normal, Normal), (Gamma, Gamma)):
            register_kl(_p, _q)(_from_moments(_density))

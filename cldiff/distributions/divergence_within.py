"""The divergences between two distributions of one family, and between counts."""

from __future__ import annotations

import math

from cldiff.distributions.choices import OneHotCategorical
from cldiff.distributions.continuous import Normal
from cldiff.distributions.counts import Binomial, Geometric, Poisson
from cldiff.distributions.discrete import Bernoulli, Categorical, Coin
from cldiff.distributions.distribution import Distribution, Independent
from cldiff.distributions.divergence import kl_divergence, register_kl
from cldiff.distributions.exp_family import ExponentialFamily
from cldiff.distributions.gamma_family import Gamma, InverseGamma
from cldiff.distributions.half_line import HalfCauchy, HalfNormal
from cldiff.distributions.matrices import Wishart
from cldiff.distributions.multivariate import Gaussian, LowRankMultivariateNormal, whitened
from cldiff.distributions.proportions import Beta, Dirichlet
from cldiff.distributions.real_line import Cauchy
from cldiff.distributions.transformed import TransformedDistribution
from cldiff.distributions.utils import _sum_rightmost
from cldiff.ops.elementwise.arithmetic import xlogy
from cldiff.ops.shaping.views import broadcast_shapes
from cldiff.ops.tensor import Tensor


def _require(holds: bool, p: Distribution, q: Distribution, what: str) -> None:
    if not holds:
        names = f"{type(p).__name__} and {type(q).__name__}"
        raise NotImplementedError(f"kl_divergence: no formula for {names} whose {what} differ")


@register_kl(Normal, Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    ratio, gap = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (ratio.square() + gap.square() - 1) / 2 - ratio.log()


@register_kl(Cauchy, Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    distance = (p.scale - q.scale).square() + (p.loc - q.loc).square()
    return (distance / (4 * p.scale * q.scale)).log1p()


@register_kl(HalfNormal, HalfNormal)
@register_kl(HalfCauchy, HalfCauchy)
def _folded(p: HalfNormal | HalfCauchy, q: HalfNormal | HalfCauchy) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(Gamma, Gamma)
@register_kl(InverseGamma, InverseGamma)
def _gamma(p: Gamma | InverseGamma, q: Gamma | InverseGamma) -> Tensor:
    a, b, ratio = p.concentration, q.concentration, q.rate / p.rate
    return (a - b) * a.digamma() + b.lgamma() - a.lgamma() - b * ratio.log() + a * (ratio - 1)


@register_kl(Dirichlet, Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    powers = ((p.concentration - q.concentration) * p._mean_log()).sum(-1)
    return powers + q._log_normalizer() - p._log_normalizer()


@register_kl(Beta, Beta)
def _beta(p: Beta, q: Beta) -> Tensor:
    return _dirichlet(p._dirichlet, q._dirichlet)


@register_kl(Gaussian, Gaussian)
def _gaussian(p: Gaussian, q: Gaussian) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: events of {p.event_shape} and {q.event_shape} differ")
    if isinstance(p, LowRankMultivariateNormal) and isinstance(q, LowRankMultivariateNormal):
        trace = q._squared_distance(p._factor) + (p._diagonal * q._precision_diagonal()).sum(-1)
    else:
        trace = q._squared_distance(p._unbroadcasted_scale_tril)
    gap = q._squared_distance((p.loc - q.loc)[..., None])
    return (trace + gap - p.event_shape[0]) / 2 + q._half_log_det() - p._half_log_det()


@register_kl(Wishart, Wishart)
def _wishart(p: Wishart, q: Wishart) -> Tensor:
    ratio = whitened(q._unbroadcasted_scale_tril, p._unbroadcasted_scale_tril)
    spread = p.df * (ratio.square().sum((-2, -1)) - p._side) / 2
    powers = (p.df - q.df) * p._mean_half_log_det()
    return spread + powers + q._log_normalizer() - p._log_normalizer()


@register_kl(Categorical, Categorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    impossible, missed = p.probs == 0, q.probs == 0
    terms = p.probs * (p.logits - q.logits).masked_fill(impossible | missed, 0)
    return terms.masked_fill(missed & ~impossible, math.inf).sum(-1)


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hot(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _categorical(p._categorical, q._categorical)


@register_kl(Bernoulli, Bernoulli)
def _toss(p: Coin, q: Coin) -> Tensor:
    chances = p.probs, 1 - p.probs
    missed = ((q.probs == 0) | (q.probs == 1)) & (p.probs != q.probs)
    return (p._log_chance(*chances) - q._log_chance(*chances)).masked_fill(missed, math.inf)


@register_kl(Geometric, Geometric)
def _geometric(p: Geometric, q: Geometric) -> Tensor:
    return _toss(p, q) / p.probs


@register_kl(Binomial, Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    _require(not (p.total_count < q.total_count).any(), p, q, "total counts")
    return (p.total_count * _toss(p, q)).masked_fill(p.total_count > q.total_count, math.inf)


@register_kl(Poisson, Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return xlogy(p.rate, p.rate) - xlogy(p.rate, q.rate) + q.rate - p.rate


@register_kl(Bernoulli, Poisson)
def _toss_from_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - xlogy(p.probs, q.rate) - p.entropy()


@register_kl(Poisson, Bernoulli)
@register_kl(Poisson, Binomial)
def _unbounded_from_bounded(p: Poisson, q: Coin) -> Tensor:
    return p.rate.new_full(broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    _require(p.reinterpreted_batch_ndims == q.reinterpreted_batch_ndims, p, q, "event dimensions")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    _require(p.transforms == q.transforms, p, q, "transforms")
    _require(p.event_shape == q.event_shape, p, q, "event shapes")
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(ExponentialFamily, ExponentialFamily)
def _exponential_family(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    _require(type(p) is type(q), p, q, "classes")
    return p._cross_entropy(q) - p._cross_entropy(p)

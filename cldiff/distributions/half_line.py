"""Distributions of numbers above a bound, whose quantiles have a formula."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy import euler_gamma

from cldiff.distributions import constraints, sampling
from cldiff.distributions.constraints import Constraint
from cldiff.distributions.continuous import Normal
from cldiff.distributions.distribution import Distribution
from cldiff.distributions.real_line import Cauchy
from cldiff.distributions.utils import over_positive
from cldiff.ops.elementwise.arithmetic import xlogy
from cldiff.ops.tensor import Tensor


class _Lifetime(Distribution):
    """A distribution given by its cumulative hazard, which is minus the log of its upper tail."""

    has_rsample = True

    def _hazard(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def _at_hazard(self, hazard: Tensor) -> Tensor:
        raise NotImplementedError

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        dtype = getattr(self, next(iter(self.arg_constraints))).dtype
        return self._at_hazard(sampling.exponential(self._extended_shape(sample_shape), dtype))

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self._hazard(self._checked(value))).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self._at_hazard(-(-value).log1p())


class Exponential(_Lifetime):
    """The time to the next of events that come at a `rate`."""

    rate: Tensor
    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return self.rate.new_zeros(self.batch_shape)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    def _hazard(self, value: Tensor) -> Tensor:
        return self.rate * value

    def _at_hazard(self, hazard: Tensor) -> Tensor:
        return hazard / self.rate


class Weibull(_Lifetime):
    """The distribution of `scale * x ** (1 / concentration)`, for an exponential `x`."""

    scale: Tensor
    concentration: Tensor
    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive

    def __init__(
        self,
        scale: Tensor | float,
        concentration: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self._set_parameters(validate_args, scale=scale, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return self.scale * (1 + 1 / self.concentration).lgamma().exp()

    @property
    def mode(self) -> Tensor:
        return self._at_hazard(1 - 1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        second_moment = self.scale.square() * (1 + 2 / self.concentration).lgamma().exp()
        return second_moment - self.mean.square()

    def log_prob(self, value: Tensor) -> Tensor:
        power = xlogy(self.concentration - 1, self._checked(value) / self.scale)
        return (self.concentration / self.scale).log() + power - self._hazard(value)

    def entropy(self) -> Tensor:
        spread = (self.scale / self.concentration).log()
        return euler_gamma * (1 - 1 / self.concentration) + spread + 1

    def _hazard(self, value: Tensor) -> Tensor:
        return (value / self.scale) ** self.concentration

    def _at_hazard(self, hazard: Tensor) -> Tensor:
        return self.scale * hazard ** (1 / self.concentration)


class Pareto(_Lifetime):
    """The distribution from `scale` up whose tail falls as the power `alpha`."""

    scale: Tensor
    alpha: Tensor
    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}

    def __init__(
        self, scale: Tensor | float, alpha: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self._set_parameters(validate_args, scale=scale, alpha=alpha)

    @constraints.dependent_property
    def support(self) -> Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        return over_positive(self.scale * self.alpha, self.alpha - 1, math.inf)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return over_positive(
            self.scale.square() * self.alpha, (self.alpha - 1).square() * (self.alpha - 2), math.inf
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.alpha / self._checked(value)).log() - self._hazard(value)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha

    def _hazard(self, value: Tensor) -> Tensor:
        return self.alpha * (value / self.scale).log()

    def _at_hazard(self, hazard: Tensor) -> Tensor:
        return self.scale * (hazard / self.alpha).exp()


class GeneralizedPareto(_Lifetime):
    """The distribution of an excess over `loc`. It is exponential at a `concentration` of 0."""

    loc: Tensor
    scale: Tensor
    concentration: Tensor
    arg_constraints = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "concentration": constraints.real,
    }

    def __init__(
        self,
        loc: Tensor | float,
        scale: Tensor | float,
        concentration: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self._set_parameters(validate_args, loc=loc, scale=scale, concentration=concentration)

    @constraints.dependent_property
    def support(self) -> Constraint:
        end = self.loc - self.scale / self.concentration
        return constraints.interval(self.loc, end.where(self.concentration < 0, math.inf))

    @property
    def mean(self) -> Tensor:
        return self.loc + over_positive(self.scale, 1 - self.concentration, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        bend = self.concentration
        return over_positive(self.scale.square(), (1 - bend).square() * (1 - 2 * bend), math.nan)

    def log_prob(self, value: Tensor) -> Tensor:
        return -(1 + self.concentration) * self._hazard(self._checked(value)) - self.scale.log()

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1

    # At a concentration of 0, each of these takes the first two terms of its series.
    def _hazard(self, value: Tensor) -> Tensor:
        excess, bend = (value - self.loc) / self.scale, self.concentration
        bent = (bend * excess).log1p() / bend.where(bend != 0, 1)
        return bent.where(bend != 0, excess * (1 - bend * excess / 2))

    def _at_hazard(self, hazard: Tensor) -> Tensor:
        bend = self.concentration
        bent = (bend * hazard).expm1() / bend.where(bend != 0, 1)
        return self.loc + self.scale * bent.where(bend != 0, hazard * (1 + bend * hazard / 2))


class _Folded(Distribution):
    """The distribution of the absolute value of another, which is symmetric about 0."""

    scale: Tensor
    _whole: type[Normal | Cauchy]
    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True

    def __init__(self, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, scale=scale)
        self.base_dist = self._whole(0, self.scale, validate_args=False)

    @property
    def mode(self) -> Tensor:
        return self.scale.new_zeros(self.batch_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape).abs()

    def log_prob(self, value: Tensor) -> Tensor:
        doubled = self.base_dist.log_prob(self._checked(value)) + math.log(2)
        return doubled.masked_fill(value < 0, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Folded):
    """The distribution of the absolute value of a normal sample about 0."""

    _whole = Normal

    @property
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * (1 - 2 / math.pi)


class HalfCauchy(_Folded):
    """The distribution of the absolute value of a Cauchy sample about 0."""

    _whole = Cauchy

    @property
    def mean(self) -> Tensor:
        return self.scale.new_full(self.batch_shape, math.inf)

    variance = mean

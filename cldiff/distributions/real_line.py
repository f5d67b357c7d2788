"""Distributions about a location, other than the normal one."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy import euler_gamma

from cldiff.distributions import constraints, sampling
from cldiff.distributions.distribution import Distribution
from cldiff.distributions.gamma_family import log_beta
from cldiff.distributions.utils import over_positive
from cldiff.ops.making.random import randn
from cldiff.ops.special.bessel import i0e, i1e
from cldiff.ops.tensor import Tensor


class _Located(Distribution):
    """A standard distribution, stretched by `scale` and moved to `loc`."""

    loc: Tensor
    scale: Tensor
    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real
    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self._set_parameters(validate_args, loc=loc, scale=scale)

    @property
    def mode(self) -> Tensor:
        return self.loc

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.icdf(sampling.open_uniform(self._extended_shape(sample_shape), self.loc.dtype))

    def _standard(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale


class Laplace(_Located):
    """The distribution whose density falls exponentially on both sides of `loc`."""

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return 2 * self.scale.square()

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standard(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        standard = self._standard(value)
        tail = standard.where(standard < 0, -standard).exp() / 2
        return tail.where(standard < 0, 1 - tail)

    def icdf(self, value: Tensor) -> Tensor:
        below = (2 * value.where(value < 0.5, 1 - value)).log()
        return self.loc + self.scale * below.where(value < 0.5, -below)

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()


class Cauchy(_Located):
    """The distribution of the ratio of two normal samples. It has no mean."""

    @property
    def mean(self) -> Tensor:
        return self.loc.new_full(self.batch_shape, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.loc.new_full(self.batch_shape, math.inf)

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standard(value).square().log1p() - (math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standard(value).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (math.pi * (value - 0.5)).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()


class Gumbel(_Located):
    """The distribution of the largest of many samples."""

    @property
    def mean(self) -> Tensor:
        return self.loc + euler_gamma * self.scale

    @property
    def variance(self) -> Tensor:
        return (math.pi * self.scale).square() / 6

    def log_prob(self, value: Tensor) -> Tensor:
        below = -self._standard(value)
        return below - below.exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-(-self._standard(value)).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + euler_gamma)


class StudentT(_Located):
    """Student's t distribution, with `df` degrees of freedom."""

    df: Tensor
    arg_constraints = {"df": constraints.positive, **_Located.arg_constraints}

    def __init__(
        self,
        df: Tensor | float,
        loc: Tensor | float = 0.0,
        scale: Tensor | float = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        self._set_parameters(validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc.where(self.df > 1, math.nan)

    @property
    def variance(self) -> Tensor:
        spread = over_positive(self.scale.square() * self.df, self.df - 2, math.inf)
        return spread.where(self.df > 1, math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, half = self._extended_shape(sample_shape), self.df / 2
        spread = ((half.log() - sampling.log_gamma(half, shape)) / 2).exp()
        return self.loc + self.scale * spread * randn(shape, dtype=half.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        falloff = (self._standard(value).square() / self.df).log1p()
        return -(self.df + 1) / 2 * falloff - self._log_normalizer()

    def entropy(self) -> Tensor:
        power = (self.df + 1) / 2
        return power * (power.digamma() - (self.df / 2).digamma()) + self._log_normalizer()

    def _log_normalizer(self) -> Tensor:
        return (
            self.scale.log() + self.df.log() / 2 + log_beta(self.df / 2, self.df.new_full((), 0.5))
        )


class VonMises(Distribution):
    """A distribution of angles about `loc`. Its variance is the circular one."""

    loc: Tensor
    concentration: Tensor
    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real

    def __init__(
        self, loc: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self._set_parameters(validate_args, loc=loc, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return 1 - i1e(self.concentration) / i0e(self.concentration)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return sampling.on_host("vonmises", shape, self.loc, self.loc, self.concentration)

    def log_prob(self, value: Tensor) -> Tensor:
        falloff = 2 * ((self._checked(value) - self.loc) / 2).sin().square()
        return -self.concentration * falloff - (2 * math.pi * i0e(self.concentration)).log()

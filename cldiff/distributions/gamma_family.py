"""The distributions that are made from gamma samples."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldiff.distributions import constraints, sampling
from cldiff.distributions.distribution import Distribution
from cldiff.distributions.utils import over_positive
from cldiff.ops.elementwise.arithmetic import xlogy
from cldiff.ops.shaping.joining import stack
from cldiff.ops.tensor import Tensor


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    """Return the logarithm of the beta function."""
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


def log_gamma_ratio(a: Tensor, b: Tensor, shape: Sequence[int]) -> Tensor:
    """Draw the logarithm of the ratio of two standard gamma samples."""
    above, below = sampling.log_gamma(stack([a, b], -1), (*shape, 2)).unbind(-1)
    return above - below


class _WithRate(Distribution):
    concentration: Tensor
    rate: Tensor
    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    has_rsample = True

    def __init__(
        self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self._set_parameters(validate_args, concentration=concentration, rate=rate)

    def _log_gamma(self, sample_shape: Sequence[int]) -> Tensor:
        return sampling.log_gamma(self.concentration, self._extended_shape(sample_shape))

    def _log_normalizer(self) -> Tensor:
        return self.concentration.lgamma() - self.concentration * self.rate.log()


class Gamma(_WithRate):
    """The time until `concentration` events have come, at a `rate`."""

    support = constraints.nonnegative

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return ((self.concentration - 1) / self.rate).clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return sampling.above_zero(self._log_gamma(sample_shape).exp() / self.rate)

    def log_prob(self, value: Tensor) -> Tensor:
        power = xlogy(self.concentration - 1, self._checked(value))
        return power - self.rate * value - self._log_normalizer()

    def cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igamma(self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()


class Chi2(Gamma):
    """The distribution of the sum of `df` squared normal samples."""

    df: Tensor
    arg_constraints = {"df": constraints.positive}

    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, df=df)

    @property
    def concentration(self) -> Tensor:  # type: ignore[override]
        """Half the degrees of freedom."""
        return self.df / 2

    @property
    def rate(self) -> Tensor:  # type: ignore[override]
        """One half."""
        return self.concentration.new_full(self.batch_shape, 0.5)


class InverseGamma(_WithRate):
    """The distribution of the reciprocal of a gamma sample."""

    support = constraints.positive

    @property
    def mean(self) -> Tensor:
        return over_positive(self.rate, self.concentration - 1, math.inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        a = self.concentration
        return over_positive(self.rate.square(), (a - 1).square() * (a - 2), math.inf)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return 1 / sampling.above_zero(self._log_gamma(sample_shape).exp() / self.rate)

    def log_prob(self, value: Tensor) -> Tensor:
        power = (self.concentration + 1) * self._checked(value).log()
        return -power - self.rate / value - self._log_normalizer()

    def cdf(self, value: Tensor) -> Tensor:
        return self.concentration.igammac(self.rate / self._checked(value))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + self.rate.log() + a.lgamma() - (1 + a) * a.digamma()


class FisherSnedecor(Distribution):
    """The F distribution: the ratio of two chi-squared samples, each over its degrees."""

    df1: Tensor
    df2: Tensor
    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True

    def __init__(
        self, df1: Tensor | float, df2: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self._set_parameters(validate_args, df1=df1, df2=df2)

    @property
    def mean(self) -> Tensor:
        return over_positive(self.df2, self.df2 - 2, math.nan)

    @property
    def mode(self) -> Tensor:
        return ((1 - 2 / self.df1) * self.df2 / (self.df2 + 2)).where(self.df1 > 2, math.nan)

    @property
    def variance(self) -> Tensor:
        m, n = self.df1, self.df2
        return over_positive(2 * n.square() * (m + n - 2), m * (n - 2).square() * (n - 4), math.nan)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        ratio = log_gamma_ratio(self.df1 / 2, self.df2 / 2, self._extended_shape(sample_shape))
        return sampling.above_zero(ratio.exp() * self.df2 / self.df1)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, ratio = self.df1 / 2, self.df2 / 2, self.df1 / self.df2
        rising = a * ratio.log() + xlogy(a - 1, self._checked(value))
        return rising - (a + b) * (ratio * value).log1p() - log_beta(a, b)

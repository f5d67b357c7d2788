"""Distributions over real numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldiff.distributions.distribution import Distribution, as_parameters
from cldiff.ops.making.random import rand, randn
from cldiff.ops.tensor import Tensor

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Normal(Distribution):
    """The normal distribution with mean `loc` and standard deviation `scale`."""

    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        if isinstance(scale, (int, float)) and validate_args is not False and not scale > 0:
            raise ValueError(f"Normal: expected a scale above 0, not {scale}")
        self.loc, self.scale = as_parameters(loc, scale)
        super().__init__(self.loc.shape, (), validate_args)
        self._check(lambda: (self.scale > 0) & ~self.loc.isnan(), "a real loc and a scale above 0")

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        return self.loc

    mode = mean

    @property
    def stddev(self) -> Tensor:
        """The standard deviation."""
        return self.scale

    @property
    def variance(self) -> Tensor:
        """The expected squared distance from the mean."""
        return self.scale.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples, through which gradients flow to the parameters."""
        noise = randn(self._extended_shape(sample_shape), dtype=self.loc.dtype)
        return self.loc + noise * self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the density at each value."""
        self._check(lambda: ~value.isnan(), "real values")
        return -((value - self.loc) / self.scale).square() / 2 - self.scale.log() - _LOG_ROOT_TWO_PI

    def cdf(self, value: Tensor) -> Tensor:
        """Return the probability of a sample below each value."""
        return ((self.loc - value) / (self.scale * math.sqrt(2))).erfc() / 2

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch."""
        return self.scale.log() + (0.5 + _LOG_ROOT_TWO_PI)


class Uniform(Distribution):
    """The even distribution from `low` up to `high`."""

    has_rsample = True

    def __init__(
        self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None
    ) -> None:
        self.low, self.high = as_parameters(low, high)
        super().__init__(self.low.shape, (), validate_args)
        self._check(lambda: self.low < self.high, "low to be below high")

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        return (self.low + self.high) / 2

    @property
    def variance(self) -> Tensor:
        """The expected squared distance from the mean."""
        return (self.high - self.low).square() / 12

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples, through which gradients flow to the parameters."""
        noise = rand(self._extended_shape(sample_shape), dtype=self.low.dtype)
        return self.low + noise * (self.high - self.low)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the density at each value."""
        self._check(lambda: (self.low <= value) & (value <= self.high), "values from low to high")
        inside = (self.low <= value) & (value < self.high)
        return inside.to(self.low.dtype).log() - self.entropy()

    def cdf(self, value: Tensor) -> Tensor:
        """Return the probability of a sample below each value."""
        return ((value - self.low) / (self.high - self.low)).clamp(0, 1)

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch."""
        return (self.high - self.low).log()

"""Distributions of real numbers with exponential tails, or within bounds."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import cldiff
from cldiff.distributions.distribution import Distribution, as_parameters
from cldiff.ops.making.generators import host_generator
from cldiff.ops.special.gamma import digamma, lgamma
from cldiff.ops.tensor import Tensor


class _Parametric(Distribution):
    """Its parameters are attributes of one shape. All but `loc` are positive."""

    def __init__(self, validate_args: bool | None, **parameters: Tensor | float) -> None:
        tensors = dict(zip(parameters, as_parameters(*parameters.values()), strict=True))
        vars(self).update(tensors)
        self._first = next(iter(tensors.values()))
        super().__init__(self._first.shape, (), validate_args)
        for name in tensors.keys() - {"loc"}:
            self._check((tensors[name] > 0).all, f"{name} above 0")

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def _exponential(self, sample_shape: Sequence[int]) -> Tensor:
        return self._first.new_empty(self._extended_shape(sample_shape)).exponential_()

    def _drawn_on_host(self, name: str, sample_shape: Sequence[int], *parameters: Tensor) -> Tensor:
        arrays = (x.numpy(force=True) for x in parameters)
        drawn = getattr(host_generator(None), name)(
            *arrays, size=self._extended_shape(sample_shape)
        )
        return self._first.new_tensor(np.asarray(drawn)).clamp(
            min=cldiff.finfo(self._first.dtype).tiny
        )


class Exponential(_Parametric):
    """The time to the next of events that come at a `rate`."""

    has_rsample = True
    mean = property(lambda self: 1 / self.rate, doc="The expected value.")
    variance = property(lambda self: self.rate**-2, doc="The variance.")

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, rate=rate)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples, through which gradients flow to the parameters."""
        return self._exponential(sample_shape) / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the density at each value."""
        return self.rate.log() - self.rate * value

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch."""
        return 1 - self.rate.log()


class _Located(_Parametric):
    has_rsample = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args, loc=loc, scale=scale)


class Laplace(_Located):
    """The distribution whose density falls exponentially on both sides of `loc`."""

    mean = property(lambda self: self.loc, doc="The expected value.")
    variance = property(lambda self: 2 * self.scale.square(), doc="The variance.")

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples, through which gradients flow to the parameters."""
        noise = self._exponential(sample_shape) - self._exponential(sample_shape)
        return self.loc + self.scale * noise

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the density at each value."""
        return -(value - self.loc).abs() / self.scale - (2 * self.scale).log()

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch."""
        return 1 + (2 * self.scale).log()


class Gumbel(_Located):
    """The distribution of the largest of many samples."""

    mean = property(lambda self: self.loc + np.euler_gamma * self.scale, doc="The expected value.")
    variance = property(lambda self: (math.pi * self.scale).square() / 6, doc="The variance.")

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples, through which gradients flow to the parameters."""
        noise = self._exponential(sample_shape).clamp(min=cldiff.finfo(self.loc.dtype).tiny)
        return self.loc - self.scale * noise.log()

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the density at each value."""
        below = (self.loc - value) / self.scale
        return below - below.exp() - self.scale.log()

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch."""
        return self.scale.log() + 1 + np.euler_gamma


class Gamma(_Parametric):
    """The gamma distribution. NumPy draws its samples, and it has no `rsample`."""

    mean = property(lambda self: self.concentration / self.rate, doc="The expected value.")
    variance = property(lambda self: self.mean / self.rate, doc="The variance.")

    def __init__(
        self, concentration: Tensor | float, rate: Tensor | float, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args, concentration=concentration, rate=rate)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples, through which no gradient flows."""
        return self._drawn_on_host("gamma", sample_shape, self.concentration, 1 / self.rate)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the density at each value."""
        shape, rate = self.concentration, self.rate
        return shape * rate.log() + cldiff.xlogy(shape - 1, value) - rate * value - lgamma(shape)

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch."""
        shape = self.concentration
        return shape - self.rate.log() + lgamma(shape) + (1 - shape) * digamma(shape)


class Beta(_Parametric):
    """The beta distribution, from 0 to 1. NumPy draws its samples, and it has no `rsample`."""

    _total = property(lambda self: self.concentration1 + self.concentration0)
    mean = property(lambda self: self.concentration1 / self._total, doc="The expected value.")
    variance = property(
        lambda self: self.mean * (1 - self.mean) / (self._total + 1), doc="The variance."
    )

    def __init__(
        self,
        concentration1: Tensor | float,
        concentration0: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            validate_args, concentration1=concentration1, concentration0=concentration0
        )

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples, through which no gradient flows."""
        drawn = self._drawn_on_host("beta", sample_shape, self.concentration1, self.concentration0)
        return drawn.clamp(max=1 - cldiff.finfo(drawn.dtype).eps / 2)

    def _log_normalizer(self) -> Tensor:
        return lgamma(self.concentration1) + lgamma(self.concentration0) - lgamma(self._total)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the density at each value."""
        ones, zeros = self.concentration1 - 1, self.concentration0 - 1
        return cldiff.xlogy(ones, value) + cldiff.xlogy(zeros, 1 - value) - self._log_normalizer()

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch."""
        own = sum((x - 1) * digamma(x) for x in (self.concentration1, self.concentration0))
        return self._log_normalizer() - own + (self._total - 2) * digamma(self._total)

"""Distributions whose events are vectors, and mixtures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import cldiff
from cldiff.distributions.discrete import Categorical
from cldiff.distributions.distribution import Distribution
from cldiff.linalg import cholesky, inv, solve_triangular
from cldiff.nn.functional import one_hot
from cldiff.ops.tensor import Tensor


class MultivariateNormal(Distribution):
    """The normal distribution of vectors, given one of three matrices. See `linalg.cholesky`."""

    has_rsample = True

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1 or not loc.ndim or given[0].shape[-2:] != loc.shape[-1:] * 2:
            raise ValueError(
                "MultivariateNormal: needs a vector, and exactly one matrix of its size"
            )
        if scale_tril is None:
            scale_tril = cholesky(given[0] if precision_matrix is None else inv(precision_matrix))
        batch = cldiff.broadcast_shapes(loc.shape[:-1], scale_tril.shape[:-2])
        self.loc, self._lower = loc.expand(*batch, -1), scale_tril
        super().__init__(batch, loc.shape[-1:], validate_args)

    @property
    def scale_tril(self) -> Tensor:
        """The covariance's lower Cholesky factor."""
        return self._lower.expand(*self.batch_shape, -1, -1)

    @property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        return self.scale_tril @ self.scale_tril.mT

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        """Each coordinate's expected squared distance from the mean."""
        return self.scale_tril.square().sum(-1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples, through which gradients flow to the parameters."""
        noise = cldiff.randn(self._extended_shape(sample_shape), dtype=self.loc.dtype)
        return self.loc + (self._lower * noise[..., None, :]).sum(-1)

    def _log_normalizer(self) -> Tensor:
        logarithms = self._lower.diagonal(0, -2, -1).log() + math.log(2 * math.pi) / 2
        return logarithms.sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the density at each value."""
        identity = cldiff.eye(self.event_shape[0], dtype=self._lower.dtype)
        inverse = solve_triangular(self._lower, identity, upper=False)
        whitened = (inverse * (value - self.loc)[..., None, :]).sum(-1)
        return -whitened.square().sum(-1) / 2 - self._log_normalizer()

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch."""
        return (self.event_shape[0] / 2 + self._log_normalizer()).expand(self.batch_shape)


class OneHotCategorical(Distribution):
    """`Categorical`, with each choice as a vector that has a single one."""

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._choice = Categorical(probs, logits, validate_args)
        super().__init__(self._choice.batch_shape, self.probs.shape[-1:], validate_args)

    probs = mean = property(lambda self: self._choice.probs, doc="Each category's probability.")
    logits = property(lambda self: self._choice.logits, doc="Their logarithms.")
    variance = property(lambda self: self.probs * (1 - self.probs), doc="Each element's variance.")

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw vectors."""
        return one_hot(self._choice.sample(sample_shape), self.event_shape[0]).to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of each vector's probability."""
        return self._choice.log_prob(value.argmax(-1))

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch."""
        return self._choice.entropy()


class MixtureSameFamily(Distribution):
    """A choice among the distributions along the last dimension of another's batch."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        self.mixture_distribution, parts = mixture_distribution, component_distribution
        self.component_distribution, self._axis = parts, -1 - len(parts.event_shape)
        if mixture_distribution.logits.shape[-1:] != parts.batch_shape[-1:]:
            raise ValueError("MixtureSameFamily: needs one weight for each component")
        super().__init__(parts.batch_shape[:-1], parts.event_shape, validate_args)

    def _weighted(self, weights: Tensor, values: Tensor) -> Tensor:
        return (weights[(..., *[None] * len(self.event_shape))] * values).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        return self._weighted(self.mixture_distribution.probs, self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        """The expected squared distance from the mean."""
        parts = self.component_distribution
        spread = parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)).square()
        return self._weighted(self.mixture_distribution.probs, spread)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples, through which no gradient flows."""
        parts = self.component_distribution
        weights: Any = self.mixture_distribution.probs.detach().expand(parts.batch_shape)
        return self._weighted(
            OneHotCategorical(weights).sample(sample_shape), parts.sample(sample_shape)
        )

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the density at each value."""
        each = self.component_distribution.log_prob(value.unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits).logsumexp(-1)

"""The distributions of samples that have passed through transforms."""

from __future__ import annotations

from collections.abc import Sequence

from cldiff.autograd.modes import no_grad
from cldiff.distributions import constraints
from cldiff.distributions.constraints import Constraint
from cldiff.distributions.continuous import Normal
from cldiff.distributions.distribution import Distribution, Independent
from cldiff.distributions.transforms import (
    ComposeTransform,
    ExpTransform,
    StickBreakingTransform,
    Transform,
)
from cldiff.distributions.utils import _sum_rightmost
from cldiff.ops.tensor import Tensor


class TransformedDistribution(Distribution):
    """The distribution of another's samples, once they have passed through transforms."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = list(transforms) if isinstance(transforms, Sequence) else [transforms]
        if not all(isinstance(x, Transform) for x in self.transforms):
            raise ValueError(f"expected a Transform or a list of them, not {transforms}")
        base, whole = base_distribution, ComposeTransform(self.transforms)
        shape, taken = base._extended_shape(), whole.domain.event_dim
        if len(shape) < taken:
            raise ValueError(f"the transforms take {taken} dimensions, but the base has {shape}")
        result = whole.forward_shape(shape)
        if (widened := tuple(whole.inverse_shape(result))) != shape:
            base = base.expand(widened[: len(widened) - len(base.event_shape)])
        if taken > len(base.event_shape):
            base = Independent(base, taken - len(base.event_shape))
        self.base_dist, self.has_rsample = base, base.has_rsample
        kept = len(base.batch_shape)
        super().__init__(result[:kept], result[kept:], validate_args)

    @property
    def support(self) -> Constraint:
        if not self.transforms:
            return self.base_dist.support
        return constraints.of_rank(self.transforms[-1].codomain, len(self.event_shape))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        with no_grad():
            return self._forward(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._forward(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, rank, stretches = self._checked(value), len(self.event_shape), []
        for transform in reversed(self.transforms):
            x, spare = transform.inv(y), rank - transform.codomain.event_dim
            stretches.append(_sum_rightmost(transform.log_abs_det_jacobian(x, y), spare))
            y, rank = x, spare + transform.domain.event_dim
        return self.base_dist.log_prob(y) - sum(stretches)

    def cdf(self, value: Tensor) -> Tensor:
        value = self._checked(value)
        for transform in reversed(self.transforms):
            value = transform.inv(value)
        return self._oriented(self.base_dist.cdf(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self._forward(self.base_dist.icdf(self._oriented(value)))

    def _forward(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def _oriented(self, probability: Tensor) -> Tensor:
        """Take the other tail where the transforms reverse the order of values."""
        sign = ComposeTransform(self.transforms).sign
        return sign * probability + (1 - sign) / 2


class LogNormal(TransformedDistribution):
    """The distribution whose logarithm is normal."""

    base_dist: Normal
    arg_constraints = Normal.arg_constraints
    support = constraints.positive

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        normal = Normal(loc, scale, validate_args)
        self.loc, self.scale = normal.loc, normal.scale
        super().__init__(normal, ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class LogisticNormal(TransformedDistribution):
    """The distribution of normal vectors, taken to the simplex by `StickBreakingTransform`."""

    base_dist: Independent
    arg_constraints = Normal.arg_constraints
    support = constraints.simplex

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        normal = Normal(loc, scale, validate_args)
        normal = normal.expand(normal.batch_shape or (1,))
        super().__init__(normal, StickBreakingTransform(), validate_args)

    @property
    def loc(self) -> Tensor:
        """The mean of the normal vectors."""
        return self.base_dist.mean

    @property
    def scale(self) -> Tensor:
        """Their standard deviation."""
        return self.base_dist.base_dist.stddev

"""Mixtures of distributions of one kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cldiff.distributions.constraints import Constraint
from cldiff.distributions.discrete import Categorical
from cldiff.distributions.distribution import Distribution
from cldiff.ops.shaping.views import broadcast_shapes
from cldiff.ops.tensor import Tensor

if TYPE_CHECKING:
    from typing_extensions import Self


class _InAnyComponent(Constraint):
    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).any(-1)


class MixtureSameFamily(Distribution):
    """A choice among the distributions along the last dimension of another's batch."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        choice, parts = mixture_distribution, component_distribution
        if not isinstance(choice, Categorical) or not isinstance(parts, Distribution):
            raise ValueError("MixtureSameFamily: expected a Categorical, and then a Distribution")
        if choice.param_shape[-1:] != parts.batch_shape[-1:]:
            raise ValueError(
                f"MixtureSameFamily: expected a weight for each component, but found weights of "
                f"shape {tuple(choice.param_shape)} and components of {tuple(parts.batch_shape)}"
            )
        self.mixture_distribution, self.component_distribution = choice, parts
        self._axis = -1 - len(parts.event_shape)
        batch = broadcast_shapes(choice.batch_shape, parts.batch_shape[:-1])
        super().__init__(batch, parts.event_shape, validate_args)

    @property
    def support(self) -> Constraint:
        return _InAnyComponent(self.component_distribution.support)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._average(parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)) ** 2)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        whole = self.expand(self.batch_shape)
        chosen = self._over_events(whole.mixture_distribution.sample(sample_shape)[..., None])
        drawn = whole.component_distribution.sample(sample_shape)
        return drawn.take_along_dim(chosen, self._axis).squeeze(self._axis)

    def log_prob(self, value: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(self._checked(value).unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._average(self.component_distribution.cdf(value.unsqueeze(self._axis)))

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        expanded, parts = self._copy_over(batch_shape, _instance), self.component_distribution
        expanded.mixture_distribution = self.mixture_distribution.expand(batch_shape)
        if parts.batch_shape[:-1] != expanded.batch_shape:
            expanded.component_distribution = parts.expand((*batch_shape, parts.batch_shape[-1]))
        return expanded

    def __repr__(self) -> str:
        return f"MixtureSameFamily({self.mixture_distribution}, {self.component_distribution})"

    def _over_events(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape, *[1] * len(self.event_shape))

    def _average(self, values: Tensor) -> Tensor:
        return (self._over_events(self.mixture_distribution.probs) * values).sum(self._axis)

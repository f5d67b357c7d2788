"""Distributions of vectors that tell which categories were chosen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cldiff.distributions import constraints
from cldiff.distributions.constraints import Constraint
from cldiff.distributions.counts import Binomial
from cldiff.distributions.discrete import Categorical, weighted
from cldiff.distributions.distribution import Distribution
from cldiff.nn.functional import one_hot
from cldiff.ops.making.creation import eye
from cldiff.ops.tensor import Tensor
from cldiff.tensors.size import Size

if TYPE_CHECKING:
    from typing_extensions import Self


class OverCategories(Distribution):
    """A base for the distributions whose events have an element for each category."""

    arg_constraints = Categorical.arg_constraints

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._categorical = Categorical(probs, logits, validate_args)
        super().__init__(self.param_shape[:-1], self.param_shape[-1:], validate_args)

    @property
    def probs(self) -> Tensor:
        """The probability of each category."""
        return self._categorical.probs

    @property
    def logits(self) -> Tensor:
        """The logarithm of each category's probability."""
        return self._categorical.logits

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and of `logits`."""
        return self._categorical.param_shape

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        expanded = self._copy_over(batch_shape, _instance)
        expanded._categorical = self._categorical.expand(batch_shape)
        return expanded


class OneHotCategorical(OverCategories):
    """`Categorical`, with each choice as a vector that has a single one."""

    support = constraints.one_hot
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._vectors(self._categorical.mode)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._vectors(self._categorical.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._categorical.log_prob(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._categorical.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._listed(eye(self.event_shape[0], dtype=self.probs.dtype), expand)

    def _vectors(self, categories: Tensor) -> Tensor:
        return one_hot(categories, self.event_shape[0]).to(self.probs.dtype)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """`OneHotCategorical`, whose `rsample` has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(OverCategories):
    """How often each category is chosen in `total_count` tries."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(
                "Multinomial: total_count must be one int for the whole batch"
            )
        self._require("total_count", total_count, constraints.nonnegative_integer)
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        counts = self.probs.new_zeros(self._extended_shape(sample_shape))
        if not self.total_count:
            return counts
        chosen = self._categorical.sample((self.total_count, *sample_shape)).movedim(0, -1)
        return counts.scatter_add(-1, chosen, counts.new_ones(chosen.shape))

    def log_prob(self, value: Tensor) -> Tensor:
        counts = self._checked(value).to(self.logits.dtype)
        each = weighted(counts, self.logits) - (counts + 1).lgamma()
        return each.sum(-1) + (counts.sum(-1) + 1).lgamma()

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each._up_to(self.total_count, expand=False)
        log_factorials = (counts + 1).lgamma()
        expected = (each.log_prob(counts).exp() * log_factorials).sum((0, -1))
        return (
            self.total_count * self._categorical.entropy() + expected - log_factorials[-1, ..., 0]
        )

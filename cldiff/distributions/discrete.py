"""Distributions over a few outcomes, given by probabilities or by logits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

from cldiff.builder.ops import Op
from cldiff.distributions.distribution import Distribution, as_parameters
from cldiff.ops.arguments import integers
from cldiff.ops.limits import finfo
from cldiff.ops.making.generators import draw_key
from cldiff.ops.making.multinomial import draw_by_race, multinomial
from cldiff.ops.making.random import bernoulli
from cldiff.ops.shaping.views import broadcast_shapes
from cldiff.ops.tensor import Tensor
from cldiff.tape.value import Value, recording
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.fusing import one_node


def _given(name: str, probs: Tensor | float | None, logits: Tensor | float | None) -> Tensor:
    given = [x for x in (probs, logits) if x is not None]
    if len(given) != 1:
        raise ValueError(f"{name}: either probs or logits must be given, but not both")
    return as_parameters(*given)[0]


def _short_of_certain(probs: Tensor) -> Tensor:
    """Keep probabilities from 0 and 1, so that their logarithms are finite."""
    margin = finfo(probs.dtype).eps
    return probs.clamp(margin, 1 - margin)


@one_node
def _drawn(given: Value, key: Value, *, are_logits: bool) -> Value:
    probs = given.apply(Op.EXP) if are_logits else given
    return draw_by_race(probs, key, count=1, shape=given.shape[:-1])


@one_node
def _chosen(logits: Value, categories: Value) -> Value:
    shape = broadcast_shapes(categories.shape, logits.shape[:-1])
    index = wrap(categories).long().expand(shape).unsqueeze(-1)
    return unwrap(wrap(logits).expand(*shape, logits.shape[-1]).gather(-1, index).squeeze(-1))


class Categorical(Distribution):
    """A choice among the positions of the last dimension. The parameters are normalised."""

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = _given("Categorical", probs, logits)
        if not given.ndim:
            raise ValueError("Categorical: the parameters must have at least one dimension")
        if probs is None:
            self.logits = given.log_softmax(-1)
        else:
            self.probs = given / given.sum(-1, keepdim=True)
        super().__init__(given._shape[:-1], (), validate_args)
        self._check(lambda: self.probs >= 0, "probabilities that are neither negative nor NaN")

    # Whichever form is derived keeps its history, even if it is first used under no_grad.
    @cached_property
    def logits(self) -> Tensor:
        """The logarithm of each category's probability."""
        with recording(True):
            return _short_of_certain(self.probs).log()

    @cached_property
    def probs(self) -> Tensor:
        """The probability of each category."""
        with recording(True):
            return self.logits.exp()

    @property
    def mode(self) -> Tensor:
        """The likeliest category."""
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw categories."""
        has_probs = "probs" in vars(self)
        given = unwrap(self.probs if has_probs else self.logits)
        if not sample_shape and given.dtype.is_floating_point and given.shape[-1]:
            return wrap(_drawn(given, draw_key(None), are_logits=not has_probs))
        rows = self.probs.reshape(self.batch_shape.numel(), self.probs.size(-1))
        drawn = multinomial(rows, math.prod(integers(list(sample_shape))), replacement=True)
        return drawn.t().reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of each category's probability."""
        categories = self.logits._shape[-1]
        self._check(
            lambda: (value >= 0) & (value < categories) & (value == value.long()),
            f"whole numbers from 0 to {categories - 1}",
        )
        return _chosen(self.logits, value)

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch."""
        return -(self.logits.clamp(min=finfo(self.logits.dtype).min) * self.probs).sum(-1)


class Bernoulli(Distribution):
    """A coin that gives 1 with probability `probs`, and else 0."""

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        given = _given("Bernoulli", probs, logits)
        if probs is None:
            self.logits = given
        else:
            self.probs = given
        super().__init__(given.shape, (), validate_args)
        self._check(lambda: (self.probs >= 0) & (self.probs <= 1), "probabilities from 0 to 1")

    @cached_property
    def logits(self) -> Tensor:
        """The logarithm of the odds of a 1."""
        with recording(True):
            return _short_of_certain(self.probs).logit()

    @cached_property
    def probs(self) -> Tensor:
        """The probability of a 1."""
        with recording(True):
            return self.logits.sigmoid()

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        return self.probs

    @property
    def variance(self) -> Tensor:
        """The expected squared distance from the mean."""
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw zeros and ones."""
        return bernoulli(self.probs.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of each outcome's probability."""
        self._check(lambda: (value == 0) | (value == 1), "zeros and ones")
        return -self._cross_entropy(value)

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch."""
        return self._cross_entropy(self.probs)

    def _cross_entropy(self, target: Tensor) -> Tensor:
        logits, zero = self.logits, self.logits.new_zeros(())
        return target * zero.logaddexp(-logits) + (1 - target) * zero.logaddexp(logits)

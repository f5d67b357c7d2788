"""Distributions over a few outcomes, given by probabilities or by logits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

from cldiff.builder.ops import Op
from cldiff.distributions import constraints
from cldiff.distributions.constraints import Constraint
from cldiff.distributions.distribution import Distribution
from cldiff.distributions.utils import broadcast_all, lazy_property, probs_to_logits
from cldiff.ops.arguments import integers
from cldiff.ops.limits import finfo
from cldiff.ops.making.creation import arange
from cldiff.ops.making.generators import draw_key
from cldiff.ops.making.multinomial import draw_by_race, multinomial
from cldiff.ops.making.random import bernoulli
from cldiff.ops.neural.network import log_softmax
from cldiff.ops.shaping.views import broadcast_shapes
from cldiff.ops.tensor import Tensor
from cldiff.tape.value import Value, recording
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.fusing import one_node, tensors_as_one_node
from cldiff.tensors.size import Size


def _given(
    name: str, probs: Tensor | float | None, logits: Tensor | float | None
) -> Tensor | float:
    if probs is not None and logits is None:
        return probs
    if logits is not None and probs is None:
        return logits
    raise ValueError(f"{name}: either probs or logits must be given, but not both")


def weighted(weights: Tensor, logarithms: Tensor) -> Tensor:
    """Return their product, which is 0 where a weight of 0 meets minus infinity."""
    return logarithms.clamp(min=finfo(logarithms.dtype).min) * weights


@tensors_as_one_node
def _normalised(weights: Tensor) -> Tensor:
    return weights / weights.sum(-1, keepdim=True)


@tensors_as_one_node
def _entropy(probs: Tensor, logits: Tensor) -> Tensor:
    return -weighted(probs, logits).sum(-1)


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

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support = True

    def __init__(
        self,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        (given,) = broadcast_all(_given("Categorical", probs, logits))
        if not given.ndim:
            raise ValueError("Categorical: the parameters must have at least one dimension")
        if probs is None:
            self.logits = log_softmax(given, -1)
        else:
            self.probs = _normalised(given)
        super().__init__(given._shape[:-1], (), validate_args)

    # These are `lazy_property`, less one call: training loops come here at each step.
    @cached_property
    def logits(self) -> Tensor:
        """The logarithm of each category's probability."""
        with recording(True):
            return probs_to_logits(self.probs)

    @cached_property
    def probs(self) -> Tensor:
        """The probability of each category."""
        with recording(True):
            return self.logits.exp()

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and of `logits`."""
        return self._param.shape

    @property
    def _param(self) -> Tensor:
        return self.probs if "probs" in vars(self) else self.logits

    @property
    def _num_events(self) -> int:
        return self.param_shape[-1]

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def mean(self) -> Tensor:
        return self._param.new_full(self.batch_shape, math.nan)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        has_probs = "probs" in vars(self)
        given = unwrap(self.probs if has_probs else self.logits)
        if not sample_shape and given.dtype.is_floating_point and given.shape[-1]:
            return wrap(_drawn(given, draw_key(None), are_logits=not has_probs))
        rows = self.probs.reshape(self.batch_shape.numel(), self.probs.size(-1))
        drawn = multinomial(rows, math.prod(integers(list(sample_shape))), replacement=True)
        return drawn.t().reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return _chosen(self.logits, self._checked(value))

    def entropy(self) -> Tensor:
        return _entropy(self.probs, self.logits)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._listed(arange(self._num_events), expand)


class Coin(Distribution):
    """A base for the distributions that take a probability of success, or its log odds."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_parameters(validate_args, **self._odds(probs, logits))

    def _odds(
        self, probs: Tensor | float | None, logits: Tensor | float | None
    ) -> dict[str, Tensor | float]:
        return {"logits" if probs is None else "probs": _given(type(self).__name__, probs, logits)}

    @lazy_property
    def logits(self) -> Tensor:
        """The logarithm of the odds of a success."""
        return probs_to_logits(self.probs, is_binary=True)

    @lazy_property
    def probs(self) -> Tensor:
        """The probability of a success."""
        return self.logits.sigmoid()

    @property
    def param_shape(self) -> Size:
        """The shape of `probs` and of `logits`."""
        return self.batch_shape

    def _log_chance(self, successes: Tensor, failures: Tensor) -> Tensor:
        """Return the logarithm of the probability of one sequence of tosses."""
        logits, zero = self.logits, self.logits.new_zeros(())
        heads, tails = -zero.logaddexp(-logits), -zero.logaddexp(logits)
        return weighted(successes, heads) + weighted(failures, tails)


class Bernoulli(Coin):
    """A coin that gives 1 with probability `probs`, and else 0."""

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return (self.probs > 0.5).to(self.probs.dtype).masked_fill(self.probs == 0.5, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return bernoulli(self.probs.expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_chance(self._checked(value), 1 - value)

    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._listed(arange(2, dtype=self.probs.dtype), expand)

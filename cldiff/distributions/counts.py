"""Distributions of how often something happens."""

from __future__ import annotations

from collections.abc import Sequence

from cldiff.autograd.modes import no_grad
from cldiff.distributions import constraints, sampling
from cldiff.distributions.constraints import Constraint
from cldiff.distributions.discrete import Coin, weighted
from cldiff.distributions.distribution import Distribution
from cldiff.ops.elementwise.arithmetic import xlogy
from cldiff.ops.making.construction import as_tensor
from cldiff.ops.making.creation import arange
from cldiff.ops.tensor import Tensor


class Poisson(Distribution):
    """The number of independent events, of which `rate` are expected."""

    rate: Tensor
    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return sampling.on_host("poisson", self._extended_shape(sample_shape), self.rate, self.rate)

    def log_prob(self, value: Tensor) -> Tensor:
        count = _as_count(self._checked(value), self.rate)
        return xlogy(count, self.rate) - self.rate - (count + 1).lgamma()


class Geometric(Coin):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._require("probs", self.probs, constraints.positive)

    @property
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    def mode(self) -> Tensor:
        return self.probs.new_zeros(self.batch_shape)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        wait = sampling.exponential(self._extended_shape(sample_shape), self.probs.dtype)
        return (wait / -(-self.probs.detach()).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        is_certain = (self.probs == 1) & (self._checked(value) == 0)
        return value * (-self.probs.where(~is_certain, 0)).log1p() + self.probs.log()

    def entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs) / self.probs


class Binomial(Coin):
    """The number of successes in `total_count` tries."""

    total_count: Tensor
    arg_constraints = {"total_count": constraints.nonnegative_integer, **Coin.arg_constraints}
    has_enumerate_support = True

    def __init__(
        self,
        total_count: Tensor | int = 1,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        odds = self._odds(probs, logits)
        self._set_parameters(validate_args, **odds, total_count=_like(total_count, *odds.values()))

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().minimum(self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.probs)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return sampling.on_host("binomial", shape, self.probs, self.total_count.long(), self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_prob(_as_count(self._checked(value), self.total_count))

    def entropy(self) -> Tensor:
        outcomes = self._up_to(int(self.total_count.max()), expand=False)
        log_probs = self._log_prob(outcomes.minimum(self.total_count))
        return -weighted(log_probs.exp(), log_probs).where(outcomes <= self.total_count, 0).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        least, most = map(int, self.total_count.aminmax())
        if least != most:
            raise self._lacks("enumerate_support where its total counts differ")
        return self._up_to(most, expand)

    def _up_to(self, most: int, expand: bool) -> Tensor:
        return self._listed(arange(most + 1, dtype=self.total_count.dtype), expand)

    def _log_prob(self, successes: Tensor) -> Tensor:
        failures = self.total_count - successes
        orders = (self.total_count + 1).lgamma() - (successes + 1).lgamma()
        return orders - (failures + 1).lgamma() + self._log_chance(successes, failures)


class NegativeBinomial(Coin):
    """The number of successes before `total_count` failures."""

    total_count: Tensor
    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer

    def __init__(
        self,
        total_count: Tensor | float,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
    ) -> None:
        odds = self._odds(probs, logits)
        self._set_parameters(validate_args, **odds, total_count=_like(total_count, *odds.values()))

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.logits.exp()

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean / (-self.logits).sigmoid()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        with no_grad():
            rate = (sampling.log_gamma(self.total_count, shape) + self.logits).exp()
        return sampling.on_host("poisson", shape, rate, rate)

    def log_prob(self, value: Tensor) -> Tensor:
        successes, failures = _as_count(self._checked(value), self.total_count), self.total_count
        # With no tosses at all there is one order, where the formula has two poles.
        last = failures.where(failures + successes != 0, 1)
        orders = (last + successes).lgamma() - last.lgamma() - (successes + 1).lgamma()
        return orders + self._log_chance(successes, failures)


def _as_count(value: Tensor | float, like: Tensor) -> Tensor:
    """Return counts as floats: an integer's `lgamma` would have only the default precision."""
    is_float = isinstance(value, Tensor) and value.is_floating_point()
    return as_tensor(value, dtype=None if is_float else like.dtype)


def _like(count: Tensor | float, odds: Tensor | float) -> Tensor | float:
    """Give a tensor of counts the dtype of the odds, and never the other way round."""
    if not isinstance(count, Tensor):
        return count
    return count.to(odds.dtype) if isinstance(odds, Tensor) else count * 1.0

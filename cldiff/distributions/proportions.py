"""Distributions of a share of a whole, or of several that sum to 1."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numpy import euler_gamma

from cldiff.distributions import constraints, sampling
from cldiff.distributions.discrete import Coin
from cldiff.distributions.distribution import Distribution
from cldiff.distributions.gamma_family import log_beta, log_gamma_ratio
from cldiff.nn.functional import one_hot
from cldiff.ops.elementwise.arithmetic import xlogy
from cldiff.ops.shaping.joining import stack
from cldiff.ops.tensor import Tensor

# Near 0, log(sinh(x / 2) / (x / 2)) is the sum of each of these times its power of x.
_SERIES = {2: 1 / 24, 4: -1 / 2880, 6: 1 / 181440, 8: -1 / 9676800, 10: 1 / 479001600}
_SERIES_LIMIT = 0.25


class Dirichlet(Distribution):
    """The distribution of gamma samples along the last dimension, each over their sum."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if not isinstance(concentration, Tensor) or not concentration.ndim:
            raise ValueError("Dirichlet: concentration must be a Tensor of at least one dimension")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self._total

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        peak = excess / excess.sum(-1, keepdim=True)
        corner = one_hot(excess.argmax(-1), self.event_shape[0]).to(peak.dtype)
        return corner.where((self.concentration < 1).all(-1, keepdim=True), peak)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 - self.mean) / (self._total + 1)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        drawn = sampling.log_gamma(self.concentration, self._extended_shape(sample_shape))
        return sampling.inside_unit_interval(drawn.softmax(-1))

    def log_prob(self, value: Tensor) -> Tensor:
        return xlogy(self.concentration - 1, self._checked(value)).sum(-1) - self._log_normalizer()

    def entropy(self) -> Tensor:
        return self._log_normalizer() - ((self.concentration - 1) * self._mean_log()).sum(-1)

    @property
    def _total(self) -> Tensor:
        return self.concentration.sum(-1, keepdim=True)

    def _log_normalizer(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_log(self) -> Tensor:
        return self.concentration.digamma() - self._total.digamma()


class _Share(Distribution):
    """`concentration1` draws its samples toward 1, and `concentration0` toward 0."""

    concentration1: Tensor
    concentration0: Tensor
    arg_constraints = dict.fromkeys(("concentration1", "concentration0"), constraints.positive)
    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        concentration1: Tensor | float,
        concentration0: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self._set_parameters(
            validate_args, concentration1=concentration1, concentration0=concentration0
        )

    @property
    def _pair(self) -> tuple[Tensor, Tensor]:
        return self.concentration1, self.concentration0


class Beta(_Share):
    """The distribution of the first of two gamma samples, over their sum."""

    @property
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    def mode(self) -> Tensor:
        return self._dirichlet.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        a, b = self._pair
        return a * b / ((a + b).square() * (a + b + 1))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        log_odds = log_gamma_ratio(*self._pair, self._extended_shape(sample_shape))
        return sampling.inside_unit_interval(log_odds.sigmoid())

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self._pair
        return xlogy(a - 1, self._checked(value)) + xlogy(b - 1, 1 - value) - log_beta(a, b)

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()

    @property
    def _dirichlet(self) -> Dirichlet:
        return Dirichlet(stack(self._pair, -1), validate_args=False)


class Kumaraswamy(_Share):
    """A distribution much like `Beta`, whose quantiles have a formula."""

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        a, b = self._pair
        return (((a - 1) / (a * b - 1)) ** (1 / a)).where((a >= 1) & (b >= 1), math.nan)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self.mean.square()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        even = sampling.open_uniform(self._extended_shape(sample_shape), self.concentration1.dtype)
        return sampling.inside_unit_interval(self.icdf(even))

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self._pair
        rest = -(a * self._checked(value).log()).expm1()
        return (a * b).log() + xlogy(a - 1, value) + xlogy(b - 1, rest)

    def cdf(self, value: Tensor) -> Tensor:
        a, b = self._pair
        return -(b * (-(self._checked(value) ** a)).log1p()).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        a, b = self._pair
        return (-((-value).log1p() / b).expm1()) ** (1 / a)

    def entropy(self) -> Tensor:
        a, b = self._pair
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + euler_gamma) - (a * b).log()

    def _moment(self, order: int) -> Tensor:
        a, b = self._pair
        return b * log_beta(1 + order / a, b).exp()


class ContinuousBernoulli(Coin):
    """The distribution from 0 to 1 whose density is in proportion to `exp(logits * x)`.

    Where `probs` lies within `lims`, series stand in for the formulas of `cdf` and `icdf`.
    """

    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self._lims = lims

    @property
    def mean(self) -> Tensor:
        half = self._far_logits / 2
        return 0.5 + self._or_series((1 / half.tanh() - 1 / half) / 2, derivative=1)

    @property
    def variance(self) -> Tensor:
        far = self._far_logits
        inverse_square_sinh = (-far.abs()).exp() / (-far.abs()).expm1().square()
        return self._or_series(1 / far.square() - inverse_square_sinh, derivative=2)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return self.icdf(sampling.open_uniform(shape, self.logits.dtype))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.logits * self._checked(value) - self._log_normalizer()

    def cdf(self, value: Tensor) -> Tensor:
        x, slope = self._mirrored(self._checked(value)), self._falling_slope
        series = x - x * (1 - x) * slope * (1 / 2 - (1 - 2 * x) * slope / 12)
        slope = slope.masked_fill(self._is_flat, -1)
        exact = (slope * x).expm1() / slope.expm1()
        return self._mirrored(series.where(self._is_flat, exact)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        p, slope = self._mirrored(value), self._falling_slope
        series = p + p * (1 - p) * slope * (1 / 2 + (1 - 2 * p) * slope / 6)
        slope = slope.masked_fill(self._is_flat, -1)
        exact = (p * slope.expm1()).log1p() / slope
        return self._mirrored(series.where(self._is_flat, exact)).clamp(0, 1)

    def entropy(self) -> Tensor:
        return self._log_normalizer() - self.logits * self.mean

    def _log_normalizer(self) -> Tensor:
        far = self._far_logits.abs()
        return self.logits / 2 + self._or_series(far / 2 + (-(-far).expm1() / far).log(), 0)

    @property
    def _far_logits(self) -> Tensor:
        return self.logits.masked_fill(self.logits.abs() < _SERIES_LIMIT, 1)

    def _or_series(self, formula: Tensor, derivative: int) -> Tensor:
        """Replace a formula by a derivative of the series, where its terms would cancel."""
        is_near = self.logits.abs() < _SERIES_LIMIT
        x = self.logits.where(is_near, 0)
        square, total = x.square(), x.new_zeros(())
        for power, factor in reversed(_SERIES.items()):
            total = total * square + math.perm(power, derivative) * factor
        return (total * (square, x, 1)[derivative]).where(is_near, formula)

    # A rising density is taken as the mirror image of a falling one, which cannot overflow.
    def _mirrored(self, x: Tensor) -> Tensor:
        return (1 - x).where(self.logits > 0, x)

    @property
    def _falling_slope(self) -> Tensor:
        return (-self.logits).where(self.logits > 0, self.logits)

    @property
    def _is_flat(self) -> Tensor:
        return (self.probs > self._lims[0]) & (self.probs <= self._lims[1])

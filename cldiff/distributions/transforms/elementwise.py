"""Transforms of each element by itself."""

from __future__ import annotations

import math

from cldiff.distributions import constraints
from cldiff.distributions.distribution import Distribution
from cldiff.distributions.transforms.base import Transform
from cldiff.distributions.utils import _sum_rightmost, broadcast_all
from cldiff.dtypes import Shape
from cldiff.nn.functional import logsigmoid, softplus
from cldiff.ops.limits import finfo
from cldiff.ops.shaping.views import broadcast_shapes
from cldiff.ops.tensor import Tensor


def log_slope_of_tanh(x: Tensor) -> Tensor:
    """Return `log(1 - tanh(x) ** 2)`, which stays finite where `tanh` rounds to 1."""
    return 2 * (math.log(2) - x + logsigmoid(2 * x))


def _sign(x: Tensor | float) -> Tensor | int:
    return x.sign() if isinstance(x, Tensor) else (x > 0) - (x < 0)


def _broadcast(shape: Shape, *parameters: Tensor | float) -> Shape:
    return broadcast_shapes(shape, *(x.shape for x in parameters if isinstance(x, Tensor)))


class _Rising(Transform):
    bijective = True
    sign = 1


class AffineTransform(Transform):
    """`loc + scale * x`, with the last `event_dim` dimensions as one event."""

    bijective = True

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, event_dim: int = 0, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self._event_dim = loc, scale, event_dim
        self.domain = self.codomain = constraints.of_rank(constraints.real, event_dim)

    @property
    def sign(self) -> Tensor | int:
        return _sign(self.scale)

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(broadcast_all(x, self.scale)[1].abs().log(), self._event_dim)

    def forward_shape(self, shape: Shape) -> Shape:
        return _broadcast(shape, self.loc, self.scale)

    inverse_shape = forward_shape


class PowerTransform(Transform):
    """`x ** exponent`, for positive numbers."""

    bijective = True
    domain = codomain = constraints.positive

    def __init__(self, exponent: Tensor | float, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.exponent = exponent

    @property
    def sign(self) -> Tensor | int:
        return _sign(self.exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self.exponent * y / x).abs().log()

    def forward_shape(self, shape: Shape) -> Shape:
        return _broadcast(shape, self.exponent)

    inverse_shape = forward_shape


class ExpTransform(_Rising):
    """The exponential."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SoftplusTransform(_Rising):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x)


class SigmoidTransform(_Rising):
    """The logistic function, kept short of 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return self._short_of_the_ends(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return self._short_of_the_ends(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return logsigmoid(x) + logsigmoid(-x)

    @staticmethod
    def _short_of_the_ends(y: Tensor) -> Tensor:
        return y.clamp(finfo(y.dtype).tiny, 1 - finfo(y.dtype).eps)


class TanhTransform(_Rising):
    """The hyperbolic tangent. A result that rounds to 1 can be inverted only with a cache."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_slope_of_tanh(x)


class AbsTransform(Transform):
    """The absolute value, whose inverse gives the positive input."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class CumulativeDistributionTransform(_Rising):
    """A distribution's `cdf`."""

    codomain = constraints.unit_interval

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)

"""Invertible functions of each element, and the distributions of their results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cldiff.autograd.modes import no_grad
from cldiff.distributions.continuous import Normal
from cldiff.distributions.distribution import Distribution, as_parameters
from cldiff.nn.functional import softplus
from cldiff.ops.limits import finfo
from cldiff.ops.tensor import Tensor


class Transform:
    """A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`.

    With `cache_size=1`, inverting the last result gives its very input.
    """

    def __init__(self, cache_size: int = 0) -> None:
        self._cache_size = cache_size
        self._last: tuple[Any, Any] = (None, None)

    def __call__(self, x: Tensor) -> Tensor:
        """Return the result."""
        y = self._call(x)
        if self._cache_size:
            self._last = (x, y)
        return y

    def inv(self, y: Tensor) -> Tensor:
        """Return the input that gives a result."""
        return self._last[0] if y is self._last[1] else self._inverse(y)

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the logarithm of the absolute slope at each input."""
        raise NotImplementedError(f"{type(self).__name__} must define log_abs_det_jacobian")


class AffineTransform(Transform):
    """`loc + scale * x`."""

    def __init__(self, loc: Tensor | float, scale: Tensor | float, *, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the logarithm of the absolute slope at each input."""
        return as_parameters(x, self.scale)[1].abs().log()


class ExpTransform(Transform):
    """The exponential."""

    _call, _inverse = staticmethod(Tensor.exp), staticmethod(Tensor.log)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the logarithm of the slope at each input."""
        return x


class TanhTransform(Transform):
    """The hyperbolic tangent."""

    _call, _inverse = staticmethod(Tensor.tanh), staticmethod(Tensor.atanh)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the logarithm of the slope at each input."""
        return 2 * (math.log(2) - x - softplus(-2 * x))


class SigmoidTransform(Transform):
    """The logistic function, kept short of 0 and 1."""

    def _call(self, x: Tensor) -> Tensor:
        return x.sigmoid().clamp(finfo(x.dtype).tiny, 1 - finfo(x.dtype).eps)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.clamp(finfo(y.dtype).tiny, 1 - finfo(y.dtype).eps).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the logarithm of the slope at each input."""
        return -softplus(x) - softplus(-x)


class TransformedDistribution(Distribution):
    """The distribution of another's samples, once they have passed through transforms."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.base_dist, self.has_rsample = base_distribution, base_distribution.has_rsample
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        super().__init__(self.base_dist.batch_shape, self.base_dist.event_shape, validate_args)

    def _transformed(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples, through which no gradient flows."""
        with no_grad():
            return self._transformed(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples, through which gradients flow to the parameters."""
        return self._transformed(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the density at each value."""
        total: Any = 0
        for transform in reversed(self.transforms):
            value, result = transform.inv(value), value
            slopes = transform.log_abs_det_jacobian(value, result)
            rank = len(self.event_shape)
            total = total - (slopes.flatten(-rank).sum(-1) if rank else slopes)
        return total + self.base_dist.log_prob(value)


class LogNormal(TransformedDistribution):
    """The distribution whose logarithm is normal."""

    def __init__(
        self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None
    ) -> None:
        normal = Normal(loc, scale, validate_args)
        self.loc, self.scale = normal.loc, normal.scale
        super().__init__(normal, ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def variance(self) -> Tensor:
        """The expected squared distance from the mean."""
        return self.scale.square().expm1() * self.mean.square()

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch."""
        return self.base_dist.entropy() + self.loc

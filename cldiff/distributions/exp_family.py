"""A base for distributions whose entropy and divergence follow from their normaliser."""

from __future__ import annotations

from collections.abc import Sequence

from cldiff.autograd import enable_grad, grad
from cldiff.distributions.distribution import Distribution
from cldiff.distributions.utils import _sum_rightmost
from cldiff.ops.tensor import Tensor


class ExponentialFamily(Distribution):
    """A subclass defines `_natural_params`, `_log_normalizer` and `_mean_carrier_measure`."""

    @property
    def _natural_params(self) -> Sequence[Tensor]:
        raise self._lacks("_natural_params")

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        raise self._lacks("_log_normalizer")

    @property
    def _mean_carrier_measure(self) -> Tensor | float:
        raise self._lacks("_mean_carrier_measure")

    def entropy(self) -> Tensor:
        return self._cross_entropy(self) - self._mean_carrier_measure

    def _cross_entropy(self, other: ExponentialFamily) -> Tensor:
        """Return the mean of minus the other's log density, without the carrier measure."""
        with enable_grad():
            natural = [x.clone().requires_grad_() for x in self._natural_params]
            means = grad(self._log_normalizer(*natural).sum(), natural, create_graph=True)
        total = other._log_normalizer(*other._natural_params)
        for parameter, mean in zip(other._natural_params, means, strict=True):
            total = total - _sum_rightmost(parameter * mean, mean.ndim - len(self.batch_shape))
        return total

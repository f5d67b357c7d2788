"""What all distributions share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cldiff.autograd.modes import no_grad
from cldiff.ops.arguments import get_default_dtype, integers
from cldiff.ops.making.creation import full
from cldiff.ops.shaping.views import broadcast_tensors
from cldiff.ops.tensor import Tensor
from cldiff.tensors.size import Size


def as_parameters(*parameters: Tensor | float) -> tuple[Tensor, ...]:
    """Return tensors and numbers as tensors of one shape."""
    if len(parameters) == 1 and isinstance(parameters[0], Tensor):
        return (parameters[0],)
    dtype = next((x.dtype for x in parameters if isinstance(x, Tensor)), get_default_dtype())
    return broadcast_tensors(
        *(x if isinstance(x, Tensor) else full((), x, dtype=dtype) for x in parameters)
    )


class Distribution:
    """A batch of distributions over events of one shape.

    Checking parameters and values means waiting for the device, so it takes `validate_args=True`.
    """

    has_rsample = False
    _validate_args = False

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether distributions check their parameters and values, unless told."""
        Distribution._validate_args = value

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise NotImplementedError(f"{type(self).__name__} has no mean")

    @property
    def variance(self) -> Tensor:
        """The expected squared distance from the mean."""
        raise NotImplementedError(f"{type(self).__name__} has no variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples, through which no gradient flows."""
        with no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples, through which gradients flow to the parameters."""
        raise NotImplementedError(f"{type(self).__name__} has no rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the density, or of the probability, at each value."""
        raise NotImplementedError(f"{type(self).__name__} has no log_prob")

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch."""
        raise NotImplementedError(f"{type(self).__name__} has no entropy")

    def perplexity(self) -> Tensor:
        """Return the exponential of the entropy."""
        return self.entropy().exp()

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*integers(list(sample_shape)), *self.batch_shape, *self.event_shape))

    def _check(self, holds: Callable[[], Tensor], expectation: str) -> None:
        if self._validate_args and not holds().all():
            raise ValueError(f"{type(self).__name__}: expected {expectation}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={tuple(self.batch_shape)})"


class Independent(Distribution):
    """Another distribution, with the last dimensions of its batch taken as one event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        self.base_dist, self.reinterpreted_batch_ndims = (
            base_distribution,
            reinterpreted_batch_ndims,
        )
        self.has_rsample, batch = base_distribution.has_rsample, base_distribution.batch_shape
        kept = len(batch) - reinterpreted_batch_ndims
        if kept < 0:
            raise ValueError(f"Independent: {batch} has no {reinterpreted_batch_ndims} dimensions")
        event = (*batch[kept:], *base_distribution.event_shape)
        super().__init__(batch[:kept], event, validate_args)

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        return self.base_dist.mean

    @property
    def variance(self) -> Tensor:
        """The expected squared distance from the mean."""
        return self.base_dist.variance

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples, through which no gradient flows."""
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draw samples, through which gradients flow to the parameters."""
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of each whole event's density."""
        return self._total(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        """Return the entropy of each whole event."""
        return self._total(self.base_dist.entropy())

    def _total(self, parts: Tensor) -> Any:
        count = self.reinterpreted_batch_ndims
        return parts.sum(tuple(range(-count, 0))) if count else parts

"""What all distributions share."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cldiff.autograd.modes import no_grad
from cldiff.distributions import constraints
from cldiff.distributions.constraints import Constraint
from cldiff.distributions.utils import _sum_rightmost, broadcast_all
from cldiff.ops.arguments import integers
from cldiff.ops.tensor import Tensor
from cldiff.tensors.size import Size

if TYPE_CHECKING:
    from typing_extensions import Self


def _stored(name: str) -> property:
    return property(lambda self: vars(self)[name], lambda self, x: vars(self).update({name: x}))


class Distribution:
    """A batch of distributions over events of one shape.

    Checking tensors means waiting for the device, so it takes `validate_args=True`.
    """

    batch_shape: Size
    event_shape: Size
    has_rsample = False
    has_enumerate_support = False
    # With None, only the parameters that are Python's numbers are checked.
    _validate_args: bool | None = None

    def __init__(
        self,
        batch_shape: Sequence[int] = (),
        event_shape: Sequence[int] = (),
        validate_args: bool | None = None,
    ) -> None:
        # A subclass may have made them properties.
        vars(self).update(batch_shape=Size(batch_shape), event_shape=Size(event_shape))
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            self._validate_parameters()

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether distributions check their parameters and values, unless told."""
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected True or False, not {value!r}")
        Distribution._validate_args = value

    @property
    def arg_constraints(self) -> Mapping[str, Constraint]:
        """The region in which each parameter must lie."""
        return {}

    @property
    def support(self) -> Constraint:
        """The region in which samples lie."""
        return constraints.dependent(event_dim=len(self.event_shape))

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The likeliest value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The expected squared distance from the mean."""
        raise self._lacks("variance")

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
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        """Return `sample((n,))`."""
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """Return the logarithm of the density, or of the probability, at each value."""
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """Return the probability of a sample below each value."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """Return the value below which a sample lies with each probability."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """Return the entropy of each distribution in the batch."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """Return the exponential of the entropy."""
        return self.entropy().exp()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Return every outcome along a new first dimension, for the whole batch if `expand`."""
        raise self._lacks("enumerate_support")

    def expand(self, batch_shape: Sequence[int], _instance: Self | None = None) -> Self:
        """Return the same distribution over a larger batch, without copying its parameters."""
        if not self.arg_constraints and not hasattr(self, "base_dist"):
            raise self._lacks("arg_constraints, so it must define expand")
        expanded = self._copy_over(batch_shape, _instance)
        for name, constraint in self.arg_constraints.items():
            if isinstance(parameter := vars(self).get(name), Tensor):
                own = parameter.shape[parameter.ndim - constraint.event_dim :]
                setattr(expanded, name, parameter.expand((*batch_shape, *own)))
        if (base := vars(self).get("base_dist")) is not None:
            taken_as_event = base.batch_shape[len(self.batch_shape) :]
            vars(expanded)["base_dist"] = base.expand((*batch_shape, *taken_as_event))
        return expanded

    def __repr__(self) -> str:
        held = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        shown = [
            f"{name}: {x.shape if isinstance(x, Tensor) and x.numel() != 1 else x}"
            for name, x in held.items()
        ]
        return f"{type(self).__name__}({', '.join(shown) or vars(self).get('base_dist', '')})"

    # Subclasses that were written for PyTorch use the names from here to `_validate_sample`.
    _batch_shape, _event_shape = map(_stored, ("batch_shape", "event_shape"))

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*integers(list(sample_shape)), *self.batch_shape, *self.event_shape))

    def _get_checked_instance(self, cls: type, _instance: Self | None = None) -> Self:
        return self.__new__(type(self)) if _instance is None else _instance

    def _validate_sample(self, value: Tensor) -> None:
        name = type(self).__name__
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: expected the value as a Tensor, not {type(value).__name__}")
        event = value.shape[max(value.ndim - len(self.event_shape), 0) :]
        sizes = zip(reversed(value.shape), reversed(self._extended_shape()), strict=False)
        if event != self.event_shape or any(1 != found != own != 1 for found, own in sizes):
            raise ValueError(
                f"{name}: a value of shape {tuple(value.shape)} does not fit a batch of "
                f"{tuple(self.batch_shape)} and events of {tuple(self.event_shape)}"
            )
        self._require("the value", value, self.support)

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _validate_parameters(self) -> None:
        for name, constraint in self.arg_constraints.items():
            if name in vars(self):
                self._require(name, vars(self)[name], constraint)

    def _require(self, name: str, value: Tensor | float, constraint: Constraint) -> None:
        if constraints.is_dependent(constraint):
            return
        holds = constraint.check(value)
        if not (holds.all() if isinstance(holds, Tensor) else holds):
            raise ValueError(
                f"{type(self).__name__}: expected {name} to satisfy {constraint}, but found {value}"
            )

    def _set_parameters(self, validate_args: bool | None, **given: Any) -> None:
        """Initialise a distribution of numbers, with its parameters as attributes of one shape."""
        for name, x in given.items():
            if isinstance(x, (int, float)):
                if validate_args is None and self._validate_args is None:
                    self._require(name, x, self.arg_constraints[name])
            elif not isinstance(x, Tensor) and not hasattr(x, "__float__"):
                kind = type(x).__name__
                raise ValueError(f"{type(self).__name__}: {name} must be a Tensor, not {kind}")
        tensors = broadcast_all(*given.values())
        vars(self).update(zip(given, tensors, strict=True))
        Distribution.__init__(self, tensors[0].shape, (), validate_args)

    def _copy_over(self, batch_shape: Sequence[int], instance: Self | None) -> Self:
        """Return a shallow copy with another batch shape, made in `instance` if there is one."""
        twin = copy.copy(self) if instance is None else instance
        vars(twin).update(vars(self) | vars(twin), batch_shape=Size(batch_shape))
        return twin

    def _listed(self, outcomes: Tensor, expand: bool) -> Tensor:
        """Give a list of outcomes the dimensions of the batch."""
        outcomes = outcomes.reshape(-1, *[1] * len(self.batch_shape), *self.event_shape)
        return outcomes.expand(-1, *self._extended_shape()) if expand else outcomes

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}")


class Independent(Distribution):
    """Another distribution, with the last dimensions of its batch taken as one event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        self.base_dist = base_distribution
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.has_rsample, batch = base_distribution.has_rsample, base_distribution.batch_shape
        kept = len(batch) - reinterpreted_batch_ndims
        if not 0 <= kept <= len(batch):
            raise ValueError(f"Independent: {batch} has no {reinterpreted_batch_ndims} dimensions")
        if not reinterpreted_batch_ndims:
            self.has_enumerate_support = base_distribution.has_enumerate_support
        event = (*batch[kept:], *base_distribution.event_shape)
        super().__init__(batch[:kept], event, validate_args)

    @property
    def support(self) -> Constraint:
        return constraints.of_rank(self.base_dist.support, len(self.event_shape))

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise self._lacks("enumerate_support over several dimensions")
        return self.base_dist.enumerate_support(expand)

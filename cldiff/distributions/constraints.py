"""The regions in which parameters and samples must lie."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from cldiff import linalg
from cldiff.ops.limits import finfo
from cldiff.ops.shaping import joining
from cldiff.ops.tensor import Tensor

__all__ = [
    *("Constraint", "boolean", "cat", "corr_cholesky", "dependent", "dependent_property"),
    *("greater_than", "greater_than_eq", "half_open_interval", "independent", "integer_interval"),
    *("interval", "is_dependent", "less_than", "lower_cholesky", "lower_triangular"),
    *("multinomial", "nonnegative", "nonnegative_integer", "one_hot", "positive"),
    *("positive_definite", "positive_integer", "positive_semidefinite", "real", "real_vector"),
    *("simplex", "square", "stack", "symmetric", "unit_interval"),
]

_ROUNDING = 1e-6


class Constraint:
    """A region of events, each of which takes up the last `event_dim` dimensions of a tensor."""

    is_discrete = False
    event_dim = 0

    def check(self, value: Any) -> Any:
        """Return whether each event lies in the region."""
        raise NotImplementedError(f"{type(self).__name__} must define check")

    def __repr__(self) -> str:
        shown = (f"{name}={x}" for name, x in vars(self).items() if name not in vars(Constraint))
        return f"{type(self).__name__.lstrip('_')}({', '.join(shown)})"


class _Dependent(Constraint):
    """A region that depends on other values, and so cannot be checked by itself."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, **traits: Any) -> _Dependent:
        return _Dependent(**vars(self) | traits)

    def check(self, value: Any) -> Any:
        raise ValueError("a dependent constraint cannot be checked")


class _DependentProperty(property, _Dependent):
    """A property that gives an instance's constraint, and is a dependent one on its class."""

    def __init__(self, fn: Callable[..., Any] | None = None, **traits: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **traits)

    def __call__(self, fn: Callable[..., Any]) -> _DependentProperty:  # type: ignore[override]
        return _DependentProperty(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: Constraint) -> bool:
    """Return whether a constraint depends on values that it does not hold."""
    return isinstance(constraint, _Dependent)


class _Real(Constraint):
    def check(self, value: Any) -> Any:
        return value == value


class _GreaterThan(Constraint):
    """The numbers above a bound."""

    def __init__(self, lower_bound: Tensor | float) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Any) -> Any:
        return value > self.lower_bound


class _GreaterThanEq(_GreaterThan):
    """The numbers from a bound up."""

    def check(self, value: Any) -> Any:
        return value >= self.lower_bound


class _LessThan(Constraint):
    """The numbers below a bound."""

    def __init__(self, upper_bound: Tensor | float) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Any) -> Any:
        return value < self.upper_bound


class _Interval(Constraint):
    """The numbers between two bounds, and the bounds."""

    def __init__(self, lower_bound: Tensor | float, upper_bound: Tensor | float) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Any) -> Any:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class _HalfOpenInterval(_Interval):
    """The numbers from one bound up to but without another."""

    def check(self, value: Any) -> Any:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class _IntegerInterval(_Interval):
    """The whole numbers between two bounds, and the bounds."""

    is_discrete = True

    def check(self, value: Any) -> Any:
        return super().check(value) & (value * 1 % 1 == 0)


class _IntegerGreaterThan(_GreaterThanEq):
    is_discrete = True

    def check(self, value: Any) -> Any:
        return super().check(value) & (value * 1 % 1 == 0)


class _Boolean(Constraint):
    is_discrete = True

    def check(self, value: Any) -> Any:
        return (value == 0) | (value == 1)


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < _ROUNDING)


class _OneHot(Constraint):
    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & (value.sum(-1) == 1)


class _Multinomial(Constraint):
    """The vectors of counts whose total is at most a bound."""

    is_discrete, event_dim = True, 1

    def __init__(self, upper_bound: int) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _Square(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        is_square = value.shape[-2] == value.shape[-1]
        verdict = value.new_full(value.shape[:-2], is_square).bool()
        return verdict & self._check_square(value) if is_square else verdict

    def _check_square(self, value: Tensor) -> Tensor | bool:
        return True


class _Symmetric(_Square):
    def _check_square(self, value: Tensor) -> Tensor:
        return value.isclose(value.mT, atol=_ROUNDING).flatten(-2).all(-1)


class _PositiveSemidefinite(_Symmetric):
    def _check_square(self, value: Tensor) -> Tensor:
        return super()._check_square(value) & (linalg.eigvalsh(value.detach()) >= 0).all(-1)


class _PositiveDefinite(_Symmetric):
    def _check_square(self, value: Tensor) -> Tensor:
        return super()._check_square(value) & (linalg.cholesky_ex(value.detach())[1] == 0)


class _LowerTriangular(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return (value == value.tril()).flatten(-2).all(-1)


class _LowerCholesky(_LowerTriangular):
    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _CorrCholesky(_LowerCholesky):
    def check(self, value: Tensor) -> Tensor:
        allowance = 10 * value.shape[-1] * finfo(value.dtype).eps
        return super().check(value) & ((value.norm(dim=-1) - 1).abs() <= allowance).all(-1)


class _IndependentConstraint(Constraint):
    """Another constraint, with more of the last dimensions taken as one event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint = base_constraint
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.is_discrete = base_constraint.is_discrete
        self.event_dim = base_constraint.event_dim + reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ValueError(f"expected at least {self.event_dim} dimensions, not {value.ndim}")
        verdicts, count = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        return verdicts.flatten(-count).all(-1) if count else verdicts


def of_rank(constraint: Constraint, event_dim: int) -> Constraint:
    """Return a constraint whose events have at least so many dimensions."""
    missing = event_dim - constraint.event_dim
    return _IndependentConstraint(constraint, missing) if missing > 0 else constraint


class _Cat(Constraint):
    """A constraint for each of the runs that `cat` would join along a dimension."""

    def __init__(
        self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None
    ) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.lengths = list(lengths or itertools.repeat(1, len(self.cseq)))
        self.is_discrete = any(x.is_discrete for x in self.cseq)
        self.event_dim = max(x.event_dim for x in self.cseq)

    def check(self, value: Tensor) -> Tensor:
        runs = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return joining.cat([constraint.check(run) for constraint, run in runs], self.dim)


class _Stack(Constraint):
    """A constraint for each position along a dimension."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(x.is_discrete for x in self.cseq)
        self.event_dim = max(x.event_dim for x in self.cseq)
        self.event_dim += self.event_dim + dim < 0

    def check(self, value: Tensor) -> Tensor:
        slices = zip(self.cseq, value.unbind(self.dim), strict=True)
        return joining.stack([constraint.check(x) for constraint, x in slices], self.dim)


cat, stack, independent = _Cat, _Stack, _IndependentConstraint
dependent = _Dependent()
dependent_property: Any = _DependentProperty
greater_than, greater_than_eq, less_than = _GreaterThan, _GreaterThanEq, _LessThan
interval, half_open_interval, integer_interval = _Interval, _HalfOpenInterval, _IntegerInterval

real, positive, nonnegative = _Real(), greater_than(0.0), greater_than_eq(0.0)
unit_interval, boolean = interval(0.0, 1.0), _Boolean()
nonnegative_integer, positive_integer = _IntegerGreaterThan(0), _IntegerGreaterThan(1)

real_vector, simplex = independent(real, 1), _Simplex()
one_hot, multinomial = _OneHot(), _Multinomial

square, symmetric = _Square(), _Symmetric()
positive_definite, positive_semidefinite = _PositiveDefinite(), _PositiveSemidefinite()
lower_triangular, lower_cholesky = _LowerTriangular(), _LowerCholesky()
corr_cholesky = _CorrCholesky()

"""The transforms that take unconstrained numbers into each constraint's region."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cldiff.distributions import constraints, transforms
from cldiff.distributions.constraints import Constraint
from cldiff.distributions.transforms import AffineTransform, ComposeTransform, Transform

_Factory = Callable[[Any], Transform]


class ConstraintRegistry:
    """Called with a constraint, returns the transform that is registered for its class."""

    def __init__(self) -> None:
        self._factories: dict[type, _Factory] = {}

    def register(self, constraint: Constraint | type, factory: _Factory | None = None) -> Any:
        """Name the function that makes the transform for a class of constraints, or decorate it."""
        kind = type(constraint) if isinstance(constraint, Constraint) else constraint
        if not (isinstance(kind, type) and issubclass(kind, Constraint)):
            raise TypeError(f"register: expected a Constraint or a class of them, not {constraint}")
        if factory is None:
            return lambda factory: self.register(kind, factory)
        self._factories[kind] = factory
        return factory

    def __call__(self, constraint: Constraint) -> Transform:
        """Return the transform into a constraint's region."""
        if type(constraint) not in self._factories:
            raise NotImplementedError(f"no transform is registered for {constraint}")
        return self._factories[type(constraint)](constraint)


def _above(bounds: Any) -> Transform:
    return ComposeTransform([transforms.ExpTransform(), AffineTransform(bounds.lower_bound, 1)])


def _below(bounds: Any) -> Transform:
    return ComposeTransform([transforms.ExpTransform(), AffineTransform(bounds.upper_bound, -1)])


def _between(bounds: Any) -> Transform:
    if bounds is constraints.unit_interval:
        return transforms.SigmoidTransform()
    stretch = AffineTransform(bounds.lower_bound, bounds.upper_bound - bounds.lower_bound)
    return ComposeTransform([transforms.SigmoidTransform(), stretch])


def _with_common_transforms(registry: ConstraintRegistry) -> ConstraintRegistry:
    factories: dict[Any, _Factory] = {
        constraints.real: lambda _: transforms.identity_transform,
        constraints.greater_than: _above,
        constraints.greater_than_eq: _above,
        constraints.less_than: _below,
        constraints.interval: _between,
        constraints.half_open_interval: _between,
        constraints.corr_cholesky: lambda _: transforms.CorrCholeskyTransform(),
        constraints.independent: lambda x: transforms.IndependentTransform(
            registry(x.base_constraint), x.reinterpreted_batch_ndims
        ),
        constraints.cat: lambda x: transforms.CatTransform(
            [*map(registry, x.cseq)], x.dim, x.lengths
        ),
        constraints.stack: lambda x: transforms.StackTransform([*map(registry, x.cseq)], x.dim),
    }
    for constraint, factory in factories.items():
        registry.register(constraint, factory)
    return registry


# One to one, with a Jacobian: for densities.
biject_to = _with_common_transforms(ConstraintRegistry())
biject_to.register(constraints.simplex, lambda _: transforms.StickBreakingTransform())

# Cheaper, and perhaps many to one: for optimising a constrained parameter.
transform_to = _with_common_transforms(ConstraintRegistry())
transform_to.register(constraints.simplex, lambda _: transforms.SoftmaxTransform())
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
for _matrices in (constraints.positive_definite, constraints.positive_semidefinite):
    transform_to.register(_matrices, lambda _: transforms.PositiveDefiniteTransform())

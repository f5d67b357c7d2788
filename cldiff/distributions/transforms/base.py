"""What all transforms share."""

from __future__ import annotations

import copy
from typing import Any

from cldiff.distributions import constraints
from cldiff.distributions.constraints import Constraint
from cldiff.dtypes import Shape
from cldiff.ops.tensor import Tensor

_NOTHING_CACHED = (None, None)


class Transform:
    """A function with an inverse and a Jacobian determinant.

    A subclass defines `_call`, `_inverse` and `log_abs_det_jacobian`, and names its `domain` and
    `codomain`. With `cache_size=1`, inverting the last result gives its very input.
    """

    bijective = False
    domain: Constraint = constraints.real
    codomain: Constraint = constraints.real
    _cache_size = 0
    _cached_x_y: tuple[Any, Any] = _NOTHING_CACHED

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: cache_size must be 0 or 1, not {cache_size}")
        super().__init__()  # A learned transform is also a Module.
        self._cache_size = cache_size

    def __call__(self, x: Tensor) -> Tensor:
        """Return the result."""
        if not self._cache_size:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1]

    @property
    def inv(self) -> Transform:
        """The inverse transform."""
        return _InverseTransform(self)

    @property
    def event_dim(self) -> int:
        """How many of the last dimensions are transformed together."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError(f"{self} changes event_dim: ask its domain or its codomain")
        return self.domain.event_dim

    @property
    def sign(self) -> Tensor | int:
        """1 where a transform of numbers rises, and -1 where it falls."""
        raise NotImplementedError(f"{type(self).__name__} has no sign")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the logarithm of how much volumes grow at each event `x`, whose result is `y`."""
        raise NotImplementedError(f"{type(self).__name__} has no log_abs_det_jacobian")

    def forward_shape(self, shape: Shape) -> Shape:
        """Return the shape of the result for an input's shape."""
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        """Return the shape of the input for a result's shape."""
        return shape

    def with_cache(self, cache_size: int = 1) -> Transform:
        """Return this transform with a cache of another size."""
        if cache_size == self._cache_size:
            return self
        twin = copy.copy(self)
        twin._cache_size = Transform(cache_size)._cache_size
        twin._cached_x_y = _NOTHING_CACHED
        return twin

    def __eq__(self, other: object) -> bool:
        if self is other or type(self) is not type(other):
            return self is other
        ours, theirs = self._settings(), Transform._settings(other)
        return ours.keys() == theirs.keys() and all(_is_same(ours[x], theirs[x]) for x in ours)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} must define _inverse")

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0]

    def _settings(self) -> dict[str, Any]:
        ignored = ("_cache_size", "_cached_x_y", "domain", "codomain")
        return {name: x for name, x in vars(self).items() if name not in ignored}


def _is_same(left: Any, right: Any) -> bool:
    if left is right:
        return True
    if isinstance(left, Tensor) and isinstance(right, Tensor):
        return left.equal(right)
    # A tensor inside another kind of container could not give one answer.
    is_plain = isinstance(left, (int, float, str, tuple, list, Transform))
    return is_plain and not isinstance(right, Tensor) and bool(left == right)


class _InverseTransform(Transform):
    def __init__(self, original: Transform) -> None:
        super().__init__()
        self._original, self.bijective = original, original.bijective
        self.domain, self.codomain = original.codomain, original.domain

    def __call__(self, x: Tensor) -> Tensor:
        return self._original._inv_call(x)

    @property
    def inv(self) -> Transform:
        return self._original

    @property
    def sign(self) -> Tensor | int:
        return self._original.sign

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._original.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Shape:
        return self._original.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._original.forward_shape(shape)

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._original.with_cache(cache_size).inv

    def __repr__(self) -> str:
        return f"{self._original}.inv"

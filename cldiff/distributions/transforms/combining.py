"""Transforms that are made of others."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from cldiff.distributions import constraints
from cldiff.distributions.transforms.base import Transform
from cldiff.distributions.utils import _sum_rightmost
from cldiff.dtypes import Shape
from cldiff.ops.shaping.joining import cat, stack
from cldiff.ops.tensor import Tensor


def _cached(parts: Sequence[Transform], cache_size: int) -> list[Transform]:
    return [part.with_cache(cache_size) if cache_size else part for part in parts]


class ComposeTransform(Transform):
    """Applies transforms in turn."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.parts = _cached(parts, cache_size)
        self.bijective = all(part.bijective for part in parts)
        # An event must have enough dimensions for every part, after those before it.
        taken = gained = 0
        for part in parts:
            taken = max(taken, part.domain.event_dim - gained)
            gained += part.codomain.event_dim - part.domain.event_dim
        if parts:
            self.domain = constraints.of_rank(parts[0].domain, taken)
            self.codomain = constraints.of_rank(parts[-1].codomain, taken + gained)

    def __call__(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    @property
    def inv(self) -> Transform:
        return ComposeTransform([part.inv for part in reversed(self.parts)])

    @property
    def sign(self) -> Any:
        return math.prod([part.sign for part in self.parts])

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        if not self.parts:
            return x.new_zeros(x.shape)
        stages = [*itertools.accumulate(self.parts[:-1], lambda x, part: part(x), initial=x), y]
        rank, total = self.domain.event_dim, x.new_zeros(())
        for part, (before, after) in zip(self.parts, itertools.pairwise(stages), strict=True):
            spare = rank - part.domain.event_dim
            total = total + _sum_rightmost(part.log_abs_det_jacobian(before, after), spare)
            rank = spare + part.codomain.event_dim
        return total

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform([part.with_cache(cache_size) for part in self.parts], cache_size)

    def __repr__(self) -> str:
        return f"ComposeTransform({self.parts})"


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """Another transform, with more of the last dimensions taken as one event."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__(cache_size)
        self.base_transform, self.bijective = base_transform, base_transform.bijective
        self.reinterpreted_batch_ndims = reinterpreted_batch_ndims
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)

    @property
    def sign(self) -> Tensor | int:
        return self.base_transform.sign

    def _call(self, x: Tensor) -> Tensor:
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        each = self.base_transform.log_abs_det_jacobian(x, y)
        return _sum_rightmost(each, self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Shape) -> Shape:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.base_transform.inverse_shape(shape)


class _SideBySide(Transform):
    """Gives each piece along a dimension to a transform of its own."""

    def __init__(self, tseq: Sequence[Transform], dim: int, cache_size: int) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        self.bijective = all(transform.bijective for transform in tseq)

    def _pieces(self, x: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def _joined(self, pieces: Sequence[Tensor], dim: int) -> Tensor:
        raise NotImplementedError

    def _paired(self, *wholes: Tensor) -> list[tuple[Any, ...]]:
        pieces = [self._pieces(x) for x in wholes]
        if len(pieces[0]) != len(self.transforms):
            raise ValueError(f"{self}: has {len(self.transforms)} parts, not {len(pieces[0])}")
        return list(zip(self.transforms, *pieces, strict=True))

    def _call(self, x: Tensor) -> Tensor:
        return self._joined([transform(piece) for transform, piece in self._paired(x)], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._joined([part.inv(piece) for part, piece in self._paired(y)], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        rank, axis = max(part.event_dim for part in self.transforms), self.dim % x.ndim
        each = [
            _sum_rightmost(part.log_abs_det_jacobian(*pieces), rank - part.event_dim)
            for part, *pieces in self._paired(x, y)
        ]
        # Pieces of one event add up; those of different events lie side by side.
        is_in_event = axis >= x.ndim - self.event_dim
        return stack(each).sum(0) if is_in_event else self._joined(each, axis)


class CatTransform(_SideBySide):
    """Applies a transform to each of the runs of `lengths` along a dimension."""

    def __init__(
        self,
        tseq: Sequence[Transform],
        dim: int = 0,
        lengths: Sequence[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = list(lengths or [1] * len(tseq))
        self.domain = constraints.cat([part.domain for part in tseq], dim, self.lengths)
        self.codomain = constraints.cat([part.codomain for part in tseq], dim, self.lengths)

    def _pieces(self, x: Tensor) -> Sequence[Tensor]:
        return x.split(self.lengths, self.dim)

    def _joined(self, pieces: Sequence[Tensor], dim: int) -> Tensor:
        return cat(pieces, dim)


class StackTransform(_SideBySide):
    """Applies a transform to each position along a dimension."""

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, cache_size)
        self.domain = constraints.stack([part.domain for part in tseq], dim)
        self.codomain = constraints.stack([part.codomain for part in tseq], dim)

    def _pieces(self, x: Tensor) -> Sequence[Tensor]:
        return x.unbind(self.dim)

    def _joined(self, pieces: Sequence[Tensor], dim: int) -> Tensor:
        return stack(pieces, dim)

"""Transforms of whole vectors and matrices."""

from __future__ import annotations

import math

from cldiff import linalg
from cldiff.distributions import constraints
from cldiff.distributions.transforms.base import Transform
from cldiff.distributions.transforms.elementwise import log_slope_of_tanh
from cldiff.distributions.utils import _side_of_triangle, tril_matrix_to_vec, vec_to_tril_matrix
from cldiff.dtypes import Shape
from cldiff.nn.functional import logsigmoid, pad
from cldiff.ops.limits import finfo
from cldiff.ops.making.creation import arange, eye
from cldiff.ops.tensor import Tensor
from cldiff.tensors.size import Size


def _split(transform: Transform, shape: Shape, rank: int) -> tuple[Shape, Shape]:
    """Return the shapes of a batch and of its events."""
    if len(shape) < rank:
        raise ValueError(f"{transform}: expected at least {rank} dimensions, not {tuple(shape)}")
    return tuple(shape[: len(shape) - rank]), tuple(shape[len(shape) - rank :])


def _sum_before(x: Tensor) -> Tensor:
    return pad(x[..., :-1].cumsum(-1), (1, 0))


def _sum_onward(x: Tensor) -> Tensor:
    return x.flip(-1).cumsum(-1).flip(-1)


class SoftmaxTransform(Transform):
    """`softmax` along the last dimension. It is not one to one, so it has no Jacobian."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(Transform):
    """From `n` numbers to `n + 1` that sum to 1: each breaks a share off what is left."""

    bijective = True
    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        odds = x - self._even_odds(x)
        return (pad(logsigmoid(odds), (0, 1)) + pad(logsigmoid(-odds).cumsum(-1), (1, 0))).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        shares, left = y[..., :-1], _sum_onward(y[..., 1:]).clamp(min=finfo(y.dtype).tiny)
        return shares.log() - left.log() + self._even_odds(shares)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        odds = x - self._even_odds(x)
        return (logsigmoid(odds) + logsigmoid(-odds).cumsum(-1)).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        batch, (count,) = _split(self, shape, 1)
        return Size((*batch, count + 1))

    def inverse_shape(self, shape: Shape) -> Shape:
        batch, (count,) = _split(self, shape, 1)
        return Size((*batch, count - 1))

    @staticmethod
    def _even_odds(x: Tensor) -> Tensor:
        """Return the offsets that take zeros to equal shares."""
        return arange(x.shape[-1], 0, -1, dtype=x.dtype).log()


class LowerCholeskyTransform(Transform):
    """From any matrix to its lower triangle, with the exponential of its diagonal."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(Transform):
    """From any matrix to the one whose Cholesky factor `LowerCholeskyTransform` gives."""

    domain, codomain = LowerCholeskyTransform.domain, constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        lower = LowerCholeskyTransform()(x)
        return lower @ lower.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(linalg.cholesky(y))


class CorrCholeskyTransform(Transform):
    """From `n * (n - 1) / 2` numbers to the Cholesky factor of a correlation matrix.

    The `tanh` of each is a partial correlation, which takes its share of a row of length 1.
    """

    bijective = True
    domain, codomain = constraints.real_vector, constraints.corr_cholesky

    def _call(self, x: Tensor) -> Tensor:
        lower = vec_to_tril_matrix(x, -1)
        lengths_left = (_sum_before(log_slope_of_tanh(lower).tril(-1)) / 2).exp()
        return (lower.tanh() + eye(lower.shape[-1], dtype=x.dtype)) * lengths_left

    def _inverse(self, y: Tensor) -> Tensor:
        squares_left = tril_matrix_to_vec(_sum_onward(y.square()), -1)
        return (tril_matrix_to_vec(y, -1) / squares_left.sqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        slopes = vec_to_tril_matrix(log_slope_of_tanh(x), -1)
        return (slopes + _sum_before(slopes).tril(-1) / 2).sum((-2, -1))

    def forward_shape(self, shape: Shape) -> Shape:
        batch, (count,) = _split(self, shape, 1)
        return Size((*batch, *[_side_of_triangle(count, -1)] * 2))

    def inverse_shape(self, shape: Shape) -> Shape:
        batch, (rows, columns) = _split(self, shape, 2)
        if rows != columns:
            raise ValueError(f"{self}: expected square matrices, not {tuple(shape)}")
        return Size((*batch, math.comb(rows, 2)))


class ReshapeTransform(Transform):
    """Gives the last dimensions another shape."""

    bijective = True

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ValueError(
                f"{self}: {in_shape} and {out_shape} differ in their count of elements"
            )
        self.domain = constraints.independent(constraints.real, len(in_shape))
        self.codomain = constraints.independent(constraints.real, len(out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(_split(self, x.shape, len(self.in_shape))[0])

    def forward_shape(self, shape: Shape) -> Shape:
        return self._replaced(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._replaced(shape, self.out_shape, self.in_shape)

    def _replaced(self, shape: Shape, old: Shape, new: Shape) -> Shape:
        batch, event = _split(self, shape, len(old))
        if event != old:
            raise ValueError(f"{self}: expected a shape that ends in {tuple(old)}, not {event}")
        return Size((*batch, *new))

"""Distributions of covariance and correlation matrices."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from cldiff import linalg
from cldiff.distributions import constraints, sampling
from cldiff.distributions.constraints import Constraint
from cldiff.distributions.distribution import Distribution
from cldiff.distributions.gamma_family import log_gamma_ratio
from cldiff.distributions.multivariate import WithCovariance, half_log_det, whitened
from cldiff.distributions.transforms import CorrCholeskyTransform
from cldiff.ops.making.construction import as_tensor
from cldiff.ops.making.creation import arange
from cldiff.ops.making.random import randn
from cldiff.ops.shaping.diagonals import tril_indices
from cldiff.ops.shaping.views import broadcast_shapes
from cldiff.ops.tensor import Tensor
from cldiff.tensors.size import Size


class Wishart(WithCovariance):
    """The distribution of the sum of the outer products of `df` normal vectors."""

    support = constraints.positive_definite

    def __init__(
        self,
        df: Tensor | float,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._one_form(covariance_matrix, precision_matrix, scale_tril)
        if not isinstance(df, Tensor):
            self._require("df", df, constraints.greater_than(matrix.shape[-1] - 1))
        degrees = as_tensor(df, dtype=matrix.dtype)
        self.df = degrees.expand(broadcast_shapes(degrees.shape, matrix.shape[:-2]))
        super().__init__(self.df.shape, matrix.shape[-2:], validate_args)
        self._set_covariance(name, matrix)

    @property
    def arg_constraints(self) -> Mapping[str, Constraint]:  # type: ignore[override]
        return {"df": constraints.greater_than(self._side - 1), **WithCovariance.arg_constraints}

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        excess = self.df - self._side - 1
        return excess.where(excess > 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        diagonal = self.covariance_matrix.diagonal(0, -2, -1)
        outer = diagonal[..., None] * diagonal[..., None, :]
        return self.df[..., None, None] * (self.covariance_matrix.square() + outer)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        # Bartlett's decomposition.
        shape = self._extended_shape(sample_shape)
        lengths = (2 * sampling.log_gamma(self._halves(), shape[:-1]).exp()).sqrt()
        standard = randn(shape, dtype=lengths.dtype).tril(-1) + lengths.diag_embed()
        root = self._unbroadcasted_scale_tril @ standard
        return root @ root.mT

    def log_prob(self, value: Tensor) -> Tensor:
        root = linalg.cholesky(self._checked(value))
        trace = whitened(self._unbroadcasted_scale_tril, root).square().sum((-2, -1))
        return (self.df - self._side - 1) * half_log_det(root) - trace / 2 - self._log_normalizer()

    def entropy(self) -> Tensor:
        spread = self.df * self._side / 2 - (self.df - self._side - 1) * self._mean_half_log_det()
        return self._log_normalizer() + spread

    @property
    def _side(self) -> int:
        return self.event_shape[-1]

    def _halves(self) -> Tensor:
        """Return half the degrees of freedom that are left to each row."""
        return (self.df[..., None] - arange(self._side, dtype=self.df.dtype)) / 2

    def _half_log_det_of_double(self) -> Tensor:
        return half_log_det(self._unbroadcasted_scale_tril) + self._side * math.log(2) / 2

    def _mean_half_log_det(self) -> Tensor:
        return self._halves().digamma().sum(-1) / 2 + self._half_log_det_of_double()

    def _log_normalizer(self) -> Tensor:
        constant = self._side * (self._side - 1) * math.log(math.pi) / 4
        return self.df * self._half_log_det_of_double() + self._halves().lgamma().sum(-1) + constant


class LKJCholesky(Distribution):
    """The Cholesky factors of correlation matrices, which are even at a `concentration` of 1."""

    concentration: Tensor
    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(
        self, dim: int, concentration: Tensor | float = 1.0, validate_args: bool | None = None
    ) -> None:
        if not isinstance(dim, int) or dim < 2:
            raise ValueError(f"LKJCholesky: expected a whole dim of at least 2, not {dim}")
        self._set_parameters(validate_args, concentration=concentration)
        self.dim, self.event_shape = dim, Size((dim, dim))

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        # The partial correlations are independent: each is a beta sample, stretched over (-1, 1).
        each = self._in_columns(tril_indices(self.dim, self.dim, -1)[1]).detach()
        log_odds = log_gamma_ratio(each, each, (*sample_shape, *each.shape))
        return CorrCholeskyTransform()(log_odds / 2)

    def log_prob(self, value: Tensor) -> Tensor:
        columns = arange(self.dim - 1)
        each, diagonal = self._in_columns(columns), self._checked(value).diagonal(0, -2, -1)
        log_normalizers = each.lgamma() - (each + 0.5).lgamma() + math.log(math.pi) / 2
        powers = 2 * (each - 1) * diagonal[..., 1:].log()
        return (powers - (self.dim - 1 - columns) * log_normalizers).sum(-1)

    def _in_columns(self, columns: Tensor) -> Tensor:
        """Return the concentration of the partial correlations in some columns."""
        return self.concentration[..., None] + (self.dim - 2 - columns) / 2

"""Normal distributions of vectors."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldiff import linalg
from cldiff.distributions import constraints
from cldiff.distributions.continuous import LOG_ROOT_TWO_PI
from cldiff.distributions.distribution import Distribution
from cldiff.distributions.utils import lazy_property
from cldiff.ops.making.creation import eye
from cldiff.ops.making.random import randn
from cldiff.ops.shaping.views import broadcast_shapes
from cldiff.ops.tensor import Tensor


def half_log_det(lower: Tensor) -> Tensor:
    """Return half the log determinant of the matrices that have these Cholesky factors."""
    return lower.diagonal(0, -2, -1).log().sum(-1)


def whitened(lower: Tensor, columns: Tensor) -> Tensor:
    """Solve `lower @ result == columns`, in one system for all the samples that share a matrix."""
    samples, rest = columns.shape[: -lower.ndim], columns.shape[-lower.ndim :]
    count = math.prod(samples)
    side_by_side = columns.reshape(count, *rest).movedim(0, -2).flatten(-2)
    solved = linalg.solve_triangular(lower, side_by_side, upper=False)
    solved = solved.unflatten(-1, (count, rest[-1])).movedim(-2, 0)
    return solved.reshape((*samples, *solved.shape[1:]))


def _identity(like: Tensor) -> Tensor:
    return eye(like.shape[-1], dtype=like.dtype)


def _times(matrix: Tensor, vectors: Tensor) -> Tensor:
    return (vectors[..., None, :] @ matrix.mT).squeeze(-2)


class WithCovariance(Distribution):
    """A base for the distributions that hold a covariance, in any of three forms."""

    arg_constraints = {
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    has_rsample = True
    # The Cholesky factor, which is not repeated over the batch.
    _unbroadcasted_scale_tril: Tensor

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The covariance's lower Cholesky factor."""
        return self._over_batch(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance."""
        lower = self._unbroadcasted_scale_tril
        return self._over_batch(lower @ lower.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The covariance's inverse."""
        lower = self._unbroadcasted_scale_tril
        inverse = linalg.solve_triangular(lower, _identity(lower), upper=False)
        return self._over_batch(inverse.mT @ inverse)

    def _over_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self.batch_shape, -1, -1)

    def _one_form(self, *forms: Tensor | None) -> tuple[str, Tensor]:
        named = zip(WithCovariance.arg_constraints, forms, strict=True)
        given = [(name, matrix) for name, matrix in named if matrix is not None]
        if len(given) != 1:
            choices = ", ".join(WithCovariance.arg_constraints)
            raise ValueError(f"{type(self).__name__}: expected exactly one of {choices}")
        name, matrix = given[0]
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
            raise ValueError(f"{type(self).__name__}: {name} must be square, not {matrix.shape}")
        return name, matrix

    def _set_covariance(self, name: str, matrix: Tensor) -> None:
        if self._validate_args:
            self._require(name, matrix, self.arg_constraints[name])
        setattr(self, name, self._over_batch(matrix))
        if name == "covariance_matrix":
            matrix = linalg.cholesky(matrix)
        elif name == "precision_matrix":
            # With its coordinates reversed, a precision's factor is the inverse of the one wanted.
            inverse = linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT
            matrix = linalg.solve_triangular(inverse, _identity(matrix), upper=False)
        self._unbroadcasted_scale_tril = matrix


class Gaussian(WithCovariance):
    """A base for the normal distributions of vectors."""

    loc: Tensor
    support = constraints.real_vector

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    def log_prob(self, value: Tensor) -> Tensor:
        offsets = (self._checked(value) - self.loc)[..., None]
        return -self._squared_distance(offsets) / 2 - self._log_normalizer()

    def entropy(self) -> Tensor:
        return (self.event_shape[0] / 2 + self._log_normalizer()).expand(self.batch_shape)

    def _log_normalizer(self) -> Tensor:
        return self._half_log_det() + self.event_shape[0] * LOG_ROOT_TWO_PI

    def _half_log_det(self) -> Tensor:
        return half_log_det(self._unbroadcasted_scale_tril)

    def _squared_distance(self, columns: Tensor) -> Tensor:
        """Return the sum of the columns' squared Mahalanobis lengths."""
        return whitened(self._unbroadcasted_scale_tril, columns).square().sum((-2, -1))


class MultivariateNormal(Gaussian):
    """The normal distribution of vectors, given exactly one of three matrices."""

    arg_constraints = {"loc": constraints.real_vector, **WithCovariance.arg_constraints}

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name, matrix = self._one_form(covariance_matrix, precision_matrix, scale_tril)
        if loc.shape[-1:] != matrix.shape[-1:]:
            raise ValueError(
                f"MultivariateNormal: a loc of shape {tuple(loc.shape)} does not fit "
                f"a {name} of {tuple(matrix.shape)}"
            )
        batch = broadcast_shapes(loc.shape[:-1], matrix.shape[:-2])
        self.loc = loc.expand(*batch, -1)
        super().__init__(batch, loc.shape[-1:], validate_args)
        self._set_covariance(name, matrix)

    @property
    def variance(self) -> Tensor:
        return self._unbroadcasted_scale_tril.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = randn(self._extended_shape(sample_shape), dtype=self.loc.dtype)
        return self.loc + _times(self._unbroadcasted_scale_tril, noise)


class LowRankMultivariateNormal(Gaussian):
    """The normal distribution whose covariance is `cov_factor @ cov_factor.mT + diag(cov_diag)`.

    Samples and densities cost in proportion to the size of `cov_factor`, times its rank at most.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        if not loc.ndim or not loc.shape[-1:] == cov_factor.shape[-2:-1] == cov_diag.shape[-1:]:
            raise ValueError(
                "LowRankMultivariateNormal: expected shapes that end in (n,), (n, rank) and (n,), "
                f"not {tuple(loc.shape)}, {tuple(cov_factor.shape)} and {tuple(cov_diag.shape)}"
            )
        batch = broadcast_shapes(loc.shape[:-1], cov_factor.shape[:-2], cov_diag.shape[:-1])
        self.loc, self.cov_diag = loc.expand(*batch, -1), cov_diag.expand(*batch, -1)
        self.cov_factor = cov_factor.expand(*batch, -1, -1)
        super().__init__(batch, loc.shape[-1:], validate_args)
        self._factor, self._diagonal = cov_factor, cov_diag
        # Woodbury's identity leaves only this small matrix to factorise.
        self._weighted = (cov_factor / cov_diag[..., None]).mT
        self._capacitance = linalg.cholesky(self._weighted @ cov_factor + _identity(cov_factor))

    @lazy_property
    def _unbroadcasted_scale_tril(self) -> Tensor:
        return linalg.cholesky(self._dense())

    # These are not kept, since `expand` would leave them behind.
    @property
    def scale_tril(self) -> Tensor:
        return self._over_batch(self._unbroadcasted_scale_tril)

    @property
    def covariance_matrix(self) -> Tensor:
        return self._over_batch(self._dense())

    @property
    def precision_matrix(self) -> Tensor:
        root = whitened(self._capacitance, self._weighted)
        return self._over_batch((1 / self._diagonal).diag_embed() - root.mT @ root)

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1) + self.cov_diag

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape, dtype = self._extended_shape(sample_shape), self.loc.dtype
        shared = randn((*shape[:-1], self._factor.shape[-1]), dtype=dtype)
        own = self._diagonal.sqrt() * randn(shape, dtype=dtype)
        return self.loc + _times(self._factor, shared) + own

    def _dense(self) -> Tensor:
        return self._factor @ self._factor.mT + self._diagonal.diag_embed()

    def _half_log_det(self) -> Tensor:
        return half_log_det(self._capacitance) + self._diagonal.log().sum(-1) / 2

    def _squared_distance(self, columns: Tensor) -> Tensor:
        explained = whitened(self._capacitance, self._weighted @ columns).square().sum((-2, -1))
        return (columns.square() / self._diagonal[..., None]).sum((-2, -1)) - explained

    def _precision_diagonal(self) -> Tensor:
        return 1 / self._diagonal - whitened(self._capacitance, self._weighted).square().sum(-2)

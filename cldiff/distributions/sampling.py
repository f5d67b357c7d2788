"""The random numbers that distributions are made from."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from cldiff.autograd.modes import no_grad
from cldiff.dtypes import DType
from cldiff.ops.elementwise.choosing import where
from cldiff.ops.limits import finfo
from cldiff.ops.making.construction import tensor
from cldiff.ops.making.creation import arange, empty
from cldiff.ops.making.generators import host_generator
from cldiff.ops.making.random import rand, randn
from cldiff.ops.tensor import Tensor
from cldiff.ops.widening import rounds_once
from cldiff.tape.value import Value, with_rule
from cldiff.tensors.core import unwrap, wrap

# A kernel cannot try until it succeeds. Each try fails less than one time in twenty, so all of
# these fail less than once in 10**10 samples.
_TRIES = 8
# A gamma sample's slope is a series below this sample, and an integral above.
_SERIES_LIMIT = 2.0
_TERMS = 24
# The integral stops where its integrand has fallen by this power of e.
_DECAY = 30.0


def open_uniform(shape: Sequence[int], dtype: DType) -> Tensor:
    """Draw evenly between 0 and 1, and never either."""
    return rand(shape, dtype=dtype).clamp(min=finfo(dtype).eps / 4)


def exponential(shape: Sequence[int], dtype: DType) -> Tensor:
    """Draw from the standard exponential distribution, and never 0."""
    return empty(shape, dtype=dtype).exponential_()


def above_zero(samples: Tensor) -> Tensor:
    """Lift the samples that underflowed, so that their log density is finite."""
    return samples.clamp(min=finfo(samples.dtype).tiny)


def inside_unit_interval(samples: Tensor) -> Tensor:
    """Keep samples from 0 and 1, so that their log density is finite."""
    limits = finfo(samples.dtype)
    return samples.clamp(limits.tiny, 1 - limits.eps / 2)


def on_host(family: str, shape: Sequence[int], like: Tensor, *parameters: Tensor) -> Tensor:
    """Draw with one of NumPy's samplers, from a stream that follows the seed."""
    arrays = (x.to(x.dtype.wide).numpy(force=True) for x in parameters)
    drawn = getattr(host_generator(None), family)(*arrays, size=tuple(shape))
    return like.new_tensor(np.asarray(drawn))


@rounds_once
def log_gamma(concentration: Tensor, shape: Sequence[int]) -> Tensor:
    """Draw the logarithms of standard gamma samples, which do not underflow as the samples do.

    A sample's gradient is that of the quantile at which it lies.
    """
    with no_grad():
        drawn = _drawn_by_rejection(concentration, tuple(shape))
    points, weights = (unwrap(tensor(x, dtype=drawn.dtype)) for x in _quadrature())
    return wrap(with_rule(unwrap(drawn), _gradient, unwrap(concentration), points, weights))


def _drawn_by_rejection(concentration: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Marsaglia and Tsang's method for a concentration one higher, and a step back down."""
    dtype, offset = concentration.dtype, concentration + 2 / 3
    normal = randn((_TRIES, *shape), dtype=dtype)
    step = normal / (9 * offset).sqrt()
    # The step is small where the offset is large, so no 1 is added to it.
    log_cube = 3 * step.log1p()
    log_chance = normal.square() / 2 + offset * (log_cube - step * (3 + step * (3 + step)))
    is_accepted = log_chance > -exponential(normal.shape, dtype)
    first = is_accepted.int().argmax(0, keepdim=True)
    chosen = log_cube.where(is_accepted, 0).gather(0, first).squeeze(0)
    drawn = offset.log() + chosen - exponential(shape, dtype) / concentration
    return drawn.where(concentration >= 0, np.nan)


@functools.cache
def _quadrature() -> tuple[np.ndarray, np.ndarray]:
    """Return Gauss and Legendre's points and weights from 0 to 1."""
    points, weights = np.polynomial.legendre.leggauss(_TERMS)
    return (points + 1) / 2, weights / 2


def _gradient(
    grad: Value, result: Value, concentration: Value, points: Value, weights: Value
) -> tuple[Value, None, None]:
    a, log_x = wrap(concentration)[..., None], wrap(result)[..., None]
    is_small = log_x < np.log(_SERIES_LIMIT)
    # Each form gets only values that it can take, or its NaN would reach the next derivative.
    series = _terms_of_series(a, log_x.where(is_small, 0))
    integral = _terms_of_integral(a, log_x.where(~is_small, 1), wrap(points)) * wrap(weights)
    return grad * unwrap(where(is_small, series, integral).sum(-1)), None, None


def _terms_of_series(a: Tensor, log_x: Tensor) -> Tensor:
    """Differentiate the series of the lower incomplete gamma function, term by term."""
    n = arange(_TERMS, dtype=a.dtype)
    digammas = (a + 1).digamma() + (n.sign() / (a + n)).cumsum(-1)
    return (digammas - log_x) * (n * log_x - (a + n).log().cumsum(-1)).exp()


def _terms_of_integral(a: Tensor, log_x: Tensor, points: Tensor) -> Tensor:
    """Integrate the score over the nearer tail, in log space, relative to the density at x."""
    x = log_x.exp()
    with no_grad():
        # Bounds on how far the logarithm must move, up or down, for the density to decay.
        gap = (x - a).abs()
        up = 2 * _DECAY / (gap + (gap.square() + 2 * _DECAY * x).sqrt())
        up = up.minimum(((_DECAY + a * up) / x).log1p())
        linear = 2 * gap - _DECAY
        down = 4 * _DECAY / (linear + (linear.square() + 8 * _DECAY * a).sqrt())
        reach = up.where(x > a, -down)
    move = reach * points
    return reach * (log_x - a.digamma() + move) * (a * move - x * move.expm1()).exp()

"""Two derivatives of each factorisation against finite differences, and the results against SciPy.

A derivative is taken along one random direction, which spares most of `gradcheck`'s work.
"""

import math

import numpy as np
import pytest
import scipy.linalg

import cldiff
from cldiff import linalg
from cldiff.autograd import grad

SQUARE, TALL, WIDE = (2, 3, 3), (2, 5, 3), (2, 3, 5)
STEP = 1e-6


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def gram(x):
    return x @ x.mT


def polar_parts(x):
    """Products in which the signs of the singular vectors cancel."""
    U, S, Vh = linalg.svd(x, full_matrices=False)
    return U @ Vh + (U * S[..., None, :] ** 2) @ Vh


def absolute_value(x):
    values, vectors = linalg.eigh(x + x.mT)
    return (vectors * values.abs()[..., None, :]) @ vectors.mT


CASES = {
    "cholesky": (SQUARE, lambda x: linalg.cholesky(gram(x))),
    "cholesky_solve": (SQUARE, lambda x: cldiff.cholesky_solve(x, x.tril())),
    "solve_triangular": (SQUARE, lambda x: linalg.solve_triangular(x, x.mT, upper=True)),
    "solve": (SQUARE, lambda x: linalg.solve(x, x.mT)),
    "solve, broadcast": (SQUARE, lambda x: linalg.solve(x[0], x.mT)),
    "det": (SQUARE, linalg.det),
    "slogdet": (SQUARE, lambda x: linalg.slogdet(x).logabsdet),
    "lu, tall": (TALL, lambda x: linalg.lu_factor(x).LU),
    "lu, wide": (WIDE, lambda x: linalg.lu_factor(x).LU),
    "lu_solve": (SQUARE, lambda x: linalg.lu_solve(*linalg.lu_factor(x), x, adjoint=True)),
    "qr, tall": (TALL, lambda x: linalg.qr(x).Q),
    "qr, wide": (WIDE, lambda x: linalg.qr(x).R),
    "eigh": (SQUARE, absolute_value),
    "eigvalsh": (SQUARE, lambda x: linalg.eigvalsh(x + x.mT)),
    "svd, tall": (TALL, polar_parts),
    "svd, wide": (WIDE, polar_parts),
    "svdvals": (TALL, linalg.svdvals),
    "pinv, tall": (TALL, linalg.pinv),
    "pinv of rank 3": (TALL, lambda x: linalg.pinv(gram(x), rtol=1e-10)),
    "matrix_exp": (SQUARE, linalg.matrix_exp),
}


@pytest.mark.parametrize("name", CASES)
def test_two_derivatives(name):
    shape, function = CASES[name]
    point, direction = normal(shape), normal(shape, 1)

    def at(step):
        x = cldiff.tensor(point + step * direction, requires_grad=True)
        result = function(x)
        weights = normal(result.shape, 2)
        # Half the weighted square, so that the incoming gradient depends on x too.
        (slope,) = grad(result, x, result * cldiff.tensor(weights), create_graph=True)
        return x, slope, (result.detach().numpy() ** 2 * weights).sum() / 2

    (x, slope, _), (_, *after), (_, *before) = at(0), at(STEP), at(-STEP)
    (curvature,) = grad(slope, x, cldiff.tensor(direction))
    along = (slope.detach().numpy() * direction).sum()
    assert along == pytest.approx((after[1] - before[1]) / (2 * STEP), rel=1e-6)
    change = (after[0].detach().numpy() - before[0].detach().numpy()) / (2 * STEP)
    np.testing.assert_allclose(curvature.numpy(), change, atol=1e-6 * abs(change).max())


def gradient(function, matrix):
    x = cldiff.tensor(matrix, dtype=cldiff.float64, requires_grad=True)
    return grad(function(x).sum(), x)[0].numpy()


def test_a_singular_determinant_has_its_cofactors_as_gradient():
    found = gradient(linalg.det, [[[1, 2, 0], [2, 4, 0], [0, 0, 3]], np.eye(3).tolist()])
    expected = [[[12, -6, 0], [-6, 3, 0], [0, 0, 0]], np.eye(3)]
    np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: linalg.eigh(x).eigenvalues, np.eye(3)),
        (lambda x: linalg.svd(x).S, np.eye(3)),
        (linalg.pinv, -np.ones((3, 3))),
    ],
)
def test_equal_values_leave_gradients_finite(function, expected):
    np.testing.assert_allclose(gradient(function, np.stack([np.eye(3)] * 2))[1], expected)


def test_a_large_gradient_of_the_exponential_keeps_its_digits():
    large = gradient(lambda x: 1e12 * x.matrix_exp(), normal(SQUARE))
    np.testing.assert_allclose(large / 1e12, gradient(linalg.matrix_exp, normal(SQUARE)), 1e-10)


def of_each(function):
    return lambda x: np.stack([function(matrix) for matrix in x])


def product(factors):
    return linalg.multi_dot([x[0] for x in factors])


RESULTS = [
    (SQUARE, linalg.det, np.linalg.det),
    (SQUARE, lambda x: linalg.slogdet(x).sign, lambda x: np.linalg.slogdet(x)[0]),
    (SQUARE, lambda x: x.matrix_exp(), of_each(scipy.linalg.expm)),
    (SQUARE, lambda x: x.matrix_power(-3), lambda x: np.linalg.matrix_power(x, -3)),
    (SQUARE, lambda x: linalg.eigvalsh(x, "U"), lambda x: np.linalg.eigvalsh(x, "U")),
    (SQUARE, lambda x: linalg.cond(x, math.inf), lambda x: np.linalg.cond(x, np.inf)),
    (TALL, linalg.cond, np.linalg.cond),
    (TALL, lambda x: x.norm("nuc", (0, 2)), lambda x: np.linalg.norm(x, "nuc", (0, 2))),
    (TALL, lambda x: linalg.norm(x, -2, (2, 0), True), lambda x: np.linalg.norm(x, -2, (2, 0), 1)),
    (TALL, lambda x: linalg.matrix_rank(gram(x)), lambda x: [3, 3]),
    (WIDE, linalg.pinv, np.linalg.pinv),
    (TALL, lambda x: product(linalg.lu(x)), lambda x: x[0]),
    (TALL, lambda x: product(linalg.qr(x, "complete")), lambda x: x[0]),
    (
        TALL,
        lambda x: linalg.lstsq(x, x * x, driver="gelsd").residuals,
        of_each(lambda x: scipy.linalg.lstsq(x, x * x)[1]),
    ),
]


@pytest.mark.parametrize(("shape", "ours", "theirs"), RESULTS)
def test_results(shape, ours, theirs):
    found, expected = ours(cldiff.tensor(normal(shape))), theirs(normal(shape))
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-10)

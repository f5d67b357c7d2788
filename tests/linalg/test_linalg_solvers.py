"""Cholesky, LU and the solvers against SciPy: in LAPACK, and as both kinds of kernel."""

import numpy as np
import pytest
import scipy.linalg

import cldiff
from cldiff import linalg

# With 37 matrices the last bundle is not full.
ROUTES = {"lapack": (3, "cpu"), "kernels": (37, "cpu"), "gpu kernels": (37, "gpu")}
ORDERS = [1, 5, 17, 34]


@pytest.fixture(params=ROUTES)
def count(request, monkeypatch):
    count, target = ROUTES[request.param]
    monkeypatch.setenv("CLDIFF_TARGET", target)
    return count


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(np.float32)


def definite(*shape):
    x = normal(*shape)
    return x @ x.swapaxes(-1, -2) + shape[-1] * np.eye(shape[-1], dtype=np.float32)


def invertible(*shape):
    """Well conditioned, and with rows in an order that needs pivoting."""
    rows = normal(*shape[:-1]).argsort(-1)
    return np.take_along_axis(definite(*shape), rows[..., None], -2)


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-4, atol=2e-5)


def with_nan_above(matrices):
    return np.where(np.tri(matrices.shape[-1], dtype=bool), matrices, np.nan)


@pytest.mark.parametrize("order", ORDERS)
def test_cholesky_and_its_solver_read_one_triangle(count, order):
    matrices, right = definite(count, order, order), normal(count, order, 3)
    lower = linalg.cholesky(cldiff.tensor(with_nan_above(matrices)))
    assert_close(lower, np.linalg.cholesky(matrices))
    solution = cldiff.tensor(right).cholesky_solve(cldiff.tensor(with_nan_above(lower.numpy())))
    assert_close(solution, np.linalg.solve(matrices, right))


@pytest.mark.parametrize("order", ORDERS)
def test_lu_and_solve(count, order):
    matrices, right = invertible(count, order, order), normal(count, order, 3)
    packed, pivots = linalg.lu_factor(cldiff.tensor(matrices))
    expected = [scipy.linalg.lu_factor(x) for x in matrices]
    assert_close(packed, np.stack([x for x, _ in expected]))
    assert pivots.dtype is cldiff.int32
    assert pivots.tolist() == [(x + 1).tolist() for _, x in expected]
    solution = linalg.solve(cldiff.tensor(matrices), cldiff.tensor(right))
    assert_close(solution, np.linalg.solve(matrices, right))
    assert_close(linalg.inv(cldiff.tensor(matrices)), np.linalg.inv(matrices))


@pytest.mark.parametrize(("upper", "left", "unit"), [(1, 1, 0), (0, 0, 0), (0, 1, 1), (1, 0, 1)])
def test_solve_triangular(count, upper, left, unit):
    matrices, right = definite(count, 5, 5) / 8, normal(count, 5, 5)
    triangle = np.triu(matrices, unit) if upper else np.tril(matrices, -unit)
    inverse = np.linalg.inv(triangle + unit * np.eye(5))
    found = linalg.solve_triangular(
        cldiff.tensor(matrices), cldiff.tensor(right), upper=upper, left=left, unitriangular=unit
    )
    assert_close(found, inverse @ right if left else right @ inverse)


def test_failures_are_reported_for_each_matrix(count):
    matrices = definite(count, 5, 5)
    matrices[1, 2, :] = matrices[1, :, 2] = 0
    A, expected = cldiff.tensor(matrices), [0, 3] + [0] * (count - 2)
    assert linalg.cholesky_ex(A).info.tolist() == expected
    assert linalg.inv_ex(A).info.tolist() == linalg.solve_ex(A, A).info.tolist() == expected
    with pytest.raises(linalg.LinAlgError, match=r"cholesky: matrix 1 .* minor of order 3"):
        linalg.cholesky(A)
    for function in (linalg.inv, linalg.lu_factor, lambda x: linalg.solve(x, x)):
        with pytest.raises(linalg.LinAlgError, match="matrix 1 of the batch is singular"):
            function(A)
    matrices[0, 1, 1] = np.nan
    assert linalg.cholesky_ex(cldiff.tensor(matrices)).info.tolist() == [2, *expected[1:]]


@pytest.mark.parametrize(("shape", "launches"), [((1000, 16, 16), 1), ((1, 16, 16), 0)])
def test_a_batch_is_one_launch_and_one_build_serves_all_sizes(shape, launches):
    linalg.cholesky(cldiff.tensor(definite(16, 3, 3)))
    matrices = definite(*shape)
    with cldiff.profile() as profile:
        assert_close(linalg.cholesky(cldiff.tensor(matrices)), np.linalg.cholesky(matrices))
    assert (profile.launches, profile.builds) == (launches, 0)


def test_the_largest_kernel_in_double_precision():
    matrices, right = normal(16, 64, 64).astype(float), normal(16, 64, 2).astype(float)
    found = linalg.solve(cldiff.tensor(matrices), cldiff.tensor(right))
    np.testing.assert_allclose(found.numpy(), np.linalg.solve(matrices, right), rtol=1e-8)


@pytest.mark.parametrize(
    ("first", "second"), [((), (2, 3)), ((2, 1), (3,)), ((20,), (2, 1)), ((0,), ()), ((2,), (0, 1))]
)
def test_batches_broadcast(first, second):
    matrices, right = invertible(*first, 4, 4), normal(*second, 4, 5)
    found = linalg.solve(cldiff.tensor(matrices), cldiff.tensor(right))
    assert_close(found, np.linalg.inv(matrices) @ right)


def test_vectors_as_right_sides():
    matrices, vectors = invertible(2, 4, 4), normal(2, 4)
    A, inverse = cldiff.tensor(matrices), np.linalg.inv(matrices)
    assert_close(linalg.solve(A, cldiff.tensor(vectors)), (inverse @ vectors[..., None])[..., 0])
    assert_close(linalg.solve(A, cldiff.tensor(vectors[0])), inverse @ vectors[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: linalg.inv(x[0]), "inv: expected at least 2 dimensions"),
        (lambda x: linalg.cholesky(x[:2]), r"cholesky: expected square .* \(2, 3\)"),
        (lambda x: linalg.svd(x.long()), "svd: expected floating-point"),
        (lambda x: linalg.solve(x, x.double()), "solve: expected one dtype"),
        (lambda x: linalg.solve(x, x[:2]), "do not fit the equation AX = B"),
        (lambda x: linalg.solve(x.expand(2, 3, 3), x.expand(3, 3, 3)), "cannot be broadcast"),
        (lambda x: linalg.lu_solve(x, x[0].long(), x), "expected int32 pivots"),
        (lambda x: linalg.lu_solve(x, x[0].int(), x), "between 1 and 3"),
        (lambda x: linalg.svdvals(x / 0), "svd: .* not finite"),
        (lambda x: linalg.eigh(x, "X"), "UPLO must be"),
        (lambda x: linalg.qr(x, "raw"), "mode must be"),
        (lambda x: linalg.matrix_norm(x, 3), "order is one of"),
        (lambda x: linalg.multi_dot([x]), "two or more"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(cldiff.eye(3))


def test_compiled_functions_run_plainly(count):
    solve = cldiff.compile(lambda A, B: B.cholesky_solve(linalg.cholesky(A + A)))
    with pytest.warns(cldiff.CompileWarning, match="linalg"):
        for scale in (1, 2, 3):
            matrices, right = scale * definite(count, 5, 5), normal(count, 5, 3)
            found = solve(cldiff.tensor(matrices), cldiff.tensor(right))
            assert_close(found, np.linalg.solve(2 * matrices, right))

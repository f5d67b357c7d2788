"""Linear algebra under `vmap` and in forward mode."""

import numpy as np
import pytest

import cldiff
from cldiff import func, linalg
from cldiff.autograd import grad


def normal(*shape):
    return cldiff.tensor(np.random.default_rng(sum(shape)).standard_normal(shape))


CASES = {
    "cholesky": lambda x: cldiff.cholesky_solve(x, linalg.cholesky(x @ x.mT)),
    "inv": linalg.inv,
    "det": lambda x: linalg.det(x) + linalg.slogdet(x).logabsdet,
    "lu": lambda x: linalg.lu_solve(*linalg.lu_factor(x), x.mT) + linalg.lu(x).P,
    "qr": lambda x: linalg.qr(x).Q,
    "eigh": lambda x: linalg.eigh(x + x.mT).eigenvectors * linalg.eigvalsh(x + x.mT),
    "svd": lambda x: linalg.svd(x).U * linalg.svdvals(x),
    "lstsq": lambda x: linalg.lstsq(x[:, :2], x).solution,
    "powers": lambda x: linalg.matrix_exp(x) + linalg.matrix_power(x, 0),
}


def assert_close(found, expected):
    cldiff.testing.assert_close(found, expected, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("name", CASES)
def test_mapped_results_gradients_and_tangents_agree_with_plain_ones(name):
    function, batch, direction = CASES[name], normal(3, 3, 2), normal(3, 3)
    x = batch[..., 1].clone().requires_grad_()
    result = function(x)
    (slope,) = grad(result.sum(), x)
    slopes = func.vmap(func.grad(lambda x: function(x).sum()), in_dims=2)(batch)
    assert_close(func.vmap(function, in_dims=2)(batch)[1], result.detach())
    assert_close(slopes[1], slope)
    _, tangent = func.jvp(function, (x.detach(),), (direction,))
    assert_close(tangent.sum(), (slope * direction).sum())


@pytest.mark.parametrize("in_dims", [(0, None), (None, 0), (0, 0)])
def test_either_side_of_a_system_may_be_mapped(in_dims):
    wholes = normal(20, 3, 3), normal(20, 3, 2)
    operands = [x if dim == 0 else x[0] for x, dim in zip(wholes, in_dims, strict=True)]
    expected = np.linalg.inv(operands[0].numpy()) @ operands[1].numpy()
    assert_close(func.vmap(linalg.solve, in_dims)(*operands), cldiff.tensor(expected))


def test_the_hessian_of_a_log_determinant():
    x = normal(3, 3)
    inverse = np.linalg.inv(x.numpy())
    found = func.hessian(lambda x: linalg.slogdet(x).logabsdet)(x)
    assert_close(found, cldiff.tensor(-np.einsum("jk,li->ijkl", inverse, inverse)))


def test_a_mapped_failure_names_its_example():
    with pytest.raises(linalg.LinAlgError, match="matrix 1 of the batch"):
        func.vmap(linalg.cholesky)(cldiff.stack([cldiff.eye(2), -cldiff.eye(2)]))

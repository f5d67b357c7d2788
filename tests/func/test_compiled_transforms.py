"""Transforms inside and around `compile` give what they give without it."""

import numpy as np
import pytest
from replay_counts import counting

import cldiff
from cldiff import autograd, func, nn, vmap
from cldiff.autograd import forward_ad
from cldiff.nn import functional as F

POINTS = np.random.default_rng(0).normal(size=(3, 2, 3))


def energy(w, x):
    return (w * w * x).sum() * (x @ w)


def dual_slope(w, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(energy(w, forward_ad.make_dual(x[0], x[1]))).tangent


TRANSFORMED = {
    "vmap": vmap(energy, (None, 0)),
    "per sample": vmap(func.grad(energy), (None, 0)),
    "grad": lambda w, x: func.grad(energy, 1)(w, x[0]),
    "hessian": lambda w, x: func.hessian(energy)(w, x[0]),
    "jacfwd": lambda w, x: func.jacfwd(energy)(w * 2, x[0]),
    "dual": dual_slope,
    "random": vmap(lambda w, x: F.dropout(x * w), (None, 0), randomness="different"),
}


def results(function, *, tracked):
    cldiff.manual_seed(0)
    found = []
    for point in POINTS:
        w = cldiff.tensor(point[0] + 1, requires_grad=tracked)
        output = function(w, cldiff.tensor(point))
        grads = autograd.grad((output * output).sum(), w) if tracked else ()
        found.append([x.detach().numpy().ravel() for x in (output, *grads)])
    return np.concatenate([x for row in found for x in row])


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize("name", TRANSFORMED)
def test_a_transformed_function_is_replayed(name, tracked):
    with counting() as counts:
        found = results(cldiff.compile(TRANSFORMED[name]), tracked=tracked)
    np.testing.assert_allclose(found, results(TRANSFORMED[name], tracked=tracked), 1e-12)
    assert (counts.replays, [str(x.message) for x in counts.warnings]) == (2, [])


@pytest.mark.parametrize("transform", [func.grad, func.jacfwd, func.hessian])
def test_a_compiled_function_is_transformed(transform):
    def of(function):
        return results(lambda w, x: transform(function)(w, x[0]), tracked=True)

    np.testing.assert_allclose(of(cldiff.compile(energy)), of(energy), 1e-12)


def test_a_replay_sees_changes_to_the_module_of_a_functional_call():
    model = nn.Sequential(nn.Linear(3, 3), nn.LeakyReLU(0.5)).double()
    x = cldiff.tensor(POINTS[0])

    def call(weight):
        return func.functional_call(model, {"0.weight": weight}, x)

    compiled = cldiff.compile(call)
    with cldiff.no_grad(), counting() as counts:
        for slope in (0.5, 0.5, 0.25):
            model[1].negative_slope = slope
            model[0].bias -= 1
            weight = cldiff.randn(3, 3, dtype=x.dtype)
            np.testing.assert_allclose(compiled(weight).numpy(), call(weight).numpy(), 1e-12)
    assert (counts.captures, counts.replays) == (2, 1)


def test_a_replay_never_stands_for_a_call_in_a_dual_level():
    compiled = cldiff.compile(lambda x: forward_ad.unpack_dual(x * x).tangent)
    x = cldiff.tensor(POINTS[0], requires_grad=True)
    assert compiled(x * 1) is None
    with forward_ad.dual_level(), pytest.warns(cldiff.CompileWarning, match="dual level"):
        for scale in (1, 2):
            found = compiled(forward_ad.make_dual(x, scale * x.detach()))
            np.testing.assert_allclose(found.detach().numpy(), 2 * scale * POINTS[0] ** 2)

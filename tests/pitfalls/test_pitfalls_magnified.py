"""Small faults that grow: a rounded mean, an infinity beside a zero, and a large window."""

from math import inf

import numpy as np
import pytest

import cldiff
from benchmarks import kernels
from cldiff import tensor
from cldiff.nn import functional as F


def level(number, *shape):
    return tensor(np.full(shape, number, "f"))


def gradient(function, values):
    x = tensor(values, requires_grad=True)
    return cldiff.autograd.grad(function(x).sum(), x)[0]


NOISY = (1e4 + np.random.default_rng(0).normal(0, 0.01, 768)).astype("f")
STANDARD = (NOISY - NOISY.mean(dtype="d")) / np.sqrt(NOISY.var(dtype="d") + 1e-5)
CASES = {
    "layer_norm": (lambda: F.layer_norm(level(100.1, 768), [768]), 0),
    "instance_norm": (lambda: F.instance_norm(level(200.3, 1, 1, 64, 64)), 0),
    "batch_norm": (lambda: F.batch_norm(level(200.3, 3000, 2), None, None, training=True), 0),
    "std": (lambda: level(1e6 / 7, 768).std(), 0),
    "a small spread": (lambda: F.layer_norm(tensor(NOISY), [768]), STANDARD),
    "transposed convolution": (
        lambda: F.conv_transpose1d(tensor([[inf, 1, 1]]), level(1, 1, 1, 3), stride=2),
        [[inf, inf, inf, 1, 2, 1, 1]],
    ),
    "huber_loss": (
        lambda: gradient(lambda x: F.huber_loss(x, level(0, 2)), [inf, 0.5]),
        [0.5, 0.25],
    ),
    "large window": (
        lambda: gradient(lambda x: F.max_pool1d(x, 31, 1, 15), [[1.0, 3.0, 2.0]]),
        [[0, 3, 0]],
    ),
}


@pytest.fixture(scope="module")
def results():
    held = {name: compute() for name, (compute, _) in CASES.items()}
    cldiff.synchronize()
    return held


@pytest.mark.parametrize("name", CASES)
def test_value(results, name):
    np.testing.assert_allclose(results[name].numpy(), CASES[name][1], atol=1e-4)


def source_length(function, side):
    x = kernels.given(1, 2, 64, 64).requires_grad_()
    (found,) = cldiff.autograd.grad(y := function(x, side), x, kernels.given(*y.shape))
    return sum(
        map(len, kernels.listing(kernels.make_plan(kernels.request_for([found]), kernels.CPU)))
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda x, side: F.max_pool2d(x, side, 1, side // 2),
        lambda x, side: F.avg_pool2d(x, side, 2, side // 2),
        lambda x, side: F.unfold(x, side, stride=3),
    ],
)
def test_a_gradients_source_does_not_grow_with_the_window(function):
    assert source_length(function, 31) < 2 * source_length(function, 5)

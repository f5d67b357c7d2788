"""Infinities beside padding and branches, and large windows. Each table is computed at once."""

from math import inf

import numpy as np
import pytest

import cldiff

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow


def numbers(*shape, planted=()):
    array = np.random.default_rng(0).uniform(0.5, 2, shape).astype("f")
    for place, number in planted:
        array.flat[place] = number
    return array


def call(name, *arrays, incoming=(), **settings):
    """Return a function of a library that gives an operation's results and gradients."""

    def run(library):
        inputs = [library.tensor(x, requires_grad=x.dtype.kind == "f") for x in arrays]
        function = getattr(library.nn.functional, name, None) or getattr(library, name)
        results = function(*inputs, **settings)
        first, *rest = results if isinstance(results, tuple) else [results]
        seed = library.tensor(numbers(*first.shape, planted=incoming))
        tracked = [x for x in inputs if x.requires_grad]
        return [first, *rest, *library.autograd.grad(first, tracked, seed)]

    return run


EXTREMES = np.array([-inf, -1e30, -200, -1, 0.25, 200, 1e30, inf], "f")
ONE = [(7, inf)]
IMAGE, BURNT = numbers(1, 2, 6, 7), numbers(1, 2, 6, 7, planted=ONE)
ACTIVATIONS = """celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish
    relu relu6 selu sigmoid silu softplus softshrink softsign tanh tanhshrink"""
LOGITS, LABELS = np.array([[0, -inf, 1], [-inf, 2, 1]], "f"), np.array([0, -100])

CASES = {
    **{name: call(name, EXTREMES) for name in ACTIVATIONS.split()},
    **{name: call(name, EXTREMES, numbers(8)) for name in ("huber_loss", "smooth_l1_loss")},
    "gelu by tanh": call("gelu", EXTREMES, approximate="tanh"),
    "prelu": call("prelu", EXTREMES[3:], numbers(1)),
    "lerp": call("lerp", EXTREMES, numbers(8), weight=0.25),
    "cumprod": call("cumprod", numbers(6, planted=[(4, inf)]), dim=0),
    "cummax": call("cummax", EXTREMES, dim=0),
    "var_mean": call("var_mean", np.array([1e30, -1e30, 3e29], "f")),
    "ignored logits": call("cross_entropy", LOGITS, LABELS),
    "ignored weights": call("nll_loss", LOGITS * np.float32([[1], [inf]]), LABELS),
    "transposed": call("conv_transpose2d", BURNT, numbers(2, 3, 3, 3), stride=2),
    "transposed unevenly": call(
        "conv_transpose2d", BURNT, numbers(2, 2, 4, 5), stride=(2, 3), padding=(1, 4), groups=2
    ),
    "transposed with gaps": call(
        "conv_transpose2d", BURNT, numbers(2, 1, 2, 2), stride=2, dilation=3, output_padding=1
    ),
    "transposed widely": call(
        "conv_transpose2d", BURNT, numbers(2, 2, 11, 5), stride=(3, 2), padding=(2, 1)
    ),
    "strided": call("conv2d", IMAGE, numbers(3, 2, 3, 3), stride=2, incoming=ONE),
    "strided past its kernel": call("conv2d", BURNT, numbers(3, 2, 1, 1), stride=2, incoming=ONE),
    "max_pool2d": call("max_pool2d", -BURNT, kernel_size=3, stride=2, padding=1, incoming=ONE),
    "adaptive_avg_pool2d": call("adaptive_avg_pool2d", BURNT, output_size=(4, 3), incoming=ONE),
    "bilinear": call("interpolate", BURNT, size=(6, 10), mode="bilinear", incoming=ONE),
    "large maxima": call(
        "max_pool2d", IMAGE, kernel_size=7, stride=1, padding=3, return_indices=True, incoming=ONE
    ),
    "large maxima with gaps": call(
        "max_pool2d",
        numbers(1, 1, 12, 13),
        **{"kernel_size": 4, "stride": (2, 3), "padding": 2, "dilation": (2, 1)},
        **{"ceil_mode": True, "return_indices": True},
    ),
    "large means": call("avg_pool2d", BURNT, kernel_size=5, stride=2, padding=2, incoming=ONE),
    "large fold": call("fold", numbers(1, 16, 12), output_size=(6, 7), kernel_size=4),
}


@pytest.fixture(scope="module")
def results():
    held = {name: run(cldiff) for name, run in CASES.items()}
    cldiff.synchronize()
    return held


@pytest.mark.parametrize("name", CASES)
def test_every_number_of_pytorch_is_ours_too(results, name, monkeypatch):
    # PyTorch's own kernels multiply a convolution's padding, as ours do. oneDNN may skip it.
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    for ours, theirs in zip(results[name], CASES[name](torch), strict=True):
        found, expected = ours.detach().numpy(), theirs.detach().numpy()
        known = ~np.isnan(expected)
        np.testing.assert_allclose(found[known], expected[known], rtol=1e-4, atol=1e-6)

"""The types that are only stored: their conversions, and that each result is rounded."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cldiff
from cldiff.execution.submission import interpreting

HALVES = [cldiff.float16, cldiff.bfloat16]
SMALL = [cldiff.int8, cldiff.int16]


@pytest.fixture(params=["always", "never"])
def either_tier(request):
    with interpreting(request.param):
        yield


def every_number(dtype):
    bits = np.arange(1 << 8 * dtype.itemsize).astype(f"u{dtype.itemsize}")
    return bits.view(dtype.numpy)


def assert_same(found, expected):
    assert found.dtype.numpy == expected.dtype
    with np.errstate(all="ignore"):
        found, expected = (x.astype(np.float64) for x in (found.numpy(), expected))
    assert_array_equal(found, expected)
    assert_array_equal(*(np.signbit(x) & ~np.isnan(x) for x in (found, expected)))


@pytest.mark.parametrize("dtype", HALVES + SMALL, ids=str)
@np.errstate(all="ignore")
def test_every_number_widens_exactly(dtype, either_tier):
    numbers = every_number(dtype)
    assert_same(cldiff.tensor(numbers).float(), numbers.astype(np.float32))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
@np.errstate(all="ignore")
def test_rounding_is_to_nearest_with_ties_to_even(dtype, either_tier):
    exact = every_number(dtype).astype(np.float32)
    ties = exact[:-1] / 2 + exact[1:] / 2
    beside = [np.nextafter(ties, np.float32(toward)) for toward in (-np.inf, np.inf)]
    singles = np.concatenate([exact, ties, *beside, np.float32([65519.9, 65520, 3.4e38, 1e-45])])
    assert_same(cldiff.tensor(singles).compute().to(dtype), singles.astype(dtype.numpy))


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_fused_chain_rounds_at_each_step(dtype):
    a, b = np.random.default_rng(0).standard_normal((2, 999)).astype(dtype.numpy)
    x, y = cldiff.tensor(a), cldiff.tensor(b)
    with cldiff.profile() as profile:
        assert_same((x * y + x) / y - x, (a * b + a) / b - a)
    assert profile.launches == 1


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_number_keeps_its_precision_in_arithmetic_but_not_in_a_tensor(dtype):
    a = np.linspace(-9, 9, 999).astype(dtype.numpy)
    x, tenth, wide = cldiff.tensor(a), np.float32(0.1), a.astype(np.float32)
    assert_same(x * 0.1, (wide * tenth).astype(dtype.numpy))
    assert_same(x * cldiff.full_like(x, 0.1), a * tenth.astype(dtype.numpy))
    assert (cldiff.full_like(x, 0.1).compute() == 0.1).all()


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_sums_and_products_accumulate_in_float32(dtype):
    ones = cldiff.ones(4096, dtype=dtype).compute()
    assert ones.sum().item() == (ones @ ones).item() == ones.cumsum(0)[-1].item() == 4096
    assert (ones * 60).mean().item() == 60


@pytest.mark.parametrize("dtype", SMALL, ids=str)
def test_small_integers_wrap(dtype, either_tier):
    a = every_number(dtype)
    x = cldiff.tensor(a)
    assert_same(x * x - (x >> 1) + 100, a * a - (a >> 1) + a.dtype.type(100))
    assert x.sum().item() == a.sum() and x.min().item() == dtype.lowest


def test_promotion():
    meetings = {
        (cldiff.uint8, cldiff.int8): cldiff.int16,
        (cldiff.float16, cldiff.bfloat16): cldiff.float32,
        (cldiff.int64, cldiff.bfloat16): cldiff.bfloat16,
        (cldiff.int8, cldiff.bool): cldiff.int8,
    }
    for pair, expected in meetings.items():
        for first, second in itertools.permutations(pair):
            assert (cldiff.ones(2, dtype=first) * cldiff.ones(2, dtype=second)).dtype is expected


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_layer_takes_two_bytes_and_rounds_once(dtype):
    layer = cldiff.nn.Linear(300, 20).to(dtype)
    x = cldiff.randn(7, 300).to(dtype).requires_grad_()
    y = layer(x)
    y.backward(cldiff.ones_like(y))
    inputs, weight, bias = (t.detach().double().numpy() for t in (x, layer.weight, layer.bias))
    assert (y.dtype, x.grad.dtype, x.grad.element_size()) == (dtype, dtype, 2)
    step = 2.0 ** -(11 if dtype is cldiff.float16 else 8)
    np.testing.assert_allclose(y.detach().double(), inputs @ weight.T + bias, step, 1e-5)
    np.testing.assert_allclose(x.grad[0].double(), weight.sum(0), step, 1e-5)


def test_what_a_backward_pass_needs_is_kept_in_two_bytes():
    layers = [x for _ in range(8) for x in (cldiff.nn.Linear(32, 32), cldiff.nn.GELU())]
    model, x, peaks = cldiff.nn.Sequential(*layers), cldiff.randn(2048, 32).compute(), []
    for enabled in (False, True):
        model.zero_grad()
        cldiff.synchronize()
        cldiff.empty_cache()
        cldiff.reset_peak_memory_stats()
        before = cldiff.memory_allocated()
        with cldiff.autocast(x.device.type, cldiff.bfloat16, enabled):
            model(x).sum().backward()
        cldiff.synchronize()
        peaks.append(cldiff.max_memory_allocated() - before)
    assert peaks[1] < 0.7 * peaks[0]

"""NVIDIA's quotients and roots, whose quick way must give IEEE's bits wherever it is taken."""

import dataclasses

import numpy as np
import pytest

import cldiff
from cldiff.execution import executor

SPECIAL = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, 1e-45, 2.0**-60, 2.0**60, 3e38], np.float32)


@pytest.fixture(autouse=True)
def with_ptx(use_cores, plan_for):
    chosen = dataclasses.replace(executor.target_for(cldiff.get_default_device()), takes_ptx=True)
    plan_for(chosen)


def numbers(seed, exponents):
    random = np.random.default_rng(seed)
    with np.errstate(over="ignore"):
        x = np.ldexp(random.uniform(-2, 2, 1 << 18), random.integers(*exponents, 1 << 18))
        x = x.astype(np.float32)
    x[random.integers(len(x), size=1 << 14)] = random.choice(SPECIAL, 1 << 14)
    return x


def assert_same_bits(result, expected):
    result, is_nan = result.numpy(), np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(result), is_nan)
    np.testing.assert_array_equal(result.view(np.int32)[~is_nan], expected.view(np.int32)[~is_nan])


@pytest.mark.parametrize("exponents", [(-3, 3), (-62, 62), (-104, -96), (-150, 128)])
def test_quotients_and_roots_are_correctly_rounded(exponents):
    x, y = numbers(0, exponents), numbers(1, exponents)
    rows = x.reshape(-1, 64), y[::64, None]
    with np.errstate(all="ignore"):
        assert_same_bits(cldiff.tensor(x) / cldiff.tensor(y), x / y)
        assert_same_bits(cldiff.tensor(rows[0]) / cldiff.tensor(rows[1]), rows[0] / rows[1])
        assert_same_bits(cldiff.tensor(x).reciprocal(), 1 / x)
        assert_same_bits(cldiff.tensor(x).sqrt(), np.sqrt(x))
        assert_same_bits(cldiff.tensor(x).abs().sqrt(), np.sqrt(np.abs(x)))

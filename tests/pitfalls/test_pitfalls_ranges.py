"""Random numbers from ranges at the edge of what a dtype holds."""

from math import inf

import numpy as np
import pytest
from scipy import stats

import cldiff
from cldiff import nn

COUNT = 20_000


@pytest.fixture(autouse=True)
def seeded():
    cldiff.manual_seed(0)


@pytest.mark.parametrize(
    ("mean", "std", "low", "high"),
    [(0, 1, 6, 8), (0, 1, 3, inf), (0, 1, 40, 41), (9, 0.5, -2, 2), (0, 1, 2, 5), (0, 1e7, -2, 2)],
)
def test_a_truncated_normal_has_its_distribution_anywhere(mean, std, low, high):
    drawn = nn.init.trunc_normal_(cldiff.empty(COUNT), mean, std, low, high).numpy()
    exact = stats.truncnorm((low - mean) / std, (high - mean) / std, mean, std)
    assert stats.kstest(drawn.astype(float), exact.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("low", "high"), [(-(2**63), 2**63 - 1), (-(2**62), 2**63 - 1), (0, 3 * 2**61), (-5, 2**48)]
)
def test_integers_are_even_over_any_range(low, high):
    drawn = cldiff.randint(low, high, (COUNT,)).tolist()
    assert low <= min(drawn) and max(drawn) < high
    assert stats.kstest([(x - low) / (high - low) for x in drawn], "uniform").pvalue > 1e-3
    assert 0.48 < np.mean([x % 2 for x in drawn]) < 0.52


def test_a_range_that_the_dtype_cannot_hold_is_refused():
    with pytest.raises(RuntimeError, match="too wide"):
        cldiff.empty(2).uniform_(-3e38, 3e38)
    with pytest.raises(RuntimeError, match="cannot hold"):
        cldiff.randperm(300, dtype=cldiff.uint8)

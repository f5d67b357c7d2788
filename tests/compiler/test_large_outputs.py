"""Results too large for a processor's caches, which it writes in another way."""

import numpy as np
import pytest

import cldiff
from cldiff.execution.submission import interpreting


@pytest.mark.parametrize("when", ["always", "never"])
@pytest.mark.parametrize("channels", [64, 63], ids=["whole vectors", "with a tail"])
def test_a_large_outer_product_of_a_turned_operand(channels, when):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(x, np.float32) for x in ((32, 128, 1), (32, 25, channels)))
    with interpreting(when):
        turned = (cldiff.tensor(b) * 2).transpose(1, 2).reshape(32, 1, -1)
        found = cldiff.bmm(cldiff.tensor(a), turned).numpy()
    assert np.array_equal(found, a * (b * 2).transpose(0, 2, 1).reshape(32, 1, -1))

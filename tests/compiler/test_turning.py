"""Large arrays that a processor reads across their rows."""

import numpy as np
import pytest

import cldiff
from cldiff.execution.submission import interpreting

CASES = {
    "square": ((512, 512), lambda x: x.T + x),
    "with tails": ((301, 263), lambda x: x.T * 2),
    "longer rows than there are patches": ((2100, 37), lambda x: x.T * 2),
    "a batch of small ones": ((211, 37, 21), lambda x: x.swapaxes(1, 2) * 2),
    "from the last element": ((300, 260), lambda x: x[5:, 3:].T * 2),
    "flattened and cut": ((211, 37, 21), lambda x: x.swapaxes(1, 2).reshape(211, -1)[:, 5:] * 2),
}


def whole_numbers(shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


@pytest.fixture(params=["always", "never"], autouse=True)
def both_tiers(request):
    with interpreting(request.param):
        yield


@pytest.mark.parametrize("case", CASES)
def test_a_transpose_has_every_element(case):
    shape, function = CASES[case]
    x = whole_numbers(shape)
    assert np.array_equal(function(cldiff.tensor(x)).numpy(), function(x))


def test_a_padded_transpose_of_wide_elements():
    x = whole_numbers((301, 263), np.int64)
    padded = cldiff.nn.functional.pad(cldiff.tensor(x).T, (3, 18, 9, 2), value=7) + 1
    assert np.array_equal(padded.numpy(), np.pad(x.T, ((9, 2), (3, 18)), constant_values=7) + 1)


def test_a_product_meets_transposes_on_both_sides():
    a, images, added = map(whole_numbers, [(270, 40), (40, 50, 37), (1850, 270)])

    def function(a, images, added):
        return a @ images.swapaxes(1, 2).reshape(40, -1) + added.T

    found = function(*map(cldiff.tensor, (a, images, added)))
    assert np.array_equal(found.numpy(), function(a, images, added))


def weighted(x, other):
    return x.swapaxes(1, 2) * other


MEETINGS = {
    "a sum down columns": (lambda x, y: (weighted(x, y) + y).sum(1), (41, 37, 67), (41, 67, 37)),
    "a slice": (lambda x, y: weighted(x[3:, 2:], y), (44, 39, 67), (41, 67, 37)),
    "chosen rows": (lambda x, y: weighted(x[:, [*range(36, -1, -1)]], y), (41, 37, 67), (67, 37)),
    "few columns": (lambda x, y: x.swapaxes(1, 2) @ y + 1, (9, 21, 67), (21, 5)),
    "few columns each": (lambda x, y: x.swapaxes(1, 2) @ y, (9, 700, 40), (9, 700, 8)),
    "few steps": (lambda x, y: (x @ y - 1).swapaxes(1, 2) * 2, (300, 64, 5), (5, 37)),
    "few steps each": (lambda x, y: x @ y, (3, 401, 8), (3, 8, 517)),
}


@pytest.mark.parametrize("case", MEETINGS)
def test_arrays_that_lie_across_each_other(case):
    function, *shapes = MEETINGS[case]
    arrays = [*map(whole_numbers, shapes)]
    assert np.array_equal(function(*map(cldiff.tensor, arrays)).numpy(), function(*arrays))


@pytest.mark.parametrize("rows", [4099, 8209], ids=["exact as floats", "past that"])
def test_large_positions_are_divided_exactly(rows):
    x = np.arange(rows * 1021, dtype=np.int32).reshape(rows, 1021)
    assert np.array_equal((cldiff.tensor(x).T.reshape(-1)[1:] + 0).numpy(), x.T.reshape(-1)[1:])

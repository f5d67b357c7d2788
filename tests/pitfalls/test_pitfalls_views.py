"""Long chains of views and writes: their indices fit, and their kernels stay small and few."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cldiff
from cldiff.nn import functional as F

LONGEST_SOURCE = 40_000


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def computed(array):
    """Return a tensor whose views the device must work out."""
    return cldiff.tensor(array).relu()


def repeated(step, times, x):
    for _ in range(times):
        x = step(x)
    return x


def assert_small_and_few(profile, kernels):
    sources = {run.source for run in profile.kernels}
    assert 0 < len(sources) <= kernels
    assert max(map(len, sources)) < LONGEST_SOURCE


@pytest.mark.parametrize("shape", [(7, 100003), (1009, 1013)])
def test_transposes_and_reshapes_of_large_primes_find_every_element(shape):
    def shuffle(x):
        return x.T.reshape(shape)

    array = numbered(*shape)
    assert_array_equal(repeated(shuffle, 4, computed(array)).numpy(), repeated(shuffle, 4, array))


def test_affine_views_whose_composed_positions_pass_64_bits_are_stored():
    far, array = 2**60, numbered(3, 40)
    steep = cldiff.affine_view(computed(array), [[far, 1, -far], [0, 1, 0]], (3, 3), 0)
    expected = np.diag([0, 1, 0]) @ np.tile(array.diagonal(), (3, 1))
    twice = cldiff.affine_view(steep, [[2**30, 1 - 2**30], [1, 0]], (3,))
    assert twice.tolist() == [0, 41, 0]
    assert_array_equal(steep.numpy(), expected)


@pytest.mark.parametrize(
    ("step", "reference", "times"),
    [
        (lambda x: x.transpose(0, 2).reshape(6, 10, 14), lambda x: x.T.reshape(6, 10, 14), 12),
        (lambda x: F.pad(x, (1, 0)).flip(2)[..., 1:], lambda x: shifted_and_flipped(x), 120),
    ],
    ids=["transposes", "pads and flips"],
)
def test_a_long_chain_and_its_gradient_take_small_kernels(step, reference, times):
    array = numbered(6, 10, 14) + 1
    x = cldiff.tensor(array, requires_grad=True)
    expected = repeated(reference, times, array)
    cldiff.synchronize()
    with cldiff.profile() as profile:
        y = repeated(step, times, x.relu())
        y.backward(y.detach())
        assert_array_equal(x.grad.numpy(), np.where(np.isin(array, expected), array, 0))
        assert_array_equal(y.detach().numpy(), expected)
    assert_small_and_few(profile, 10)


def shifted_and_flipped(x):
    return np.pad(x, [(0, 0), (0, 0), (1, 0)])[..., ::-1][..., 1:]


def test_a_chain_with_arithmetic_between_its_views_takes_small_kernels():
    def step(x):
        return x.swapaxes(0, 2).reshape(6, 10, 14) + 1

    array = numbered(6, 10, 14)
    cldiff.synchronize()
    with cldiff.profile() as profile:
        assert_array_equal(repeated(step, 60, computed(array)).numpy(), repeated(step, 60, array))
    assert_small_and_few(profile, 4)


@pytest.mark.parametrize("times", [500, 5000])
def test_a_write_through_the_rest_of_the_rest_is_one_write(times):
    array = numbered(times + 20)
    x = computed(array)
    cldiff.synchronize()
    with cldiff.profile() as profile:
        repeated(lambda rest: rest[1:], times, x).fill_(-1)
        assert_array_equal(x.numpy(), np.where(array < times, array, -1))
    assert profile.launches <= 3


def test_gradients_reach_each_view_of_a_long_chain():
    x = cldiff.ones(3020, requires_grad=True)
    middle = repeated(lambda rest: rest[1:], 1500, x)
    middle.retain_grad()
    cldiff.synchronize()
    with cldiff.profile() as profile:
        repeated(lambda rest: rest[1:], 1500, middle).sum().backward()
        assert x.grad.tolist() == [0] * 3000 + [1] * 20
        assert middle.grad.tolist() == [0] * 1500 + [1] * 20
    assert profile.launches <= 3


def test_a_write_through_many_kinds_of_view_reaches_the_base_and_its_gradient():
    array = numbered(130, 130) + 1
    x = cldiff.tensor(array, requires_grad=True)
    y, scale = x.relu(), np.ones_like(array)
    corner = repeated(lambda rest: rest[1:, 1:].unfold(0, 2, 1)[..., 1].t(), 50, y)
    scale_corner = repeated(lambda rest: rest[2:, 1:].T, 50, scale)
    cldiff.synchronize()
    with cldiff.profile() as profile:
        corner[::2].zero_()
        scale_corner[::2] = 0
        y.sum().backward()
        assert_array_equal(y.detach().numpy(), array * scale)
        assert_array_equal(x.grad.numpy(), scale)
    assert_small_and_few(profile, 6)

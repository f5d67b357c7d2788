"""What the host computes has the bits that a kernel gives."""

import contextlib
import itertools

import numpy as np
import pytest

import cldiff
from cldiff.builder.ops import Op
from cldiff.graph import equivalents
from cldiff.graph.host import limits
from cldiff.nn import functional as F


def awkward(dtype):
    if np.dtype(dtype).kind == "f":
        info = np.finfo(dtype)
        tiny = [info.smallest_subnormal, info.tiny, info.tiny / 3, info.eps]
        sizes = [0, 0.5, 1, 1.5, 2.5, 1 / 3, 255.9, 2**31, 2**63, 1e10, info.max, *tiny]
        return np.array([*sizes, *(-float(x) for x in sizes)], dtype)
    info = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, 8, 33, 65, -1, -7, info.min, info.max, info.max - 2]).astype(dtype)


def pairs(dtype):
    return np.array(list(itertools.product(awkward(dtype), repeat=2))).T.copy()


def assert_same_bits(function, *arrays):
    """Compare the host's results, for which there must be no launch, with the kernels'."""
    found = []
    for block in (contextlib.nullcontext(), limits.zeroed()):
        cldiff.manual_seed(3)
        with block, cldiff.profile() as profile:
            results = function(*map(cldiff.tensor, arrays))
            if found:
                cldiff.synchronize()  # One program builds quickest.
            found.append([x.numpy() for x in results])
        assert bool(profile.launches) == (len(found) == 2)
    for position, (ours, kernels) in enumerate(zip(*found, strict=True)):
        assert (ours.dtype, ours.shape) == (kernels.dtype, kernels.shape), position
        assert ours.tobytes() == kernels.tobytes(), (position, ours[ours != kernels])


def needs_ieee(dtype=np.float32):
    device = cldiff.get_default_device()
    follows = device.keeps_subnormals and device.rounds_quotients
    if not (device.supports_float64 if dtype is np.float64 else follows):
        pytest.skip("this device computes these by itself")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_float_arithmetic(dtype):
    needs_ieee(dtype)

    def results(x, y):
        divisor = cldiff.where(y == 0, 3, y)
        # PoCL 3's float64 remainder is wrong for subnormal numbers, and may never end.
        rest = cldiff.fmod(*(cldiff.where((abs(z) > 1e-9) & (abs(z) < 1e11), z, 3) for z in (x, y)))
        rounded = [x.floor(), x.ceil(), x.trunc(), x.round()]
        casts = [x.to(to) for to in (cldiff.bool, cldiff.uint8, cldiff.int32, cldiff.int64)]
        chosen = [x.maximum(y), x.minimum(y), x.copysign(y), x < y, x <= y, x == y, x != y]
        sums = [x + y, x - y, x * y, x / divisor, rest, abs(x).sqrt(), -x, x / 255]
        return [*sums, *rounded, *casts, *chosen, (x * y).float()]

    assert_same_bits(results, *pairs(dtype))


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64])
def test_integers_wrap_around(dtype):
    def results(x, y):
        divisor = cldiff.where(y == 0, 3, y)
        quotients = [x // divisor, x % divisor, x.div(divisor, rounding_mode="trunc")]
        bits = [x & y, x | y, x ^ y, ~x, x << y, x >> y, ~(x < y) | (x == y)]
        casts = [x.float(), x.int(), x.byte(), x.bool()]
        return [x + y, x - y, x * y, -x, abs(x), x.maximum(y), x + 300, *quotients, *bits, *casts]

    assert_same_bits(results, *pairs(dtype))


def test_ranges_and_random_numbers():
    needs_ieee()

    def results():
        ranges = [cldiff.arange(-3, 40, 3), cldiff.arange(0.1, 77.7, 0.07), cldiff.eye(3, 4)]
        draws = [cldiff.rand(1), cldiff.rand(5, 3), cldiff.randint(-5, 1000, (9,))]
        return [*ranges, cldiff.linspace(-1 / 3, 1e3, 999), *draws, cldiff.randperm(3)]

    assert_same_bits(results)


def test_moves_and_exact_reductions():
    def results(x, index):
        pads = [F.pad(x, (2, -1, -1, 3), value=7), F.pad(x[None], (2, 3), "reflect")]
        moved = [x.flip(1).tril(1), x.diagonal(1) * 2, x.gather(1, index), x.topk(2).indices]
        written = [x.scatter(1, index, x * 3), x.scatter_add(1, index, x)]
        totals = [x.sum(0), x.cumsum(1), x.long().prod(1), x.amax(), x.argmin(1), (x > 5).all(0)]
        return pads + moved + written + totals

    random = np.random.default_rng(0)
    assert_same_bits(
        results, np.float32(random.integers(1, 9, (4, 6))), random.integers(6, size=(4, 5))
    )


def test_a_fused_multiply_add_rounds_once():
    # The product is 2**-24 + 2**-60, which float64 loses beside 1, and would then round to even.
    left, right = np.float32([(2**12 + 1) * 2.0**-30]), np.float32([(2**24 - 2**12 + 1) * 2.0**-30])
    total = equivalents.arithmetic(Op.FMA, None, left, right, np.float32([1]))
    assert total.item() == 1 + 2.0**-23


def launches(compute):
    with cldiff.profile() as profile:
        compute().numpy()
    return profile.launches


def test_what_may_differ_is_left_to_the_device():
    x = cldiff.tensor([0.1, 0.2, 0.3])
    assert not launches(lambda: x * x)
    assert launches(lambda: cldiff.tensor([np.inf, 1.0, 2.0]) * cldiff.tensor([0.0, 1.0, 2.0]))
    assert launches(lambda: cldiff.tensor([0.0, -0.0, 0.0]).amax())
    assert launches(x.sum)


def test_a_device_that_rounds_otherwise_computes_for_itself(monkeypatch):
    monkeypatch.setattr(cldiff.get_default_device(), "keeps_subnormals", False)
    monkeypatch.setattr(cldiff.get_default_device(), "rounds_quotients", False)
    assert not launches(lambda: cldiff.tensor([0.0, 1e-10, 2.0]) * 1e-10)
    assert launches(lambda: cldiff.tensor([0.0, 1e-30, 2.0]) * 1e-10)
    assert launches(lambda: cldiff.tensor([0.0, 1.0, 2.0]) / 3)

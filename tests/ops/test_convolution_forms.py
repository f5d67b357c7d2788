"""Each form that a convolution can take, against its definition."""

import itertools

import numpy as np
import pytest

import cldiff
from cldiff.compiler.target import target_for
from cldiff.nn import functional as F
from cldiff.ops.neural import winograd


def by_definition(x, weight, seed, stride, padding, groups):
    """Return the result, and both gradients for a seed that is made in the result's shape."""
    x, weight = x.astype(np.float64), weight.astype(np.float64)
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    padded = padded.reshape(len(x), groups, -1, *padded.shape[2:])
    filters = weight.reshape(groups, -1, *weight.shape[1:])
    size = weight.shape[-1]
    down, across = ((length - size) // stride + 1 for length in padded.shape[3:])
    result = np.zeros((len(x), *filters.shape[:2], down, across))
    incoming = seed(result.size).reshape(result.shape)
    toward_x, toward_weight = np.zeros_like(padded), np.zeros_like(filters)
    for i, j in itertools.product(range(size), repeat=2):
        at = np.s_[..., i : i + stride * down : stride, j : j + stride * across : stride]
        taps = filters[..., i, j]
        result += np.einsum("ngchw,goc->ngohw", padded[at], taps, optimize=True)
        toward_x[at] += np.einsum("ngohw,goc->ngchw", incoming, taps, optimize=True)
        toward_weight[..., i, j] = np.einsum(
            "ngohw,ngchw->goc", incoming, padded[at], optimize=True
        )
    inner = toward_x[..., padding : padding + x.shape[2], padding : padding + x.shape[3]]
    result = result.reshape(len(x), -1, down, across)
    return result, inner.reshape(x.shape), toward_weight.reshape(weight.shape)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def check(images, filters, stride=1, padding=0, groups=1):
    """Compare all three passes, and return the arithmetic that their products took."""
    arrays = normal(*images), normal(*filters)
    x, weight = (cldiff.tensor(array, requires_grad=True) for array in arrays)
    with cldiff.profile() as profile:
        y = F.conv2d(x, weight, None, stride, padding, 1, groups)
        y.backward(cldiff.tensor(normal(y.numel())).reshape(y.shape))
        found = [each.detach().numpy() for each in (y, x.grad, weight.grad)]
    expected = by_definition(*arrays, normal, stride, padding, groups)
    for ours, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, right, 0, 2e-6 * abs(right).max())
    return sum(kernel.flops for kernel in profile.kernels)


@pytest.fixture
def winograd_for_any_size(monkeypatch):
    if target_for(cldiff.get_default_device()).is_gpu:
        pytest.skip("Winograd's form is for processors")
    monkeypatch.setattr(winograd, "_FEWEST_CHANNELS", 1)
    monkeypatch.setattr(winograd, "_FEWEST_TILES", 1)


@pytest.mark.parametrize(("stride", "padding"), [(1, 0), (2, 1)])
def test_filters_of_few_taps_are_applied_one_tap_at_a_time(stride, padding):
    side = 30 * stride + 2 - 2 * padding
    flops = check((20, 1, side, side), (32, 1, 3, 3), stride, padding)
    assert flops < 3 * 2 * (20 * 30 * 30) * (32 * 9)


def test_their_result_is_pooled_without_being_stored():
    x, weight = normal(20, 1, 32, 32), normal(32, 1, 3, 3)
    with cldiff.profile() as profile:
        found = F.max_pool2d(F.conv2d(cldiff.tensor(x), cldiff.tensor(weight)).relu(), 2).numpy()
    whole = by_definition(x, weight, normal, 1, 0, 1)[0].clip(0)
    np.testing.assert_allclose(found, whole.reshape(20, 32, 15, 2, 15, 2).max((3, 5)), atol=1e-5)
    assert sum(kernel.bytes for kernel in profile.kernels) < 4 * whole.size


def test_wide_filters_take_fewer_products_on_a_processor():
    plain = 3 * 2 * (8 * 8 * 8) * (176 * 160 * 9)
    flops = check((8, 160, 8, 8), (176, 160, 3, 3), padding=1)
    assert (flops < 0.6 * plain) != target_for(cldiff.get_default_device()).is_gpu


@pytest.mark.parametrize(("image", "padding"), [((7, 9), 0), ((5, 4), 3)])
def test_winograd_where_tiles_overhang(winograd_for_any_size, image, padding):
    check((3, 20, *image), (33, 20, 3, 3), padding=padding)


def test_winograd_keeps_an_infinity_to_the_windows_that_hold_it(winograd_for_any_size):
    x, weight = normal(1, 4, 8, 8), normal(5, 4, 3, 3)
    x[0, 1, 3, 4] = np.inf
    reached = np.zeros((1, 5, 8, 8), bool)
    reached[..., 2:5, 3:6] = True
    found = F.conv2d(cldiff.tensor(x), cldiff.tensor(weight), padding=1).numpy()
    np.testing.assert_array_equal(~np.isfinite(found), reached)


def test_winograd_is_batched(winograd_for_any_size):
    x, weight = cldiff.tensor(normal(3, 2, 6, 6)), cldiff.tensor(normal(4, 2, 3, 3))
    slope = cldiff.func.grad(lambda weight, image: F.conv2d(image, weight).square().sum())
    together = cldiff.func.vmap(slope, (None, 0))(weight, x)
    cldiff.testing.assert_close(together[1], slope(weight, x[1]), rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("images", "filters", "settings"),
    [
        pytest.param((2, 3, 8, 10), (16, 3, 4, 4), (2, 1), id="few-channels"),
        pytest.param((2, 6, 9, 9), (17, 6, 5, 5), (1, 0), id="wide-border"),
        pytest.param((3, 18, 4, 4), (20, 18, 4, 4), (1, 0), id="one-window"),
        pytest.param((3, 1, 20, 6), (17, 1, 6, 6), (1, 0), id="one-window-across"),
        pytest.param((2, 5, 12, 4), (17, 5, 5, 5), (3, 1), id="one-padded-window-across"),
        pytest.param((2, 19, 9, 8), (19, 1, 3, 3), (2, 1, 19), id="depthwise"),
        pytest.param((2, 6, 9, 8), (3, 2, 3, 3), (2, 1, 3), id="one-output-a-group"),
        pytest.param((2, 22, 7, 7), (45, 22, 3, 3), (2, 1), id="uneven-phases"),
    ],
)
def test_transposes_by_taps(images, filters, settings):
    check(images, filters, *settings)


@pytest.mark.parametrize(
    ("images", "filters", "settings"),
    [
        pytest.param((3, 3, 9, 32), (6, 3, 5, 5), (1, 0), id="a-vector-overhangs"),
        pytest.param((2, 5, 7, 13), (3, 5, 3, 3), (1, 1), id="short-lines"),
        pytest.param((3, 7, 5, 9), (2, 7, 1, 1), (1, 0), id="one-tap"),
        pytest.param((5, 6, 25, 35), (12, 2, 3, 3), (1, 1, 3), id="groups"),
    ],
)
def test_convolutions_to_few_channels(images, filters, settings):
    check(images, filters, *settings)


def test_a_transpose_to_a_larger_image_multiplies_no_padding():
    y, weight = cldiff.tensor(normal(8, 100, 1, 1)), cldiff.tensor(normal(100, 32, 4, 4))
    with cldiff.profile() as profile:
        F.conv_transpose2d(y, weight).numpy()
    assert sum(kernel.flops for kernel in profile.kernels) == 2 * 8 * weight.numel()


@pytest.mark.parametrize(
    "after",
    [
        lambda y: F.max_pool2d(y.relu(), 2),
        lambda y: F.max_pool2d(y, 3, 2, 1).relu(),
        lambda y: F.max_pool2d(y, 2).sum() + y.square().sum(),
        lambda y: F.max_pool3d(y, 3, 1, 1),
    ],
    ids=["after a ReLU", "overlapping", "beside another use", "across the channels"],
)
def test_the_gradient_of_a_bias_under_pooling(after):
    x, weight = cldiff.tensor(normal(2, 3, 9, 9)), cldiff.tensor(normal(4, 3, 3, 3))
    own, added = (cldiff.tensor(normal(4), requires_grad=True) for _ in range(2))
    after(F.conv2d(x, weight, own)).square().sum().backward()
    after(F.conv2d(x, weight) + added[:, None, None]).square().sum().backward()
    np.testing.assert_allclose(own.grad.numpy(), added.grad.numpy(), rtol=1e-5)


def pooled(axes, pooling, **settings):
    convolve, pool = (getattr(F, f"{name}{axes}d") for name in ("conv", "max_pool"))
    return lambda x, weight: pool(convolve(x, weight, **settings).relu(), *pooling).square().sum()


POOLED = {
    "a row left over": ((3, 32, 13, 13), (5, 32, 3, 3), pooled(2, [2])),
    "many places": ((1, 16, 16, 18), (3, 16, 5, 5), pooled(2, [2], padding=2)),
    "long rows": ((2, 64, 9, 8), (2, 64, 2, 3), pooled(2, [2], padding=(0, 1))),
    "strided": ((2, 16, 25, 20), (3, 16, 3, 4), pooled(2, [2], stride=(2, 2), dilation=(3, 1))),
    "overlapping": ((2, 16, 12, 12), (3, 16, 3, 3), pooled(2, [3, 2, 1], padding=1)),
    "past the end": ((2, 16, 13, 13), (3, 16, 3, 3), pooled(2, [3, 3, 0, 1, True])),
    "a line": ((2, 16, 70), (3, 16, 3), pooled(1, [4])),
    "a volume": ((1, 16, 6, 7, 8), (2, 16, 2, 2, 3), pooled(3, [2])),
}


def gradients_with_arithmetic(loss, operands, dense):
    """A graph for second derivatives never takes the sparse form."""
    with cldiff.profile() as profile:
        found = cldiff.autograd.grad(loss(*operands), operands, create_graph=dense)
        cldiff.synchronize()
    return [x.detach().double().numpy() for x in found], sum(x.flops for x in profile.kernels)


@pytest.mark.parametrize("case", POOLED)
def test_gradients_under_pooling_visit_only_the_maxima_on_a_processor(case):
    *shapes, loss = POOLED[case]
    operands = [cldiff.tensor(normal(*shape), requires_grad=True) for shape in shapes]
    (found, flops), (expected, dense_flops) = (
        gradients_with_arithmetic(loss, operands, dense) for dense in (False, True)
    )
    for ours, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, right, 0, 2e-6 * abs(right).max())
    assert (flops < 0.7 * dense_flops) != target_for(cldiff.get_default_device()).is_gpu


@pytest.mark.parametrize("mapped", [(0, None), (None, 0)], ids=["images", "filters"])
def test_gradients_under_pooling_for_each_example(mapped):
    *shapes, loss = POOLED["overlapping"]
    given = [
        cldiff.tensor(normal(*[3] * (at == 0), *x)) for at, x in zip(mapped, shapes, strict=True)
    ]
    gradients = cldiff.func.grad(loss, (0, 1))
    found = cldiff.vmap(gradients, mapped)(*given)
    last = [x if at is None else x[-1] for at, x in zip(mapped, given, strict=True)]
    for ours, right in zip(found, gradients(*last), strict=True):
        np.testing.assert_allclose(
            ours[-1].numpy(), right.numpy(), 0, 2e-6 * right.abs().max().item()
        )

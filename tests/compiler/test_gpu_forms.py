"""The forms that work takes only on a GPU, and only at some size, against NumPy."""

import dataclasses

import numpy as np
import pytest
from relays import assert_one_launch_gives_the_same_bits

import cldiff
from cldiff import nn
from cldiff.compiler import target
from cldiff.nn import functional as F
from cldiff.ops.neural import convolution, whole_vectors

random = np.random.default_rng(0)


@pytest.fixture(autouse=True, params=[0, 1 << 19], ids=["for its size", "for all sizes"])
def gpu_templates(request, monkeypatch, plan_for):
    monkeypatch.setenv("CLDIFF_TARGET", "gpu")
    plain = target.target_for(cldiff.get_default_device())
    plan_for(chosen := dataclasses.replace(plain, small_work=request.param))
    return chosen


def whole_numbers(*shape):
    return random.integers(-9, 10, shape).astype(np.float32)


@pytest.mark.parametrize("count", [1024, 1001, 300])
def test_a_small_table_is_added_to_in_parts(count):
    table, rows, source = (
        whole_numbers(7, 12),
        random.integers(7, size=count),
        whole_numbers(count, 12),
    )
    result = cldiff.tensor(table).index_add(0, cldiff.tensor(rows), cldiff.tensor(source)).numpy()
    np.add.at(table, rows, source)
    np.testing.assert_array_equal(result, table)


def test_a_position_outside_the_table_is_still_reported():
    rows = cldiff.tensor([*[0] * 1000, 7]) + 0
    with pytest.raises(IndexError, match="7"):
        cldiff.zeros(7, 12).index_add(0, rows, cldiff.ones(1001, 12)).numpy()


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((96, 160), (1, 0)),
        ((9, 32, 24), (2, 1, 0)),
        ((24, 32, 9), (2, 0, 1)),
        ((3, 70, 48), (0, 2, 1)),
    ],
)
def test_a_transpose_goes_in_patches(shape, order):
    x = whole_numbers(*shape)
    result = (cldiff.tensor(x).permute(order) * 2).flatten().numpy()
    np.testing.assert_array_equal(result, x.transpose(order).ravel() * 2)


@pytest.mark.parametrize("dtype", [cldiff.float32, cldiff.bfloat16], ids=lambda x: x.name)
def test_rows_share_what_is_the_same_for_all_of_them(dtype):
    x, gain, shift = whole_numbers(1 << 15, 64), whole_numbers(64), whole_numbers(64)
    stored = cldiff.from_numpy(x.astype(dtype.numpy))
    result = (stored * cldiff.tensor(gain) + cldiff.tensor(shift)).to(dtype)
    np.testing.assert_array_equal(result.float().numpy(), x * gain + shift)


@pytest.mark.parametrize("shape", [(40, 20_000), (700, 36), (300, 2000), (5, 9000), (50, 388)])
@pytest.mark.parametrize("axis", [0, 1])
def test_teams_of_every_size(shape, axis):
    x = whole_numbers(*shape)
    tensor = cldiff.tensor(x)
    result = tensor - tensor.amax(axis, keepdim=True) + tensor.sum(axis, keepdim=True)
    expected = x - x.max(axis, keepdims=True) + x.sum(axis, keepdims=True)
    np.testing.assert_array_equal(result.numpy(), expected)


def test_a_convolution_whose_filters_are_copied_and_whose_gradient_comes_flat(plan_for):
    def gradients(dtype):
        leaves = [cldiff.tensor(x, dtype=dtype, requires_grad=True) for x in arrays]
        flat = F.max_pool2d(F.conv2d(*leaves, padding=1), 2).flatten(1)
        return [x.numpy() for x in cldiff.autograd.grad((flat * flat).sum(), leaves)]

    arrays = whole_numbers(20, 8, 8, 8) // 5, whole_numbers(16, 8, 3, 3) // 5
    found = gradients(cldiff.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLDIFF_TARGET", "cpu")
        plan_for(target.target_for(cldiff.get_default_device()))
        expected = gradients(cldiff.float64)
    for result, exact in zip(found, expected, strict=True):
        np.testing.assert_array_equal(result, exact)


@pytest.mark.parametrize(("channels", "stride"), [(3, 1), (7, 2)])
def test_a_convolution_whose_channels_are_filled_out(channels, stride, monkeypatch):
    x, weight = whole_numbers(2, channels, 9, 8), whole_numbers(5, channels, 3, 3)
    x[1, -1, 4, 4] = np.inf

    def passes():
        given = [cldiff.tensor(array, requires_grad=True) for array in (x, weight)]
        geometry = convolution._geometry("", 2, x.shape, weight.shape, stride, 1, 1, 1, None)
        assert whole_vectors.saves_work(geometry) == (whole_vectors._FEWEST_PRODUCTS == 0)
        result = F.conv2d(*given, stride=stride, padding=1)
        grads = cldiff.autograd.grad(result, given, cldiff.full(result.shape, 2.0))
        return [tensor.detach().numpy() for tensor in (result, *grads)]

    expected = passes()
    monkeypatch.setattr(whole_vectors, "_FEWEST_PRODUCTS", 0)
    # A pass is traced once for each geometry.
    monkeypatch.setattr(convolution, "_quickest", convolution._quickest.__wrapped__)
    for found, exact in zip(passes(), expected, strict=True):
        np.testing.assert_array_equal(found, exact)


def test_a_relay_gives_the_bits_of_its_stages(plan_for, gpu_templates):
    plain = gpu_templates
    if plain.fragile_barriers:
        pytest.skip("PoCL 3 crashes on barriers in several branches")
    # A processor keeps the order of its stores.
    chosen = dataclasses.replace(plain, orders_groups=True)
    plan_for(chosen)

    def softened(x):
        """Each stage reads all that the one before it wrote, and buffers are used again."""
        for _ in range(3):
            x = nn.functional.softmax(x @ x, 1).t()
        return x.contiguous()

    assert_one_launch_gives_the_same_bits(softened, side=200, calls=50)


def test_a_compiled_step_has_the_bits_of_a_plain_one(gpu_templates):
    if gpu_templates.fragile_barriers:
        pytest.skip("PoCL 3 crashes on barriers in several branches")

    def trained(compiled):
        cldiff.manual_seed(0)
        layers = nn.Embedding(50, 36), nn.LayerNorm(36), nn.Linear(36, 200), nn.Softmax(1)
        model = nn.Sequential(*layers, nn.Linear(200, 64), nn.LayerNorm(64), nn.Linear(64, 12))
        optimizer = cldiff.optim.SGD(model.parameters(), lr=0.5)

        @cldiff.compile(disable=not compiled)
        def step(tokens):
            optimizer.zero_grad()
            F.cross_entropy(model(tokens), tokens % 12).backward()
            optimizer.step()

        for _ in range(2):
            step(cldiff.randint(50, (1100,)).compute())
        return [parameter.detach().numpy() for parameter in model.parameters()]

    for replayed, plain in zip(trained(True), trained(False), strict=True):
        np.testing.assert_array_equal(replayed, plain)

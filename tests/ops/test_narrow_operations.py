"""Operations and layers on narrow types: composites round once, and bit tricks fit the width."""

import copy
import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cldiff
from cldiff import nn
from cldiff.nn import functional as F

halves = pytest.mark.parametrize("dtype", [cldiff.float16, cldiff.bfloat16], ids=str)

# Sums of these numbers' squares overflow float16.
LARGE = np.random.default_rng(0).standard_normal((2, 4, 16), np.float32) * 150

COMPOSITES = {
    "var": lambda x: x.var(-1),
    "std_mean": lambda x: cldiff.std_mean(input=x, dim=-1)[0],
    "norm": lambda x: x.norm(),
    "logsumexp": lambda x: x.logsumexp(-1),
    "add": lambda x: x[0].add(x[1], alpha=0.3),
    "lerp": lambda x: x[0].lerp(x[1], 0.3),
    "addmm": lambda x: cldiff.addmm(x[0, :, :4], x[0], x[1].T, alpha=1e-3),
    "mse_loss": lambda x: F.mse_loss(x[0], x[1]),
    "normalize": lambda x: F.normalize(x, dim=-1),
    "interpolate": lambda x: F.interpolate(x, 300, mode="linear"),
    "avg_pool": lambda x: F.avg_pool1d(x, 3, 3),
    "attention": lambda x: F.scaled_dot_product_attention(*x.split(5, -1)[:3], scale=1e-4),
    "sort": lambda x: x.sort().values,
    "sigmoid": lambda x: x.sigmoid(),
}


def assert_rounded(found, wide, dtype):
    assert found.dtype is dtype
    assert_array_equal(*(x.detach().to(dtype).float().numpy() for x in (found, wide)))


@halves
@pytest.mark.parametrize("name", COMPOSITES)
def test_a_composite_and_its_gradient_are_those_of_float32_rounded(name, dtype):
    x = cldiff.tensor(LARGE, dtype=dtype, requires_grad=True)
    wide = x.detach().float().requires_grad_()
    found, expected = COMPOSITES[name](x), COMPOSITES[name](wide)
    assert found.isfinite().all()
    assert_rounded(found, expected, dtype)
    if name != "addmm":  # Its operands overlap, so their rounded gradients are added.
        (found.sum() + expected.sum()).backward()
        assert_rounded(x.grad, wide.grad, dtype)


def test_a_composite_promotes_as_its_operands_do():
    x = cldiff.ones(2, dtype=cldiff.float16)
    assert x.pow(cldiff.tensor(2.0)).dtype is x.pow(cldiff.tensor([2])).dtype is cldiff.float16
    assert x.hypot(x.bfloat16()).dtype is x.norm(dtype=cldiff.float32).dtype is cldiff.float32
    assert x.float().norm(dtype=cldiff.bfloat16).dtype is cldiff.bfloat16
    assert cldiff.frexp(x).exponent.dtype is cldiff.int32


@halves
def test_a_recurrent_layer_follows_float32(dtype):
    layer = nn.GRU(16, 4).to(dtype)
    wide, x = copy.deepcopy(layer).float(), cldiff.tensor(LARGE / 150, dtype=dtype)
    (found, last), (expected, _) = layer(x), wide(x.float())
    (found.sum() + expected.sum()).backward()
    assert found.dtype is last.dtype is layer.weight_hh_l0.grad.dtype is dtype
    for ours, exact in [(found, expected), (layer.weight_hh_l0.grad, wide.weight_hh_l0.grad)]:
        assert (ours - exact).abs().max() < 4 * cldiff.finfo(dtype).eps * exact.abs().max()


@halves
def test_ranges_are_counted_in_float32(dtype):
    assert_rounded(cldiff.arange(1, 900, 0.3, dtype=dtype), cldiff.arange(1, 900, 0.3), dtype)
    assert_rounded(cldiff.linspace(-1, 7, 3000, dtype=dtype), cldiff.linspace(-1, 7, 3000), dtype)


@halves
def test_random_numbers_keep_their_bounds_and_means(dtype):
    cldiff.manual_seed(0)
    blank = cldiff.empty(50_000, dtype=dtype)
    even, moved = cldiff.rand_like(blank), blank.clone().uniform_(2, 3)
    kept, rare = F.dropout(blank + 1, 0.1), cldiff.bernoulli(blank + 0.001)
    assert {x.dtype for x in (even, moved, kept, rare, cldiff.randn_like(blank))} == {dtype}
    even, moved, kept, rare = (x.float().numpy() for x in (even, moved, kept, rare))
    assert 0 <= even.min() < even.max() < 1 and 2 <= moved.min() < moved.max() < 3
    assert [even.mean(), kept.mean()] == pytest.approx([0.5, 1], abs=0.01)
    assert 25 < rare.sum() < 80


@pytest.mark.parametrize(
    ("dtype", "eps", "largest"),
    [(cldiff.float16, 2**-10, 65504), (cldiff.bfloat16, 2**-7, 2.0**128 - 2.0**120)],
)
def test_limits_and_neighbours(dtype, eps, largest):
    assert (cldiff.finfo(dtype).eps, cldiff.finfo(dtype).max) == (eps, largest)
    x = cldiff.tensor([1, -1, math.inf], dtype=dtype)
    assert x.nextafter(x * 2).tolist() == [1 + eps, -1 - eps, math.inf]
    assert x.nan_to_num().tolist() == [1, -1, largest]
    assert x.view(cldiff.int16).view(dtype).tolist() == x.tolist()


@pytest.mark.parametrize("dtype", [cldiff.int8, cldiff.int16])
def test_small_integers_are_positions_and_not_masks(dtype):
    assert cldiff.arange(300)[cldiff.tensor([2, 0, -1], dtype=dtype)].tolist() == [2, 0, 299]


def test_what_a_half_type_cannot_do_is_refused():
    x = cldiff.eye(2, dtype=cldiff.float16)
    with pytest.raises(RuntimeError, match="without overflow"):
        x.masked_fill(x > 0, -1e9)
    with pytest.raises(NotImplementedError, match="inv: not implemented for float16"):
        cldiff.linalg.inv(x)


def test_tensor_types_and_modules_convert():
    assert cldiff.HalfTensor([1]).dtype is nn.Linear(1, 1).half().bias.dtype is cldiff.float16
    assert nn.Linear(1, 1).bfloat16().bias.type() == "cldiff.BFloat16Tensor"
    assert isinstance(cldiff.ones(1).type(cldiff.CharTensor), cldiff.CharTensor)


@halves
def test_a_half_model_compiles_under_a_half_default(dtype):
    cldiff.set_default_dtype(dtype)
    try:
        model = nn.Sequential(nn.Linear(16, 4), nn.LayerNorm(4), nn.Softmax(-1))
        compiled = cldiff.compile(lambda x: model(x).std(-1))
        for _ in range(3):
            x = cldiff.randn(2, 16)
            assert_rounded(compiled(x), model(x).std(-1), dtype)
    finally:
        cldiff.set_default_dtype(cldiff.float32)

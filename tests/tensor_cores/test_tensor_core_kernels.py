"""The tensor cores' kernels against float64, on a card or with its instructions imitated."""

import numpy as np
import pytest

import cldiff
import cldiff.nn.functional as F
from cldiff.compiler.templates.tensor_cores import tiling
from cldiff.execution import proving

bfloat16, float16, float32 = cldiff.bfloat16, cldiff.float16, cldiff.float32
KINDS = pytest.mark.parametrize("kind", ["wgmma", "mma"])
DTYPES = pytest.mark.parametrize("dtype", [bfloat16, float16, float32], ids=lambda x: x.name)
# Imitated, each takes seconds to build.
pytestmark = pytest.mark.slow


def whole_numbers(*shape, dtype, seed=0):
    """Their products are exact in every type and order, so any misplaced element shows."""
    numbers = np.random.default_rng(seed + sum(shape)).integers(-2, 3, shape)
    return stored(numbers, dtype)


def operands(order, rows, depth, columns, dtype):
    return [
        whole_numbers(*shape, dtype=dtype)
        if x == "n"
        else whole_numbers(*shape[::-1], dtype=dtype).T
        for x, shape in zip(order, [(rows, depth), (depth, columns)], strict=True)
    ]


def stored(array, dtype):
    return cldiff.from_numpy(np.asarray(array).astype(dtype.numpy))


def on_cores(compute, instruction, count=1):
    with cldiff.profile() as profile:
        results = compute()
        cldiff.synchronize()
    used = [
        run for run in profile.kernels if f"ptx_{instruction}_" in run.source.split(run.name)[1]
    ]
    assert len(used) >= count
    return [x.detach().float().numpy() for x in results]


def with_gradients(function, inputs, seed):
    inputs = [x.detach().requires_grad_() for x in inputs]
    result = function(*inputs)
    return [result, *cldiff.autograd.grad(result, inputs, seed.to(result.dtype))]


def in_float64(function, inputs, seed):
    results = with_gradients(function, [x.double() for x in inputs], seed)
    return [x.detach().numpy() for x in results]


def as_stored(array, dtype):
    return array.astype(dtype.numpy).astype(np.float32)


@KINDS
@DTYPES
@pytest.mark.parametrize("order", ["nn", "nt", "tn", "tt"])
@pytest.mark.parametrize("sizes", [(136, 200, 72), (67, 75, 33)], ids=["aligned", "odd"])
def test_a_product_in_each_layout(use_cores, kind, dtype, order, sizes):
    left, right = operands(order, *sizes, dtype)
    expected = left.double().numpy() @ right.double().numpy()
    use_cores(kind)
    (result,) = on_cores(lambda: [left @ right], kind)
    np.testing.assert_array_equal(result, as_stored(expected, dtype))


@pytest.mark.parametrize("dtype", [bfloat16, float32], ids=lambda x: x.name)
@pytest.mark.parametrize(
    ("kind", "number"), [(kind, n) for kind, x in tiling.TILINGS.items() for n in range(len(x))]
)
def test_every_tiling_with_a_batch_a_split_depth_and_an_epilogue(
    use_cores, monkeypatch, kind, number, dtype
):
    left, right = (
        whole_numbers(2, 904, 264, dtype=dtype),
        whole_numbers(2, 904, 264, dtype=dtype, seed=1),
    )
    expected = left.double().mT.numpy() @ right.double().numpy()
    # Plans are kept by target, so each tiling gets one of its own.
    use_cores(kind, compute_units=1000 + number)
    monkeypatch.setattr(tiling, "_quickest", lambda *_: (number, 2))
    (result,) = on_cores(lambda: [(left.mT @ right).relu()], kind)
    np.testing.assert_array_equal(result, as_stored(expected.clip(0), dtype))


@pytest.mark.parametrize("dtype", [bfloat16, float32], ids=lambda x: x.name)
@pytest.mark.parametrize("order", ["nn", "nt", "tn"])
@pytest.mark.parametrize(("bulk_after", "number"), [(1, 0), (1, 1), (0, 0)])
def test_groups_that_take_several_blocks(use_cores, monkeypatch, bulk_after, number, order, dtype):
    left, right = operands(order, 264, 328, 272, dtype)
    expected = left.double().numpy() @ right.double().numpy()
    use_cores("wgmma", compute_units=4 + number, bulk_after=bulk_after)
    monkeypatch.setattr(tiling, "_quickest", lambda *_: (number, 1))
    monkeypatch.setattr(proving, "is_proved", lambda *_: True)
    with cldiff.profile() as profile:
        (result,) = on_cores(lambda: [left @ right], "wgmma")
    np.testing.assert_array_equal(result, as_stored(expected, dtype))
    assert any("ptx_fetch_box" in run.source for run in profile.kernels) == bool(bulk_after)


@KINDS
@pytest.mark.parametrize("dtype", [bfloat16, float32], ids=lambda x: x.name)
@pytest.mark.parametrize("layout", ["contiguous_format", "channels_last"])
@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 2)])
def test_the_three_passes_of_a_convolution(use_cores, kind, dtype, layout, stride, groups):
    def convolve(x, weight):
        # Only what a kernel writes is stored with its channels last.
        x = x if layout == "contiguous_format" else (x.permute(0, 2, 3, 1) * 1).permute(0, 3, 1, 2)
        return F.conv2d(x, weight, None, stride, 1, 1, groups)

    x = whole_numbers(3, 7, 9, 32, dtype=dtype).permute(0, 3, 1, 2)
    x = x.contiguous() if layout == "contiguous_format" else x
    inputs = [x, whole_numbers(48, 32 // groups, 3, 3, dtype=dtype)]
    seed = whole_numbers(3, 6 // stride + 1, 8 // stride + 1, 48, dtype=dtype).permute(0, 3, 1, 2)
    expected = in_float64(convolve, inputs, seed)
    use_cores(kind)
    results = on_cores(lambda: with_gradients(convolve, inputs, seed), kind, 3)
    for result, exact in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, as_stored(exact, dtype))


@KINDS
def test_the_unrolled_reads_of_a_window_share_their_sizes(use_cores, kind):
    def spread(x, weight):
        return F.conv_transpose2d(x, weight, None, 2, 1)

    inputs = [whole_numbers(*shape, dtype=bfloat16) for shape in [(5, 20, 4, 4), (20, 18, 4, 4)]]
    seed = whole_numbers(5, 18, 8, 8, dtype=bfloat16)
    expected = in_float64(spread, inputs, seed)
    use_cores(kind)
    with cldiff.profile() as profile:
        results = on_cores(lambda: with_gradients(spread, inputs, seed), kind, 3)
    for result, exact in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, as_stored(exact, bfloat16))
    # With a set for each read there are thousands, which spill and take seconds to compile.
    assert 0 < max(run.source.count("= sizes[") for run in profile.kernels) < 300


ATTENTIONS = {
    "causal": (128, 128, 64, 64, "causal"),
    "ragged": (150, 139, 32, 40, "causal"),
    "wide": (40, 72, 128, 128, "mask"),
    "odd": (33, 70, 21, 35, "bias"),
}


@KINDS
@DTYPES
@pytest.mark.parametrize("case", ATTENTIONS)
def test_attention_and_its_gradients(use_cores, kind, dtype, case):
    queries, keys, key_width, value_width, masking = ATTENTIONS[case]
    random = np.random.default_rng(0)
    shapes = (queries, key_width), (keys, key_width), (keys, value_width), (queries, value_width)
    *inputs, seed = (stored(random.standard_normal((2, *shape)), dtype) for shape in shapes)
    bias = random.integers(-2, 3, (queries, keys))
    bias[3] = -2  # As a mask, this hides a whole row.

    def attend(query, key, value):
        masks = {"mask": cldiff.tensor(bias > -1), "bias": stored(bias, query.dtype)}
        mask, is_causal = masks.get(masking), masking == "causal"
        return F.scaled_dot_product_attention(query, key, value, mask, is_causal=is_causal)

    expected = in_float64(attend, inputs, seed)
    use_cores(kind)
    results = on_cores(lambda: with_gradients(attend, inputs, seed), kind, 3)
    # Twice the operands' last place, for the weights are rounded too.
    tolerance = 2**-7 if dtype is bfloat16 else 2**-9 if dtype is float16 else 2**-8
    for result, exact in zip(results, expected, strict=True):
        assert np.linalg.norm(result - exact) < tolerance * np.linalg.norm(exact)
        assert np.abs(result - exact).max() < 2 * tolerance * np.abs(exact).max()


def test_all_six_products_of_attention_with_dropout(use_cores):
    random = np.random.default_rng(0)
    *inputs, seed = (stored(random.standard_normal((2, 48, 32)), bfloat16) for _ in range(4))

    def attend(*matrices):
        cldiff.manual_seed(0)
        return F.scaled_dot_product_attention(*matrices, dropout_p=0.25, is_causal=True)

    expected = in_float64(attend, inputs, seed)
    use_cores("mma", tf32=False)
    results = on_cores(lambda: with_gradients(attend, inputs, seed), "mma", 6)
    for result, exact in zip(results, expected, strict=True):
        assert np.linalg.norm(result - exact) < 2**-7 * np.linalg.norm(exact)

"""Attention and its gradients against float64 NumPy, on both sides of every block's edge."""

import numpy as np
import pytest

import cldiff
from cldiff.nn import functional as F


def reference(query, key, value, grad, bias, is_causal):
    query, key, value, grad = (x.astype(np.float64) for x in (query, key, value, grad))
    scale = query.shape[-1] ** -0.5
    scores = query @ key.swapaxes(-1, -2) * scale + bias
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    largest = scores.max(-1, keepdims=True)
    weights = np.exp(scores - np.where(np.isinf(largest), 0, largest))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    flows = grad @ value.swapaxes(-1, -2)
    slopes = weights * (flows - (weights * flows).sum(-1, keepdims=True)) * scale
    transposed = (slopes.swapaxes(-1, -2) @ query, weights.swapaxes(-1, -2) @ grad)
    return weights @ value, slopes @ key, *transposed


def arrays_for(queries, keys, key_width, value_width):
    random = np.random.default_rng(queries)
    sizes = [(queries, key_width), (keys, key_width), (keys, value_width), (queries, value_width)]
    return [random.standard_normal((9, 4, *size), np.float32) for size in sizes]


def attend(arrays, **options):
    *inputs, grad = (cldiff.tensor(x, requires_grad=True) for x in arrays)
    result = F.scaled_dot_product_attention(*inputs, **options)
    grads = cldiff.autograd.grad(result, inputs, grad)
    return [x.detach().numpy() for x in (result, *grads)]


def assert_close(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    "sizes", [(9, 5, 3, 7), (37, 71, 21, 35), (301, 270, 9, 5), (270, 531, 5, 19), (64, 64, 32, 32)]
)
def test_values_and_gradients(sizes, is_causal):
    arrays = arrays_for(*sizes)
    assert_close(attend(arrays, is_causal=is_causal), reference(*arrays, 0, is_causal))


def test_a_boolean_mask_broadcasts_and_an_empty_row_gives_zeros():
    arrays = arrays_for(37, 71, 21, 35)
    mask = np.random.default_rng(0).random((9, 1, 37, 71)) < 0.5
    mask[:, :, 3] = False
    found = attend(arrays, attn_mask=cldiff.tensor(mask))
    assert_close(found, reference(*arrays, np.where(mask, 0, -np.inf), False))
    assert not found[0][:, :, 3].any()


def test_a_row_of_huge_equal_scores_has_equal_weights_in_both_passes():
    query, key, value, grad = arrays_for(37, 71, 21, 35)
    bias = np.full((37, 71), -1e9, np.float32)
    found = attend([query * 0, key, value, grad], attn_mask=cldiff.tensor(bias))
    assert_close(found, reference(query * 0, key, value, grad, 0, False))


def test_a_nan_in_a_query_reaches_its_row_alone():
    arrays = arrays_for(37, 71, 21, 35)
    arrays[0][2, 1, 20, 4] = np.nan
    result = F.scaled_dot_product_attention(*map(cldiff.tensor, arrays[:3]), is_causal=True)
    assert np.argwhere(np.isnan(result.numpy()).any(-1)).tolist() == [[2, 1, 20]]


def test_the_scores_are_never_stored():
    query = cldiff.randn(64, 512, 16, requires_grad=True)
    cldiff.synchronize()
    with cldiff.profile() as profile:
        F.scaled_dot_product_attention(query, query, query, is_causal=True).sum().backward()
        assert query.grad.isfinite().all()
    assert max(kernel.bytes for kernel in profile.kernels) < 64 * 512 * 512


def test_a_second_derivative():
    inputs = [cldiff.randn(2, 8, 2, dtype=cldiff.float64, requires_grad=True) for _ in range(3)]

    def causal(query, key, value):
        return F.scaled_dot_product_attention(query, key, value, is_causal=True)

    assert cldiff.autograd.gradgradcheck(causal, inputs)


def test_anomalies_can_be_sought_in_the_backward_pass_alone():
    query = cldiff.zeros(2, 8, 2, requires_grad=True)
    result = F.scaled_dot_product_attention(query, query, query + 1)
    with cldiff.autograd.detect_anomaly():
        result.sum().backward()
    np.testing.assert_allclose(query.grad.numpy(), np.ones((2, 8, 2)), rtol=1e-6)

"""Values that other libraries have got wrong, on both families of templates.

All the cases are computed together, since one program builds far quicker than many.
"""

from math import inf, log, nan

import numpy as np
import pytest

import cldiff
from cldiff import nn, optim, tensor
from cldiff.nn import functional as F

INT32_MIN, INT64_MIN = -(2**31), -(2**63)


def floats(values):
    return tensor(values, dtype=cldiff.float32)


def gradient(function, values):
    x = floats(values).requires_grad_()
    function(x).sum().backward()
    return x.grad


def read_before_a_write():
    a = floats([3, 4])
    b = a * 2
    a[0] = 0
    return b


def write_through_a_view():
    m = cldiff.zeros(2, 2)
    m[:, 1].add_(5)
    return m


def overlapping_write():
    a = floats([1, 2, 3, 4])
    a[1:] += a[:-1]
    return a


def add_own_transpose():
    m = floats([[1, 2], [3, 4]]).exp().log().round()
    return m.add_(m.T)


def overwrite_a_taped_value():
    w, x = floats([2]).requires_grad_(), floats([3])
    y = (w * x).sum()
    x.add_(1)
    y.backward()
    return w.grad


def masked_cross_entropy(logits):
    return F.cross_entropy(logits, tensor([0, -100]))


def adam_with_a_tiny_gradient():
    weight = cldiff.zeros(1, requires_grad=True)
    weight.grad = floats([1e-8])
    optim.Adam([weight], lr=1, eps=1e-8).step()
    return weight


def batch_norm_statistics():
    layer = nn.BatchNorm1d(1)
    layer(floats([[0], [4]]))
    return cldiff.cat([layer.running_mean, layer.running_var])


def long_with(value, position):
    array = np.zeros(5003, np.float32)
    array[position] = value
    return tensor(array)


def signed_zeros(zero):
    return 1 / (floats([1]) * zero)


MASKED = [[0, -inf, 0], [1, 2, 3]]
CASES = {
    "argmax of a fused value": (lambda: floats([0.7, 2.3, 1.1]).exp().argmax(), 1),
    "gradient of a recomputed maximum": (
        lambda: gradient(lambda x: (x * 0.1 + 0.3).amax(), [0.7, 2.3, 1.1]),
        [0, 0.1, 0],
    ),
    "softmax of huge products": (lambda: (floats([1.1, 0.3]) * 1e12).softmax(0), [1, 0]),
    "read before a write": (read_before_a_write, [6, 8]),
    "write through a view": (write_through_a_view, [[0, 5], [0, 5]]),
    "overlapping write": (overlapping_write, [1, 3, 5, 7]),
    "add own transpose": (add_own_transpose, [[2, 5], [5, 8]]),
    "overwrite a taped value": (overwrite_a_taped_value, [3]),
    "a constant's digits": (lambda: floats([1]) * (1 / 7) == floats([1 / 7]), [True]),
    "times zero": (lambda: floats([inf, nan, 5]) * 0, [nan, nan, 0]),
    "times zeros": (lambda: floats([inf, nan, 5]) * cldiff.zeros(3), [nan, nan, 0]),
    "minus itself": (lambda: (x := floats([inf, nan, 5])) - x, [nan, nan, 0]),
    "signed zeros": (lambda: cldiff.cat([signed_zeros(0.0), signed_zeros(-0.0)]), [inf, -inf]),
    "max with NaN": (lambda: floats([2, nan, 7]).max(), nan),
    "argmax with NaN": (lambda: floats([2, nan, 7]).argmax(), 1),
    "long min with NaN last": (lambda: long_with(nan, -1).min(), nan),
    "long argmax of ties": (lambda: long_with(1, [4001, 77, 5002]).argmax(), 77),
    "relu of NaN": (lambda: floats([nan]).relu(), [nan]),
    "clamp of NaN": (lambda: floats([nan]).clamp(0, 1), [nan]),
    "pooling of NaN": (lambda: F.max_pool1d(floats([[[1, nan, 3, 2]]]), 2), [[[nan, 3]]]),
    "sort with NaN": (lambda: floats([nan, inf, -1, -inf]).sort().values, [-inf, -1, inf, nan]),
    "padding hides infinity": (lambda: F.pad(1 / floats([0, 2]), (1, 1)), [0, inf, 0.5, 0]),
    "infinity stays in its row": (
        lambda: floats([[inf, 1, 1], [1, 2, 3]]) @ floats([[1, 2], [1, 2], [1, 2]]).exp(),
        [[inf, inf], [6 * np.e, 6 * np.e**2]],
    ),
    "ties of max": (lambda: gradient(cldiff.max, [5, 5, 1]), [0.5, 0.5, 0]),
    "ties of max along": (lambda: gradient(lambda x: x.max(0).values, [5, 5, 1]), [1, 0, 0]),
    "ties of maximum": (lambda: gradient(lambda x: x.maximum(floats(1)), [1, 2]), [0.5, 1]),
    "relu at zero": (lambda: gradient(F.relu, [0]), [0]),
    "abs at zero": (lambda: gradient(abs, [0]), [0]),
    "norm at zero": (lambda: gradient(cldiff.norm, [0, 0]), [0, 0]),
    "product with a zero": (lambda: gradient(cldiff.prod, [2, 0, 3]), [0, 6, 0]),
    "saturated sigmoid": (lambda: gradient(cldiff.sigmoid, [-200, 200]), [0, 0]),
    "saturated tanh": (lambda: gradient(cldiff.tanh, [-200, 200]), [0, 0]),
    "saturated softplus": (lambda: gradient(F.softplus, [-200, 200]), [0, 1]),
    "saturated gelu": (lambda: gradient(F.gelu, [-200, 200]), [0, 1]),
    "saturated elu": (lambda: gradient(F.elu, [-200, 200]), [0, 1]),
    "infinite logits": (
        lambda: floats([[-inf, -inf], [1000, 1000], [inf, 1]]).logsumexp(1),
        [-inf, 1000 + log(2), inf],
    ),
    "masked logits": (lambda: masked_cross_entropy(floats(MASKED)), log(2)),
    "gradient of masked logits": (
        lambda: gradient(masked_cross_entropy, MASKED),
        [[-0.5, 0, 0.5], [0, 0, 0]],
    ),
    "repeated indices": (lambda: gradient(lambda x: x[[2, 2, 2, 0]], [1, 2, 3]), [1, 0, 3]),
    "many repeated indices": (
        lambda: gradient(lambda x: x[[5] * 1000], [0] * 6),
        [0, 0, 0, 0, 0, 1000],
    ),
    "a million rows": (lambda: tensor(np.full((10**6, 2), 0.1, "f")).sum(0), [1e5, 1e5]),
    "a million columns": (lambda: tensor(np.full((2, 10**6), 0.1, "f")).sum(1), [1e5, 1e5]),
    "a million running sums": (lambda: tensor(np.full(10**6, 0.1, "f")).cumsum(0)[-1], 1e5),
    "a million products": (
        lambda: tensor(np.full((2, 10**6), 0.1, "f")) @ cldiff.ones(10**6, 2),
        np.full((2, 2), 1e5),
    ),
    "variance far from zero": (lambda: floats([10000, 10001, 10002]).var(), 1),
    "layer norm far from zero": (lambda: F.layer_norm(floats([9999, 10001]), [2], eps=0), [-1, 1]),
    "floored quotient": (lambda: tensor([-9, 9]) // tensor([4, -4]), [-3, -3]),
    "floored remainder": (lambda: tensor([-9, 9]) % tensor([4, -4]), [3, -3]),
    "lowest int64 over -1": (lambda: tensor([INT64_MIN]) // tensor([-1]), [INT64_MIN]),
    "lowest int32 modulo -1": (lambda: tensor([INT32_MIN]).int() % tensor([-1]).int(), [0]),
    "integers wrap": (lambda: (x := tensor([2**31 - 1]).int()) + 1 > x, [False]),
    "bytes wrap between fused steps": (lambda: (tensor([200]).byte() + 100) // 2, [22]),
    "large integers are exact": (lambda: tensor([2**53 + 1]) + 2, [2**53 + 3]),
    "empty product": (lambda: cldiff.zeros(2, 0) @ cldiff.zeros(0, 3), np.zeros((2, 3))),
    "empty mean": (lambda: cldiff.zeros(0).mean(), nan),
    "empty gradient": (lambda: gradient(lambda x: x[2:].exp(), [1, 2]), [0, 0]),
    "Adam's epsilon": (adam_with_a_tiny_gradient, [-0.5]),
    "batch norm's stored variance": (batch_norm_statistics, [0.2, 1.7]),
}


@pytest.fixture(scope="module", params=["cpu", pytest.param("gpu", marks=pytest.mark.slow)])
def results(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLDIFF_TARGET", request.param)
        held = {name: compute() for name, (compute, _) in CASES.items()}
        cldiff.synchronize()
        return {name: result.detach().numpy() for name, result in held.items()}


@pytest.mark.parametrize("name", CASES)
def test_value(results, name):
    result, expected = results[name], np.asarray(CASES[name][1])
    assert result.shape == expected.shape
    if result.dtype.kind == "f":
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-30)
    else:
        np.testing.assert_array_equal(result, expected)

"""Edges of the mathematical operations: special values, ties, dtypes, spellings and errors."""

import functools
import operator
from math import inf, nan

import numpy as np
import pytest

import cldiff
from cldiff import tensor
from cldiff.testing import assert_close


def gradient(function, elements):
    x = tensor(elements, dtype=cldiff.float32, requires_grad=True)
    function(x).sum().backward()
    return x.grad


def after(change, elements):
    x = tensor(elements)
    change(x)
    return x


def augmented(x):
    view = x[1:]
    view *= 3
    view += 1


EDGES = {
    "max passes NaN on": (lambda: tensor([2, nan, 7]).max(), nan),
    "argmax finds NaN": (lambda: tensor([2, nan, 7]).argmax(), 1),
    "argmax finds the first of a tie": (lambda: tensor([1, 5, 5]).argmax(), 1),
    "max shares a tie": (lambda: gradient(cldiff.max, [5, 5, 1]), [0.5, 0.5, 0]),
    "max along gives it the first": (lambda: gradient(lambda x: x.max(0)[0], [5, 5, 1]), [1, 0, 0]),
    "maximum shares a tie": (lambda: gradient(lambda x: x.maximum(tensor(1.0)), [1, 2]), [0.5, 1]),
    "clamp's ends are inside": (lambda: gradient(lambda x: x.clamp(0, 1), [0, 1, 2]), [1, 1, 0]),
    "sigmoid saturates": (lambda: gradient(cldiff.sigmoid, [-200, 200]), [0, 0]),
    "a norm's corner": (lambda: gradient(cldiff.norm, [0, 0]), [0, 0]),
    "std of equal elements": (lambda: gradient(cldiff.std, [3, 3]), [0, 0]),
    "the zeroth power of zero": (lambda: gradient(lambda x: x**0, [0, 2]), [0, 0]),
    "remainder just short of a multiple": (lambda: gradient(lambda x: 1 % x, [0.1]), [-9]),
    "floor just short of a multiple": (lambda: tensor([1.0, 1.0]) // tensor([0.1, 0]), [9, inf]),
    "infinite logits": (
        lambda: tensor([[-inf, -inf], [1000, 1000], [inf, 1]]).logsumexp(1),
        [-inf, 1000.6931, inf],
    ),
    "equal infinities": (lambda: tensor([inf, -inf]).logaddexp(tensor([inf, -inf])), [inf, -inf]),
    "variance does not cancel": (lambda: tensor([10000.0, 10001, 10002]).var(), 1),
    "mean of nothing": (lambda: cldiff.zeros(0).mean(), nan),
    "lerp reaches its end": (lambda: tensor([1e20]).lerp(tensor([1.0]), 1), [1]),
    "beta 0 drops NaN": (lambda: tensor(nan).addmv(cldiff.eye(2), cldiff.ones(2), beta=0), [1, 1]),
    "nan_to_num": (lambda: tensor([nan, inf, -inf, 1]).nan_to_num(2, 3, 4), [2, 3, 4, 1]),
    "integers round down": (lambda: tensor([-9, 9]) // tensor([4, -4]), [-3, -3]),
    "integer remainders": (lambda: tensor([-9, 9]) % tensor([4, -4]), [3, -3]),
    "the lowest integer over -1": (lambda: tensor([-(2**63)]) // tensor([-1]), [-(2**63)]),
    "shifts past the width": (lambda: tensor([5, -5]) >> 64, [0, -1]),
    "negative integer powers": (lambda: tensor([1, -1, 2]) ** tensor(-3), [1, -1, 0]),
    "sorting is stable": (lambda: tensor([nan, 0.0, -0.0, -inf]).argsort(), [3, 1, 2, 0]),
    "sorting uses all 64 bits": (lambda: tensor([2**32, 2**31, -1, 1]).argsort(), [2, 3, 1, 0]),
    "unique rows": (lambda: tensor([[2, 1], [1, 3], [2, 1]]).unique(dim=0), [[1, 3], [2, 1]]),
    "isin passes over NaN": (lambda: cldiff.isin(tensor([3, nan]), tensor([nan, 3, nan])), [1, 0]),
    "augmented assignment writes": (lambda: after(augmented, [1, 2, 3]), [1, 7, 10]),
    "in-place forms chain": (lambda: after(lambda x: x.mul_(2).clamp_(max=3), [1, 2]), [2, 3]),
    "an array on the left": (lambda: np.array([5, 7]) - tensor([1, 2]), [4, 5]),
    "a NumPy number on the left": (lambda: np.float64(3) / tensor([1, 2]), [3, 1.5]),
}


@functools.cache
def edges():
    results = {name: compute() for name, (compute, _) in EDGES.items()}
    cldiff.synchronize()
    return results


@pytest.mark.parametrize("name", EDGES)
def test_edge(name):
    np.testing.assert_allclose(edges()[name].numpy(), EDGES[name][1], rtol=1e-6)


def test_dtypes_promote_as_in_pytorch():
    mask, small = tensor([True]), tensor([1], dtype=cldiff.uint8)
    assert (mask + mask).dtype is cldiff.bool
    assert (mask + 1).dtype is mask.sum().dtype is small.cumsum(0).dtype is cldiff.int64
    assert (small + 1).dtype is (small * tensor(2)).dtype is small.floor().dtype is cldiff.uint8
    assert (small / 2).dtype is (small * 0.5).dtype is small.exp().dtype is cldiff.float32
    assert (tensor([1.0]) * np.float64(2)).dtype is cldiff.float32


def test_new_numbers_build_no_kernels():
    def compute(number):
        x = tensor([1.0, 2.0, 3.0])
        return (x.add(x, alpha=number).clamp(max=10 * number) ** number).sum().item()

    compute(1.25)
    with cldiff.profile() as profile:
        assert compute(1.5) == pytest.approx(2.5**1.5 + 5**1.5 + 7.5**1.5)
    assert profile.builds == 0


def test_dividing_by_a_zero_on_the_device_raises_at_the_read():
    quotient = tensor([1, 1]) // tensor([1, 0])
    with pytest.raises(ZeroDivisionError):
        quotient.tolist()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: x + cldiff.ones(4), RuntimeError, r"add: .*\(2, 3\) and \(4,\)"),
        (lambda x: x + "1", TypeError, "unsupported operand"),
        (lambda x: x.long() // 0, ZeroDivisionError, "division by zero"),
        (lambda x: x.long().div_(2), RuntimeError, "div_: result type float32"),
        (lambda x: x[0].add_(x), RuntimeError, "add_: output with shape"),
        (lambda x: x.long() ** -1, RuntimeError, "negative integer powers"),
        (lambda x: 1 - (x > 0), RuntimeError, "use `~`"),
        (operator.invert, RuntimeError, "bitwise_not: .*floating"),
        (lambda x: x.masked_fill(x, 0), RuntimeError, "masked_fill: expected a bool mask"),
        (lambda x: x.long().masked_fill(x > 0, -inf), RuntimeError, "overflow"),
        (lambda x: x.long().mean(), RuntimeError, "mean: expected a floating"),
        (lambda x: x.sum(2), IndexError, "sum: dimension out of range"),
        (lambda x: x.sum((0, -2)), RuntimeError, "more than once"),
        (lambda x: x[:0].max(), RuntimeError, "max: .*size zero"),
        (lambda x: x[:0].argmax(0), IndexError, "argmax: .*size zero"),
        (lambda x: x.topk(4), RuntimeError, "topk: k=4"),
        (lambda x: x.mm(x), RuntimeError, "mm: .*cannot be multiplied"),
        (lambda x: cldiff.einsum("ij,jk", x, x), RuntimeError, "subscript j"),
        (lambda x: cldiff.einsum("ij->k", x), RuntimeError, "subscript k"),
        (lambda x: cldiff.exp(2.0), TypeError, "exp: expected a Tensor"),
    ],
)
def test_errors_name_their_cause(call, error, words):
    with pytest.raises(error, match=words):
        call(cldiff.ones(2, 3))


def test_equality_of_whole_tensors():
    x = tensor([1.0, inf])
    assert x.equal(x) and x.allclose(tensor([1.000001, inf]))
    assert not x.equal(x[None]) and not x.allclose(tensor([1.001, inf]))
    assert operator.eq(x, None) is False


def test_limits():
    assert cldiff.finfo(cldiff.float32).eps == 2**-23
    assert cldiff.iinfo(cldiff.int32).max == 2**31 - 1


@pytest.mark.parametrize("other", [[1.0, 2.1], [1, 2], [[1.0, 2.0]]])
def test_assert_close_checks_values_dtypes_and_shapes(other):
    assert_close({"x": tensor([1.0, 2.0])}, {"x": tensor([1.0, 2.000001])})
    with pytest.raises(AssertionError, match=r"\['x'\]"):
        assert_close({"x": tensor([1.0, 2.0])}, {"x": tensor(other)})


@pytest.mark.parametrize(
    "unchanged",
    [lambda x: x**1, lambda x: x.sum(0, True), lambda x: x.max(0, True)[0], lambda x: x.cumsum(0)],
)
def test_a_result_equal_to_its_operand_has_no_history_under_no_grad(unchanged):
    x = cldiff.ones(1, requires_grad=True) * 2
    with cldiff.no_grad():
        assert not unchanged(x).requires_grad


@pytest.mark.parametrize(("length", "count"), [(5003, 7), (300, 1)])
def test_topk_of_long_rows_finds_clustered_and_repeated_values(length, count):
    rows = np.random.default_rng(0).integers(50, size=(3, length)).astype(np.float32)
    rows[1, -count:] = 99
    values, indices = cldiff.tensor(rows).topk(count)
    expected = np.argsort(-rows, kind="stable")[:, :count]
    np.testing.assert_array_equal(indices.numpy(), expected)
    np.testing.assert_array_equal(values.numpy(), np.take_along_axis(rows, expected, 1))


@pytest.mark.parametrize(
    ("equation", "expected", "dtype"),
    [
        ("ij->i", [300, 300], cldiff.int64),
        ("ii->", 200, cldiff.int64),
        ("ij,kl->", 360_000, cldiff.int64),
        ("ij,ik->i", [90_000, 90_000], cldiff.int64),
        ("ij,ij->i", [30_000 % 256] * 2, cldiff.uint8),
    ],
)
def test_einsum_widens_integers_that_one_operand_sums(equation, expected, dtype):
    x = cldiff.full((2, 2 if "ii" in equation else 3), 100, dtype=cldiff.uint8)
    result = cldiff.einsum(equation, [x] * len(equation.split(",")))
    assert (result.tolist(), result.dtype) == (expected, dtype)

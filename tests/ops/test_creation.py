"""Making tensors, converting them, and Python's protocols."""

import copy
import pickle

import numpy as np
import pytest

import cldiff
from cldiff import tensor

GRID = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (True, cldiff.bool),
        ([1, True], cldiff.int64),
        ([[1], [2.5]], cldiff.float32),
        ([], cldiff.float32),
        (range(3), cldiff.int64),
        ([np.float64(1), 2.0], cldiff.float64),
        ([GRID, GRID], cldiff.float32),
        (np.uint8(3), cldiff.uint8),
        ([tensor(1), tensor(2.5)], cldiff.float32),
    ],
)
def test_dtype_is_inferred(data, dtype):
    result = tensor(data)
    assert result.dtype is dtype
    np.testing.assert_array_equal(result.numpy(), np.array(data))


@pytest.mark.parametrize(
    "array",
    [GRID[::-1], GRID.T, np.broadcast_to(GRID[0], (4, 3)), GRID.astype(">f4"), GRID[1, 2, ...]],
)
def test_numpy_input_keeps_its_values_in_any_layout(array):
    np.testing.assert_array_equal(np.asarray(cldiff.from_numpy(array)), array)


def test_numpy_input_and_output_are_copies():
    array = GRID.copy()
    x = cldiff.from_numpy(array)
    array[:] = x.numpy()[:] = -1
    assert x.tolist() == GRID.tolist()


@pytest.mark.parametrize(
    "call",
    [
        lambda: tensor(np.zeros(2, np.complex64)),
        lambda: cldiff.from_numpy(np.zeros(2, np.uint64)),
        lambda: cldiff.zeros(2, dtype=np.float32),
    ],
)
def test_unsupported_dtypes_are_refused_with_the_supported_ones(call):
    with pytest.raises(TypeError, match="float32"):
        call()


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: tensor([[1], [2, 3]]), ValueError),
        (lambda: tensor(["1"]), TypeError),
        (lambda: tensor([None]), TypeError),
        (lambda: tensor([2**70]), RuntimeError),
        (lambda: tensor([1], requires_grad=True), RuntimeError),
        (lambda: cldiff.zeros(-1), RuntimeError),
        (lambda: cldiff.zeros(2.0), TypeError),
        (lambda: cldiff.zeros(2, layout="sparse"), TypeError),
        (lambda: cldiff.full((1,), 300, dtype=cldiff.uint8), RuntimeError),
        (lambda: cldiff.arange(0, 1, -1), RuntimeError),
        (lambda: tensor([1.0], requires_grad=True).numpy(), RuntimeError),
        (lambda: bool(tensor([1, 2])), RuntimeError),
        (lambda: len(tensor(1)), TypeError),
    ],
)
def test_bad_input_raises(call, error):
    with pytest.raises(error):
        call()


def test_ranges_and_fills():
    pairs = [
        (cldiff.arange(5, -4, -2), np.arange(5, -4, -2)),
        (cldiff.arange(-1, 1, 0.125), np.arange(-1, 1, 0.125, np.float32)),
        (cldiff.linspace(0.1, 7, 12), np.linspace(0.1, 7, 12).astype(np.float32)),
        (cldiff.linspace(3, 9, 1), np.float32([3])),
        (cldiff.eye(2, 3), np.eye(2, 3, dtype=np.float32)),
        (cldiff.full((2,), 7), np.full(2, 7)),
        (cldiff.ones_like(tensor([[True]])), np.ones((1, 1), bool)),
        (tensor([1]).new_zeros(2, 0), np.zeros((2, 0), np.int64)),
        (cldiff.LongTensor([1.5, 2]), np.array([1, 2])),
        (cldiff.Tensor(2, 1).fill_(3), np.full((2, 1), 3, np.float32)),
    ]
    cldiff.synchronize()
    for result, expected in pairs:
        np.testing.assert_allclose(result.numpy(), expected, rtol=1.2e-7, strict=True)


def test_conversions_return_the_tensor_itself_when_nothing_changes():
    x = tensor(GRID)
    assert x.float() is x.to(x.device) is x.contiguous() is cldiff.as_tensor(x) is x
    assert x.to(x, copy=True) is not x
    assert (x.t().stride(), x.t().clone().stride()) == ((1, 3), (1, 3))
    assert x.t().contiguous().stride() == (2, 1)
    assert isinstance(x.type(cldiff.LongTensor), cldiff.LongTensor)


def test_a_copy_made_without_the_tape_has_no_history():
    y = tensor(GRID, requires_grad=True) * 2
    with cldiff.no_grad():
        copies = [y.clone(), y.flip(()), cldiff.cat([y]), y.repeat(1, 1), y.to(copy=True)]
    assert not any(each.requires_grad for each in [*copies, tensor(y)])


def test_gradients_flow_back_across_devices():
    if len(cldiff.devices()) < 2:
        pytest.skip("needs two devices")
    first, second = cldiff.devices()[:2]
    x = tensor([1.0, 2.0], device=first, requires_grad=True)
    y = (x * x).to(second) * 3
    y.backward(cldiff.ones(2))
    assert (y.device, x.grad.device) == (second, first)
    assert (y.tolist(), x.grad.tolist()) == ([3, 12], [6, 12])


def test_protocols():
    x = tensor(GRID)
    assert (len(x), [row.tolist() for row in x]) == (2, GRID.tolist())
    assert (float(x[1, 1]), int(x[1, 2]), bool(x[0, 0]), "ab"[tensor(1)]) == (4.0, 5, False, "b")
    assert f"{x[0, 1]:.2f}" == "1.00"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_duplicates_are_independent(duplicate):
    x = tensor(GRID, requires_grad=True)
    x.note = ["kept"]
    first, second = duplicate([x, x])
    x.data.zero_()
    assert first is second
    assert (first.tolist(), first.requires_grad, first.note) == (GRID.tolist(), True, ["kept"])


def test_repr():
    assert repr(tensor([[1, 2], [3, 4]])) == "tensor([[1, 2],\n        [3, 4]])"
    assert repr(tensor(0.5, requires_grad=True)) == "tensor(0.5, requires_grad=True)"
    assert repr(tensor([1], dtype=cldiff.int32)) == "tensor([1], dtype=cldiff.int32)"
    assert repr(cldiff.zeros(0, 2)) == "tensor([], size=(0, 2))"
    assert "..." in repr(cldiff.zeros(2000))

"""Faults that laziness, fusion and replay invite."""

import numpy as np
import pytest

import cldiff
from cldiff import optim, tensor
from cldiff.nn import functional as F


def test_replay_follows_the_learning_rate():
    weight = cldiff.zeros(1, requires_grad=True)
    optimizer = optim.SGD([weight], lr=1)

    @cldiff.compile
    def step():
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()

    for rate in (1, 0.5, 0.25, 0.125):
        optimizer.param_groups[0]["lr"] = rate
        step()
    assert weight.item() == -1.875


def test_replay_leaves_earlier_results_alone():
    function = cldiff.compile(lambda x: 10 * x)
    kept = [function(tensor([float(x)])) for x in range(1, 5)]
    assert [x.item() for x in kept] == [10, 20, 30, 40]


def test_replay_draws_anew():
    function = cldiff.compile(lambda x: F.dropout(x, 0.5))
    masks = [function(tensor([1.0] * 64)) for _ in range(5)]
    assert len({tuple(mask.tolist()) for mask in masks}) == 5


def test_a_long_chain_needs_no_recursion():
    start = x = tensor([0.0], requires_grad=True)
    for _ in range(10_000):
        x = x + 1
    x.backward()
    assert (start.grad.item(), x.item()) == (1, 10_000)


def test_shared_nodes_are_walked_once():
    start = x = tensor([1.0], requires_grad=True)
    for _ in range(60):
        x = x + x
    x.backward()
    assert x.item() == start.grad.item() == 2**60


def test_two_thousand_computed_tensors_can_be_joined():
    pieces = [tensor([float(number)]) * 1 for number in range(2000)]
    assert cldiff.cat(pieces).sum().item() == 1_999_000


def test_bad_values_raise():
    with pytest.raises(IndexError, match="3"):
        F.cross_entropy(cldiff.zeros(1, 3), tensor([3])).item()
    with pytest.raises(ZeroDivisionError):
        (tensor([1]) // tensor([0])).item()
    with pytest.raises(RuntimeError, match="max"):
        cldiff.zeros(0).max()


NUMBERS = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize(
    "array",
    [
        NUMBERS[::-1, ::-1],
        NUMBERS.T,
        np.broadcast_to(NUMBERS[0], (2, 3)),
        np.frombuffer(NUMBERS.tobytes(), np.float32),
        NUMBERS.astype(">f4"),
        np.array(3, np.float32),
    ],
    ids=["reversed", "transposed", "broadcast", "read-only", "big-endian", "no dimensions"],
)
@pytest.mark.parametrize("convert", [tensor, cldiff.from_numpy, cldiff.as_tensor])
def test_numpy_input_keeps_its_values(convert, array):
    expected = array * np.float32(2)
    np.testing.assert_array_equal((convert(array) * 2).numpy(), expected, strict=True)


@pytest.mark.parametrize("convert", [tensor, cldiff.from_numpy, cldiff.as_tensor])
def test_numpy_arrays_are_copied_both_ways(convert):
    array = NUMBERS.copy()
    x = convert(array)
    array[:] = 0
    x.numpy()[:] = 0
    np.testing.assert_array_equal((x * 2).numpy(), NUMBERS * 2)


def test_positions_past_two_to_the_31_are_exact():
    rows, columns = cldiff.arange(70_000), cldiff.arange(70_000)
    wide_rows, wide_columns = cldiff.broadcast_tensors(rows[:, None], columns)
    corners = (slice(None, None, 69_999),) * 2
    assert (wide_rows[corners] * 70_000 + wide_columns[corners])[1, 1].item() == 70_000**2 - 1


@pytest.mark.slow
def test_a_buffer_past_two_to_the_31_is_indexed_exactly():
    size = 2**31 + 100
    if cldiff.get_default_device().handle.max_mem_alloc_size < size:
        pytest.skip("the device's largest buffer is too small")
    x = cldiff.zeros(size, dtype=cldiff.uint8)
    x[-3] = 7
    cldiff.synchronize()
    assert x[-4:].tolist() == [0, 7, 0, 0]
    assert x[tensor([size - 3])].item() == x.sum().item() == 7
    del x
    cldiff.empty_cache()

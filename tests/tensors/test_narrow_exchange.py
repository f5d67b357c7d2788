"""Narrow types on their way in and out: arrays, numbers, text, pickles, buffers and batches."""

import copy
import pickle

import numpy as np
import pytest

import cldiff
from cldiff.testing import assert_close
from cldiff.utils.data import DataLoader, TensorDataset, default_convert
from cldiff.utils.dlpack import to_dlpack

HALVES = [cldiff.float16, cldiff.bfloat16]
halves = pytest.mark.parametrize("dtype", HALVES, ids=str)
narrow = pytest.mark.parametrize("dtype", [*HALVES, cldiff.int8, cldiff.int16], ids=str)
ROWS = [[1, -2, 3], [100, 0, -128]]


def assert_rows(x, dtype):
    assert (x.dtype, x.tolist()) == (dtype, ROWS)


@narrow
def test_arrays_keep_their_type_unless_another_is_named(dtype):
    array = np.array(ROWS, dtype.numpy)
    for data in (array, list(array), [list(row) for row in array], np.asfortranarray(array)):
        assert_rows(cldiff.tensor(data), dtype)
        for other in (cldiff.float64, cldiff.int32, *HALVES):
            assert_rows(cldiff.tensor(data, dtype=other), other)
    assert_rows(cldiff.Tensor(array), cldiff.float32)
    assert_rows(cldiff.frombuffer(array.tobytes(), dtype=dtype).view(2, 3), dtype)
    x = cldiff.from_numpy(array)
    assert x.numpy().dtype == np.asarray(x).dtype == array.dtype
    for product in (x * array[0, 0], array[0, 0] * x):
        assert_rows(product, dtype)
    number = float if dtype.is_floating_point else int
    assert type(x[0, 0].item()) is type(x.tolist()[0][0]) is number


@halves
def test_data_rounds_as_a_cast_does(dtype):
    just_past_ties = [1 + 2**-11 + 2**-30, 1 + 2**-8 + 2**-30, 1e39]
    expected = cldiff.tensor(just_past_ties, dtype=cldiff.float64).to(dtype).tolist()
    for data in (just_past_ties, np.array(just_past_ties)):
        assert cldiff.tensor(data, dtype=dtype).tolist() == expected


@narrow
def test_copies_and_exchanges_keep_the_type(dtype):
    x = cldiff.tensor(ROWS, dtype=dtype).compute()
    for protocol in range(2, pickle.HIGHEST_PROTOCOL + 1):
        assert_rows(pickle.loads(pickle.dumps(x, protocol)), dtype)
    assert pickle.loads(pickle.dumps(dtype)) is dtype
    assert_rows(copy.deepcopy(x), dtype)
    assert_rows(cldiff.from_dlpack(x), dtype)
    assert_rows(cldiff.from_dlpack(capsule := to_dlpack(x)), dtype)
    with pytest.raises(ValueError, match="only once"):
        cldiff.from_dlpack(capsule)
    with x.device_buffer() as buffer:
        for flat in (buffer.read(), buffer.read_async().result()):
            assert_rows(cldiff.tensor(flat).view(2, 3), dtype)
    assert_rows(cldiff.from_pyopencl(x.to_pyopencl()), dtype)


@pytest.mark.parametrize(
    ("numbers", "dtype", "text"),
    [
        ([0.1, -2], cldiff.bfloat16, "[ 0.1001, -2.0000]"),
        ([1025, 2047], cldiff.float16, "[1025., 2047.]"),
        (1.5, cldiff.bfloat16, "1.5"),
        ([-128, 5], cldiff.int8, "[-128,    5]"),
    ],
)
def test_printing_shows_the_stored_numbers(numbers, dtype, text):
    assert repr(cldiff.tensor(numbers, dtype=dtype)) == f"tensor({text}, dtype={dtype})"


@narrow
@pytest.mark.parametrize("workers", [0, 1])
def test_batches_keep_the_type(dtype, workers):
    x = cldiff.tensor(ROWS, dtype=dtype)
    samples = [(row, row.numpy()) for row in x]
    for data in (samples, TensorDataset(x)):
        (batch,) = DataLoader(data, batch_size=2, num_workers=workers)
        for field in batch:
            assert_rows(field, dtype)
    assert_rows(default_convert(x.numpy()), dtype)


@halves
def test_assert_close_allows_a_half_type_its_own_error(dtype):
    step = 2.0 ** -(10 if dtype is cldiff.float16 else 7)
    x, near, far = (cldiff.tensor([1 + n * step, np.nan], dtype=dtype) for n in (0, 1, 3))
    assert_close(near, x, equal_nan=True)
    assert_close(near.float(), x, equal_nan=True, check_dtype=False)
    for other, equal_nan in ((far, True), (near, False), (x.float(), True)):
        with pytest.raises(AssertionError):
            assert_close(other, x, equal_nan=equal_nan)

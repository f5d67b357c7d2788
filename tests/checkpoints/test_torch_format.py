"""PyTorch's file format, as far as it can be checked without PyTorch."""

import argparse
import io
import pickle
import zipfile

import numpy as np
import pytest

import cldiff
from cldiff import nn, serialization


def saved(obj):
    file = io.BytesIO()
    cldiff.save(obj, file, format="torch")
    return file.getvalue()


def loaded(content, *arguments, **options):
    return cldiff.load(io.BytesIO(content), *arguments, **options)


def with_pickle(content, change):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(".pkl") else old.read(name))
    return result.getvalue()


def test_plain_values_come_back():
    values = [cldiff.Size([2]), cldiff.int32, cldiff.device("cpu"), {1}, b"", b"\xff", 2**70, 1j]
    found = loaded(saved(values))
    assert found == values
    assert list(map(type, found)) == list(map(type, values))


def test_a_class_is_refused_by_name_unless_it_is_trusted():
    content = saved(argparse.Namespace(rate=2))
    with serialization.safe_globals([argparse.Namespace]):
        assert loaded(content).rate == 2
    with pytest.raises(pickle.UnpicklingError, match=r"argparse\.Namespace.*weights_only=False"):
        loaded(content)
    assert loaded(content, weights_only=False).rate == 2


def test_a_whole_model_keeps_its_ties():
    model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3))
    model[1].weight = model[0].weight
    with pytest.raises(pickle.UnpicklingError, match="Sequential"):
        loaded(saved(model))
    twin = loaded(saved(model), weights_only=False)
    assert twin[1].weight is twin[0].weight is next(twin.parameters())
    assert twin[0].weight.requires_grad
    assert twin[0].weight.tolist() == model[0].weight.tolist()


def test_a_file_cannot_change_a_dtype():
    content = with_pickle(saved(None), lambda _: b"\x80\x02ctorch\nfloat32\n}U\x04nameU\x01xsb.")
    with pytest.raises(pickle.UnpicklingError, match="tries to change a DType"):
        loaded(content)
    assert cldiff.float32.name == "float32"


def test_every_truncation_is_named():
    content = saved({"x": cldiff.tensor([1.0, 2.0])})
    for kept in range(0, len(content), 7):
        with pytest.raises(RuntimeError, match="truncated"):
            loaded(content[:kept])


@pytest.mark.parametrize("number", [b"K\x08", b"J\xff\xff\xff\xff", b"\x8a\x08" + b"\x7f" * 8])
@pytest.mark.parametrize(("after", "cause"), [(b"t", "bytes, not"), (b"\x85", "cannot lie in")])
def test_impossible_sizes_are_refused(number, after, cause):
    content = saved(cldiff.tensor([1.0] * 7))
    with pytest.raises(RuntimeError, match=cause):
        loaded(with_pickle(content, lambda x: x.replace(b"K\x07" + after, number + after)))


@pytest.mark.parametrize("format", ["torch", "safetensors"])
def test_map_location_may_be_a_dict_or_a_function(format):
    file, asked = io.BytesIO(), []
    cldiff.save(cldiff.tensor([3]), file, format=format)
    for place in ({"cpu": "cpu"}, lambda storage, location: asked.append(location) or storage):
        assert loaded(file.getvalue(), place).tolist() == [3]
    assert asked == ["cpu"]
    with pytest.raises(ValueError, match="unknown device"):
        loaded(file.getvalue(), {"cpu": "elsewhere"})


def test_a_safetensors_file_that_starts_like_a_pickle_is_none():
    for length in range(500, 640):
        file = io.BytesIO()
        cldiff.save("x" * length, file)
        if file.getvalue().startswith(b"\x80\x02"):
            assert loaded(file.getvalue()) == "x" * length
            return
    pytest.fail("no header had that length")


@pytest.mark.parametrize("dtype", ["i1", "i2", ">i2", "u2"])
def test_small_integer_arrays_widen_only_if_no_tensor_holds_them(dtype):
    array = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    for tensor in (cldiff.from_numpy(array), cldiff.tensor(list(array))):
        held = array.dtype.name.replace("uint16", "int32")
        assert (tensor.dtype.name, tensor.tolist()) == (held, array.tolist())


def test_dlpack_goes_both_ways():
    array = np.arange(6.0).reshape(2, 3).T
    tensor = cldiff.from_dlpack(array)
    assert np.from_dlpack(tensor).tolist() == array.tolist()
    assert cldiff.from_dlpack(cldiff.utils.dlpack.to_dlpack(tensor)).tolist() == array.tolist()
    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(tensor.requires_grad_())

"""Files and DLPack, from PyTorch and to it."""

import io

import numpy as np
import pytest

import cldiff
from cldiff.utils.dlpack import to_dlpack

torch = pytest.importorskip("torch")

either_format = pytest.mark.parametrize("zipped", [True, False], ids=["zip", "legacy"])


def written_by_pytorch(obj, zipped=True):
    file = io.BytesIO()
    torch.save(obj, file, _use_new_zipfile_serialization=zipped)
    return io.BytesIO(file.getvalue())


def read_by_pytorch(obj, tmp_path):
    cldiff.save(obj, tmp_path / "file.pt", format="torch")
    return torch.load(tmp_path / "file.pt", mmap=True)


def aliases(library):
    x = library.tensor(np.arange(24, dtype=np.float32).reshape(2, 3, 4))
    return [
        x.permute(2, 0, 1),
        x,
        x[1],
        x[:, 1:, ::2],
        x[1, 2, 3],
        x[0].diagonal(1),
        x[0, :1].expand(5, 4),
    ]


def others(library):
    x = library.tensor(np.arange(24).reshape(1, 2, 3, 4))
    last = x.contiguous(memory_format=library.channels_last)
    return [last, x[:, :0], library.tensor(True), library.tensor([1.5], dtype=library.float64)]


def assert_alike(found, expected):
    assert [x.tolist() for x in found] == [x.tolist() for x in expected]
    for one, other in zip(found, expected, strict=True):
        assert str(one.dtype).split(".")[1] == str(other.dtype).split(".")[1]
        axes = [axis for axis, size in enumerate(other.shape) if size > 1 and other.numel()]
        assert [one.stride(axis) for axis in axes] == [other.stride(axis) for axis in axes]


def assert_same_sharing(found, expected):
    assert_alike(found, expected)
    found[1].neg_(), expected[1].neg_()
    assert_alike(found, expected)


@either_format
def test_strides_and_sharing_come_from_pytorch(zipped):
    assert_same_sharing(cldiff.load(written_by_pytorch(aliases(torch), zipped)), aliases(torch))
    assert_alike(cldiff.load(written_by_pytorch(others(torch), zipped)), others(torch))


def test_strides_and_sharing_go_to_pytorch(tmp_path):
    assert_same_sharing(read_by_pytorch(aliases(cldiff), tmp_path), aliases(torch))
    assert_alike(read_by_pytorch(others(cldiff), tmp_path), others(torch))


@either_format
@pytest.mark.parametrize("name", ["float16", "bfloat16", "int8", "int16", "uint8", "uint16"])
def test_narrow_dtypes_keep_their_values(name, zipped):
    if name == "uint16" and not zipped:
        pytest.skip("PyTorch itself cannot read that")
    tensor = torch.tensor([0.1, 3.7, 100]).to(getattr(torch, name))
    assert cldiff.load(written_by_pytorch(tensor, zipped)).tolist() == tensor.tolist()


@pytest.mark.parametrize("name", ["float16", "bfloat16", "int8", "int16"])
def test_narrow_dtypes_cross_as_they_are(name, tmp_path):
    from safetensors.torch import load_file

    numbers = [[0.1, -3.7, 100], [1 + 2**-11 + 2**-30, 1 + 2**-8 + 2**-30, 0]]
    ours, theirs = (x.tensor(numbers, dtype=getattr(x, name)) for x in (cldiff, torch))
    cldiff.save({"x": ours}, tmp_path / "flat")
    crossed = [
        *(cldiff.load(written_by_pytorch(theirs, zipped)) for zipped in (True, False)),
        *(cldiff.from_dlpack(x) for x in (theirs, torch.to_dlpack(theirs))),
        *(torch.from_dlpack(x) for x in (ours, to_dlpack(ours))),
        read_by_pytorch(ours, tmp_path),
        load_file(tmp_path / "flat")["x"],
    ]
    assert_alike(crossed, [theirs] * len(crossed))


def test_every_truncation_of_the_old_format_is_named():
    content = written_by_pytorch({"x": torch.ones(3)}, zipped=False).getvalue()
    for kept in range(len(content)):
        with pytest.raises(RuntimeError, match="truncated"):
            cldiff.load(io.BytesIO(content[:kept]))


def trained(library, checkpoint=None):
    model = library.nn.Linear(2, 1)
    optimizer = library.optim.Adam(model.parameters(), lr=0.1)
    if checkpoint:
        model.load_state_dict(checkpoint[0])
        optimizer.load_state_dict(checkpoint[1])
    model(library.tensor([1.0, 2.0])).square().sum().backward()
    optimizer.step()
    return model.state_dict(), optimizer.state_dict()


def test_training_goes_on_in_the_other_library(tmp_path):
    theirs, ours = trained(torch), trained(cldiff)
    crossed = cldiff.load(written_by_pytorch(theirs)), read_by_pytorch(ours, tmp_path)
    for one, other in [(crossed[0], theirs), (ours, crossed[1])]:
        found, expected = trained(cldiff, one)[0], trained(torch, other)[0]
        np.testing.assert_allclose(found["weight"], expected["weight"], atol=1e-6)


@either_format
def test_a_whole_module_keeps_its_settings(zipped):
    nn = torch.nn
    model = nn.Sequential(nn.Linear(2, 4, bias=False), nn.BatchNorm1d(4, 0.5), nn.LeakyReLU(0.3))
    twin = cldiff.load(written_by_pytorch(model.eval(), zipped), weights_only=False)
    x = [[1.0, -2.0], [-1.0, 2.0]]
    expected = model(torch.tensor(x)).tolist()
    np.testing.assert_allclose(twin(cldiff.tensor(x)).tolist(), expected, atol=1e-6)


def test_what_no_tensor_holds_is_named():
    with pytest.raises(RuntimeError, match="ComplexFloatStorage, which is not in cldiff"):
        cldiff.load(written_by_pytorch(torch.tensor([1j])))


def test_dlpack():
    assert torch.from_dlpack(cldiff.tensor([[1, 2]]).t()).tolist() == [[1], [2]]
    assert cldiff.from_dlpack(torch.tensor([[1, 2]]).t()).tolist() == [[1], [2]]

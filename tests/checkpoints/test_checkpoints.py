import io
import json
import math
import os
import pickle
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import cldiff
from cldiff import nn, optim

SAMPLE = Path(__file__).parents[1] / "samples" / "checkpoint-version-1.safetensors"
NARROW = [cldiff.float16, cldiff.bfloat16, cldiff.int8, cldiff.int16]


def everything():
    """What the stored sample holds. It must load for ever: never write it again."""
    return {
        "model": {"z.weight": cldiff.tensor([[1.5, -2.0]]), "a.bias": cldiff.tensor(3.0)},
        "model.z": {"weight": cldiff.tensor([True, False])},
        "trainable": cldiff.tensor([0.25], requires_grad=True),
        "dtypes": [
            cldiff.tensor([7], dtype=dtype)
            for dtype in (cldiff.uint8, cldiff.int32, cldiff.int64, cldiff.float64)
        ],
        "empty": cldiff.zeros(0, 3),
        "__metadata__": cldiff.tensor([1]),
        "keys": {0: "integer", "0": "string", (1, 2): None},
        "plain": [True, 2**70, 0.1, -0.0, math.inf, math.nan, "naïve", b"\0\xff", (1, [2]), {3}],
        "milestones": Counter([3, 3, 5]),
        "array": np.array([1, 2], np.uint32),
        "shape": cldiff.Size([2, 3]),
        "dtype": cldiff.int32,
    }


def test_a_checkpoint_with_no_tensors_loads(tmp_path):
    for contents in ({}, {"epoch": 3}, {"empty": cldiff.zeros(0)}):
        cldiff.save(contents, tmp_path / "file")
        assert described(cldiff.load(tmp_path / "file")) == described(contents)


def described(item):
    if isinstance(item, cldiff.Tensor):
        return item.dtype, item.shape, item.requires_grad, item.tolist()
    if isinstance(item, dict):
        return type(item), [(key, described(value)) for key, value in item.items()]
    return list(map(described, item)) if isinstance(item, list) else repr(item)


def raw_file(path, entries, metadata=None):
    header, data = {"__metadata__": metadata} if metadata else {}, b""
    for name, (dtype, shape, content) in entries.items():
        offsets = [len(data), len(data) + len(content)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        data += content
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def test_nested_values_come_back_with_their_types_and_order(path):
    cldiff.save(everything(), path)
    assert described(cldiff.load(path)) == described(everything())


def test_the_stored_sample_of_version_1_loads():
    assert described(cldiff.load(SAMPLE)) == described(everything())


def test_one_tensor_goes_through_a_file_object():
    file = io.BytesIO()
    cldiff.save(cldiff.tensor([[1, 2], [3, 4]]).T, file)
    file.seek(0)
    assert cldiff.load(file, map_location="cpu").tolist() == [[1, 3], [2, 4]]


def test_a_flat_state_dict_is_a_plain_safetensors_file(path):
    tied = cldiff.tensor([[1.0, 2.0]])
    cldiff.save({"a.weight": tied, "b.weight": tied.T}, path)
    found = {name: array.tolist() for name, array in safetensors.numpy.load_file(path).items()}
    assert found == {"a.weight": [[1, 2]], "b.weight": [[1], [2]]}


def test_another_librarys_narrow_dtypes_widen_unless_asked_not_to(path):
    entries = {
        "half": ("F16", [2], np.array([1.5, -np.inf], "<f2").tobytes()),
        "brain": ("BF16", [2], bytes.fromhex("c03f49c0")),
        "byte": ("I8", [], b"\xfe"),
    }
    loaded = cldiff.load(raw_file(path, entries))
    assert {name: (x.dtype, x.tolist()) for name, x in loaded.items()} == {
        "half": (cldiff.float32, [1.5, -math.inf]),
        "brain": (cldiff.float32, [1.5, -3.140625]),
        "byte": (cldiff.int32, -2),
    }
    kept = cldiff.load(path, widen=False)
    assert [x.dtype for x in kept.values()] == [cldiff.bfloat16, cldiff.int8, cldiff.float16]
    assert all(kept[name].tolist() == loaded[name].tolist() for name in entries)


@pytest.mark.parametrize("format", ["safetensors", "torch"])
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrow_dtypes_come_back_with_their_bits(path, dtype, format):
    bits = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").reshape(16, -1)
    x = cldiff.tensor(bits.view(dtype.numpy))
    cldiff.save([x, x.T, x[1, 1], x[:0], dtype], path, format=format)
    *tensors, named = cldiff.load(path)
    assert named is dtype and all(each.dtype is dtype for each in tensors)
    for found, expected in zip(tensors, (bits, bits.T, bits[1, 1], bits[:0]), strict=True):
        np.testing.assert_array_equal(found.numpy().view(bits.dtype), expected, strict=True)
    wide = cldiff.load(path, widen=True)[2]
    assert (wide.dtype, wide.item()) == (dtype.wide, x[1, 1].item())


@pytest.mark.parametrize(
    ("content", "version"),
    [
        (everything(), 1),
        ([np.ones(2, kind) for kind in ("f2", "i1", "i2")], 1),
        ({"deep": [cldiff.tensor([1], dtype=cldiff.int8)]}, 2),
        ({cldiff.float16: 1}, 2),
        (np.ones(2, cldiff.bfloat16.numpy), 2),
    ],
)
def test_a_file_has_the_oldest_version_that_can_hold_it(path, content, version):
    cldiff.save(content, path)
    with safetensors.safe_open(path, "numpy") as file:
        assert json.loads(file.metadata()["cldiff"])["version"] == version
    assert described(cldiff.load(path)) == described(content)


def test_training_goes_on_with_the_same_bits(path):
    def build(seed):
        cldiff.manual_seed(seed)
        model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5))
        optimizer = optim.Adam(model.parameters(), lr=0.1)
        return model, optimizer, optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])

    def run(model, optimizer, schedule):
        for _ in range(2):
            optimizer.zero_grad()
            model(cldiff.randn(3, 4)).square().sum().backward()
            optimizer.step()
            schedule.step()
        return model[0].weight.tolist()

    unbroken = build(0)
    halfway = run(*unbroken)
    cldiff.save([cldiff.get_rng_state(), *(part.state_dict() for part in unbroken)], path)
    expected = run(*unbroken)
    resumed = build(1)
    random, *states = cldiff.load(path)
    cldiff.set_rng_state(random)
    for part, state in zip(resumed, states, strict=True):
        part.load_state_dict(state)
    assert run(*resumed) == expected != halfway


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_pickle_is_not_run(path, zipped):
    content = pickle.dumps(Trap(path.parent / "sprung"), 2)
    path.write_bytes(content)
    if zipped:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", content)
    with pytest.raises(RuntimeError, match=r"run.safetensors holds a \w+\.mkdir.*weights_only"):
        cldiff.load(path)
    assert not (path.parent / "sprung").exists()


@pytest.mark.parametrize("kept", [0, 5, 40, -1])
def test_a_truncated_file_is_named(path, kept):
    path.write_bytes(SAMPLE.read_bytes()[:kept])
    with pytest.raises(RuntimeError, match=r"run\.safetensors is truncated"):
        cldiff.load(path)


@pytest.mark.parametrize(
    ("entries", "description", "cause"),
    [
        ({}, '{"version": 3, "outline": null}', "format version 3.*upgrade"),
        ({}, '{"version": 1, "outline": {"tensor": "gone"}}', "damaged outline.*gone"),
        ({}, '{"version": 1, "outline": {"eval": "1"}}', "damaged outline.*eval"),
        ({}, "{", "damaged outline"),
        ({"w": ("F8_E4M3", [1], b"\0")}, None, "'w' as F8_E4M3"),
        ({"w": ("U64", [1], bytes(8))}, None, "'w' as uint64"),
    ],
)
def test_what_cannot_be_read_is_named(path, entries, description, cause):
    with pytest.raises(RuntimeError, match=cause):
        cldiff.load(raw_file(path, entries, description and {"cldiff": description}))


@pytest.mark.parametrize(("key", "size"), [("bias", 3), ("offset", 2)])
def test_a_wrong_key_or_shape_leaves_the_model_as_it_was(path, key, size):
    model = nn.LayerNorm(2)
    cldiff.save({"weight": cldiff.zeros(2), key: cldiff.ones(size)}, path)
    with pytest.raises(RuntimeError, match=key):
        model.load_state_dict(cldiff.load(path))
    assert (model.weight.tolist(), model.bias.tolist()) == ([1, 1], [0, 0])


def test_an_object_is_refused_by_its_place_and_the_old_file_stays(path):
    cldiff.save("old", path)
    with pytest.raises(TypeError, match=r"obj\['parts'\]\[1\] is a ReLU.*state_dict"):
        cldiff.save({"parts": [1, nn.ReLU()]}, path)
    assert cldiff.load(path) == "old"


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on file sizes")
@pytest.mark.parametrize("handling", ["SIG_DFL", "SIG_IGN"], ids=["killed", "disk full"])
def test_a_save_that_stops_halfway_leaves_the_old_file(path, handling):
    cldiff.save("old", path)
    script = (
        "import resource, signal, sys, cldiff\n"
        f"signal.signal(signal.SIGXFSZ, signal.{handling})\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))\n"
        "cldiff.save('new' * 1000, sys.argv[1])"
    )
    run = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    leftovers = [other.stat().st_size for other in path.parent.iterdir() if other != path]
    if handling == "SIG_DFL":
        assert (run.returncode < 0, leftovers) == (True, [1000])
    else:
        assert ("File too large" in run.stderr, leftovers) == (True, [])
    assert cldiff.load(path) == "old"


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")
def test_saving_keeps_a_link_and_the_file_mode(path):
    cldiff.save("old", path)
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    cldiff.save("new", link)
    assert (link.is_symlink(), cldiff.load(path), path.stat().st_mode & 0o777) == (
        True,
        "new",
        0o600,
    )

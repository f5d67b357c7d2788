import gzip
import hashlib
import os
import pickle
import shutil
import struct
import tarfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from PIL import Image

import cldiff
from cldiff import hub
from cldiff.vision import datasets, io, models, transforms

PIXELS = np.random.default_rng(0).integers(256, size=(3, 3, 32, 32), dtype=np.uint8)


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


@pytest.fixture
def digits(server, monkeypatch):
    for name, _ in datasets.MNIST.resources:
        array = PIXELS[:, 0] if "images" in name else np.uint8([4, 0, 4])
        header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
        (server.root / name).write_bytes(gzip.compress(header + array.tobytes()))
    resources = [(name, md5(server.root / name)) for name, _ in datasets.MNIST.resources]
    monkeypatch.setattr(datasets.MNIST, "resources", resources)


def test_mnist_is_downloaded_once_into_torchvisions_layout(digits, server, tmp_path):
    with pytest.raises(RuntimeError, match="not found; pass download=True"):
        datasets.MNIST(tmp_path)
    datasets.MNIST(tmp_path, download=True)
    server.requests.clear()
    found = datasets.MNIST(tmp_path, False, transforms.ToTensor(), str, download=True)
    assert not server.requests
    assert (tmp_path / "MNIST/raw/t10k-images-idx3-ubyte").is_file()
    assert (len(found), found[2][1]) == (3, "4")
    np.testing.assert_array_equal(found[2][0], PIXELS[2, :1] / np.float32(255))


def test_mnist_follows_changes_to_its_data(digits, tmp_path):
    found = datasets.MNIST(tmp_path, download=True)
    assert found[1][1] == 0
    found.data, found.targets = found.data[1:], found.targets[1:]
    found.targets[0] = 9
    assert [label for _, label in found] == [9, 4]
    np.testing.assert_array_equal(found[0][0], PIXELS[1, 0])


def test_a_wrong_download_is_not_kept(digits, server, tmp_path):
    (server.root / "train-images-idx3-ubyte.gz").write_bytes(b"<html>")
    with pytest.raises(RuntimeError, match=r"404.*absent.*wrong checksum"):
        datasets.MNIST(tmp_path, download=True)
    assert not any((tmp_path / "MNIST/raw").iterdir())


@pytest.mark.parametrize(("kind", "count"), [(datasets.CIFAR10, 15), (datasets.CIFAR100, 3)])
def test_cifar(kind, count, server, tmp_path, monkeypatch):
    batch = {"data": PIXELS.reshape(3, -1), "labels": [1, 0, 1], "fine_labels": [1, 0, 1]}
    batch |= {"label_names": ["a", "b"], "fine_label_names": ["a", "b"]}
    (server.root / "batch").write_bytes(pickle.dumps(batch, 2))
    names = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch", "batches.meta"]
    with tarfile.open(server.root / kind.filename, "w:gz") as archive:
        for name in [*names, "train", "test", "meta"]:
            archive.add(server.root / "batch", f"{kind.base_folder}/{name}")
    monkeypatch.setattr(kind, "tgz_md5", md5(server.root / kind.filename))
    found = kind(tmp_path, download=True)
    assert (len(found), len(kind(tmp_path, train=False)), found.classes) == (count, 3, ["a", "b"])
    assert (found[1][0].getpixel((5, 7)), found[1][1]) == (tuple(PIXELS[1, :, 7, 5]), 0)
    for content, cause in [
        (pickle.dumps(os.getcwd), "getcwd"),
        (pickle.dumps(batch)[:99], "trunc"),
    ]:
        (tmp_path / kind.base_folder / kind._test_file).write_bytes(content)
        with pytest.raises(RuntimeError, match=cause):
            kind(tmp_path, train=False)


def test_image_folder(tmp_path):
    for name in ["dog/b.PNG", "dog/a/c.bmp", "cat/z.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (3, 2), 70).save(tmp_path / name)
    (tmp_path / "cat/._z.png").touch()
    (tmp_path / "cat/notes.txt").touch()
    found = datasets.ImageFolder(tmp_path)
    assert [(os.path.basename(x), y) for x, y in found.imgs] == [
        ("z.png", 0),
        ("b.PNG", 1),
        ("c.bmp", 1),
    ]
    assert found[0][0].getpixel((0, 0)) == (70, 70, 70)
    assert io.read_image(found.imgs[0][0]).tolist() == [[[70] * 3] * 2]
    (tmp_path / "empty").mkdir()
    with pytest.raises(FileNotFoundError, match="empty has no valid file"):
        datasets.ImageFolder(tmp_path)


def test_svhn_is_checked_and_calls_ten_zero(server, tmp_path):
    images = np.arange(32 * 32 * 3 * 2).reshape(32, 32, 3, 2).astype(np.uint8)
    scipy.io.savemat(server.root / "test_32x32.mat", {"X": images, "y": [[10], [3]]})
    with pytest.raises(RuntimeError, match="wrong checksum"):
        datasets.SVHN(tmp_path, "test", download=True)
    found = datasets.SVHN(server.root, "test")
    assert [label for _, label in found] == [0, 3]
    assert np.array_equal(found[1][0], images[..., 1])


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_of_ones_own_is_fetched_once_and_unpacked(server, tmp_path, kind):
    (tmp_path / "a.txt").write_text("content")
    name = Path(shutil.make_archive(str(server.root / "data"), kind, tmp_path)).name
    for _ in range(2):
        datasets.utils.download_and_extract_archive(server.url + name, tmp_path / "out")
    assert (tmp_path / "out" / "a.txt").read_text() == "content"
    assert server.requests == [f"/{name}"]


def test_fake_data_repeats_and_ends():
    first, again = list(datasets.FakeData(2, (1, 4, 5))), datasets.FakeData(9, (1, 4, 5))
    assert first == [again[0], again[1]] != [again[1], again[0]]
    assert (first[0][0].size, first[0][0].mode) == ((5, 4), "L")


def test_published_weights_are_checked_and_kept(server):
    path = server.root / "file"
    cldiff.save({"x": cldiff.tensor([5])}, path, format="torch")
    name = f"model-{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}.pth"
    (server.root / "resnet18-f37072fd.pth").write_bytes(path.read_bytes())
    path.rename(server.root / name)
    for _ in range(2):
        assert hub.load_state_dict_from_url(server.url + name, check_hash=True)["x"].item() == 5
    assert server.requests == [f"/{name}"]
    with pytest.raises(RuntimeError, match="wrong checksum"):
        models.resnet18(pretrained=True)


@pytest.mark.parametrize(
    ("name", "count", "key"),
    [
        ("resnet18", 11_689_512, "layer2.0.downsample.1.running_var"),
        ("resnet50", 25_557_032, "layer4.2.bn3.weight"),
        ("resnext50_32x4d", 25_028_904, "layer1.0.downsample.0.weight"),
        ("mobilenet_v2", 3_504_872, "features.2.conv.3.running_var"),
        ("alexnet", 61_100_840, "classifier.6.bias"),
        ("vgg16", 138_357_544, "features.28.bias"),
    ],
)
def test_models_have_their_published_sizes(name, count, key):
    model = models.get_model(name)
    assert sum(x.numel() for x in model.parameters()) == count
    assert key in model.state_dict()
    assert model.eval()(cldiff.zeros(2, 3, 64, 64)).shape == (2, 1000)

"""MNIST, the handwritten digits of LeCun, Cortes and Burges, and the data sets in its format."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cldiff.graph.host import Array
from cldiff.ops.inspection import numpy
from cldiff.ops.making.construction import tensor
from cldiff.ops.tensor import Tensor
from cldiff.vision.datasets import idx
from cldiff.vision.datasets.vision import Folder, Function, VisionDataset

# Copies of MNIST differ in how they were compressed.
UNZIPPED_MD5 = {
    "train-images-idx3-ubyte": "6bbc9ace898e44ae57da46a324031adb",
    "train-labels-idx1-ubyte": "a25bea736e30d166cdddb491f175f624",
    "t10k-images-idx3-ubyte": "2646ac647ad5339dbf082846283269ea",
    "t10k-labels-idx1-ubyte": "27ae3e4e09519cfbb04c329615203637",
}
_MNIST_MD5 = (
    "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "d53e105ee54ea40749a09fcbcd1e9432",
    "9fb629c4189551a2d022fa330f9573f3",
    "ec29112dd5afa0611ce80d1b7f02629c",
)
_ALSO_RIGHT = dict(zip(_MNIST_MD5, UNZIPPED_MD5.values(), strict=True))
_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def _resources(*checksums: str) -> list[tuple[str, str]]:
    return [(f"{name}.gz", md5) for name, md5 in zip(UNZIPPED_MD5, checksums, strict=True)]


class MNIST(VisionDataset):
    """Gray 28x28 images and their classes, from `root/MNIST/raw`. `data` and `targets` hold all."""

    mirrors: Sequence[str] = (
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
    )
    resources = _resources(*_MNIST_MD5)
    classes: Sequence[str] = [f"{digit} - {word}" for digit, word in enumerate(_DIGITS)]

    def __init__(
        self,
        root: Folder,
        train: bool = True,
        transform: Function = None,
        target_transform: Function = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        if download:
            self.download()
        split = "train" if train else "t10k"
        images = self._read(f"{split}-images-idx3-ubyte", 3)
        labels = self._read(f"{split}-labels-idx1-ubyte", 1)
        if len(images) != len(labels):
            counts = f"{len(labels):,} labels for {len(images):,} images"
            raise idx.DataError(f"{self.raw_folder}: mismatched: {counts}")
        self.data, self.targets = tensor(images), tensor(labels.astype(np.int64))

    @property
    def raw_folder(self) -> str:
        """The folder of the files."""
        return os.path.join(self.root, type(self).__name__, "raw")

    @property
    def class_to_idx(self) -> dict[str, int]:
        """Each class's number."""
        return {name: number for number, name in enumerate(self.classes)}

    train_data = test_data = property(lambda self: self.data)
    train_labels = test_labels = property(lambda self: self.targets)

    def download(self) -> None:
        """Fetch, check and unzip the files that are not there."""
        from cldiff.downloads import download

        for name, md5 in self.resources:
            zipped = Path(self.raw_folder, name)
            if not set(idx.find_copies(zipped.parent, zipped.stem)) - {zipped}:
                is_right = functools.partial(idx.has_checksum, {md5, _ALSO_RIGHT.get(md5, md5)})
                download([mirror + name for mirror in self.mirrors], zipped, is_right)
                partial = zipped.with_suffix(f".{os.getpid()}.partial")
                partial.write_bytes(idx.unzipped(zipped))
                partial.replace(zipped.with_suffix(""))

    def _read(self, name: str, rank: int) -> Array:
        if copies := idx.find_copies(Path(self.raw_folder), name):
            return idx.read_idx(copies[0], rank)
        path = Path(self.raw_folder, name)
        raise idx.DataError(f"{path}: Dataset not found; pass download=True to download it")

    def _on_host(self, name: str) -> Any:
        """Return `data` or `targets` as an array. Scripts filter them, which a device may do."""
        held = getattr(self, name)
        if not isinstance(held, Tensor):
            return held
        copies = vars(self).setdefault("_copies", {})
        copy = copies.get(name)
        if copy is None or copy[0] is not held or copy[1] != held._storage.version:
            copy = copies[name] = (held, held._storage.version, numpy(held))
        return copy[2]

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("data", "targets"):
            self._on_host(name)  # Now, since a loader's worker cannot use the device.

    def __len__(self) -> int:
        self._on_host("targets")
        return len(self._on_host("data"))

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image = Image.fromarray(np.asarray(self._on_host("data")[int(index)]))
        return self._transformed(image, int(self._on_host("targets")[int(index)]))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_copies": {}}


class FashionMNIST(MNIST):
    """Zalando's pictures of clothes, from `root/FashionMNIST/raw`."""

    mirrors = ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",)
    resources = _resources(
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    )
    classes = [  # noqa: RUF012
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ]


class KMNIST(MNIST):
    """Kuzushiji-MNIST's cursive Japanese characters, from `root/KMNIST/raw`."""

    mirrors = ("http://codh.rois.ac.jp/kmnist/dataset/kmnist/",)
    resources = _resources(
        "bdb82020997e1d708af4cf47b453dcf7",
        "e144d726b3acfaa3e44228e80efcd344",
        "5c965bf0a639b31b8f53240b1b52f4d7",
        "7320c461ea6c1c855c0b718fb2a4b134",
    )
    classes = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]  # noqa: RUF012

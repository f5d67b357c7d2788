"""CIFAR-10 and CIFAR-100, Krizhevsky's sets of small photographs."""

from __future__ import annotations

import functools
import os
import pickle
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cldiff.vision.datasets.idx import DataError, has_checksum
from cldiff.vision.datasets.vision import Folder, Function, VisionDataset

_NUMPY_NAMES = {"_reconstruct", "_frombuffer", "dtype", "ndarray", "scalar"}


class _ArrayUnpickler(pickle.Unpickler):
    """The files are pickles, and need to build nothing but NumPy's arrays."""

    def find_class(self, module: str, name: str) -> Any:
        is_numpy = module.partition(".")[0] == "numpy" and name in _NUMPY_NAMES
        if not (is_numpy or (module, name) == ("_codecs", "encode")):
            raise pickle.UnpicklingError(f"it holds a {module}.{name}")
        if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
            module = module.replace("numpy.core", "numpy._core")
        return super().find_class(module, name)


class CIFAR10(VisionDataset):
    """32x32 photographs of 10 classes. `data` is an array of them all, and `targets` a list."""

    base_folder = "cifar-10-batches-py"
    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename = "cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    _training_files = tuple(f"data_batch_{number}" for number in range(1, 6))
    _test_file, _names_file = "test_batch", "batches.meta"
    _labels_key, _names_key = "labels", "label_names"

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
        names = self._training_files if train else [self._test_file]
        batches = [self._read(name, "data", self._labels_key) for name in names]
        for name, (rows, labels) in zip(names, batches, strict=True):
            if np.shape(rows) != (len(labels), 3 * 32 * 32):
                found = f"{len(labels):,} labels for data of shape {np.shape(rows)}"
                raise DataError(f"{self._path(name)}: mismatched: {found}")
        planes = np.concatenate([rows for rows, _ in batches]).reshape(-1, 3, 32, 32)
        self.data = np.ascontiguousarray(planes.transpose(0, 2, 3, 1))
        self.targets = [int(label) for _, labels in batches for label in labels]
        (self.classes,) = self._read(self._names_file, self._names_key)
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}

    def _path(self, name: str) -> Path:
        return Path(self.root, self.base_folder, name)

    def _read(self, name: str, *keys: str) -> list[Any]:
        path = self._path(name)
        if not path.is_file():
            raise DataError(f"{path}: Dataset not found; pass download=True to download it")
        try:
            with path.open("rb") as file:
                content = _ArrayUnpickler(file, encoding="latin1").load()
            return [content[key] for key in keys]
        except (EOFError, KeyError, TypeError, ValueError, pickle.UnpicklingError) as error:
            raise DataError(f"{path}: truncated or damaged ({error}); delete it") from None

    def download(self) -> None:
        """Fetch, check and unpack the archive, unless its files are there."""
        from cldiff.downloads import download

        names = (*self._training_files, self._test_file, self._names_file)
        missing = {f"{self.base_folder}/{x}" for x in names if not self._path(x).is_file()}
        if not missing:
            return
        packed = Path(self.root, self.filename)
        download([self.url], packed, functools.partial(has_checksum, {self.tgz_md5}))
        partial = self._path(f".{os.getpid()}.partial")
        partial.parent.mkdir(exist_ok=True)
        with tarfile.open(packed) as archive:
            for member in archive:
                if member.name in missing and (file := archive.extractfile(member)):
                    partial.write_bytes(file.read())
                    partial.replace(Path(self.root, member.name))

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._transformed(Image.fromarray(self.data[int(index)]), self.targets[int(index)])


class CIFAR100(CIFAR10):
    """32x32 photographs of 100 classes."""

    base_folder = "cifar-100-python"
    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename = "cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    _training_files = ("train",)
    _test_file, _names_file = "test", "meta"
    _labels_key, _names_key = "fine_labels", "fine_label_names"

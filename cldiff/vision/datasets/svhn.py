"""Street View House Numbers (Netzer et al., 2011)."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cldiff.vision.datasets.idx import DataError
from cldiff.vision.datasets.vision import Folder, Function, VisionDataset

_MD5 = {
    "train": "e26dedcc434d2e4c54c9b2d4a06d8373",
    "test": "eb5a983be6a315427106f1b164d9cef3",
    "extra": "a93ce644f1a588dc4d68dda5feec44a7",
}


class SVHN(VisionDataset):
    """32x32 photographs of digits, from `root/train_32x32.mat` and its like."""

    mirror = "http://ufldl.stanford.edu/housenumbers/"

    def __init__(
        self,
        root: Folder,
        split: str = "train",
        transform: Function = None,
        target_transform: Function = None,
        download: bool = False,
    ) -> None:
        from scipy.io import loadmat

        super().__init__(root, transform=transform, target_transform=target_transform)
        if split not in _MD5:
            raise ValueError(f"SVHN: the split must be one of {[*_MD5]}, not {split!r}")
        self.split, self.filename = split, f"{split}_32x32.mat"
        if download:
            self.download()
        if not (path := Path(self.root, self.filename)).is_file():
            raise DataError(f"{path}: Dataset not found; pass download=True to download it")
        content = loadmat(path)
        self.data = content["X"].transpose(3, 2, 0, 1)
        self.labels = content["y"].ravel().astype(np.int64) % 10  # The files call zero 10.

    def download(self) -> None:
        """Fetch and check the file, unless it is there."""
        from cldiff.vision.datasets.utils import download_url

        download_url(self.mirror + self.filename, self.root, md5=_MD5[self.split])

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image = Image.fromarray(self.data[int(index)].transpose(1, 2, 0))
        return self._transformed(image, int(self.labels[int(index)]))

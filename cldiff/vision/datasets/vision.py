"""What the data sets share: a folder, and transforms for the images and their targets."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from cldiff.utils.data import Dataset

Folder = str | os.PathLike[str]
Function = Callable[..., Any] | None


class VisionDataset(Dataset[Any]):
    """The base of data sets of images. `transforms` takes an image and its target together."""

    def __init__(
        self,
        root: Folder | None = None,
        transforms: Function = None,
        transform: Function = None,
        target_transform: Function = None,
    ) -> None:
        if transforms is not None and (transform, target_transform) != (None, None):
            raise ValueError("pass either transforms, or transform and target_transform")
        self.root: Any = os.path.expanduser(root) if isinstance(root, str) else root
        self.transform, self.target_transform = transform, target_transform
        is_separate = (transform, target_transform) != (None, None)
        self.transforms = self._transformed if is_separate else transforms

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define __len__")

    def _transformed(self, image: Any, target: Any) -> tuple[Any, Any]:
        if self.transform is not None:
            image = self.transform(image)
        if self.target_transform is not None:
            target = self.target_transform(target)
        return image, target

    def __repr__(self) -> str:
        lines = [f"Dataset {type(self).__name__}", f"Number of datapoints: {len(self)}"]
        if self.root is not None:
            lines.append(f"Root location: {self.root}")
        if hasattr(self, "train"):
            lines.append(f"Split: {'Train' if self.train else 'Test'}")
        if self.transform is not None:
            lines.append(f"Transform: {self.transform!r}")
        return "\n".join(lines).replace("\n", "\n    ")

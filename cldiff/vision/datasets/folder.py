"""Data sets with a subfolder for each class."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from PIL import Image

from cldiff.vision.datasets.vision import Folder, Function, VisionDataset

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def has_file_allowed_extension(filename: str, extensions: str | tuple[str, ...]) -> bool:
    """Whether a name ends in one of the extensions, in either case."""
    allowed = extensions if isinstance(extensions, str) else tuple(extensions)
    return filename.lower().endswith(allowed)


def is_image_file(filename: str) -> bool:
    """Whether a name is that of an image. macOS's `._` companions are not."""
    is_companion = os.path.basename(filename).startswith("._")
    return has_file_allowed_extension(filename, IMG_EXTENSIONS) and not is_companion


def pil_loader(path: Folder) -> Image.Image:
    """Return the image in a file, as RGB."""
    with Image.open(path) as image:
        try:
            return image.convert("RGB")
        except OSError as error:
            raise OSError(f"{path}: {error}") from None


default_loader = pil_loader


class DatasetFolder(VisionDataset):
    """The files below each subfolder of `root`, whose place in sorted order is their class."""

    def __init__(
        self,
        root: Folder,
        loader: Callable[[str], Any],
        extensions: tuple[str, ...] | None = None,
        transform: Function = None,
        target_transform: Function = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.loader, self.extensions = loader, extensions
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples = self.make_dataset(
            self.root, self.class_to_idx, extensions, is_valid_file, allow_empty
        )
        self.targets = [target for _, target in self.samples]

    def find_classes(self, directory: Folder) -> tuple[list[str], dict[str, int]]:
        """Return the names of the classes, and the number of each."""
        classes = sorted(entry.name for entry in os.scandir(directory) if entry.is_dir())
        if not classes:
            raise FileNotFoundError(f"{directory} needs a subfolder for each class, but has none")
        return classes, {name: number for number, name in enumerate(classes)}

    @staticmethod
    def make_dataset(
        directory: Folder,
        class_to_idx: dict[str, int],
        extensions: tuple[str, ...] | None = None,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> list[tuple[str, int]]:
        """Return each file's path and class."""
        if (extensions is None) == (is_valid_file is None):
            raise ValueError("pass either extensions or is_valid_file")
        is_wanted = is_valid_file or (lambda x: has_file_allowed_extension(x, extensions or ()))
        samples = []
        for name, number in sorted(class_to_idx.items()):
            top = os.path.join(os.path.expanduser(directory), name)
            walked = sorted(os.walk(top, followlinks=True))
            paths = [os.path.join(folder, x) for folder, _, files in walked for x in sorted(files)]
            found = [(path, number) for path in paths if is_wanted(path)]
            if not (found or allow_empty):
                raise FileNotFoundError(f"{top} has no valid file; remove it, or pass allow_empty")
            samples += found
        return samples

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return self._transformed(self.loader(path), target)


class ImageFolder(DatasetFolder):
    """The images below each subfolder of `root`, whose place in sorted order is their class."""

    def __init__(
        self,
        root: Folder,
        transform: Function = None,
        target_transform: Function = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        is_wanted = is_valid_file or is_image_file
        super().__init__(root, loader, None, transform, target_transform, is_wanted, allow_empty)
        self.extensions = None if is_valid_file else IMG_EXTENSIONS
        self.imgs = self.samples

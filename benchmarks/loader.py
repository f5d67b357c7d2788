"""Measure what workers gain for an augmented CIFAR-10 loader: `python -m benchmarks.loader`.

The images are noise, in CIFAR's own files. Each figure includes starting the workers.
"""

import argparse
import pickle
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.report import table
from cldiff.utils.data import DataLoader
from cldiff.vision import datasets, transforms

BATCH, FILES, CLASSES = 128, 5, 10
FINISH = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
CROP_AND_FLIP = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
RECIPES = {
    "Crop and flip": [*CROP_AND_FLIP, *FINISH],
    "With RandAugment": [*CROP_AND_FLIP, transforms.RandAugment(), *FINISH],
}


def write_noise(root: Path, images: int) -> None:
    """Write a training set in CIFAR-10's layout."""
    folder, random = root / "cifar-10-batches-py", np.random.default_rng(0)
    folder.mkdir()
    count = images // FILES
    for name in [*(f"data_batch_{number + 1}" for number in range(FILES)), "test_batch"]:
        pixels = random.integers(256, size=(count, 3 * 32 * 32), dtype=np.uint8)
        labels = random.integers(CLASSES, size=count).tolist()
        (folder / name).write_bytes(pickle.dumps({"data": pixels, "labels": labels}, 2))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": [*"0123456789"]}, 2))


def images_per_second(data: datasets.CIFAR10, workers: int) -> float:
    """Return the rate of one pass."""
    start = time.perf_counter()
    loader = DataLoader(data, BATCH, shuffle=True, num_workers=workers)
    return sum(len(images.numpy()) for images, _ in loader) / (time.perf_counter() - start)


def main() -> None:
    """Print the best rate of each recipe, for each number of workers."""
    parser = argparse.ArgumentParser("python -m benchmarks.loader", description=__doc__)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--workers", type=int, nargs="+", default=[0, 1, 2, 4])
    parser.add_argument("--passes", type=int, default=3)
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as root:
        write_noise(Path(root), options.images)
        for name, steps in RECIPES.items():
            data = datasets.CIFAR10(root, transform=transforms.Compose(steps))
            passes = [
                [images_per_second(data, workers) for workers in options.workers]
                for _ in range(options.passes)
            ]
            rows.append([name, *(f"{rate:,.0f}" for rate in np.max(passes, 0))])
    print(table(["Images a second", *(f"{count} workers" for count in options.workers)], rows))


if __name__ == "__main__":
    main()

"""Draw a training run: its loss curve, and some of the digits that the model misread."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from mnist_data import Digits

ROWS, COLUMNS = 3, 4


def save_picture(path: Path, losses: Sequence[float], test: Digits, guesses: Sequence[int]) -> None:
    """Save the loss of each step beside the first test digits whose guess is wrong."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.subfigures(1, 2, squeeze=False)[0]

    left.suptitle("Training loss")
    curve = left.subplots()
    curve.semilogy(losses, linewidth=0.7)
    curve.set(xlabel="step", ylabel="cross-entropy")

    misread = np.flatnonzero(test.labels != guesses)
    right.suptitle(f"Misread: {len(misread):,} of {len(guesses):,} test digits")
    for place, index in enumerate(misread[: ROWS * COLUMNS], start=1):
        cell = right.add_subplot(ROWS, COLUMNS, place)
        cell.imshow(test.images[index], cmap="gray_r")
        cell.set_title(f"{test.labels[index]} read as {guesses[index]}", fontsize=9)
        cell.set_axis_off()

    figure.savefig(path, dpi=120)

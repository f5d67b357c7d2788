"""Weighted runs of whole vectors, at places in images that the data chooses.

After any leading axes, the operands are:

    images    (count, ...)
    runs      (rows, channels, length, VECTOR)
    weights   (count, places, channels)
    starts    (count, places, channels)
    offsets   (rows,)

Counted in vectors, a row's run begins at a start plus the row's offset, and lies inside the image.
Neither primitive has a gradient.
"""

from __future__ import annotations

from cldiff.builder.ops import Op
from cldiff.dtypes import Shape
from cldiff.tape.primitives.declaration import Trait, declare
from cldiff.tape.value import Value, make

VECTOR = 16


def sum_runs(images: Value, weights: Value, starts: Value, offsets: Value, length: int) -> Value:
    """Return, for each row and channel, the weighted sum of its runs in all the images."""
    shape = (offsets.size, weights.shape[2], length, VECTOR)
    return make(Op.SUM_RUNS, (images, weights, starts, offsets), shape, images.dtype)


def place_runs(runs: Value, weights: Value, starts: Value, offsets: Value, image: Shape) -> Value:
    """Return images of zeros to which each run is added at its places, with their weights."""
    shape = (weights.shape[0], *image)
    return make(Op.PLACE_RUNS, (runs, weights, starts, offsets), shape, runs.dtype)


declare(Op.SUM_RUNS, Trait.COSTLY | Trait.PRODUCT | Trait.NEEDS_ROW_ORDER, make=sum_runs)
declare(Op.PLACE_RUNS, Trait.COSTLY | Trait.PRODUCT | Trait.NEEDS_ROW_ORDER, make=place_runs)

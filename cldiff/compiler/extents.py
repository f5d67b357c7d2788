"""Any contraction, seen as a batch of matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from cldiff.dtypes import Shape


class Extents(NamedTuple):
    """A contraction as `batch` products of (rows x depth) by (depth x columns)."""

    batch: int
    rows: int
    columns: int
    depth: int


class Axes(NamedTuple):
    """Which axes make each extent. If `swapped`, the rows are the second operand's."""

    batch: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]
    depth: tuple[int, ...]
    swapped: bool

    def extents(self, shape: Shape) -> Extents:
        """Return the sizes, given the shape of the operands' product."""
        groups = (self.batch, self.rows, self.columns, self.depth)
        return Extents(*(math.prod(shape[axis] for axis in group) for group in groups))


def classify_axes(left: Shape, right: Shape, summed: Sequence[int]) -> Axes:
    """Sort a contraction's axes. Vectors run along the columns, so they should be one long axis.

    For a convolution that makes the columns its channels, and so the result channels-last.
    """
    free = [axis for axis in range(len(left)) if axis not in summed]
    batch = tuple(axis for axis in free if left[axis] > 1 and right[axis] > 1)
    of_left = tuple(axis for axis in free if left[axis] > 1 and right[axis] == 1)
    of_right = tuple(axis for axis in free if right[axis] > 1 and left[axis] == 1)

    def fitness(axes: tuple[int, ...]) -> tuple[int, int]:
        return -len(axes), max(axes, default=-1)

    swapped = fitness(of_left) > fitness(of_right)
    rows, columns = (of_right, of_left) if swapped else (of_left, of_right)
    return Axes(batch, rows, columns, tuple(summed), swapped)

"""Views as index maps: where each element of a view lies in its source."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cldiff.builder.ops import Op
from cldiff.dtypes import Number, Shape
from cldiff.graph.index import ZERO, Index, combine, flatten, unflatten
from cldiff.graph.node import Node

# An address that strays further than this is brought back, so that it leaves room for more views.
_FURTHEST_ADDRESS = 2**40


class Steps(NamedTuple):
    """The positions `start`, `start + step`, ... along one axis.

    A slice reads them from its source. A pad puts its source there, and `padding` elsewhere.
    """

    axis: int
    start: int
    step: int
    padding: Number = 0


class AffineRow(NamedTuple):
    """A source coordinate: `(factors . coordinates + constant) // divisor`."""

    factors: tuple[int, ...]
    constant: int = 0
    divisor: int = 1


class Affine(NamedTuple):
    """A row for each source axis, and the value of reads outside the source."""

    rows: tuple[AffineRow, ...]
    padding: Number = 0


Coordinates = tuple[Index, ...]

# The element exists only where the index lies in `range(size)`.
Condition = tuple[Index, int]


def source_coordinates(
    view: Node, coordinates: Coordinates, shift: Index = ZERO
) -> tuple[Coordinates, list[Condition]]:
    """Map a view's coordinates to its source's, with the conditions for lying inside it.

    `shift` is the start of a slice that takes its start as an input.
    """
    source = view.inputs[0].shape
    conditions: list[Condition] = []
    mapped = list(coordinates)
    match view.op:
        case Op.RESHAPE:
            mapped = list(reshape(coordinates, view.shape, source))
        case Op.PERMUTE:
            mapped = [coordinates[view.arg.index(axis)] for axis in range(len(source))]
        case Op.EXPAND:
            mapped = [ZERO if size == 1 else at for at, size in zip(mapped, source, strict=True)]
        case Op.SLICE:
            axis, start, step, _ = view.arg
            mapped[axis] = mapped[axis] * step + start + shift
        case Op.PAD:
            axis, start, step, _ = view.arg
            distance = (mapped[axis] - start) * (1 if step > 0 else -1)
            mapped[axis] = distance // abs(step)
            conditions = [(mapped[axis], source[axis]), (distance % abs(step), 1)]
        case Op.AFFINE:
            mapped = [
                combine(zip(coordinates, row.factors, strict=True), row.constant) // row.divisor
                for row in view.arg.rows
            ]
            conditions = list(zip(mapped, source, strict=True))
    conditions = [(at, size) for at, size in conditions if at.low < 0 or at.high >= size]
    if conditions:
        # Outside the source the element is padding, so any coordinate will do there.
        for axis, (at, size) in enumerate(zip(mapped, source, strict=True)):
            if max(-at.low, at.high) * (view.inputs[0].size // size) > _FURTHEST_ADDRESS:
                mapped[axis] = at % size
    return tuple(mapped), conditions


def reshape(coordinates: Coordinates, shape: Shape, new_shape: Shape) -> Coordinates:
    """Return the same element's coordinates in another shape with as many elements."""
    if shape == new_shape:
        return coordinates
    mapped: list[Index] = []
    for old, new in matching_runs(shape, new_shape):
        mapped += unflatten(flatten(coordinates[old], shape[old]), new_shape[new])
    return tuple(mapped)


def matching_runs(shape: Sequence[int], other: Sequence[int]) -> Iterator[tuple[slice, slice]]:
    """Cut two non-empty shapes of equal size into the shortest runs of axes of equal size."""
    left = right = 0
    while left < len(shape) or right < len(other):
        left_start, right_start = left, right
        left_size = right_size = 1
        while left_size != right_size or (left, right) == (left_start, right_start):
            if left < len(shape) and (left_size <= right_size or right == len(other)):
                left_size *= shape[left]
                left += 1
            else:
                right_size *= other[right]
                right += 1
        yield slice(left_start, left), slice(right_start, right)

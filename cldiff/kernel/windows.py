"""An array term as a chain of finite affine views, for both the text and the tensors."""

from __future__ import annotations

from typing import NamedTuple

from cldiff.dtypes import Shape
from cldiff.graph.views import AffineRow
from cldiff.kernel.terms import Window
from cldiff.ops.shaping.affine import Rows, reach


class Stage(NamedTuple):
    """A view of this shape, whose rows give coordinates in the next stage or in the parameter."""

    rows: Rows
    shape: Shape


def stages(window: Window, shape: Shape) -> list[Stage]:
    """Return the views from a kernel's shape back to a parameter.

    An array between two maps has no bounds, so it becomes the box that the kernel reaches.
    """
    if window.rank not in (None, len(shape)):
        raise ValueError(
            f"build: the array {window.parameter.id!r} is extracted with {window.rank} "
            f"coordinates, but the kernel's shape is {shape}; transform it to fit"
        )
    axes = range(len(window.parameter.shape or ()))
    identity = tuple(AffineRow(tuple(int(axis == other) for other in axes)) for axis in axes)
    maps, corner, result = list(window.maps or [identity]), [0] * len(shape), []
    while maps:
        rows = [_moved(row, corner) for row in maps.pop()]
        bounds = [[end // row.divisor for end in reach(row, shape)] for row in rows]
        corner = [low if maps else 0 for low, _ in bounds]
        rows = [
            row._replace(constant=row.constant - low * row.divisor)
            for row, low in zip(rows, corner, strict=True)
        ]
        result.append(Stage(tuple(rows), shape))
        shape = tuple([high - low + 1 for low, high in bounds])
    return result


def _moved(row: AffineRow, corner: list[int]) -> AffineRow:
    """Return a row for coordinates that are counted from `corner`."""
    factors = row.factors or (0,) * len(corner)
    shift = sum(factor * start for factor, start in zip(factors, corner, strict=True))
    return AffineRow(factors, row.constant + shift, row.divisor)

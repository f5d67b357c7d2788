"""Sliding windows over the last axes, which convolution and pooling share."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cldiff.dtypes import Number, Shape
from cldiff.graph.views import AffineRow
from cldiff.tape import primitives as p
from cldiff.tape.value import Value, with_rule


class Sliding(NamedTuple):
    """Along one axis: `count` windows of `size` elements, the first starting at `-padding`."""

    count: int  # type: ignore[assignment]
    size: int
    stride: int
    padding: int
    dilation: int

    @property
    def span(self) -> int:
        """The distance that one window covers."""
        return (self.size - 1) * self.dilation + 1


Slidings = tuple[Sliding, ...]


def hashable(setting: Any) -> Any:
    """Return a setting in a form that can key a cache."""
    return tuple(setting) if isinstance(setting, list) else setting


def per_axis(operation: str, name: str, given: int | Sequence[int], axes: int, least: int) -> Shape:
    """Return a setting such as a stride with one entry for each axis."""
    listed = tuple(map(operator.index, given if isinstance(given, Sequence) else [given]))
    listed = listed * axes if len(listed) == 1 else listed
    if len(listed) != axes or min(listed) < least:
        raise RuntimeError(
            f"{operation}: {name} must be one integer or {axes}, each at least {least}, not {given}"
        )
    return listed


def windows(x: Value, slidings: Slidings, padding: Number = 0) -> Value:
    """Return the view whose last axes are each window's place, then the places within it."""
    kept, axes = len(x.shape) - len(slidings), len(slidings)
    shape = (*x.shape[:kept], *(s.count for s in slidings), *(s.size for s in slidings))
    rows = [affine_row(len(shape), {axis: 1}) for axis in range(kept)]
    for axis, sliding in enumerate(slidings, kept):
        factors = {axis: sliding.stride, axis + axes: sliding.dilation}
        rows.append(affine_row(len(shape), factors, -sliding.padding))
    return with_rule(p.affine(x, rows, shape, padding), _gradient, x, arg=slidings)


def affine_row(rank: int, factors: dict[int, int], constant: int = 0) -> AffineRow:
    """Return the row of an affine view that has these factors, by axis."""
    return AffineRow(tuple(factors.get(axis, 0) for axis in range(rank)), constant)


def _gradient(grad: Value, result: Value, x: Value, slidings: Slidings) -> tuple[Value]:
    return (fold(grad, slidings, x.shape),)


def places(slidings: Slidings) -> Iterator[tuple[int, ...]]:
    """Yield each place within a window, in row-major order."""
    return itertools.product(*(range(sliding.size) for sliding in slidings))


def at_place(x: Value, place: Sequence[int]) -> Value:
    """Return one element of each window."""
    first = len(x.shape) - len(place)
    for axis, offset in enumerate(place, first):
        x = p.take_slice(x, axis, offset, 1)
    return p.reshape(x, x.shape[:first])


def fold(x: Value, slidings: Slidings, shape: Shape) -> Value:
    """Add the elements of windows back to where `windows` read them, in an array of `shape`."""
    kept = len(shape) - len(slidings)

    def placed(piece: Value, place: Sequence[int], spaced: bool) -> Value:
        for axis, (sliding, offset) in enumerate(zip(slidings, place, strict=True), kept):
            start = offset * sliding.dilation - sliding.padding
            piece = p.pad(piece, axis, start, shape[axis], sliding.stride if spaced else 1)
        return piece

    if all(s.dilation == 1 and (s.stride == s.size or s.count == 1) for s in slidings):
        # The windows tile the array, so this only rearranges them.
        pairs = ((axis, axis + len(slidings)) for axis in range(kept, len(shape)))
        tiled = p.permute(x, (*range(kept), *itertools.chain(*pairs)))
        whole = p.reshape(tiled, (*shape[:kept], *(s.count * s.size for s in slidings)))
        return placed(whole, [0] * len(slidings), False)
    pieces = (placed(at_place(x, place), place, True) for place in places(slidings))
    return functools.reduce(operator.add, pieces)

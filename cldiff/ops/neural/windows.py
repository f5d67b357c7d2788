"""Sliding windows over the last axes, which convolution and pooling share."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from cldiff.builder.ops import Op
from cldiff.dtypes import Number, Shape
from cldiff.graph.views import AffineRow
from cldiff.ops.arguments import integers
from cldiff.tape import primitives as p
from cldiff.tape.value import Value, scalar, with_rule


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

# Windows up to this size are taken element by element, with no loop.
LARGEST_UNROLLED = 9


def hashable(setting: Any) -> Any:
    """Return a setting as plain integers, which can key a cache and cannot poison it."""
    if type(setting) is int or setting is None or isinstance(setting, str):
        return setting
    if isinstance(setting, (tuple, list, range)) or getattr(setting, "ndim", 0) > 0:
        return tuple(map(operator.index, setting))
    return operator.index(setting)


def per_axis(operation: str, name: str, given: int | Sequence[int], axes: int, least: int) -> Shape:
    """Return a setting such as a stride with one entry for each axis."""
    listed = integers([hashable(given)])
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


def coordinates_of(place: Value, slidings: Slidings) -> list[Value]:
    """Turn a place within each window into its coordinate along each of the image's axes."""
    coordinates: list[Value] = []
    for back, sliding in enumerate(reversed(slidings)):
        stride, padding, dilation = (scalar(number, place.dtype) for number in sliding[2:])
        # Built into the kernel, this divisor costs little.
        outer = place / sliding.size
        window = p.iota((sliding.count, *[1] * back), 0, place.dtype)
        coordinates.insert(0, window * stride - padding + (place - outer * sliding.size) * dilation)
        place = outer
    return coordinates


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
    if math.prod(sliding.size for sliding in slidings) > LARGEST_UNROLLED:
        return with_rule(gathered_back(slidings, shape, x), _fold_gradient, x, arg=slidings)
    pieces = (placed(at_place(x, place), place, True) for place in places(slidings))
    return functools.reduce(operator.add, pieces)


def _fold_gradient(grad: Value, result: Value, x: Value, slidings: Slidings) -> tuple[Value]:
    return (windows(grad, slidings),)


def gathered_back(slidings: Slidings, shape: Shape, *factors: Value) -> Value:
    """`fold` of a product, as a loop over the windows that cover each position, however many."""
    covering = (_covering(factor, slidings, shape) for factor in factors)
    terms = functools.reduce(operator.mul, covering)
    return p.reshape(p.reduce(Op.ADD, terms, range(len(shape), len(terms.shape))), shape)


def _covering(x: Value, slidings: Slidings, shape: Shape) -> Value:
    """Return the view whose last axes run over what falls on each position.

    With stride s, position s*q + r is the place s*j + r of the window q - j.
    """
    kept, axes = len(shape) - len(slidings), len(slidings)
    rank = kept + 3 * axes
    window_rows, place_rows, phases, terms, lengths, skipped = [], [], [], [], [], []
    for axis, (count, size, stride, padding, dilation) in enumerate(slidings):
        if stride > 1 and dilation > 1:
            x = p.pad(x, kept + axis, 0, (count - 1) * stride + 1, stride)
            stride = 1
        q, r, j = kept + 2 * axis, kept + 2 * axis + 1, kept + 2 * axes + axis
        window_rows.append(affine_row(rank, {q: 1, j: -dilation}, padding // stride))
        place_rows.append(affine_row(rank, {j: stride, r: 1}))
        steps = -(-(shape[kept + axis] + padding % stride) // stride)
        phases += [steps, stride]
        terms.append(-(-size // stride))
        lengths.append(steps * stride)
        skipped.append(padding % stride)
    rows = [*(affine_row(rank, {axis: 1}) for axis in range(kept)), *window_rows, *place_rows]
    covering = p.affine(x, rows, (*shape[:kept], *phases, *terms))
    covering = p.reshape(covering, (*shape[:kept], *lengths, *terms))
    for axis, start in enumerate(skipped, kept):
        covering = p.take_slice(covering, axis, start, shape[axis])
    return covering

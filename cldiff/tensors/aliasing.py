"""The steps from a storage to a view: reading through them, and writing back."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from cldiff.dtypes import Shape
from cldiff.graph.index import row_major_strides
from cldiff.graph.views import AffineRow, Steps, matching_runs
from cldiff.tape import primitives
from cldiff.tape.value import Value

Strides = tuple[int, ...]


class Reshape(NamedTuple):
    """The same elements in another shape."""

    shape: Shape

    def read(self, source: Value) -> Value:
        """Return the view of `source`."""
        return primitives.reshape(source, self.shape)

    def strides(self, shape: Shape, strides: Strides) -> Strides | None:
        """Return the view's strides, or None if no strides can describe it."""
        return _reshaped_strides(shape, strides, self.shape)


@functools.lru_cache(maxsize=4096)
def _reshaped_strides(shape: Shape, strides: Strides, goal: Shape) -> Strides | None:
    if 0 in shape:
        return row_major_strides(goal)
    result: list[int] = []
    for old, new in matching_runs(shape, goal):
        run = [pair for pair in zip(shape[old], strides[old], strict=True) if pair[0] != 1]
        if any(outer[1] != size * inner for outer, (size, inner) in pairwise(run)):
            return None
        unit = run[-1][1] if run else 1
        result += [stride * unit for stride in row_major_strides(goal[new])]
    return tuple(result)


class Permute(NamedTuple):
    """The axes in another order."""

    order: tuple[int, ...]

    def read(self, source: Value) -> Value:
        """Return the view of `source`."""
        return primitives.permute(source, self.order)

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        """Return the view's strides."""
        return tuple([strides[axis] for axis in self.order])


class Expand(NamedTuple):
    """A broadcast."""

    shape: Shape

    def read(self, source: Value) -> Value:
        """Return the view of `source`."""
        return primitives.expand(source, self.shape)

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        """Return the view's strides."""
        added = len(self.shape) - len(shape)
        kept = zip(shape, self.shape[added:], strides, strict=True)
        return (0,) * added + tuple(stride if old == new else 0 for old, new, stride in kept)


class Slice(NamedTuple):
    """Evenly spaced elements along one axis."""

    axis: int
    start: int
    length: int
    step: int = 1

    def read(self, source: Value) -> Value:
        """Return the view of `source`."""
        return primitives.take_slice(source, *self)

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        """Return the view's strides."""
        return primitives.resized(strides, self.axis, strides[self.axis] * self.step)


class Linear(NamedTuple):
    """Any other strided view, such as a diagonal. Its rows have no divisors and stay inside."""

    rows: tuple[AffineRow, ...]
    shape: Shape

    def read(self, source: Value) -> Value:
        """Return the view of `source`."""
        return primitives.affine(source, self.rows, self.shape)

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        """Return the view's strides."""
        pairs = list(zip(self.rows, strides, strict=True))
        axes = range(len(self.shape))
        return tuple(sum(row.factors[axis] * stride for row, stride in pairs) for axis in axes)

    @property
    def may_overlap(self) -> bool:
        """Whether two elements could be the same one of the source."""
        told_apart = {axis for axis, size in enumerate(self.shape) if size == 1}
        for row in self.rows:
            moves = sorted((abs(x), axis) for axis, x in enumerate(row.factors) if x)
            spans = accumulate((x * (self.shape[axis] - 1) for x, axis in moves), initial=0)
            if all(x > span for (x, _), span in zip(moves, spans, strict=False)):
                told_apart.update(axis for _, axis in moves)
        return len(told_apart) < len(self.shape)


Step = Reshape | Permute | Expand | Slice | Linear


def merge_slices(steps: Sequence[Step]) -> tuple[Step, ...]:
    """Return the same steps, with each slice of a slice along one axis as one slice."""
    merged = list(steps[:1])
    for step in steps[1:]:
        last = merged[-1]
        if isinstance(step, Slice) and isinstance(last, Slice) and step.axis == last.axis:
            start = last.start + step.start * last.step if step.length else 0
            pace = last.step * step.step if step.length > 1 else 1
            merged[-1] = Slice(step.axis, start, step.length, pace)
        else:
            merged.append(step)
    return tuple(merged)


def read_through(source: Value, steps: Sequence[Step]) -> Value:
    """Return the view that `steps` make of `source`."""
    for step in steps:
        source = step.read(source)
    return source


def write_through(source: Value, steps: Sequence[Step], new: Value) -> Value:
    """Return `source` with the elements of its view replaced by `new`."""
    steps = merge_slices(steps)
    if any(isinstance(step, (Expand, Linear)) for step in steps):
        flat = primitives.reshape(source, (source.size,))
        index = primitives.reshape(
            read_through(primitives.positions(source.shape), steps), (new.size,)
        )
        unique = not any(
            isinstance(x, Expand) or (isinstance(x, Linear) and x.may_overlap) for x in steps
        )
        new = primitives.reshape(new, index.shape)
        written = primitives.scatter(flat, 0, index, new, add=False, unique=unique)
        return primitives.reshape(written, source.shape)
    views = [source]
    for step in steps[:-1]:
        views.append(step.read(views[-1]))
    for step, old in zip(reversed(steps), reversed(views), strict=False):
        if isinstance(step, Reshape):
            new = primitives.reshape(new, old.shape)
        elif isinstance(step, Permute):
            new = primitives.permute(new, tuple(map(step.order.index, range(len(step.order)))))
        elif isinstance(step, Slice) and new.shape != old.shape:
            new = primitives.put_slice(old, new, Steps(step.axis, step.start, step.step))
    return new


@functools.lru_cache(maxsize=4096)
def is_contiguous(shape: Shape, strides: Strides) -> bool:
    """Whether strides are row-major on every axis where it matters."""
    axes = zip(shape, strides, row_major_strides(shape), strict=True)
    return 0 in shape or all(size == 1 or stride == plain for size, stride, plain in axes)


@functools.lru_cache(maxsize=4096)
def dense_strides(shape: Shape, strides: Strides) -> Strides | None:
    """Return gapless strides in the same order of axes, or None if that order is row-major."""
    moving = [axis for axis, stride in enumerate(strides) if stride]
    ranked = iter(sorted(moving, key=lambda axis: (-strides[axis], -shape[axis])))
    order = [next(ranked) if axis in moving else axis for axis in range(len(shape))]
    dense = row_major_strides([shape[axis] for axis in order])
    result = tuple(dense[order.index(axis)] for axis in range(len(order)))
    return None if is_contiguous(shape, result) else result

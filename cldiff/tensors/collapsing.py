"""Keeping an alias's steps few, however many views of views it took to make."""

from __future__ import annotations

import math
from typing import NamedTuple

from cldiff.dtypes import Shape
from cldiff.graph.index import row_major_strides
from cldiff.graph.views import AffineRow
from cldiff.tape.primitives import resized
from cldiff.tensors.aliasing import (
    Linear,
    Permute,
    Reshape,
    Slice,
    Step,
    Strides,
    dense_strides,
    is_contiguous,
    merge_slices,
)
from cldiff.tensors.storage import Storage

# Up to here the steps stay as they were taken, which gives better kernels than bare strides.
_MOST_STEPS = 12

Steps = tuple[Step, ...]


def collapsed(storage: Storage, steps: Steps, kept: int = 0) -> Steps:
    """Return `steps`, or fewer that make the same view of a storage. The first `kept` stay."""
    if len(steps) - kept < 2:
        return steps
    own = merge_slices(steps[kept:])
    if len(own) > _MOST_STEPS:
        shape, strides = storage.value.shape, storage.strides
        for step in steps[:kept]:
            strides = step.strides(shape, strides or row_major_strides(shape))
            shape = _shape_after(step, shape)
        own = _by_strides(_Window.whole(shape, strides), own)
    return steps[:kept] + own if kept + len(own) < len(steps) else steps


class _Window(NamedTuple):
    """A view as strides over the flat array that the steps of `flattening` make."""

    flattening: Steps
    shape: Shape
    strides: Strides
    offset: int = 0

    @staticmethod
    def whole(shape: Shape, strides: Strides | None) -> _Window:
        """Return all of an array, flattened in the order of `strides`, as reshapes follow that."""
        dense = (strides and dense_strides(shape, strides)) or row_major_strides(shape)
        return _Window(
            (Permute(_outermost_first(dense)), Reshape((math.prod(shape),))), shape, dense
        )

    def after(self, step: Step) -> _Window | None:
        """Return the window that one more step makes, if strides can describe it."""
        strides, offset = step.strides(self.shape, self.strides), self.offset
        if strides is None:
            return None
        if isinstance(step, Slice):
            offset += step.start * self.strides[step.axis]
        elif isinstance(step, Linear):
            offset += sum(x.constant * y for x, y in zip(step.rows, self.strides, strict=True))
        return _Window(self.flattening, _shape_after(step, self.shape), strides, offset)

    def steps(self) -> Steps:
        """Return the steps to this window."""
        size, order = math.prod(self.shape), _outermost_first(self.strides)
        shape, strides = (tuple(x[axis] for axis in order) for x in (self.shape, self.strides))
        if is_contiguous(shape, strides):
            piece, back = (
                Slice(0, self.offset if size else 0, size),
                map(order.index, sorted(order)),
            )
            return (*self.flattening, piece, Reshape(shape), Permute(tuple(back)))
        pairs = zip(self.shape, self.strides, strict=True)
        factors = tuple(stride if length > 1 else 0 for length, stride in pairs)
        return (*self.flattening, Linear((AffineRow(factors, self.offset),), self.shape))


def _by_strides(window: _Window, steps: Steps) -> Steps:
    """Return the few steps of one window, or of another wherever a reshape does not fit it."""
    done: Steps = ()
    for step in steps:
        following = window.after(step)
        if following is None:
            done += window.steps()
            following = _Window.whole(_shape_after(step, window.shape), None)
        window = following
    return done + window.steps()


def _outermost_first(strides: Strides) -> tuple[int, ...]:
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def _shape_after(step: Step, shape: Shape) -> Shape:
    if isinstance(step, Permute):
        return tuple(shape[axis] for axis in step.order)
    return resized(shape, step.axis, step.length) if isinstance(step, Slice) else step.shape

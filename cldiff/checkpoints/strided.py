"""PyTorch's picture of a tensor, as an offset and strides into a flat storage, to and from ours."""

from __future__ import annotations

import math
from typing import NamedTuple

from cldiff.dtypes import Shape
from cldiff.graph.host import Array
from cldiff.graph.index import row_major_strides
from cldiff.graph.views import AffineRow
from cldiff.ops.options import hosted
from cldiff.ops.tensor import Tensor
from cldiff.runtime.devices import Device
from cldiff.tensors.aliasing import Linear, Permute, Slice, Strides, dense_strides
from cldiff.tensors.core import wrap
from cldiff.tensors.viewing import strides_of, view

_MOST_ELEMENTS = 1 << 62


class Layout(NamedTuple):
    """Where a tensor's elements lie in a flat storage."""

    offset: int
    shape: Shape
    strides: Strides

    def check(self, available: int) -> None:
        """Raise `ValueError` unless every element lies in a storage of that many."""
        numbers = (self.offset, *self.shape, *self.strides)
        if len(self.shape) == len(self.strides) and all(type(x) is int and x >= 0 for x in numbers):
            reach = sum((size - 1) * x for size, x in zip(self.shape, self.strides, strict=True))
            is_inside = 0 in self.shape or self.offset + reach < available
            if is_inside and math.prod(filter(None, self.shape)) < _MOST_ELEMENTS:
                return
        raise ValueError(
            f"a tensor of size {self.shape}, strides {self.strides} and offset {self.offset} "
            f"cannot lie in a storage of {available:,} elements"
        )

    def order(self) -> list[int]:
        """Return the axes, from the widest stride to the narrowest."""
        moving = [axis for axis, size in enumerate(self.shape) if size != 1]
        ranked = iter(sorted(moving, key=lambda axis: -self.strides[axis]))
        return [next(ranked) if size != 1 else axis for axis, size in enumerate(self.shape)]

    def steps_alike(self, strides: Strides) -> bool:
        """Whether other strides are these, on every axis where it matters."""
        axes = zip(self.shape, self.strides, strides, strict=True)
        return all(size == 1 or ours == theirs for size, ours, theirs in axes)


def layout_in_storage(tensor: Tensor, storage_strides: Strides | None = None) -> Layout | None:
    """Return a tensor's place in its storage, by default row-major, if that gives its strides."""
    shape = tensor._storage.value.shape
    offset, strides = 0, storage_strides or row_major_strides(shape)
    for step in tensor._steps:
        if isinstance(step, Slice):
            offset += step.start * strides[step.axis]
        elif isinstance(step, Linear):
            offset += sum(row.constant * x for row, x in zip(step.rows, strides, strict=True))
        if (stepped := step.strides(shape, strides)) is None:
            return None
        if isinstance(step, Slice):
            shape = (*shape[: step.axis], step.length, *shape[step.axis + 1 :])
        else:
            shape = tuple(shape[x] for x in step.order) if isinstance(step, Permute) else step.shape
        strides = stepped
    layout = Layout(offset, shape, strides)
    return layout if layout.steps_alike(strides_of(tensor)) else None


def gapless_layout(tensor: Tensor) -> Layout:
    """Return the layout of a copy of a tensor that has a storage to itself."""
    shape = tensor._shape
    return Layout(0, shape, dense_strides(shape, strides_of(tensor)) or row_major_strides(shape))


class FlatStorage:
    """A storage from a file. The tensors that are made from it alias each other."""

    def __init__(self, elements: Array, device: Device | None) -> None:
        self.elements, self.device = elements, device
        self.base: Tensor | None = None

    def tensor(self, layout: Layout) -> Tensor:
        """Return the tensor at a place in the storage."""
        layout.check(self.elements.size)
        if not (count := math.prod(layout.shape)):
            return wrap(hosted(self.elements[:0].reshape(layout.shape), self.device))
        order = layout.order()
        shape = tuple(layout.shape[axis] for axis in order)
        back = [order.index(axis) for axis in range(len(order))]
        is_gapless = layout.steps_alike(tuple(row_major_strides(shape)[axis] for axis in back))
        is_whole = is_gapless and count == self.elements.size
        if self.base is None:
            # Most storages serve one tensor, which then is no view.
            self.base = wrap(hosted(self.elements.reshape(shape if is_whole else -1), self.device))
        found = self.base
        if not is_gapless:
            row = AffineRow(layout.strides, layout.offset)
            return view(found.view(-1), Linear((row,), layout.shape)).detach()
        if not is_whole:
            found = found.view(-1).narrow(0, layout.offset, count)
        if found._shape != shape:
            found = found.view(shape)
        return (found if order == sorted(order) else found.permute(back)).detach()

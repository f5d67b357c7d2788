"""Reading what stands between square brackets: a view, and what to pick from that view."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cldiff import dtypes
from cldiff.dtypes import Shape
from cldiff.ops.making.construction import value_of
from cldiff.ops.making.conversion import beside
from cldiff.ops.options import hosted
from cldiff.tape import primitives
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, constant
from cldiff.tensors.aliasing import Reshape, Slice, Step
from cldiff.tensors.core import TensorCore, unwrap
from cldiff.transforms.mapping import is_mapped

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

_NOT_NUMBERS = (list, tuple, np.ndarray, TensorCore, slice, type(None), type(...))
# PyTorch reads a shorter list that holds anything but numbers as a tuple.
_LONGEST_TUPLE_LIST = 31


class Pick(NamedTuple):
    """An index tensor for one axis of a view, or a mask for as many as it has."""

    axes: range
    chooser: Value


def parse(input: Tensor, key: Any) -> tuple[list[Step], list[Pick]]:
    """Return the steps to the view that a subscript names, and its index tensors and masks."""
    items, shape = _items(input, key), input._shape
    spare = len(shape) - sum(map(_axes_used, items))
    if spare < 0:
        raise IndexError(f"index: too many indices for a tensor of shape {shape}")
    steps: list[Step] = []
    picks: list[Pick] = []
    sizes: list[int] = []
    axis, reshapes = 0, False
    for item in items:
        if type(item) is slice:
            start, length, step = _span(item, shape[axis])
            if length != shape[axis] or step != 1:
                steps.append(Slice(axis, start, length, step))
            sizes.append(length)
            axis += 1
        elif type(item) is int:
            if not -shape[axis] <= item < shape[axis]:
                raise IndexError(
                    f"index {item} is out of bounds for dimension {axis} with size {shape[axis]}"
                )
            steps.append(Slice(axis, item % shape[axis], 1))
            axis, reshapes = axis + 1, True
        elif item is ...:
            sizes += shape[axis : axis + spare]
            axis, spare = axis + spare, 0
        elif used := _axes_used(item):
            _check_mask(item, shape, axis)
            picks.append(Pick(range(len(sizes), len(sizes) + used), item))
            sizes += shape[axis : axis + used]
            axis += used
        else:
            if item is not None:
                picks.append(
                    Pick(range(len(sizes), len(sizes) + 1), primitives.reshape(item, (1,)))
                )
            sizes.append(1)
            reshapes = True
    if reshapes:
        steps.append(Reshape((*sizes, *shape[axis:])))
    return steps, picks


def _items(input: Tensor, key: Any) -> list[Any]:
    if type(key) is list and len(key) <= _LONGEST_TUPLE_LIST:
        key = tuple(key) if any(isinstance(item, _NOT_NUMBERS) for item in key) else key
    return [
        item if item is None or item is ... or type(item) in (int, slice) else _item(input, item)
        for item in (key if isinstance(key, tuple) else (key,))
    ]


def _item(input: Tensor, item: Any) -> int | Value:
    """Return an integer, an index or a mask."""
    if isinstance(item, (bool, np.bool_)):
        return constant(bool(item), dtypes.bool_)
    if isinstance(item, TensorCore):
        index = unwrap(item)
    elif isinstance(item, np.ndarray) and item.dtype.kind in "iu" and item.dtype != np.uint8:
        index = hosted(np.array(item, np.int64, order="C"))
    elif isinstance(item, (list, tuple, range, np.ndarray)):
        index = value_of(item)
        index = (
            index if index.size or isinstance(item, np.ndarray) else value_of(item, dtypes.int64)
        )
    elif hasattr(item, "__index__"):
        return operator.index(item)
    else:
        raise IndexError(
            "index: only integers, slices, ..., None, and integer or boolean tensors, arrays and "
            f"lists are valid indices, not {type(item).__name__}"
        )
    if index.dtype.is_floating_point:
        raise IndexError(
            f"index: tensors used as indices must be integer or bool, not {index.dtype}"
        )
    index = index.cast(index.dtype.wide)
    if index.dtype.itemsize == 1:
        return beside(index.cast(dtypes.bool_), input)
    if not index.shape and not regime.tracing and not is_mapped(index):
        return int(item)  # For an element of a tensor, this reads with no launch.
    return beside(index, input)


def _axes_used(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return len(item.shape) if isinstance(item, Value) and item.dtype is dtypes.bool_ else 1


def _span(item: slice, size: int) -> tuple[int, int, int]:
    start, stop, step = item.indices(size)
    if step < 0:
        raise ValueError("index: a slice's step must be greater than zero; use flip()")
    length = len(range(start, stop, step))
    return start if length else 0, length, step


def _check_mask(index: Value, shape: Shape, axis: int) -> None:
    if index.dtype is dtypes.bool_ and index.shape != shape[axis : axis + len(index.shape)]:
        raise IndexError(
            f"index: the shape of the mask {index.shape} does not match the shape of the indexed "
            f"tensor {shape} from dimension {axis}"
        )

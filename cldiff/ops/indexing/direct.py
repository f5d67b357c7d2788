"""Short ways through square brackets, for plain tensors. Each leaves errors to the general way."""

from __future__ import annotations

import math
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import Shape
from cldiff.graph.host import Array, evaluate, limits
from cldiff.graph.index import row_major_strides
from cldiff.ops.indexing.subscripts import Pick
from cldiff.ops.inspection import item
from cldiff.ops.options import filled
from cldiff.tape.regime import regime
from cldiff.tape.value import Value
from cldiff.tensors import hosting
from cldiff.tensors.aliasing import Reshape, Slice, Step, is_contiguous
from cldiff.tensors.core import TensorCore, wrap
from cldiff.tensors.viewing import needs_no_node, unread_alias

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

# This spares the Python frame of a named tuple's constructor.
_make = tuple.__new__
_HOST = Op.HOST


def unread_view(input: Tensor, key: Any) -> Tensor | None:
    """Return the view that integers and slices name of a plain tensor, with no node yet."""
    shape, steps, parts = input._shape, input._steps, key if type(key) is tuple else (key,)
    if not 0 < len(parts) <= len(shape) or not needs_no_node(input):
        return None
    kept: list[tuple[int, int, int]] = []  # The axis, length and step of each slice.
    for axis, part in enumerate(parts):
        size = shape[axis]
        if type(part) is slice:
            start, stop, step = part.indices(size)
            if step < 0 or stop <= start:
                return None
            length = (stop - start - 1) // step + 1
            kept.append((axis, length, step))
            if length != size or step != 1:
                steps += (_make(Slice, (axis, start, length, step)),)
        elif (type(part) is int or (part := _integer(part)) is not None) and -size <= part < size:
            steps += (_make(Slice, (axis, part % size, 1, 1)),)
        else:
            return None
    new_shape, strides = shape[len(parts) :], input._strides
    if not strides and len(kept) == 1 and kept[0][::2] == (len(parts) - 1, 1):
        new_shape = (kept[0][1], *new_shape)  # A run of whole rows is contiguous.
    elif kept or strides:
        strides = strides or row_major_strides(shape)
        new_shape = (*[length for _, length, _ in kept], *new_shape)
        strides = (*[strides[axis] * step for axis, _, step in kept], *strides[len(parts) :])
        strides = None if is_contiguous(new_shape, strides) else strides
    if len(kept) < len(parts) or steps is input._steps:
        steps += (_make(Reshape, (new_shape,)),)
    return unread_alias(input, steps, new_shape, strides)


def _integer(part: Any) -> int | None:
    if isinstance(part, TensorCore):
        is_integer = not part._shape and part.dtype in (dtypes.int64, dtypes.int32)
        is_integer &= regime.batch is None
        return item(part) if is_integer else None  # type: ignore[arg-type]
    return int(part) if isinstance(part, np.integer) else None


def put(input: Tensor, key: Any, value: Any) -> bool:
    """Write at integers and slices if all is the host's, and return whether it was."""
    # `z[i, j] += 1` ends by assigning the view that it has just changed.
    is_alias = isinstance(value, TensorCore) and value._storage is input._storage
    if is_alias and _is_view_at(value, input, key):
        return hosting.is_plain(value) and hosting.is_plain(input)
    held = input._storage.value
    if held.op is not _HOST and math.prod(held.shape) > limits.small:
        return False
    dtype = held.dtype
    del held  # Or it would seem shared.
    if not limits.small or not hosting.is_plain(input):
        return False
    is_simple = type(key) is int or (type(key) is slice and key.step is None)
    if (key := [key] if is_simple else _basic(key)) is None:
        return False
    source: Any
    if type(value) is int or type(value) is float:
        number = filled("index", value, dtype)
        source = dtype.rounded(value) if dtype.is_half else number.data
    else:
        matches = isinstance(value, TensorCore) and value._storage.value.dtype is dtype
        if not matches or (source := hosting.elements(value)) is None:
            return False
        if is_alias:
            source = source.copy()
    return _assign(input, key, source)


def _is_view_at(alias: Tensor, input: Tensor, key: Any) -> bool:
    """Whether an alias is the view that some integers name, of a tensor that is itself no view."""
    parts, steps = key if type(key) is tuple else (key,), alias._steps
    if input._steps or len(steps) != len(parts) + 1 or type(steps[-1]) is not Reshape:
        return False
    for axis, part in enumerate(parts):
        step = steps[axis]
        if type(part) is not int or type(step) is not Slice or step != (axis, part, 1, 1):
            return False
    return alias._shape == input._shape[len(parts) :] and not alias._strides


def _basic(key: Any) -> list[Any] | None:
    parts = []
    for part in key if type(key) is tuple else (key,):
        if type(part) is slice:
            if part.step is not None:
                return None
        elif type(part) is not int and (part := _integer(part)) is None:
            return None
        parts.append(part)
    return parts


def _assign(target: Tensor, key: list[Any], source: Any) -> bool:
    if (array := hosting.writable(target)) is None:
        return False
    try:
        array[(*key, ...)] = source
    except (IndexError, TypeError, ValueError):
        return False  # NumPy checks everything before it writes.
    return True


def picked(input: Tensor, steps: list[Step], picks: list[Pick]) -> Tensor | None:
    """Return what index tensors and masks pick, if they and the tensor are the host's."""
    storage = input._storage
    if storage.value.op is not _HOST or not hosting.is_plain(input):
        return None
    if storage.value.size > limits.small and not hosting.reads_eagerly(storage):
        return None
    source = hosting.through(storage.value.data, (*input._steps, *steps))
    if (key := _numpy_key(source.shape, picks)) is None:
        return None
    try:
        return wrap(hosting.host_value(np.asarray(source[tuple(key)], order="C"), storage.value))
    except IndexError:
        return None


def put_picked(target: Tensor, picks: list[Pick], source: Value) -> bool:
    """Write at index tensors and masks if all is the host's, and return whether it was."""
    if source.record or source.size > limits.sample or not hosting.is_plain(target):
        return False
    if (key := _numpy_key(target._shape, picks)) is None or not (arrays := evaluate([source])):
        return False
    return _assign(target, key, arrays.pop().copy())


def _numpy_key(shape: Shape, picks: list[Pick]) -> list[Array | slice] | None:
    choosers = evaluate([pick.chooser for pick in picks])
    if choosers is None or not all(0 < x.size <= limits.small and x.ndim for x in choosers):
        return None
    # An index picks all that lies along the other axes, which may be far too much.
    chosen = {axis for pick in picks for axis in pick.axes}
    rest = math.prod([size for axis, size in enumerate(shape) if axis not in chosen])
    shapes = [(int(np.count_nonzero(x)),) if x.dtype == np.bool_ else x.shape for x in choosers]
    common = zip_longest(*[sizes[::-1] for sizes in shapes], fillvalue=1)
    if rest * math.prod([max(sizes) for sizes in common]) > limits.sample:
        return None
    key: list[Array | slice] = []
    axis = 0
    for pick, chooser in zip(picks, choosers, strict=True):
        key += [slice(None)] * (pick.axes.start - axis) + [chooser]
        axis = pick.axes.stop
    return key

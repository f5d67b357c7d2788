"""Turning index tensors and masks into positions that kernels can follow safely."""

from __future__ import annotations

import numpy as np

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import Shape
from cldiff.execution.pending import known, read
from cldiff.graph.host import host_array, limits
from cldiff.ops.options import hosted
from cldiff.runtime.faults import Fault, IndexRangeError
from cldiff.tape import primitives
from cldiff.tape.primitives import index_dtype
from cldiff.tape.value import Value, constant, scalar, select
from cldiff.tensors.fusing import one_node_on_device

_FEWEST_CHANNELS_MOVED = 8
_FEW = 32


def checked(operation: str, index: Value, size: int, *, from_end: bool = False) -> Value:
    """Return an index as positions in `range(size)`; `from_end` allows negative ones.

    A bad index raises now if it is on the host. Else it becomes -1, and the next read raises.
    """
    if index.dtype not in (dtypes.int64, dtypes.int32):
        raise IndexRangeError(f"{operation}: indices must be int64 or int32, not {index.dtype}")
    is_checked = check_on_host(operation, index, size, -size if from_end else 0)
    # Checking before a broadcast lets whole rows share one position, and load as vectors.
    shape = index.shape
    while index.op is Op.EXPAND:
        index = index.inputs[0]
    # A long index is worth the guard's narrower copy, since a scatter reads it many times.
    if is_checked and not from_end and index.size <= limits.tiny:
        return primitives.expand(index.cast(index_dtype(size)), shape)
    return primitives.expand(_guarded(index, size=size, from_end=from_end), shape)


@one_node_on_device
def _guarded(index: Value, *, size: int, from_end: bool) -> Value:
    wide = index.cast(dtypes.promote_types(index.dtype, index_dtype(size)))
    limit = scalar(size, wide.dtype)
    place = select(wide < 0, wide + limit, wide) if from_end else wide
    inside = primitives.require((place >= 0) & (place < limit), Fault.INDEX, index, size)
    return select(inside, place.cast(index_dtype(size)), -1)


def check_on_host(operation: str, index: Value, size: int, lowest: int = 0) -> bool:
    """Raise for an index out of range. Return whether that could be seen without the device."""
    if index.size and not size:
        raise IndexRangeError(f"{operation}: any index is out of bounds for a dimension of size 0")
    if not index.size or (array := host_array(index)) is None:
        return False
    # NumPy takes as long to get going as Python does for this many.
    few = array.ravel().tolist() if array.size <= _FEW else None
    for extreme in (max(few), min(few)) if few else (array.max(), array.min()):
        if not lowest <= extreme < size:
            raise IndexRangeError(f"{operation}: {Fault.INDEX.error(extreme, size)}")
    return True


def along(index: Value, axis: int, shape: Shape) -> Value:
    """Lay an index along one axis of a shape, and repeat it along the others."""
    aligned = primitives.resized((1,) * len(shape), axis, index.size)
    full = primitives.resized(shape, axis, index.size)
    return primitives.expand(primitives.reshape(index, aligned), full)


def take_along_axis(x: Value, axis: int, index: Value) -> Value:
    """Return the slices of `x` at checked positions, in one axis."""
    return primitives.gather(x, axis, along(index, axis, x.shape))


def take_pixels(images: Value, axis: int, index: Value) -> Value:
    """Like `take_along_axis`. The gradient has its channels last, and so adds whole vectors."""
    last = len(images.shape) - 1
    if axis < 2 or images.shape[1] < _FEWEST_CHANNELS_MOVED:
        return take_along_axis(images, axis, index)
    taken = take_along_axis(primitives.move_axis(images, 1, last), axis - 1, index)
    return primitives.move_axis(taken, last, 1)


def flat(x: Value) -> Value:
    """Return the elements in one axis."""
    return primitives.reshape(x, (x.size,))


def true_before(mask: Value) -> Value:
    """Return, for a flat mask, how many elements are true up to and including each."""
    return primitives.scan(Op.ADD, mask.cast(index_dtype(mask.size)), 0)


def true_positions(mask: Value) -> Value:
    """Return the row-major positions at which a mask is true. Their number has to be read."""
    mask, dtype = flat(mask), index_dtype(mask.size)
    if (array := known(mask)) is not None:
        return hosted(np.flatnonzero(array).astype(dtype.numpy))
    counts = true_before(mask)
    total = read(primitives.take_slice(counts, 0, mask.size - 1, 1)).item() if mask.size else 0
    if not total:
        return constant(0, dtype, (0,))
    # The false ones go to the end: skipping them would be a branch that no processor can predict.
    own = primitives.iota(mask.shape, 0)
    places = select(mask, counts - 1, own - counts + scalar(total, dtype))
    ordered = primitives.scatter(
        constant(0, dtype, mask.shape), 0, places, own, add=False, unique=True
    )
    return primitives.take_slice(ordered, 0, 0, total)


def count_not_above(ascending: Value, targets: Value) -> Value:
    """Return how many of a row's ascending values are at most each target, by bisection."""
    axis = len(ascending.shape) - 1
    length = ascending.shape[axis]
    count = constant(0, index_dtype(2 * length), targets.shape)
    limit = scalar(length, count.dtype)
    for level in reversed(range(length.bit_length())):
        tried = count + (1 << level)
        last = primitives.gather(ascending, axis, tried.minimum(limit) - 1)
        count = select((tried <= limit) & (last <= targets), tried, count)
    return count

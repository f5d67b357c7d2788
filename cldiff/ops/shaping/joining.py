"""Joining tensors. Data that is still on the host is joined there, and uploaded once."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.graph.host import Array, host_array
from cldiff.ops.arguments import normalize_dim, require_tensor
from cldiff.ops.indexing.positions import take_along_axis
from cldiff.ops.options import hosted, wrap_copy
from cldiff.ops.ordering import is_channels_last, like_images
from cldiff.ops.shaping import views
from cldiff.tape import primitives
from cldiff.tape.primitives import resized
from cldiff.tape.primitives.joining import MOST_FUSED_PIECES
from cldiff.tape.value import Value, mode
from cldiff.tensors import hosting
from cldiff.tensors.aliasing import Reshape, Slice, read_through
from cldiff.tensors.core import TensorCore, unwrap, wrap
from cldiff.tensors.fusing import one_node

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

_FEWEST_GATHERED = 4
_FILLS = (Op.CONSTANT, Op.SCALAR)


def _promoted(operation: str, tensors: Sequence[Tensor]) -> list[Value]:
    if isinstance(tensors, TensorCore) or not isinstance(tensors, Sequence):
        raise TypeError(f"{operation}: expected a list of tensors, not {type(tensors).__name__}")
    if not tensors:
        raise ValueError(f"{operation}: expected a non-empty list of tensors")
    require_tensor(operation, *tensors)
    values = [unwrap(tensor) for tensor in tensors]
    dtype = functools.reduce(dtypes.promote_types, {value.dtype for value in values})
    return [value.cast(dtype) for value in values]


def _joined(pieces: Sequence[Value], axis: int) -> Tensor:
    pieces = [x for x in pieces if x.shape[axis] or x.record] or pieces[:1]
    if len(pieces) == 1:
        return wrap_copy(pieces[0])
    is_tracked = mode.recording and any(x.record for x in pieces) and not pieces[0].dtype.is_half
    if is_tracked and len(pieces) <= MOST_FUSED_PIECES:
        return wrap(_joined_at_once(*pieces, axis=axis))
    return wrap_copy(_joined_on_host(pieces, axis) or primitives.concatenate(pieces, axis))


@one_node
def _joined_at_once(*pieces: Value, axis: int) -> Value:
    return primitives.concatenate(pieces, axis)


def _joined_on_host(pieces: Sequence[Value], axis: int) -> Value | None:
    arrays = []
    for piece in pieces:
        if (mode.recording and piece.record) or (array := host_array(piece)) is None:
            return None
        arrays.append(array)
    devices = {piece.device for piece in pieces} - {None}
    # A broadcast number takes no memory until a kernel writes it.
    only_numbers = all(array.size > 1 and not any(array.strides) for array in arrays)
    if len(devices) > 1 or only_numbers:
        return None
    return hosted(np.ascontiguousarray(np.concatenate(arrays, axis)), next(iter(devices), None))


def _directly(join: Callable[..., Array], tensors: Any, dim: Any) -> Tensor | None:
    """Join plain tensors of one dtype with NumPy. Errors are left to the general way."""
    if type(tensors) not in (list, tuple) or len(tensors) < 2 or type(dim) is not int:
        return None
    if not isinstance(first := tensors[0], TensorCore) or not hosting.is_plain(first):
        return None
    dtype, device, only_fills = first._storage.value.dtype, None, True
    for tensor in tensors:
        if (
            not isinstance(tensor, TensorCore)
            or (value := tensor._storage.value).dtype is not dtype
        ):
            return None
        if value.device is not None:
            if device not in (None, value.device):
                return None
            device = value.device
        only_fills = only_fills and value.op in _FILLS and value.shape != ()
    # A number takes no memory until a kernel writes it.
    if only_fills:
        return None
    if (arrays := hosting.gathered(tensors)) is None:
        return None
    try:
        return wrap(hosted(np.asarray(join(arrays, dim), order="C"), device))
    except (ValueError, IndexError):
        return None


def _stacked(arrays: list[Array], axis: int) -> Array:
    return np.stack(arrays, axis) if axis else np.array(arrays)


def cat(tensors: Sequence[Tensor], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Join tensors along a dimension that they have. Tensors of shape (0,) are skipped."""
    if (result := _directly(np.concatenate, tensors, dim if axis is None else axis)) is not None:
        return result
    values = _promoted("cat", tensors)
    if not all(value.shape for value in values):
        raise RuntimeError("cat: a zero-dimensional tensor cannot be concatenated; use stack()")
    pieces = [value for value in values if value.shape != (0,)]
    if not pieces:
        return wrap_copy(values[0])
    first = pieces[0].shape
    axis = normalize_dim("cat", dim if axis is None else axis, len(first))
    for piece in pieces:
        if len(piece.shape) != len(first) or resized(piece.shape, axis) != resized(first, axis):
            raise RuntimeError(
                f"cat: sizes of tensors must match except in dimension {axis}, "
                f"but got {first} and {piece.shape}"
            )
    result = _joined(pieces, axis)
    return like_images(result, *tensors) if all(map(is_channels_last, tensors)) else result


def stack(tensors: Sequence[Tensor], dim: int = 0, *, axis: int | None = None) -> Tensor:
    """Join tensors of one shape along a new dimension."""
    if (result := _directly(_stacked, tensors, dim if axis is None else axis)) is not None:
        return result
    pieces = _promoted("stack", tensors)
    shape = pieces[0].shape
    axis = normalize_dim("stack", dim if axis is None else axis, len(shape) + 1)
    for position, piece in enumerate(pieces):
        if piece.shape != shape:
            raise RuntimeError(
                f"stack: expects each tensor to be equal size, but got {shape} at entry 0 and "
                f"{piece.shape} at entry {position}"
            )
    if (rows := _gathered(tensors)) is not None:
        return wrap_copy(primitives.move_axis(rows, 0, axis))
    widened = (*shape[:axis], 1, *shape[axis:])
    return _joined([primitives.reshape(piece, widened) for piece in pieces], axis)


def _gathered(tensors: Sequence[Tensor]) -> Value | None:
    """Stack many slices of one tensor on the device, such as a batch's samples, in one gather."""
    first = tensors[0]
    storage, steps = first._storage, first._steps
    at = max((at for at, step in enumerate(steps) if isinstance(step, Slice)), default=None)
    if at is None or len(tensors) < _FEWEST_GATHERED or host_array(unwrap(first)) is not None:
        return None
    if not all(isinstance(step, Reshape) for step in steps[at + 1 :]):
        return None
    starts, (axis, _, length, step) = [], cast("Slice", steps[at])
    for tensor in tensors:
        own = tensor._steps
        if tensor._storage is not storage or tensor.requires_grad or len(own) != len(steps):
            return None
        cut = own[at]
        if not isinstance(cut, Slice) or cut != (axis, cut.start, length, step):
            return None
        if any(
            type(a) is not type(b) or (a != b and a is not cut)
            for a, b in zip(own, steps, strict=True)
        ):
            return None
        starts.append(cut.start)
    source = read_through(storage.value.detached(), steps[:at])
    dtype = primitives.index_dtype(source.shape[axis])
    index = (
        hosted(np.array(starts, dtype.numpy)[:, None]) + primitives.iota((length,), 0, dtype) * step
    )
    rows = primitives.reshape(
        take_along_axis(source, axis, index), resized(source.shape, axis, len(starts), length)
    )
    return primitives.reshape(primitives.move_axis(rows, axis, 0), (len(starts), *first._shape))


def _each(widen: Callable[[Tensor], Tensor], tensors: Sequence[Tensor]) -> list[Tensor]:
    if not tensors:
        raise RuntimeError("expected a non-empty list of tensors to stack")
    return [widen(tensor) for tensor in tensors]


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join vectors end to end, and anything else along the second dimension."""
    pieces = _each(views.atleast_1d, tensors)
    return cat(pieces, 0 if pieces[0].ndim == 1 else 1)


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the first dimension, with vectors as rows."""
    return cat(_each(views.atleast_2d, tensors), 0)


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the third dimension."""
    return cat(_each(views.atleast_3d, tensors), 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join along the second dimension, with vectors as columns."""
    return cat(_each(lambda x: x if x.ndim > 1 else views.reshape(x, x.numel(), 1), tensors), 1)


def block_diag(*tensors: Tensor) -> Tensor:
    """Return the matrix with these on its diagonal and zeros elsewhere."""
    blocks = _promoted("block_diag", _each(views.atleast_2d, tensors))
    if any(len(block.shape) > 2 for block in blocks):
        raise RuntimeError("block_diag: the tensors must have at most 2 dimensions")
    width, start, rows = sum(block.shape[1] for block in blocks), 0, []
    for block in blocks:
        rows.append(primitives.pad(block, 1, start, width))
        start += block.shape[1]
    return _joined(rows, 0)


def meshgrid(
    *tensors: Tensor | Sequence[Tensor], indexing: str | None = None
) -> tuple[Tensor, ...]:
    """Broadcast vectors to a grid, each along its own dimension; "xy" swaps the first two."""
    vectors = [x for item in tensors for x in ([item] if isinstance(item, TensorCore) else item)]
    require_tensor("meshgrid", *vectors)
    if not vectors or any(x.ndim > 1 or x.dtype is not vectors[0].dtype for x in vectors):
        raise RuntimeError("meshgrid: expected one or more scalars or vectors of one dtype")
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', not {indexing!r}")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shape = tuple(vectors[axis].numel() for axis in axes)
    return tuple(
        views.reshape(vector, resized((1,) * len(shape), axis, shape[axis])).expand(shape)
        for vector, axis in zip(vectors, axes, strict=True)
    )


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """Return a row for each way to take one element from each vector."""
    if any(tensor.ndim != 1 for tensor in tensors):
        raise RuntimeError("cartesian_prod: expected vectors")
    columns = [views.flatten(grid) for grid in meshgrid(*tensors)]
    return columns[0] if len(columns) == 1 else stack(columns, 1)


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Return a row for each way to choose `r` of a vector's elements."""
    require_tensor("combinations", input)
    if input.ndim != 1 or (count := operator.index(r)) < 0:
        raise RuntimeError(
            f"combinations: expected a vector and r >= 0, not {input._shape} and {r}"
        )
    if not count:
        return input.new_empty(0)
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return input[np.array(list(choose(range(len(input)), count)), np.int64).reshape(-1, count)]

"""Pooling to a given size."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import Shape
from cldiff.nn.functional.formulas import formula, require_floating, spread
from cldiff.ops.indexing.positions import take_pixels
from cldiff.ops.ordering import like_images
from cldiff.ops.tensor import Tensor
from cldiff.tape import primitives
from cldiff.tape.value import Value, scalar, select
from cldiff.tensors.core import unwrap, wrap

Sizes = int | Sequence[int | None] | None


def adaptive_avg_pool1d(input: Tensor, output_size: Sizes) -> Tensor:
    """Average windows of the last dimension, so that it gets the size asked for."""
    return averaged(input, sizes=_output_sizes("adaptive_avg_pool1d", input, output_size, 1))


def adaptive_avg_pool2d(input: Tensor, output_size: Sizes) -> Tensor:
    """Average windows of the last two dimensions, so that they get the sizes asked for."""
    sizes = _output_sizes("adaptive_avg_pool2d", input, output_size, 2)
    return like_images(averaged(input, sizes=sizes), input)


def adaptive_max_pool1d(input: Tensor, output_size: Sizes, return_indices: bool = False) -> Any:
    """Keep the largest of each window, so that the last dimension gets the size asked for."""
    sizes = _output_sizes("adaptive_max_pool1d", input, output_size, 1)
    return _largest(input, sizes, return_indices)


def adaptive_max_pool2d(input: Tensor, output_size: Sizes, return_indices: bool = False) -> Any:
    """Keep the largest of each window, so that the last two dimensions get the sizes asked for."""
    sizes = _output_sizes("adaptive_max_pool2d", input, output_size, 2)
    return _largest(input, sizes, return_indices)


def _output_sizes(operation: str, input: Tensor, wanted: Sizes, rank: int) -> Shape:
    require_floating(operation, input)
    if input.ndim - rank not in (1, 2) or 0 in input._shape[-rank:]:
        raise RuntimeError(
            f"{operation}: expected {rank + 1} or {rank + 2} dimensions, the last {rank} of them "
            f"not empty, but got shape {input._shape}"
        )
    pairs = zip(spread(operation, "output_size", wanted, rank), input._shape[-rank:], strict=True)
    sizes = tuple(old if new is None else operator.index(new) for new, old in pairs)
    if min(sizes) < 0:
        raise RuntimeError(f"{operation}: output_size must not be negative, but is {wanted}")
    return sizes


def _windows(x: Value, axis: int, count: int) -> tuple[Value, Value | None]:
    """Split an axis into `count` windows and the places in each.

    Short windows repeat their last element. The mask of real places, if there are others, comes
    second, shaped to broadcast.
    """
    length = x.shape[axis]
    if count and length % count == 0:
        return primitives.reshape(
            x, primitives.resized(x.shape, axis, count, length // count)
        ), None
    widest = max(
        (-(-(at + 1) * length // count) - at * length // count for at in range(count)), default=1
    )
    grid = (count, widest) + (1,) * (len(x.shape) - axis - 1)
    window, place = (primitives.iota(grid, at, dtypes.int64) for at in (0, 1))
    size, parts = scalar(length, dtypes.int64), scalar(max(count, 1), dtypes.int64)
    position, last = window * size / parts + place, ((window + 1) * size - 1) / parts
    # Kept as tables, or each element would repeat the divisions.
    index = primitives.barrier(position.minimum(last).cast(primitives.index_dtype(length)))
    picked, shape = take_pixels(x, axis, index), primitives.resized(x.shape, axis, count, widest)
    return primitives.reshape(picked, shape), primitives.barrier(position <= last)


@formula
def averaged(x: Value, *, sizes: Shape) -> Value:
    """Average windows of the last dimensions down, or up, to `sizes`."""
    first = len(x.shape) - len(sizes)
    kept, counts = x.shape[:first], scalar(1, x.dtype)
    # Splitting the last axis first keeps each mask lined up with the result.
    for axis in reversed(range(first, len(x.shape))):
        x, real = _windows(x, axis, sizes[axis - first])
        if real is None:
            counts = counts * scalar(x.shape[axis + 1], x.dtype)
        else:
            x, counts = (
                select(real, x, 0),
                counts * primitives.reduce(Op.ADD, real.cast(x.dtype), [1]),
            )
    sums = primitives.reduce(Op.ADD, x, range(first + 1, len(x.shape), 2))
    return primitives.reshape(sums / counts, (*kept, *sizes))


def _flat_windows(x: Value, sizes: Shape) -> Tensor:
    """Return the windows of the last dimensions, each along one last dimension."""
    first = len(x.shape) - len(sizes)
    for axis in reversed(range(first, len(x.shape))):
        x = _windows(x, axis, sizes[axis - first])[0]
    rank = len(x.shape)
    x = primitives.permute(x, (*range(first), *range(first, rank, 2), *range(first + 1, rank, 2)))
    outer = x.shape[: -len(sizes)]
    return wrap(primitives.reshape(x, (*outer, math.prod(x.shape[len(outer) :]))))


def _largest(input: Tensor, sizes: Shape, return_indices: bool) -> Any:
    values, places = _flat_windows(unwrap(input), sizes).max(-1)
    if not return_indices:
        return like_images(values, input)
    positions = primitives.positions(input._shape[-len(sizes) :], dtypes.int64)
    windows = _flat_windows(primitives.expand(positions, input._shape), sizes)
    indices = windows.gather(-1, places.unsqueeze(-1)).squeeze(-1)
    return like_images(values, input), like_images(wrap(unwrap(indices)), input)

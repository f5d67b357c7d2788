"""Copies that reverse, rotate or repeat elements."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.execution.pending import read
from cldiff.ops.arguments import integers, normalize_dim, normalize_dims, require_tensor
from cldiff.ops.indexing import positions
from cldiff.ops.making import creation
from cldiff.ops.options import Sizes, checked_shape, strides_in, wrap_copy
from cldiff.ops.shaping import views
from cldiff.tape import primitives
from cldiff.tape.primitives import resized
from cldiff.tape.value import Value
from cldiff.tensors.core import TensorCore, unwrap

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def flip(input: Tensor, *axes: Sizes, dims: Sizes = ()) -> Tensor:
    """Return a copy with the elements in reverse order along some dimensions."""
    require_tensor("flip", input)
    x = unwrap(input)
    for axis in normalize_dims("flip", integers(axes or (dims,)), len(x.shape)):
        if x.size > 1:
            x = primitives.take_slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return wrap_copy(x, strides_in(None, input))


def _flip_axis(operation: str, input: Tensor, axis: int) -> Tensor:
    if input.ndim <= axis:
        raise RuntimeError(f"{operation}: needs {axis + 1} dimensions, not shape {input._shape}")
    return flip(input, axis)


def flipud(input: Tensor) -> Tensor:
    """Reverse the first dimension."""
    return _flip_axis("flipud", input, 0)


def fliplr(input: Tensor) -> Tensor:
    """Reverse the second dimension."""
    return _flip_axis("fliplr", input, 1)


def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Turn by `k` right angles, from the first of two dimensions toward the second."""
    if len(dims) != 2 or input.ndim < 2:
        raise RuntimeError(f"rot90: expected two dimensions of shape {input._shape}, not {dims}")
    first, second = normalize_dims("rot90", dims, input.ndim)
    if not (k := operator.index(k) % 4):
        return wrap_copy(unwrap(input))
    flipped = flip(input, [(second,), (first, second), (first,)][k - 1])
    return views.transpose(flipped, first, second) if k % 2 else flipped


def _repeated(x: Value, axis: int, times: int, *, each: bool) -> Value:
    """Repeat an axis as a whole, or each of its elements."""
    size = x.shape[axis]
    narrow, wide = ((size, n) if each else (n, size) for n in (1, times))
    spread = primitives.reshape(x, resized(x.shape, axis, *narrow))
    spread = primitives.expand(spread, resized(x.shape, axis, *wide))
    return primitives.reshape(spread, resized(x.shape, axis, size * times))


def wrapped_around(x: Value, axis: int, start: int, length: int) -> Value:
    """Return `length` elements from `start`, as if the axis repeated for ever."""
    size = x.shape[axis]
    if not size or (start % size, length) == (0, size):
        return x
    repeated = _repeated(x, axis, 1 + -(-length // size), each=False)
    return primitives.take_slice(repeated, axis, start % size, length)


def roll(input: Tensor, shifts: Sizes, dims: Sizes | None = None) -> Tensor:
    """Shift along dimensions, wrapping around. With none, the flattened elements shift."""
    require_tensor("roll", input)
    amounts, axes = integers([shifts]), integers([() if dims is None else dims])
    if len(amounts) != max(len(axes), 1):
        raise RuntimeError(f"roll: shifts {amounts} and dimensions {axes} must align")
    x = unwrap(input) if axes and input._shape else positions.flat(unwrap(input))
    for amount, dim in zip(amounts, axes or (0,), strict=True):
        axis = normalize_dim("roll", dim, len(x.shape))
        x = wrapped_around(x, axis, -amount, x.shape[axis])
    return wrap_copy(primitives.reshape(x, input._shape))


def repeat(input: Tensor, *sizes: Sizes, repeats: Sequence[int] = ()) -> Tensor:
    """Return copies of the whole tensor side by side, so many along each dimension."""
    counts = checked_shape("repeat", sizes or (repeats,))
    if len(counts) < input.ndim:
        raise RuntimeError(f"repeat: {counts} has fewer dimensions than the shape {input._shape}")
    x = primitives.reshape(unwrap(input), (1,) * (len(counts) - input.ndim) + input._shape)
    for axis, times in enumerate(counts):
        if times != 1:
            x = _repeated(x, axis, times, each=False)
    return wrap_copy(x)


def tile(input: Tensor, *sizes: Sizes, dims: Sequence[int] = ()) -> Tensor:
    """Like `repeat`, but leading counts of 1 may be left out."""
    counts = integers(sizes or (dims,))
    return repeat(input, (1,) * (input.ndim - len(counts)) + counts)


def repeat_interleave(
    input: Tensor,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each element along `dim`, or of the flattened tensor. A tensor of counts is read."""
    require_tensor("repeat_interleave", input)
    if repeats is None:
        input, repeats = creation.arange(input.numel(), dtype=input.dtype), input
    x = positions.flat(unwrap(input)) if dim is None or not input._shape else unwrap(input)
    axis = normalize_dim("repeat_interleave", dim or 0, len(x.shape))
    if isinstance(repeats, TensorCore) and repeats.numel() != 1:
        x = positions.take_along_axis(x, axis, _owners(unwrap(repeats), x.shape[axis]))
    else:
        (times,) = checked_shape("repeat_interleave", [operator.index(repeats)])
        x = _repeated(x, axis, times, each=True)
    if output_size not in (None, x.shape[axis]):
        raise RuntimeError(f"repeat_interleave: the size is {x.shape[axis]}, not {output_size}")
    return wrap_copy(x)


def _owners(counts: Value, size: int) -> Value:
    """Return each position as many times as its count says."""
    if counts.shape != (size,) or counts.dtype not in (dtypes.int64, dtypes.int32):
        raise RuntimeError(
            f"repeat_interleave: expected {size} integer counts, not {counts.dtype} {counts.shape}"
        )
    if not size:
        return counts
    counts = counts.cast(dtypes.int64)
    summary = [primitives.reduce(op, counts, [0]) for op in (Op.MIN, Op.ADD)]
    least, total = read(primitives.concatenate(summary, 0)).tolist()
    if least < 0:
        raise RuntimeError(f"repeat_interleave: a count cannot be negative, but one is {least}")
    ends = primitives.scan(Op.ADD, counts, 0)
    return positions.count_not_above(ends, primitives.iota((total,), 0, dtypes.int64))

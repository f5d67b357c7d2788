"""Views of parts of a tensor: ranges, pieces and sliding windows."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from cldiff.graph.views import AffineRow
from cldiff.ops.arguments import integers, normalize_dim, require_tensor
from cldiff.ops.options import Sizes
from cldiff.ops.shaping.views import select
from cldiff.tape.primitives import resized
from cldiff.tensors.aliasing import Linear, Reshape, Slice
from cldiff.tensors.viewing import view

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def _axis_and_size(operation: str, input: Tensor, dim: int) -> tuple[int, int]:
    require_tensor(operation, input)
    if not input._shape:
        raise RuntimeError(f"{operation}: expects at least a 1-dimensional tensor")
    axis = normalize_dim(operation, dim, len(input._shape))
    return axis, input._shape[axis]


def _part(input: Tensor, axis: int, start: int, length: int) -> Tensor:
    return view(input, Slice(axis, start if length else 0, length))


def _pieces(input: Tensor, axis: int, lengths: Sequence[int]) -> tuple[Tensor, ...]:
    spans = zip(itertools.accumulate(lengths, initial=0), lengths, strict=False)
    return tuple([_part(input, axis, start, length) for start, length in spans])


def narrow(input: Tensor, dim: int, start: int | Tensor, length: int) -> Tensor:
    """Return the view of `length` elements along a dimension."""
    axis, size = _axis_and_size("narrow", input, dim)
    first, length = operator.index(start), operator.index(length)
    if not -size <= first <= size:
        raise IndexError(f"narrow: start {first} is out of range for a dimension of size {size}")
    first += size if first < 0 else 0
    if not 0 <= length <= size - first:
        raise RuntimeError(f"narrow: {length} elements from {first} do not fit in size {size}")
    return _part(input, axis, first, length)


def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into views of these lengths along a dimension."""
    axis, size = _axis_and_size("split", input, dim)
    lengths = integers(split_sizes)
    if sum(lengths) != size or min(lengths, default=0) < 0:
        raise RuntimeError(f"split: the sizes {lengths} must not be negative, and sum to {size}")
    return _pieces(input, axis, lengths)


def split(tensor: Tensor, split_size_or_sections: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into views of one length, of which the last may be shorter, or of listed lengths."""
    if isinstance(split_size_or_sections, Sequence):
        return split_with_sizes(tensor, split_size_or_sections, dim)
    axis, size = _axis_and_size("split", tensor, dim)
    length = operator.index(split_size_or_sections)
    if length < 0 or (size and not length):
        raise RuntimeError(
            f"split: a dimension of size {size} cannot be cut into pieces of {length}"
        )
    lengths = [min(length, size - start) for start in range(0, size, length or 1)]
    return _pieces(tensor, axis, lengths or [0])


def split_method(input: Tensor, split_size: Sizes, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into views of one length, of which the last may be shorter, or of listed lengths."""
    return split(input, split_size, dim)


def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into at most `chunks` views of one length, of which the last may be shorter."""
    axis, size = _axis_and_size("chunk", input, dim)
    if (chunks := operator.index(chunks)) <= 0:
        raise RuntimeError(f"chunk: expects chunks to be greater than 0, not {chunks}")
    return split(input, -(-size // chunks) if size else [0] * chunks, axis)


def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0) -> tuple[Tensor, ...]:
    """Cut into a number of nearly equal views, or at listed positions."""
    axis, size = _axis_and_size("tensor_split", input, dim)
    cuts = indices_or_sections
    cuts = cuts.tolist() if hasattr(cuts, "tolist") else cuts
    if isinstance(cuts, Iterable):
        spans = [range(size)[a:b] for a, b in itertools.pairwise([0, *cuts, size])]
        return tuple(_part(input, axis, span.start, len(span)) for span in spans)
    if (cuts := operator.index(cuts)) <= 0:
        raise RuntimeError(f"tensor_split: the number of sections must be above 0, not {cuts}")
    return _pieces(input, axis, [size // cuts + (at < size % cuts) for at in range(cuts)])


def _split_evenly(operation: str, input: Tensor, cuts: Sizes, axis: int, rank: int) -> Any:
    if input.ndim < rank:
        raise RuntimeError(f"{operation}: needs {rank} dimensions, not shape {input._shape}")
    cuts = cuts.tolist() if hasattr(cuts, "tolist") else cuts
    if isinstance(cuts, int) and (cuts <= 0 or input._shape[axis] % cuts):
        raise RuntimeError(f"{operation}: size {input._shape[axis]} is not divisible by {cuts}")
    return tensor_split(input, cuts, axis)


def hsplit(input: Tensor, indices_or_sections: Sizes) -> tuple[Tensor, ...]:
    """Cut a vector, or anything else along its second dimension."""
    return _split_evenly("hsplit", input, indices_or_sections, int(input.ndim > 1), 1)


def vsplit(input: Tensor, indices_or_sections: Sizes) -> tuple[Tensor, ...]:
    """Cut along the first dimension."""
    return _split_evenly("vsplit", input, indices_or_sections, 0, 2)


def dsplit(input: Tensor, indices_or_sections: Sizes) -> tuple[Tensor, ...]:
    """Cut along the third dimension."""
    return _split_evenly("dsplit", input, indices_or_sections, 2, 3)


def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Return the view at each position of a dimension."""
    return tuple([select(input, dim, at) for at in range(input.size(dim))])


def unit_row(rank: int, axis: int, factor: int = 1, offset: int = 0) -> AffineRow:
    """Return the source coordinate that follows one axis of a view."""
    return AffineRow(resized((0,) * rank, axis, factor), offset)


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Return the view of all windows of `size` along a dimension, in a new last dimension."""
    shape, (size, step) = input._shape, integers([size, step])
    axis = normalize_dim("unfold", dimension, len(shape))
    length = shape[axis] if shape else 1
    if not 0 <= size <= length or step <= 0:
        raise RuntimeError(f"unfold: no windows of size {size} and step {step} in length {length}")
    if not shape:
        return view(input, Reshape((1,)), Slice(0, 0, size))
    rows = [unit_row(len(shape) + 1, each) for each in range(len(shape))]
    rows[axis] = AffineRow((*resized((0,) * len(shape), axis, step), 1))
    windows = (length - size) // step + 1
    return view(input, Linear(tuple(rows), (*resized(shape, axis, windows), size)))

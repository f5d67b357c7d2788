"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING

from cldiff import dtypes
from cldiff.dtypes import Shape
from cldiff.ops.arguments import normalize_dims, require_tensor
from cldiff.ops.indexing import gathering
from cldiff.ops.making import creation
from cldiff.ops.options import Options
from cldiff.ops.shaping import views
from cldiff.ops.shaping.splitting import unit_row
from cldiff.tape import primitives
from cldiff.tape.value import Value, scalar, select
from cldiff.tensors.aliasing import Linear
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.viewing import view

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from cldiff.ops.tensor import Tensor


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """Return the view of a diagonal of two dimensions, as a new last dimension."""
    require_tensor("diagonal", input)
    shape, offset = input._shape, operator.index(offset)
    first, second = normalize_dims("diagonal", (dim1, dim2), len(shape))
    starts = {first: max(-offset, 0), second: max(offset, 0)}
    length = max(min(shape[axis] - start for axis, start in starts.items()), 0)
    kept = [axis for axis in range(len(shape)) if axis not in starts]
    rank = len(kept) + 1
    rows = [
        unit_row(rank, kept.index(axis))
        if axis in kept
        else unit_row(rank, rank - 1, 1, starts[axis])
        for axis in range(len(shape))
    ]
    return view(input, Linear(tuple(rows), (*(shape[axis] for axis in kept), length)))


def _past_diagonal(shape: Shape, offset: int) -> Value:
    """Return how far to the right of a diagonal each element of a matrix lies."""
    rows, columns = matrix = shape[-2:]
    dtype = primitives.index_dtype(2 * (rows + columns))
    offset = max(-rows, min(operator.index(offset), columns))
    return (
        primitives.iota(matrix, 1, dtype)
        - primitives.iota(matrix, 0, dtype)
        - scalar(offset, dtype)
    )


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Return matrices with the last dimension on a diagonal, and zeros elsewhere."""
    require_tensor("diag_embed", input)
    x, offset = gathering.with_an_axis(input), operator.index(offset)
    places = normalize_dims("diag_embed", (dim1, dim2), len(x.shape) + 1)
    size = x.shape[-1] + abs(offset)
    row = primitives.pad(x, len(x.shape) - 1, max(offset, 0), size)
    row = primitives.reshape(row, (*x.shape[:-1], 1, size))
    matrices = wrap(select(_past_diagonal((size, size), offset).equals(0), row, 0))
    return views.movedim(matrices, (-2, -1), places).contiguous()


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """Return the matrix with a vector on a diagonal, or a copy of a matrix's diagonal."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, not shape {input._shape}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """Return the matrix with all of a tensor's elements on a diagonal."""
    return diag_embed(views.flatten(input), offset)


def fill_diagonal_(input: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    """Set the main diagonal of a matrix to a number."""
    if input.ndim != 2 or wrap:
        raise NotImplementedError("fill_diagonal_: only matrices are supported, without wrap")
    diagonal(input).fill_(fill_value)
    return input


def _matrices(operation: str, input: Tensor) -> Value:
    require_tensor(operation, input)
    if len(input._shape) < 2:
        raise RuntimeError(f"{operation}: needs at least 2 dimensions, not shape {input._shape}")
    return unwrap(input)


def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Return matrices with zeros above a diagonal."""
    x = _matrices("tril", input)
    return wrap(select(_past_diagonal(x.shape, diagonal) <= 0, x, 0))


def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Return matrices with zeros below a diagonal."""
    x = _matrices("triu", input)
    return wrap(select(_past_diagonal(x.shape, diagonal) >= 0, x, 0))


def _coordinates(mask: Tensor, options: Options) -> Tensor:
    rows = views.t(gathering.nonzero(mask)).contiguous()
    return rows.to(options.get("device"), options.get("dtype"))


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """Return the rows and the columns of the elements that `tril` keeps."""
    return _coordinates(tril(creation.ones(row, col, dtype=dtypes.bool_), offset), options)


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """Return the rows and the columns of the elements that `triu` keeps."""
    return _coordinates(triu(creation.ones(row, col, dtype=dtypes.bool_), offset), options)

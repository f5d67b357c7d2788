"""Affine views: each output element reads the source at coordinates that a matrix gives."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from cldiff import dtypes
from cldiff.dtypes import Number, Shape
from cldiff.graph.views import AffineRow
from cldiff.ops.arguments import NUMBERS, require_tensor
from cldiff.tape import primitives
from cldiff.tape.value import Value, constant, select
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.live import number_value

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

Matrix = Sequence[Sequence[int | float | Fraction]]
Rows = tuple[AffineRow, ...]

_LARGEST_DENOMINATOR = 1 << 20
_LARGEST_COORDINATE = 1 << 62


def affine_view(input: Tensor, matrix: Matrix, shape: Sequence[int], padding: Number = 0) -> Tensor:
    """Return `out[i] = input[floor(matrix @ (*i, 1))]`, or `padding` where that lies outside.

    The matrix has a row for each axis of `input`, a column for each axis of `shape`, and a last
    column of constants. Its entries are exact: integers, `Fraction`s, or floats such as 0.5.
    """
    require_tensor("affine_view", input)
    sizes = checked_shape("affine_view", shape)
    rows = exact_rows("affine_view", matrix, input.ndim, len(sizes))
    return _view("affine_view", input, rows, sizes, padding)


def translate(
    input: Tensor, offset: Sequence[int], shape: Sequence[int] | None = None, padding: Number = 0
) -> Tensor:
    """Return `out[i] = input[i - offset]`, or `padding` where that lies outside."""
    require_tensor("translate", input)
    sizes = input._shape if shape is None else checked_shape("translate", shape)
    moves = _one_for_each_axis("translate", "offset", offset, input)
    _one_for_each_axis("translate", "shape", sizes, input)
    matrix: Matrix = [[*_unit(axis, input.ndim), -move] for axis, move in enumerate(moves)]
    rows = exact_rows("translate", matrix, input.ndim, input.ndim)
    return _view("translate", input, rows, sizes, padding)


def scale(input: Tensor, shape: Sequence[int]) -> Tensor:
    """Resize by nearest element: along each axis, `out[i] = input[i * old size // new size]`."""
    require_tensor("scale", input)
    sizes = checked_shape("scale", shape)
    _one_for_each_axis("scale", "shape", sizes, input)
    if 0 in input._shape and 0 not in sizes:
        raise RuntimeError(f"scale: a tensor of shape {input._shape} has nothing to fill {sizes}")
    matrix: Matrix = [
        [*(Fraction(old * one, max(new, 1)) for one in _unit(axis, input.ndim)), 0]
        for axis, (old, new) in enumerate(zip(input._shape, sizes, strict=True))
    ]
    return _view("scale", input, exact_rows("scale", matrix, input.ndim, input.ndim), sizes, 0)


def checked_shape(operation: str, shape: Sequence[int]) -> Shape:
    """Return a shape as a tuple of sizes."""
    sizes = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    if any(size < 0 for size in sizes):
        raise ValueError(f"{operation}: the shape {sizes} has a negative size")
    return sizes


def exact_rows(operation: str, matrix: Matrix, source_rank: int, rank: int | None = None) -> Rows:
    """Return a matrix as rows of integers. Without a `rank`, its first row decides that."""
    entries = [[_exact(operation, entry) for entry in row] for row in matrix]
    columns = max(len(entries[0]), 1) if rank is None and entries else (rank or 0) + 1
    if len(entries) != source_rank or any(len(row) != columns for row in entries):
        raise ValueError(
            f"{operation}: the matrix needs {source_rank} rows (one for each source axis) of "
            f"{columns} entries (one for each output axis, then a constant), but the lengths of "
            f"its rows are {[len(row) for row in entries]}"
        )
    rows = []
    for row in entries:
        divisor = math.lcm(*(entry.denominator for entry in row))
        *factors, shift = (int(entry * divisor) for entry in row)
        rows.append(AffineRow(tuple(factors), shift, divisor))
    return tuple(rows)


def reach(row: AffineRow, shape: Shape) -> tuple[int, int]:
    """Return the lowest and the highest value of a row over a shape, before its division."""
    spans = [factor * max(size - 1, 0) for factor, size in zip(row.factors, shape, strict=True)]
    if max(sum(map(abs, spans)) + abs(row.constant), row.divisor) >= _LARGEST_COORDINATE:
        raise ValueError("an affine map's coordinates must fit in 62 bits")
    low, high = (sum(extreme(span, 0) for span in spans) for extreme in (min, max))
    return low + row.constant, high + row.constant


def read_affine(x: Value, rows: Rows, shape: Shape, padding: Number) -> Value:
    """Return an affine view. A translation becomes pads, whose gradients fuse; others scatter."""
    for row in rows:
        reach(row, shape)
    if not rows:
        return primitives.expand(x, shape)
    rank = len(shape)
    if [(row.factors, row.divisor) for row in rows] != [(_unit(a, rank), 1) for a in range(rank)]:
        return primitives.affine(x, rows, shape, padding)
    for axis, (row, size) in enumerate(zip(rows, shape, strict=True)):
        # Any move past an end gives the same result, and the gradient's size follows the move.
        start = min(max(-row.constant, -x.shape[axis]), size)
        x = primitives.pad(x, axis, start, size, padding=padding)
    return x


def _view(operation: str, input: Tensor, rows: Rows, shape: Shape, padding: Any) -> Tensor:
    if not issubclass(type(padding), NUMBERS):
        raise TypeError(f"{operation}: padding must be a number, not {type(padding).__name__}")
    value = read_affine(unwrap(input), rows, shape, 0)
    if type(padding) is not int or padding:
        # As an argument of the kernel, the padding can change without a build.
        inside = read_affine(constant(True, dtypes.bool_, input._shape), rows, shape, False)
        value = select(inside, value, number_value(padding, value.dtype))
    return wrap(value)


def _exact(operation: str, entry: Any) -> Fraction:
    if isinstance(entry, numbers.Rational):
        return Fraction(int(entry.numerator), int(entry.denominator))
    if not isinstance(entry, numbers.Real):
        raise TypeError(f"{operation}: expected a number, not {type(entry).__name__}")
    if math.isfinite(entry):
        fraction = Fraction(float(entry)).limit_denominator(_LARGEST_DENOMINATOR)
        if float(fraction) == entry:
            return fraction
    raise ValueError(f"{operation}: {entry} is no simple ratio; give it as a fractions.Fraction")


def _unit(axis: int, rank: int) -> tuple[int, ...]:
    return tuple([int(other == axis) for other in range(rank)])


def _one_for_each_axis(operation: str, role: str, items: Any, input: Tensor) -> tuple[Any, ...]:
    listed: tuple[Any, ...] = (items,) if isinstance(items, numbers.Real) else tuple(items)
    if len(listed) != input.ndim:
        raise ValueError(
            f"{operation}: the {role} {listed} needs an entry for each axis of {input._shape}"
        )
    return listed

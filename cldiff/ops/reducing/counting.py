"""Which values occur, how often, and their quantiles."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import int64
from cldiff.execution.pending import read
from cldiff.ops.arguments import Operand, as_value, normalize_dim, promote, require_tensor
from cldiff.ops.reducing.reductions import along_dims, axes_of, count_of, finish, floats_only
from cldiff.ops.reducing.sorting import ranked, searchsorted
from cldiff.ops.shaping.joining import cat
from cldiff.ops.widening import rounds_once
from cldiff.runtime.faults import Fault
from cldiff.tape import primitives as p
from cldiff.tape.value import Value, constant, scalar, select
from cldiff.tensors.core import TensorCore, unwrap, wrap

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def _flat(x: Value) -> Value:
    return p.reshape(x, (x.size,))


def _ranks(x: Value) -> Value:
    """Return, for each element, how many distinct values are smaller."""
    order = ranked(_flat(x), 0, x.size)
    ascending = p.gather(_flat(x), 0, order)
    rises = ascending.differs(p.pad(ascending, 0, 1, x.size)) & (p.iota(order.shape, 0) > 0)
    ranks = p.scan(Op.ADD, rises.cast(int64), 0)
    zeros = constant(0, int64, order.shape)
    return p.reshape(p.scatter(zeros, 0, order, ranks, add=False, unique=True), x.shape)


def _row_ranks(matrix: Value) -> Value:
    """Rank rows as a dictionary would, by joining neighbouring columns until one is left."""
    ranks = _ranks(matrix)
    while ranks.shape[1] > 1:
        half = -(-ranks.shape[1] // 2)
        even = p.pad(ranks, 1, 0, 2 * half)
        first, second = (p.take_slice(even, 1, start, half, 2) for start in (0, 1))
        ranks = _ranks(first * scalar(ranks.size, int64) + second)
    return _flat(ranks)


def _tally(bins: Value, weights: Value, count: int) -> Value:
    return p.scatter(constant(0, weights.dtype, (count,)), 0, bins, weights, add=True)


@along_dims
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """Return the distinct elements, or slices along `dim`, in order.

    If asked, also return where each went and how often each occurs. This waits for the device.
    """
    x = unwrap(input).detached()
    axis = 0 if dim is None else normalize_dim("unique", dim, input.ndim)
    slices = _flat(x) if dim is None or not x.shape else p.move_axis(x, axis, 0)
    length, *rest = slices.shape
    if 0 in rest:
        raise RuntimeError(f"unique: the slices of the shape {x.shape} along {dim} are empty")
    ranks, count = constant(0, int64, (length,)), 0
    rows = p.reshape(slices, (length, math.prod(rest)))
    if length:
        ranks = _row_ranks(rows)
        count = int(read(p.reduce(Op.MAX, ranks, [0])).item()) + 1
    places = p.scatter(
        constant(0, int64, (count,)), 0, ranks, p.iota((length,), 0, int64), add=False
    )
    distinct = p.gather(rows, 0, p.expand(p.reshape(places, (count, 1)), (count, rows.shape[1])))
    results = [p.move_axis(p.reshape(distinct, (count, *rest)), 0, axis)]
    if return_inverse:
        results.append(p.reshape(ranks, x.shape) if dim is None else ranks)
    if return_counts:
        results.append(_tally(ranks, constant(1, int64, (length,)), count))
    return tuple(map(wrap, results)) if len(results) > 1 else wrap(results[0])


@along_dims
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Like `unique`, but only runs of equal neighbours are merged. This waits for the device."""
    x = input.detach()
    axis = 0 if dim is None else normalize_dim("unique_consecutive", dim, x.ndim)
    rows = x.flatten() if dim is None or not x.ndim else x.movedim(axis, 0)
    changes = (rows[1:] != rows[:-1]).unsqueeze(-1).flatten(1).any(1)
    starts = cat([changes.new_ones(1), changes])[: len(rows)]
    runs = starts.cumsum(0) - 1
    results = [rows[starts].movedim(0, axis)]
    if return_inverse:
        results.append(runs.view(x.shape) if dim is None else runs)
    if return_counts:
        results.append(bincount(runs))
    return tuple(results) if len(results) > 1 else results[0]


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Count, or add up the weights of, each integer from zero. This waits for the device."""
    require_tensor("bincount", input)
    minlength = operator.index(minlength)
    if input.ndim != 1 or input.dtype.category != dtypes.INTEGER or minlength < 0:
        raise RuntimeError(
            f"bincount: expected a vector of integers and minlength >= 0, but got "
            f"{input.dtype.name} of shape {input._shape} and minlength={minlength}"
        )
    if weights is not None and weights._shape != input._shape:
        raise RuntimeError(f"bincount: the shapes {input._shape} and {weights._shape} differ")
    bins = unwrap(input).cast(int64)
    if not bins.size:
        return wrap(constant(0, int64, (minlength,)))
    ends = [p.reduce(op, bins, [0]) for op in (Op.MIN, Op.MAX)]
    lowest, highest = read(p.concatenate(ends, 0)).tolist()
    if lowest < 0:
        raise RuntimeError(f"bincount: the input must not be negative, but holds {lowest}")
    if weights is None:
        amounts = constant(1, int64, bins.shape)
    else:
        dtype = dtypes.float32 if weights.dtype is dtypes.float32 else dtypes.float64
        amounts = as_value(weights, dtype).detached()
    return wrap(_tally(bins, amounts, max(highest + 1, minlength)))


def isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    """Return whether each of `elements` is among `test_elements`."""
    wanted, known = promote(elements, test_elements)
    found = constant(False, dtypes.bool_, wanted.shape)
    if known.size:
        known = p.gather(_flat(known), 0, ranked(_flat(known), 0, known.size))
        # NaN sorts last and equals nothing, but would mislead the search.
        searched = select(known.equals(known), known, known.dtype.highest)
        place = unwrap(searchsorted(wrap(searched), wrap(_flat(wanted))))
        nearest = p.gather(known, 0, place.minimum(scalar(known.size - 1, int64)))
        found = p.reshape(nearest, wanted.shape).equals(wanted)
    return wrap(~found if invert else found)


_ROUNDINGS = {
    "linear": (Op.FLOOR, Op.CEIL),
    "midpoint": (Op.FLOOR, Op.CEIL),
    "lower": (Op.FLOOR, Op.FLOOR),
    "higher": (Op.CEIL, Op.CEIL),
    "nearest": (Op.RINT, Op.RINT),
}


@along_dims
@rounds_once
def quantile(
    input: Tensor,
    q: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """Return the `q`-quantiles along `dim`. A vector `q` adds a first dimension."""
    return _quantiles("quantile", input, q, dim, keepdim, interpolation)


@along_dims
@rounds_once
def nanquantile(
    input: Tensor,
    q: Operand,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """Return the `quantile` of the elements that are not NaN."""
    return _quantiles("nanquantile", input, q, dim, keepdim, interpolation)


def _quantiles(
    operation: str, input: Tensor, q: Operand, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    x = floats_only(operation, input)
    shares = as_value(q, x.dtype)
    if not x.size or len(shares.shape) > 1 or interpolation not in _ROUNDINGS:
        raise RuntimeError(
            f"{operation}: expected some elements, a number or vector q, and an interpolation "
            f"among {list(_ROUNDINGS)}, but got the shapes {x.shape} and {shares.shape}, "
            f"and {interpolation!r}"
        )
    if not isinstance(q, TensorCore) and not 0 <= q <= 1:
        raise RuntimeError(f"{operation}: q must be in the range [0, 1], but is {q}")
    axes = axes_of(operation, x, dim)
    length, last = count_of(x, axes), len(x.shape) - 1
    lines = x if dim is None or not axes else p.move_axis(x, axes[0], last)
    lines = p.reshape(lines, (x.size // length, length))
    ascending = p.gather(lines, 1, ranked(lines, 1, length))

    valid = p.require((shares >= 0) & (shares <= 1), Fault.PROBABILITY)
    place, end = _flat(select(valid, shares, 0)), scalar(length - 1, int64)
    # A NaN sorts last. Unless it is left out, it is every quantile of its line.
    if operation == "nanquantile":
        end = (p.reduce(Op.ADD, lines.equals(lines).cast(int64), [1]) - 1).maximum(0)
    else:
        place = select(p.reduce(Op.MAX, lines.differs(lines), [1]), 1, place)
    place = place * end.cast(x.dtype)
    # A long line's last position can round up as a float.
    below, above = (
        p.gather(ascending, 1, place.apply(op).cast(int64).minimum(end))
        for op in _ROUNDINGS[interpolation]
    )
    if interpolation == "linear":
        below = below + (above - below) * (place - place.apply(Op.FLOOR))
    elif interpolation == "midpoint":
        below = below + (above - below) * 0.5
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    result = p.reshape(p.permute(below, (1, 0)), shares.shape + kept)
    return finish(result, [axis + len(shares.shape) for axis in axes], keepdim)

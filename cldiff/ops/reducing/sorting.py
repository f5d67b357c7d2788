"""Sorting and searching. Every sort is stable, and puts NaN above every number."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, overload

from cldiff.builder.ops import Op
from cldiff.dtypes import int32, int64
from cldiff.ops.arguments import Operand, normalize_dim, promote, require_tensor
from cldiff.ops.ordering import like_operands
from cldiff.ops.reducing.extremes import Selected
from cldiff.ops.reducing.reductions import along_dims, finish
from cldiff.runtime.faults import Fault
from cldiff.tape import primitives as p
from cldiff.tape.value import Value, constant, make, scalar, select, with_rule
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.fusing import one_node_on_device

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

_LOW_HALF = 2**32 - 1
_SMALLEST_CHUNK = 16
_MOST_PASSES = 5


def _integer_keys(x: Value) -> Value:
    """Return integers in the same order as `x`."""
    dtype = int64 if x.dtype.itemsize == 8 else int32
    if not x.dtype.is_floating_point:
        return x.cast(dtype)
    x = x.cast(x.dtype.wide)
    bits = make(Op.BITCAST, (x,), x.shape, dtype)
    return select(x.differs(x), dtype.highest, select(bits < 0, -(bits & dtype.highest), bits))


def _order_of(keys: Value, count: int) -> Value:
    """Return the positions of the `count` smallest keys in each row of a matrix."""
    if keys.dtype is int32:
        # With its position in the low half, every key is distinct and the sort is stable.
        packed = (keys.cast(int64) << 32) | p.iota(keys.shape, 1, int64)
        if count <= _MOST_PASSES:
            return _by_passes(packed, count) & _LOW_HALF
        return p.smallest(_contenders(packed, count), count) & _LOW_HALF
    by_low = _order_of(((keys & _LOW_HALF) + int32.lowest).cast(int32), keys.shape[1])
    by_high = _order_of(p.gather((keys >> 32).cast(int32), 1, by_low), count)
    return p.gather(by_low, 1, by_high)


def _by_passes(packed: Value, count: int) -> Value:
    """Return a few of each row's smallest keys, each of which is the least after the one before."""
    found = [p.reduce(Op.MIN, packed, [1])]
    while len(found) < count:
        found.append(p.reduce(Op.MIN, select(packed > found[-1], packed, int64.highest), [1]))
    return p.concatenate(found, 1)


def _contenders(packed: Value, count: int) -> Value:
    """Drop most of each row: its smallest keys lie in the chunks with the smallest minima."""
    rows, length = packed.shape
    size = math.isqrt(length // count)
    if size < _SMALLEST_CHUNK:
        return packed
    chunks = -(-length // size)
    padded = p.pad(packed, 1, 0, chunks * size, padding=int64.highest)
    chunked = p.reshape(padded, (rows, chunks, size))
    minima = p.smallest(p.reshape(p.reduce(Op.MIN, chunked, [2]), (rows, chunks)), count)
    chosen = p.reshape((minima & _LOW_HALF) / scalar(size, int64), (rows, count, 1))
    kept = p.gather(chunked, 1, p.expand(chosen, (rows, count, size)))
    return p.reshape(kept, (rows, count * size))


def ranked(x: Value, axis: int, count: int, *, descending: bool = False) -> Value:
    """Return the positions of the first `count` elements of each sorted line along an axis."""
    if not x.size or not count:
        return constant(0, int64, p.resized(x.shape, axis, count))
    order = _first_few if count <= _MOST_PASSES else _first
    found: Value = order(x, axis=axis, count=count, descending=bool(descending))
    return found


def _first(x: Value, *, axis: int, count: int, descending: bool) -> Value:
    last = len(x.shape) - 1
    keys = p.move_axis(_integer_keys(x), axis, last)
    *leading, length = keys.shape
    order = _order_of(p.reshape(~keys if descending else keys, (math.prod(leading), length)), count)
    return p.move_axis(p.reshape(order, (*leading, count)), last, axis)


_first_few = one_node_on_device(_first)


def _lines(operation: str, input: Tensor, dim: int) -> tuple[Value, int]:
    """Return a tensor with at least one axis, and the axis to work along."""
    return p.reshape(unwrap(input), input._shape or (1,)), normalize_dim(operation, dim, input.ndim)


def _picked(input: Tensor, x: Value, axis: int, order: Value, keepdim: bool = True) -> Selected:
    keepdim = keepdim and (input.ndim > 0 or not order.size)
    return Selected(*(finish(y, [axis], keepdim) for y in (p.gather(x, axis, order), order)))


@along_dims
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> Selected:
    """Return the elements in order along `dim`, and where each came from."""
    x, axis = _lines("sort", input, dim)
    picked = _picked(input, x, axis, ranked(x, axis, x.shape[axis], descending=descending))
    return Selected(*(like_operands(part, input) for part in picked))


@along_dims
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> Tensor:
    """Return the positions that would put the elements in order along `dim`."""
    return sort(input, dim, descending).indices


def msort(input: Tensor) -> Tensor:
    """Return the elements in order along the first dimension."""
    return sort(input, 0).values


@along_dims
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Selected:
    """Return the `k` largest or smallest elements along `dim`, in order, and their positions."""
    (x, axis), k = _lines("topk", input, dim), operator.index(k)
    if not 0 <= k <= x.shape[axis]:
        raise RuntimeError(f"topk: k={k} is out of range for a dimension of size {x.shape[axis]}")
    return _picked(input, x, axis, ranked(x, axis, k if input.ndim else 1, descending=largest))


def _require_elements(operation: str, x: Value, axis: int) -> None:
    if not x.shape[axis]:
        raise IndexError(f"{operation}: cannot reduce a dimension of size zero")


def _kth_place(operation: str, x: Value, axis: int, k: int) -> Value:
    _require_elements(operation, x, axis)
    if not 1 <= k <= x.shape[axis]:
        raise RuntimeError(
            f"{operation}: k={k} is out of range for a dimension of size {x.shape[axis]}"
        )
    return p.take_slice(ranked(x, axis, k), axis, k - 1, 1)


@along_dims
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Selected:
    """Return the `k`th smallest element along `dim`, counting from 1, and its position."""
    x, axis = _lines("kthvalue", input, dim)
    return _picked(input, x, axis, _kth_place("kthvalue", x, axis, operator.index(k)), keepdim)


def _median_place(x: Value, axis: int) -> Value:
    middle = _kth_place("median", x, axis, (x.shape[axis] + 1) // 2)
    end = scalar(x.shape[axis], int64)
    first_nan = p.reduce(Op.MIN, select(x.differs(x), p.iota(x.shape, axis, int64), end), [axis])
    return select(first_nan < end, first_nan, middle)


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> Selected: ...
@along_dims
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Selected:
    """Return the lower middle element, or NaN if there is one; along `dim`, with its position."""
    return _middle("median", _median_place, input, dim, keepdim)


def _nanmedian_place(x: Value, axis: int) -> Value:
    _require_elements("nanmedian", x, axis)
    known = p.reduce(Op.ADD, x.equals(x).cast(int64), [axis])
    return p.gather(ranked(x, axis, x.shape[axis]), axis, (known - 1).maximum(0) / 2)


@overload
def nanmedian(input: Tensor) -> Tensor: ...
@overload
def nanmedian(input: Tensor, dim: int, keepdim: bool = False) -> Selected: ...
@along_dims
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor | Selected:
    """Return the `median` of the elements that are not NaN."""
    return _middle("nanmedian", _nanmedian_place, input, dim, keepdim)


def _middle(
    operation: str,
    place: Callable[[Value, int], Value],
    input: Tensor,
    dim: int | None,
    keepdim: bool,
) -> Tensor | Selected:
    if dim is not None:
        x, axis = _lines(operation, input, dim)
        return _picked(input, x, axis, place(x, axis), keepdim)
    x = p.reshape(unwrap(input), (math.prod(input._shape),))
    if not x.size and x.dtype.is_floating_point:
        middle = constant(math.nan, x.dtype, (1,))
    else:
        middle = p.gather(x, 0, place(x, 0))
    return finish(with_rule(middle, _shared_among_ties, x), [0], keepdim=False)


def _shared_among_ties(grad: Value, result: Value, x: Value) -> tuple[Value]:
    ties = (x.equals(result) | (x.differs(x) & result.differs(result))).cast(x.dtype)
    return (ties * (grad / p.reduce(Op.ADD, ties, [0])),)


@along_dims
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> Selected:
    """Return the commonest element along `dim`, the least if several tie, and its last position."""
    x, axis = _lines("mode", input, dim)
    _require_elements("mode", x, axis)
    length, places = x.shape[axis], p.iota(x.shape, axis, int64)
    order = ranked(x, axis, length)
    ascending = p.gather(x, axis, order)
    starts = select(ascending.differs(p.pad(ascending, axis, 1, length)), places, 0)
    runs = places - p.scan(Op.MAX, starts, axis)
    is_longest = runs.equals(p.reduce(Op.MAX, runs, [axis]))
    end = p.reduce(Op.MIN, select(is_longest, places, scalar(length, int64)), [axis])
    return _picked(input, x, axis, p.gather(order, axis, end), keepdim)


def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Return where along the last dimension of `sorted_sequence` each of `input` belongs."""
    require_tensor("searchsorted", sorted_sequence)
    if side not in (None, "right") and (side != "left" or right):
        raise RuntimeError(f"searchsorted: side={side!r} is not possible with right={right}")
    sequence, wanted = promote(sorted_sequence, input)
    shape, last = wanted.shape, len(sequence.shape) - 1
    if last < 0 or (last and sequence.shape[:-1] != shape[:-1]):
        raise RuntimeError(
            f"searchsorted: the sequence must have one dimension, or the leading dimensions of "
            f"the input, but their shapes are {sequence.shape} and {shape}"
        )
    if sorter is not None:
        if sorter._shape != sequence.shape or sorter.dtype is not int64:
            raise RuntimeError(f"searchsorted: sorter must be int64, of shape {sequence.shape}")
        order, length = unwrap(sorter), sequence.shape[last]
        inside = p.require(
            (order >= 0) & (order < scalar(length, int64)), Fault.INDEX, order, length
        )
        sequence = p.gather(sequence, last, select(inside, order, -1))
    wanted = wanted if last else p.reshape(wanted, (wanted.size,))
    places = _bisect(sequence, wanted, right=right or side == "right")
    return wrap(p.reshape(places, shape).cast(int32 if out_int32 else int64))


def _bisect(sequence: Value, wanted: Value, *, right: bool) -> Value:
    """Count the elements that come before each wanted one, a bit of the count at a time."""
    last, length = len(sequence.shape) - 1, sequence.shape[-1]
    count, end = constant(0, int64, wanted.shape), scalar(length, int64)
    for level in reversed(range(length.bit_length())):
        trial = (count + (1 << level)).minimum(end)
        found = p.gather(sequence, last, trial - 1)
        count = select(found > wanted if right else found >= wanted, count, trial)
    return count


def bucketize(
    input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """Return the number of the bucket that each element falls in."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize: boundaries must have one dimension, not {boundaries.ndim}")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)

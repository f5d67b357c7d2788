"""The primitives that move and combine elements. Callers have checked axes and shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldiff import dtypes
from cldiff.builder.ops import VIEWS, Op
from cldiff.dtypes import DType, Number, Shape
from cldiff.graph.node import Reduction, Scattering, identity_of
from cldiff.graph.views import Affine, AffineRow, Steps
from cldiff.runtime.faults import Fault
from cldiff.tape.value import Value, broadcast_shapes, constant, make, scalar, select

_SCAN_CHUNK = 256
_MOST_FUSED_PIECES = 8
_MOST_VIEWS_SEARCHED = 64
# Up to here, testing every position against every row is quicker than a scatter.
_DENSE_SCATTER_ROWS = 4
_DENSE_WRITE_ROWS = 128


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Return a shape with one axis replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def index_dtype(size: int) -> DType:
    """Return the narrowest dtype for positions in `range(size)`."""
    return dtypes.int32 if size < 2**31 else dtypes.int64


def iota(shape: Shape, axis: int, dtype: DType | None = None) -> Value:
    """Return each element's position along an axis."""
    return Value(Op.IOTA, (), shape, dtype or index_dtype(shape[axis]), axis)


def positions(shape: Shape, dtype: DType | None = None) -> Value:
    """Return each element's row-major position."""
    return reshape(iota((math.prod(shape),), 0, dtype), shape)


def reshape(x: Value, shape: Shape) -> Value:
    """Return the same elements in another shape."""
    return x if shape == x.shape else make(Op.RESHAPE, (x,), shape, x.dtype)


def permute(x: Value, order: tuple[int, ...]) -> Value:
    """Return a view whose axis i is the source's axis `order[i]`."""
    return make(Op.PERMUTE, (x,), tuple([x.shape[axis] for axis in order]), x.dtype, order)


def move_axis(x: Value, source: int, destination: int) -> Value:
    """Move one axis, keeping the order of the others."""
    order = [axis for axis in range(len(x.shape)) if axis != source]
    order.insert(destination, source)
    return x if source == destination else permute(x, tuple(order))


def expand(x: Value, shape: Shape) -> Value:
    """Broadcast to a shape."""
    if shape == x.shape:
        return x
    x = reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    return make(Op.EXPAND, (x,), shape, x.dtype)


def take_slice(x: Value, axis: int, start: int, length: int, step: int = 1) -> Value:
    """Return `length` elements along an axis. The step may be negative."""
    shape, steps = resized(x.shape, axis, length), Steps(axis, start, step)
    if shape == x.shape and step == 1:
        return x
    result = make(Op.SLICE, (x,), shape, x.dtype, steps)
    if step > 0 and (length * _MOST_FUSED_PIECES < x.shape[axis] or _is_stored(x)):
        # With its start as an input, each batch of a data set or step of a sequence is alike.
        result.inputs = (x, scalar(start, index_dtype(x.shape[axis])))
        result.arg = steps._replace(start=0)
    return result


def _is_stored(x: Value) -> bool:
    for _ in range(_MOST_VIEWS_SEARCHED):
        if x.op not in VIEWS and x.op is not Op.IDENTITY:
            break
        x = x.inputs[0]
    return x.op in (Op.BUFFER, Op.HOST) and x.data is not None


def pad(x: Value, axis: int, start: int, size: int, step: int = 1, padding: Number = 0) -> Value:
    """Place `x` along an axis of length `size`, undoing a slice. What falls outside is cut."""
    if size == x.shape[axis] and (start, step) == (0, 1):
        return x
    steps = Steps(axis, start, step, x.dtype.convert(padding))
    return make(Op.PAD, (x,), resized(x.shape, axis, size), x.dtype, steps)


def affine(x: Value, rows: Sequence[AffineRow], shape: Shape, padding: Number = 0) -> Value:
    """Return the view that reads each source coordinate from one of `rows`."""
    return make(Op.AFFINE, (x,), shape, x.dtype, Affine(tuple(rows), x.dtype.convert(padding)))


def barrier(x: Value) -> Value:
    """Return `x`, kept in memory and not fused with what reads it."""
    return make(Op.BARRIER, (x,), x.shape, x.dtype)


def reduce(op: Op, x: Value, axes: Sequence[int]) -> Value:
    """Combine along axes, which keep size 1, with ADD, MUL, MAX or MIN."""
    shape = tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    if shape == x.shape:
        return x
    return make(Op.REDUCE, (x,), shape, x.dtype, Reduction(op, tuple(sorted(axes))))


def mean(x: Value, axes: Sequence[int]) -> Value:
    """Average along axes, which keep size 1."""
    return reduce(Op.ADD, x, axes) / scalar(math.prod(x.shape[axis] for axis in axes), x.dtype)


def sum_to(x: Value, shape: Shape) -> Value:
    """Undo a broadcast from `shape` by summing."""
    aligned = (1,) * (len(x.shape) - len(shape)) + shape
    return reshape(reduce(Op.ADD, x, [at for at, size in enumerate(aligned) if size == 1]), shape)


def contract(left: Value, right: Value, axes: Sequence[int]) -> Value:
    """Sum, along axes that keep size 1, the product of two values of one rank that broadcast."""
    full = broadcast_shapes("contract", left.shape, right.shape)
    shape = tuple([1 if axis in axes else size for axis, size in enumerate(full)])
    summed = tuple([axis for axis in sorted(axes) if full[axis] != 1])
    return make(Op.CONTRACT, (left, right), shape, left.dtype, Reduction(Op.ADD, summed))


def scan(op: Op, x: Value, axis: int) -> Value:
    """Return running results along an axis. A long axis is scanned in chunks, side by side."""
    length = x.shape[axis]
    if length <= 1:
        return x
    if length <= _SCAN_CHUNK:
        return make(Op.SCAN, (x,), x.shape, x.dtype, Reduction(op, (axis,)))
    chunks = -(-length // _SCAN_CHUNK)
    neutral = identity_of(op, x.dtype)
    padded = pad(x, axis, 0, chunks * _SCAN_CHUNK, padding=neutral)
    within = scan(op, reshape(padded, resized(x.shape, axis, chunks, _SCAN_CHUNK)), axis + 1)
    totals = scan(op, take_slice(within, axis + 1, _SCAN_CHUNK - 1, 1), axis)
    before = pad(totals, axis, 1, chunks, padding=neutral)
    whole = make(op, (before, within), within.shape, x.dtype)
    return take_slice(reshape(whole, padded.shape), axis, 0, length)


def smallest(keys: Value, count: int) -> Value:
    """Return the `count` smallest of each row of an int64 matrix, ascending, by merge sort."""
    rows, runs, length = keys.shape[0], keys.shape[1], 1
    keys = reshape(keys, (rows, runs, 1))
    while runs > 1 and count:
        runs, kept = -(-runs // 2), min(2 * length, count)
        paired = pad(keys, 1, 0, 2 * runs, padding=keys.dtype.highest)
        merged = make(
            Op.MERGE, (reshape(paired, (rows * runs, 2, length)),), (rows * runs, kept), keys.dtype
        )
        keys, length = reshape(merged, (rows, runs, kept)), kept
    return take_slice(reshape(keys, (rows, runs * length)), 1, 0, count)


def require(holds: Value, fault: Fault, value: Value | None = None, limit: int = 0) -> Value:
    """Return `holds`. If any element is false, the next read raises `fault`."""
    value = constant(0, dtypes.int32) if value is None else value
    inputs = (holds, value, scalar(limit, dtypes.int64))
    return make(Op.REQUIRE, inputs, holds.shape, dtypes.bool_, fault)


def gather(x: Value, axis: int, index: Value) -> Value:
    """Read `x` at `index` along an axis; elsewhere their shapes agree. Negative reads as zero."""
    return make(Op.GATHER, (x, index), index.shape, x.dtype, axis)


def scatter(
    base: Value, axis: int, index: Value, source: Value, *, add: bool, unique: bool = False
) -> Value:
    """Write or add `source`, shaped like `index`, into `base`. Negative positions are skipped."""
    unique = unique or (index.shape[axis] == 1 and not add and base.shape[axis] > _DENSE_WRITE_ROWS)
    if index.shape[axis] == 1 and not unique:
        hit = iota(base.shape, axis, index.dtype).equals(index)
        return select(hit, base + source if add else source, base)
    if add and not unique and base.shape[axis] <= _DENSE_SCATTER_ROWS:
        spread = resized(index.shape, axis, 1, index.shape[axis])
        rows = iota(resized(base.shape, axis, base.shape[axis], 1), axis, index.dtype)
        hits = select(rows.equals(reshape(index, spread)), reshape(source, spread), 0)
        return base + reshape(reduce(Op.ADD, hits, [axis + 1]), base.shape)
    arg = Scattering(axis, add, unique)
    return make(Op.SCATTER, (base, index, source), base.shape, base.dtype, arg)


def put_slice(base: Value, piece: Value, steps: Steps, *, add: bool = False) -> Value:
    """Write or add `piece` into a slice of `base`, at a cost that follows the piece's size."""
    axis, start, step, _ = steps
    dtype = index_dtype(base.shape[axis])
    index = iota(piece.shape, axis, dtype) * step + scalar(start, dtype)
    return scatter(base, axis, index, piece, add=add, unique=True)


def concatenate(pieces: Sequence[Value], axis: int) -> Value:
    """Join values along an axis. A few fuse into one kernel; many are written in one by one."""
    size = sum(piece.shape[axis] for piece in pieces)
    shape = resized(pieces[0].shape, axis, size)
    result, start = constant(0, pieces[0].dtype, shape), 0
    for piece in pieces:
        if len(pieces) > _MOST_FUSED_PIECES:
            result = put_slice(result, piece, Steps(axis, start, 1))
        elif start:
            place = iota(shape, axis)
            result = select(
                place < scalar(start, place.dtype), result, pad(piece, axis, start, size)
            )
        else:
            result = pad(piece, axis, 0, size)
        start += piece.shape[axis]
    return result


def random_bits(key: Value, shape: Shape) -> Value:
    """Return 32 random bits, as int32, for each element. They depend on the int64 key alone."""
    return make(Op.RANDOM, (key, positions(shape)), shape, dtypes.int32)

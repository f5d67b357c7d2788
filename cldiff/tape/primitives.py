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
from cldiff.tape.value import (
    Value,
    broadcast_shapes,
    constant,
    make,
    mode,
    recording,
    scalar,
    select,
    with_rule,
)

_SCAN_CHUNK = 256
_MOST_FUSED_PIECES = 8
_SHORTEST_ROUNDED_UP, _LARGEST_ROUNDED_UP = 64, 1 << 16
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
    is_narrow = length * _MOST_FUSED_PIECES < x.shape[axis]
    if step > 0 and (is_narrow or _is_stored(x)):
        # With its start as an input, each batch of a data set or step of a sequence is alike.
        result.inputs = (x, scalar(start, index_dtype(x.shape[axis])))
        result.arg = steps._replace(start=0)
        if is_narrow and result.record is not None:
            result.record = (narrow_slice_gradient, result.arg, *result.inputs)
    return result


def narrow_slice_gradient(
    grad: Value, result: Value, x: Value, start: Value, steps: Steps
) -> tuple[Value, None]:
    """The rule of a slice whose start is an input."""
    return _put(constant(0, x.dtype, x.shape), grad, start, steps, add=True), None


def _slice_from(x: Value, start: Value, axis: int, length: int) -> Value:
    result = make(Op.SLICE, (x, start), resized(x.shape, axis, length), x.dtype, Steps(axis, 0, 1))
    return with_rule(result, narrow_slice_gradient, x, start, arg=result.arg)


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
    start = scalar(steps.start, index_dtype(base.shape[steps.axis]))
    return _put(base, piece, start, steps, add=add)


def _put(base: Value, piece: Value, start: Value, steps: Steps, *, add: bool) -> Value:
    index = iota(piece.shape, steps.axis, start.dtype)
    index = (index if steps.step == 1 else index * steps.step) + start
    return scatter(base, steps.axis, index, piece, add=add, unique=True)


def concatenate(pieces: Sequence[Value], axis: int) -> Value:
    """Join values along an axis. A few fuse into one kernel; many are written in one by one."""
    shape = resized(pieces[0].shape, axis, sum(piece.shape[axis] for piece in pieces))
    if len(pieces) > _MOST_FUSED_PIECES:
        return _written_in_turn(pieces, axis, shape)
    result, start = pad(pieces[0], axis, 0, shape[axis]), pieces[0].shape[axis]
    for piece in pieces[1:]:
        place, padded = iota(shape, axis), pad(piece, axis, start, shape[axis])
        result = select(place < scalar(start, place.dtype), result, padded)
        start += piece.shape[axis]
    return result


def _written_in_turn(pieces: Sequence[Value], axis: int, shape: Shape) -> Value:
    """Write pieces into an array that, if it is small, has one of a few lengths, as plans have."""
    size, dtype = shape[axis], pieces[0].dtype
    if math.prod(shape) <= _LARGEST_ROUNDED_UP:
        shape = resized(shape, axis, max(1 << (size - 1).bit_length(), _SHORTEST_ROUNDED_UP))
    result, history, offset = constant(0, dtype, shape), constant(0, dtype, shape), 0
    for piece in pieces:
        start = scalar(offset, index_dtype(shape[axis]))
        with recording(False):
            result = _put(result, piece, start, Steps(axis, 0, 1), add=False)
        if mode.recording and piece.record is not None:
            # The tape holds stand-ins, or every unfinished array would be kept.
            earlier, history = history, constant(0, dtype, shape)
            history.record = (_written_gradient, axis, earlier, piece, start)
        offset += piece.shape[axis]
    return take_slice(with_rule(result, _to_history, history), axis, 0, size)


def _to_history(grad: Value, result: Value, history: Value) -> tuple[Value]:
    return (grad,)


def _written_gradient(
    grad: Value, result: Value, earlier: Value, piece: Value, start: Value, axis: int
) -> tuple[Value, Value, None]:
    return grad, _slice_from(grad, start, axis, piece.shape[axis]), None


def random_bits(key: Value, shape: Shape) -> Value:
    """Return 32 random bits, as int32, for each element. They depend on the int64 key alone."""
    return make(Op.RANDOM, (key, positions(shape)), shape, dtypes.int32)

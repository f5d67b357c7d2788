"""The primitives that combine or order the elements along axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldiff.builder.ops import Op
from cldiff.dtypes import Shape
from cldiff.graph.node import Reduction, identity_of
from cldiff.tape import primitives as p
from cldiff.tape.primitives.declaration import One, Trait, Two, declare
from cldiff.tape.value import Value, binary, broadcast_shapes, constant, make, scalar, select

_SCAN_CHUNK = 256


def reduce(op: Op, x: Value, axes: Sequence[int]) -> Value:
    """Combine along axes, which keep size 1, with ADD, MUL, MAX or MIN."""
    shape = tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    if shape == x.shape:
        return x
    return make(Op.REDUCE, (x,), shape, x.dtype, Reduction(op, tuple(sorted(axes))))


def _reduce_gradient(grad: Value, result: Value, x: Value, reduction: Reduction) -> One:
    op, axes, _ = reduction
    if op is Op.ADD:
        return (p.expand(grad, x.shape),)
    if op is Op.MUL:
        return (grad * _product_of_others(x, axes),)
    attains = (x.equals(result) | x.differs(x)).cast(x.dtype)
    return (attains * (p.flat(grad, result) / reduce(Op.ADD, attains, axes)),)


def _product_of_others(x: Value, axes: tuple[int, ...]) -> Value:
    """Multiply what lies before and after each element; dividing would fail at zeros."""
    others = constant(1, x.dtype)
    for axis in axes:
        length = x.shape[axis]
        before = p.pad(scan(Op.MUL, x, axis), axis, 1, length, padding=1)
        after = _flip(p.pad(scan(Op.MUL, _flip(x, axis), axis), axis, 1, length, padding=1), axis)
        others, x = others * before * after, reduce(Op.MUL, x, [axis])
    return others


declare(Op.REDUCE, Trait.COSTLY, make=reduce, gradient=_reduce_gradient, read_in_order=0)


def mean(x: Value, axes: Sequence[int]) -> Value:
    """Average along axes, which keep size 1."""
    if x.dtype.is_narrow:
        return mean(x.cast(x.dtype.wide), axes).cast(x.dtype)
    return reduce(Op.ADD, x, axes) / scalar(math.prod(x.shape[axis] for axis in axes), x.dtype)


def sum_to(x: Value, shape: Shape) -> Value:
    """Undo a broadcast from `shape` by summing."""
    aligned = (1,) * (len(x.shape) - len(shape)) + shape
    return p.reshape(reduce(Op.ADD, x, [at for at, size in enumerate(aligned) if size == 1]), shape)


def contract(left: Value, right: Value, axes: Sequence[int]) -> Value:
    """Sum, along axes that keep size 1, the product of two values of one rank that broadcast."""
    full = broadcast_shapes("contract", left.shape, right.shape)
    shape = tuple([1 if axis in axes else size for axis, size in enumerate(full)])
    summed = tuple([axis for axis in sorted(axes) if full[axis] != 1])
    return make(Op.CONTRACT, (left, right), shape, left.dtype, Reduction(Op.ADD, summed))


def _contract_gradient(
    grad: Value, result: Value, left: Value, right: Value, reduction: Reduction
) -> Two:
    def toward(operand: Value, other: Value) -> Value | None:
        if operand.record is None:
            return None
        axes = [axis for axis, size in enumerate(operand.shape) if size == 1]
        return p.expand(contract(grad, other, axes), operand.shape)

    # The second operand is usually a weight: its gradient first frees the activation sooner.
    toward_right = toward(right, left)
    return toward(left, right), toward_right


declare(Op.CONTRACT, Trait.COSTLY | Trait.PRODUCT, make=contract, gradient=_contract_gradient)


def scan(op: Op, x: Value, axis: int) -> Value:
    """Return running results along an axis. A long axis is scanned in chunks, side by side."""
    length = x.shape[axis]
    if length <= 1:
        return x
    if length <= _SCAN_CHUNK:
        return make(Op.SCAN, (x,), x.shape, x.dtype, Reduction(op, (axis,)))
    if x.dtype.is_narrow:
        return scan(op, x.cast(x.dtype.wide), axis).cast(x.dtype)
    chunks = -(-length // _SCAN_CHUNK)
    neutral = identity_of(op, x.dtype)
    padded = p.pad(x, axis, 0, chunks * _SCAN_CHUNK, padding=neutral)
    within = scan(op, p.reshape(padded, p.resized(x.shape, axis, chunks, _SCAN_CHUNK)), axis + 1)
    totals = scan(op, p.take_slice(within, axis + 1, _SCAN_CHUNK - 1, 1), axis)
    before = p.pad(totals, axis, 1, chunks, padding=neutral)
    whole = make(op, (before, within), within.shape, x.dtype)
    return p.take_slice(p.reshape(whole, padded.shape), axis, 0, length)


def _scan_gradient(grad: Value, result: Value, x: Value, reduction: Reduction) -> One:
    op, (axis,), _ = reduction
    length = x.shape[axis]
    if op is Op.ADD:
        return (_flip(scan(Op.ADD, _flip(grad, axis), axis), axis),)
    if op is Op.MUL:
        # Solves total[i] = grad[i] + x[i + 1] * total[i + 1] by doubling, with no division.
        total, factor, place = grad, p.pad(x, axis, -1, length), p.iota(x.shape, axis)
        for distance in (1 << level for level in range((length - 1).bit_length())):
            # Past the end, an infinite factor would meet a zero.
            reaching = select(place < scalar(length - distance, place.dtype), factor, 0)
            total = total + reaching * p.pad(total, axis, -distance, length)
            factor = factor * p.pad(factor, axis, -distance, length)
        return (total * p.pad(result, axis, 1, length, padding=1),)
    place = p.iota(x.shape, axis)
    latest = scan(Op.MAX, select(binary(Op.EQUAL, x, result) | x.differs(x), place, 0), axis)
    return (p.scatter(constant(0, x.dtype, x.shape), axis, latest, grad, add=True),)


def _flip(x: Value, axis: int) -> Value:
    return p.take_slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


declare(Op.SCAN, Trait.COSTLY, make=scan, gradient=_scan_gradient)


def smallest(keys: Value, count: int) -> Value:
    """Return the `count` smallest of each row of an int64 matrix, ascending, by merge sort."""
    rows, runs, length = keys.shape[0], keys.shape[1], 1
    keys = p.reshape(keys, (rows, runs, 1))
    while runs > 1 and count:
        runs, kept = -(-runs // 2), min(2 * length, count)
        paired = p.pad(keys, 1, 0, 2 * runs, padding=keys.dtype.highest)
        merged = make(
            Op.MERGE,
            (p.reshape(paired, (rows * runs, 2, length)),),
            (rows * runs, kept),
            keys.dtype,
        )
        keys, length = p.reshape(merged, (rows, runs, kept)), kept
    return p.take_slice(p.reshape(keys, (rows, runs * length)), 1, 0, count)


declare(Op.MERGE, Trait.COSTLY | Trait.NEEDS_BUFFER, make=smallest)

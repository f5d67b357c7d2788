"""Joining values along an axis, in terms of the primitives."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from cldiff.dtypes import Shape
from cldiff.graph.views import Steps
from cldiff.tape import primitives as p
from cldiff.tape.value import Value, constant, recording, scalar, select, with_rule

MOST_FUSED_PIECES = 8
_SHORTEST_ROUNDED_UP, _LARGEST_ROUNDED_UP = 64, 1 << 16


def concatenate(pieces: Sequence[Value], axis: int) -> Value:
    """Join values along an axis. A few fuse into one kernel; many are written in one by one."""
    shape = p.resized(pieces[0].shape, axis, sum(piece.shape[axis] for piece in pieces))
    if len(pieces) > MOST_FUSED_PIECES:
        return _written_in_turn(pieces, axis, shape)
    result, start = p.pad(pieces[0], axis, 0, shape[axis]), pieces[0].shape[axis]
    for piece in pieces[1:]:
        place, padded = p.iota(shape, axis), p.pad(piece, axis, start, shape[axis])
        result = select(place < scalar(start, place.dtype), result, padded)
        start += piece.shape[axis]
    return result


def _written_in_turn(pieces: Sequence[Value], axis: int, shape: Shape) -> Value:
    """Write pieces into an array that, if it is small, has one of a few lengths, as plans have."""
    size, dtype = shape[axis], pieces[0].dtype
    if math.prod(shape) <= _LARGEST_ROUNDED_UP:
        shape = p.resized(shape, axis, max(1 << (size - 1).bit_length(), _SHORTEST_ROUNDED_UP))
    result = constant(0, dtype, shape)
    with recording(False):
        for piece, start in zip(pieces, _starts(pieces, shape, axis), strict=True):
            result = p.put_from(result, piece, start, Steps(axis, 0, 1), add=False)
    # Not a plain function, so never traced: each count of pieces would need a trace.
    result = with_rule(result, functools.partial(_written_gradient, axis), *pieces)
    return p.take_slice(result, axis, 0, size)


def _starts(pieces: Sequence[Value], shape: Shape, axis: int) -> list[Value]:
    dtype, sizes = p.index_dtype(shape[axis]), [piece.shape[axis] for piece in pieces[:-1]]
    return [scalar(offset, dtype) for offset in itertools.accumulate(sizes, initial=0)]


def _written_gradient(axis: int, grad: Value, result: Value, *pieces: Value) -> list[Value | None]:
    whole = p.barrier(grad)  # Or the plans that read its parts would depend on their count.
    return [
        p.slice_from(whole, start, axis, piece.shape[axis]) if piece.record else None
        for piece, start in zip(pieces, _starts(pieces, grad.shape, axis), strict=True)
    ]

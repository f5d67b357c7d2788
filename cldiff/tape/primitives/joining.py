"""Joining values along an axis, in terms of the primitives."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldiff.dtypes import Shape
from cldiff.graph.views import Steps
from cldiff.tape import primitives as p
from cldiff.tape.value import Value, constant, mode, recording, scalar, select, with_rule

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
    result, history, offset = constant(0, dtype, shape), constant(0, dtype, shape), 0
    for piece in pieces:
        start = scalar(offset, p.index_dtype(shape[axis]))
        with recording(False):
            result = p.put_from(result, piece, start, Steps(axis, 0, 1), add=False)
        if mode.recording and piece.record is not None:
            # The tape holds stand-ins, or every unfinished array would be kept.
            earlier, history = history, constant(0, dtype, shape)
            history.record = (_written_gradient, axis, earlier, piece, start)
        offset += piece.shape[axis]
    # The tape is walked by age, so the whole must be newer than its history.
    return p.take_slice(with_rule(result.alias(), _to_history, history), axis, 0, size)


def _to_history(grad: Value, result: Value, history: Value) -> tuple[Value]:
    return (grad,)


def _written_gradient(
    grad: Value, result: Value, earlier: Value, piece: Value, start: Value, axis: int
) -> tuple[Value, Value, None]:
    return grad, p.slice_from(grad, start, axis, piece.shape[axis]), None

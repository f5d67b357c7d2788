"""Data that has not left the host yet: slicing, joining and casting it costs no kernel."""

from __future__ import annotations

from typing import Any

import numpy as np

from cldiff.builder.ops import Op
from cldiff.graph.node import Node

Array = np.ndarray[Any, Any]

_MOVES = (Op.IDENTITY, Op.CAST, Op.RESHAPE, Op.PERMUTE, Op.EXPAND, Op.SLICE)


def host_array(node: Node) -> Array | None:
    """Return a node's value if it only rearranges host data. The array must not be changed."""
    moves = []
    while node.op in _MOVES:
        moves.append(node)
        node = node.inputs[0]
    if node.op is Op.HOST:
        array: Array = node.data
    elif node.op is Op.CONSTANT or (node.op is Op.SCALAR and not callable(node.arg)):
        number = node.arg if node.op is Op.CONSTANT else node.data
        array = np.broadcast_to(np.array(number, node.dtype.numpy), node.shape)
    else:
        return None
    # Casts come last, when the fewest elements are left.
    moves.reverse()
    for move in sorted(moves, key=lambda move: move.op is Op.CAST):
        if move.op is Op.CAST and array.dtype.kind == "f" and move.dtype.numpy.kind in "iu":
            return None  # Out of range, the host's answer may not be the device's.
        array = _move(move, array)
    return array


def _move(move: Node, array: Array) -> Array:
    match move.op:
        case Op.CAST:
            with np.errstate(over="ignore"):
                return array.astype(move.dtype.numpy)
        case Op.RESHAPE:
            return array.reshape(move.shape)
        case Op.PERMUTE:
            return array.transpose(move.arg)
        case Op.EXPAND:
            return np.broadcast_to(array, move.shape)
        case Op.SLICE:
            axis, start, step, _ = move.arg
            start += sum(shift.data for shift in move.inputs[1:])
            before = (slice(None),) * axis
            return array[(*before, slice(start, None, step))][(*before, slice(move.shape[axis]))]
    return array

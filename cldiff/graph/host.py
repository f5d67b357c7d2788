"""Computing on the host what follows exactly from small data that has not left it."""

from __future__ import annotations

import contextlib
import contextvars
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from cldiff.builder.ops import Op
from cldiff.graph.equivalents import EQUIVALENTS, VIEWS, Array
from cldiff.graph.node import Node
from cldiff.runtime.exclusion import lock

__all__ = ["Array", "evaluate", "host_array", "limits", "needs_device", "quietly", "settle"]

_HOST, _SCALAR, _RANDOM, _REDUCE = Op.HOST, Op.SCALAR, Op.RANDOM, Op.REDUCE
_GLANCE = 4
_Result = TypeVar("_Result")


class _Limits:
    """How much the host takes on, in elements."""

    # Up to here NumPy takes about as long for an operation as Python does to describe it.
    small = 1 << 14
    # An operator on so few is computed at once, with no node.
    tiny = 256
    # Every random word costs a hundred of NumPy's operations.
    random = 1024
    # Samples as large as an image are joined on the host, since each would be an upload.
    sample = 1 << 18
    # A fill up to this size becomes a host array when host data is written into it.
    edited = 1 << 24

    def zero(self) -> None:
        """Leave every computation to the device."""
        self.small = self.tiny = self.random = self.sample = self.edited = 0

    @contextlib.contextmanager
    def zeroed(self) -> Iterator[None]:
        """Do `zero` within a block, to put kernels to the test."""
        before = vars(self).copy()
        self.zero()
        try:
            yield
        finally:
            vars(self).clear()
            vars(self).update(before)


limits = _Limits()
if os.environ.get("CLDIFF_HOST") == "0":
    limits.zero()


def quietly(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """Return a function that ignores NumPy's floating-point errors, sooner than `errstate` can."""
    if np.__version__.startswith("1."):  # It keeps that setting for each thread, not each context.
        return np.errstate(all="ignore")(function)
    with np.errstate(all="ignore"):
        quiet = contextvars.copy_context()
    return lambda *arguments, **keywords: quiet.copy().run(function, *arguments, **keywords)


def host_array(node: Node) -> Array | None:
    """Return a node's value if it only rearranges or casts host data. It must not be changed."""
    if node.op is _HOST:
        return node.data
    moves = _moves(node)
    if moves is None:
        return None
    leaf = moves.pop()
    moves.reverse()
    array = VIEWS[leaf.op](leaf)
    with np.errstate(all="ignore"):
        # Casts come last, when the fewest elements are left.
        for move in sorted(moves, key=lambda move: move.op is Op.CAST):
            shifts = (shift.data for shift in move.inputs[1:])
            array = np.asarray(EQUIVALENTS[move.op](move, array, *shifts))
    return array


def _moves(node: Node) -> list[Node] | None:
    """Return the views and casts from a node down to host data or a fixed number, inclusive."""
    moves = [node]
    while node.inputs and (node.op in VIEWS or node.op is Op.CAST):
        node = node.inputs[0]
        moves.append(node)
    if node.op not in VIEWS or callable(node.arg):
        return None
    is_number = node.op is _SCALAR or node.op is Op.CONSTANT
    return None if is_number and node.dtype.is_half and not _is_exact(node) else moves


def needs_device(node: Node) -> bool:
    """Whether a glance along first inputs shows that the host cannot compute a node."""
    for _ in range(_GLANCE):
        if node.op not in EQUIVALENTS or not node.inputs:
            break
        node = node.inputs[0]
    return node.op not in EQUIVALENTS


def evaluate(
    nodes: Sequence[Node], most: int | None = None, *, needed: bool = True
) -> list[Array] | None:
    """Return the nodes' values, if the host can compute them through arrays of `most` elements.

    What is computed turns into host data, and the arrays must not be changed. Unless the values
    are `needed` now, random numbers and parts of large arrays are left to the device.
    """
    order = _in_order(nodes, limits.small if most is None else most, needed)
    return None if order is None else _computed(order, nodes)


def _in_order(roots: Sequence[Node], most: int, needed: bool) -> dict[Node, None] | None:
    """Return the nodes that `roots` need, inputs first, or None if any is not for the host."""
    order: dict[Node, None] = {}
    stack = [(root, False) for root in roots]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            order[node] = None
        elif node not in order:
            op = node.op
            # A number that is read anew for each replay has a function as its `arg`.
            if op not in EQUIVALENTS or (op is _SCALAR and node.arg is not None):
                return None
            # Kernels keep such a number in float32 until it is stored.
            if node.dtype.is_half and (op is _SCALAR or op is Op.CONSTANT) and not _is_exact(node):
                return None
            if op is _RANDOM and not (needed and node.size <= limits.random):
                return None
            if math.prod(node.shape) > most and not (needed and _is_free(node)):
                return None
            # A fill or a broadcast takes no memory until NumPy combines its elements.
            if op is _REDUCE and (whole := node.inputs[0]).size > most and not _is_held(whole):
                return None
            stack.append((node, True))
            for source in node.inputs:
                stack.append((source, False))
    return order


def _is_exact(number: Node) -> bool:
    given = number.arg if number.data is None else number.data
    return bool(number.dtype.rounded(given) == given)


def _is_free(node: Node) -> bool:
    """Whether a node is a view, or a cast of host data, which costs no more than its upload."""
    return _is_held(node) if node.op is Op.CAST else node.op in VIEWS


def _is_held(node: Node) -> bool:
    """Whether a node rearranges or casts host data that has at least as many elements."""
    moves = _moves(node)
    return moves is not None and moves[-1].op is Op.HOST and node.size <= moves[-1].size


@quietly
def _computed(order: dict[Node, None], roots: Sequence[Node]) -> list[Array] | None:
    arrays: dict[Node, Array] = {}
    with lock:
        for node in order:
            function = EQUIVALENTS.get(node.op)  # Another thread may have uploaded it since.
            array = function and function(node, *[arrays[source] for source in node.inputs])
            if array is None:
                return None
            if node.inputs and node.op not in VIEWS:
                if array.shape != node.shape:
                    array = np.broadcast_to(array, node.shape)
                array = np.asarray(array, order="C")
                settle(node, array)
            arrays[node] = array
    return [arrays[root] for root in roots]


def settle(node: Node, array: Array) -> None:
    """Turn a node into the row-major array that holds its value."""
    node.data, node.op, node.inputs, node.arg = array, _HOST, (), None

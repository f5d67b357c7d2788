"""Lazy nodes, and the arguments of the primitives that have several."""

from __future__ import annotations

import itertools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

from cldiff.builder.ops import Op
from cldiff.dtypes import DType, Number, Shape

if TYPE_CHECKING:
    from cldiff.runtime.buffers import Buffer
    from cldiff.runtime.devices import Device

next_serial = itertools.count().__next__
# Looking a member up on its enum is slow.
_BUFFER = Op.BUFFER


class Node:
    """An array whose value never changes, though a computed node forgets how it was made.

    `data` is the row-major buffer of a BUFFER, the NumPy array of a HOST or the number of a
    SCALAR. `arg` is whatever else `op` needs, and is hashable. Elementwise inputs broadcast.
    A node with no `device` follows the nodes that it meets.
    """

    __slots__ = ("arg", "data", "device", "dtype", "inputs", "op", "serial", "shape")

    def __init__(
        self,
        op: Op,
        inputs: tuple[Node, ...],
        shape: Shape,
        dtype: DType,
        arg: Any = None,
        device: Device | None = None,
        data: Any = None,
    ) -> None:
        self.op = op
        self.inputs = inputs
        self.shape = shape
        self.dtype = dtype
        self.arg = arg
        self.device = device
        self.data = data
        self.serial = next_serial()

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    def settle(self, buffer: Buffer) -> None:
        """Become the buffer that holds this node's value."""
        self.data = buffer
        self.op = _BUFFER
        self.inputs = ()
        self.arg = None


def buffer_under(node: Node) -> Node:
    """Return the node whose buffer a stored node uses."""
    return node.inputs[0] if node.op is Op.RESHAPE else node


class Reduction(NamedTuple):
    """Combine along `axes`, which keep size 1, with ADD, MUL, MAX or MIN.

    A contraction is the sum of its two inputs' product. With several `parts`, the result gains a
    first axis of partial results.
    """

    op: Op
    axes: tuple[int, ...]
    parts: int = 1


def identity_of(op: Op, dtype: DType) -> Number:
    """Return the value that a reduction starts from."""
    return dtype.convert({Op.ADD: 0, Op.MUL: 1, Op.MAX: dtype.lowest, Op.MIN: dtype.highest}[op])


class Scattering(NamedTuple):
    """Write (or with `add`, add) the third input into the first, at the second along `axis`.

    Negative positions are skipped. Unless they are `unique`, writes happen in order. MAX or MIN
    may take the place of the addition, where no gradient is wanted.
    """

    axis: int
    add: bool
    unique: bool
    op: Op = Op.ADD

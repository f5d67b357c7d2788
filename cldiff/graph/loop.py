"""The loop primitive: states that advance together, step by step.

Every array is a *bundle*: some pieces of one width, side by side along its last axis. In each step
the first state is multiplied by a matrix, and an elementwise body makes the next states from that
product, from the step's part of some sequences, and from the previous states.

A node's inputs are the matrix, as (product, first state); the sequences, as (steps, rows, bundle);
and the initial states, as (rows, bundle). Its value is every state's whole history, as
(steps + 1, rows, pieces, padded width), with zeros in the padding.
"""

from __future__ import annotations

from typing import NamedTuple

from cldiff.graph.node import Node
from cldiff.graph.structure import Subgraph

_WIDTH_MULTIPLE = 16


class Looping(NamedTuple):
    """The `arg` of a LOOP node. `product`, `sequences` and `states` count each bundle's pieces.

    The body takes a scalar for each of those pieces, and returns one for each piece of the states.
    The history starts with the initial states, or ends with them if the steps run in `reverse`.
    """

    body: Subgraph
    product: int
    sequences: tuple[int, ...]
    states: tuple[int, ...]
    width: int
    reverse: bool


def padded_width(width: int) -> int:
    """Return the length of a piece in a history, which kernels read and write in whole vectors."""
    return -(-width // _WIDTH_MULTIPLE) * _WIDTH_MULTIPLE


class LoopSizes(NamedTuple):
    """The sizes of a loop. The `width` is padded, and so is the `depth` of the product's sums."""

    steps: int
    rows: int
    width: int
    product: int
    depth: int

    @classmethod
    def of(cls, node: Node) -> LoopSizes:
        """Return the sizes of a LOOP node."""
        slots, rows, _, width = node.shape
        return cls(slots - 1, rows, width, node.arg.product, node.arg.states[0] * width)

    @property
    def weights(self) -> int:
        """The number of elements in the matrix."""
        return self.product * self.width * self.depth

    @property
    def flops(self) -> int:
        """The arithmetic in all the products."""
        return 2 * self.steps * self.rows * self.weights

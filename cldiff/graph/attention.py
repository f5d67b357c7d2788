"""The attention primitive: its parts, its inputs and its sizes."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

from cldiff.graph.node import Node
from cldiff.graph.structure import Subgraph


class AttentionPart(enum.IntEnum):
    """What a node holds. The statistics are two rows: each query's shift, and its normaliser."""

    RESULT = enum.auto()
    STATISTICS = enum.auto()
    QUERY_GRADIENT = enum.auto()
    KEY_GRADIENT = enum.auto()
    VALUE_GRADIENT = enum.auto()

    @property
    def is_gradient(self) -> bool:
        """Whether the backward pass computes it."""
        return self >= AttentionPart.QUERY_GRADIENT

    @property
    def follows_keys(self) -> bool:
        """Whether it has a row for each key."""
        return self >= AttentionPart.KEY_GRADIENT


class Attending(NamedTuple):
    """The `arg` of an ATTEND node. `spelled_out` is the same value in the other primitives.

    `rounded_to` names the half type, if any, that the matrices come from and the results go to.
    """

    part: AttentionPart
    is_causal: bool
    spelled_out: Subgraph
    rounded_to: str


class AttentionInputs(NamedTuple):
    """A node's inputs. All but the scale are matrices with the same batch axes.

    `expected` is a row with each query's sum of the result times its gradient.
    """

    query: Node
    key: Node
    value: Node
    scale: Node
    grad: Node | None
    expected: Node | None
    statistics: Node | None
    bias: Node | None

    @classmethod
    def of(cls, node: Node) -> AttentionInputs:
        """Name the inputs. Only gradients have the three after the scale; the bias is optional."""
        query, key, value, scale, *rest = node.inputs
        grad, expected, statistics = rest[:3] if node.arg.part.is_gradient else (None,) * 3
        bias = rest[-1] if len(rest) % 3 else None
        return cls(query, key, value, scale, grad, expected, statistics, bias)


class AttentionSizes(NamedTuple):
    """The counts of matrices, queries and keys, the widths of a key and a value, and the mask."""

    batch: int
    queries: int
    keys: int
    key_width: int
    value_width: int
    is_causal: bool

    @classmethod
    def of(cls, node: Node) -> AttentionSizes:
        """Return the sizes of an ATTEND node."""
        query, key, value = (x.shape for x in node.inputs[:3])
        batch = math.prod(query[:-2])
        return cls(batch, query[-2], key[-2], key[-1], value[-1], node.arg.is_causal)


def attention_flops(nodes: Sequence[Node]) -> int:
    """Count the arithmetic in the products of one pass's nodes, leaving out what is masked."""
    batch, queries, keys, key_width, value_width, is_causal = AttentionSizes.of(nodes[0])
    diagonal = min(queries, keys) if is_causal else 0
    pairs = queries * (diagonal or keys) - diagonal * (diagonal - 1) // 2
    gradients = sum(node.shape[-1] for node in nodes if node.arg.part.is_gradient)
    return 2 * batch * pairs * (key_width + value_width + gradients)

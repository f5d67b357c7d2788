"""Graphs as flat, hashable descriptions, which is what caches are keyed on."""

from __future__ import annotations

import copy
from collections.abc import Container, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from cldiff.builder.ops import Op
from cldiff.dtypes import DType, Number, Shape
from cldiff.graph.index import NARROW_LIMIT
from cldiff.graph.node import Node

_END = -1
_describe = attrgetter("op", "shape", "dtype", "arg")


class Structure(NamedTuple):
    """A graph without its data. `links` lists the inputs of each entry in turn."""

    entries: tuple[tuple[Op, Shape, DType, Any], ...]
    links: tuple[int, ...]

    def inputs(self) -> Iterator[tuple[int, ...]]:
        """Yield the positions of each entry's inputs."""
        start, links = 0, self.links
        for _ in self.entries:
            end = links.index(_END, start)
            yield links[start:end]
            start = end + 1


def walk(roots: Iterable[Node], boundary: Container[Node] = ()) -> tuple[list[Node], list[int]]:
    """Return the distinct roots and all that they need, breadth first, and the links among them.

    The inputs of nodes in `boundary` are left out.
    """
    positions: dict[Node, int] = {}
    for root in roots:
        positions.setdefault(root, len(positions))
    nodes, links = list(positions), []
    for node in nodes:
        if node.inputs and node not in boundary:
            for source in node.inputs:
                if source not in positions:
                    positions[source] = len(nodes)
                    nodes.append(source)
                links.append(positions[source])
        links.append(_END)
    return nodes, links


def work_behind(root: Node) -> set[Node]:
    """Return a node and those that it needs, but for the leaves."""
    found, stack = {root}, [root]
    for node in stack:
        for source in node.inputs:
            if source.inputs and source not in found:
                found.add(source)
                stack.append(source)
    return found


def describe(nodes: Sequence[Node], links: Sequence[int]) -> Structure:
    """Return the structure of what `walk` found."""
    return Structure(tuple(map(_describe, nodes)), tuple(links))


def fingerprint(nodes: Sequence[Node], links: Sequence[int]) -> tuple[Any, ...]:
    """Return what `describe` would, in a form that is quicker to make, hash and compare."""
    parts: list[Any] = [*links]
    for node in nodes:
        parts += node.op, node.shape, node.dtype, node.arg
    return tuple(parts)


def creation_order(nodes: Sequence[Node]) -> list[int]:
    """Return the positions of the nodes, leaves first and then as the program made them."""
    return sorted(range(len(nodes)), key=lambda at: nodes[at].serial if nodes[at].inputs else -1)


class Subgraph:
    """A graph that stands for a function. One SUBGRAPH node calls it, and the compiler inlines it.

    `arguments` gives, for each input of that node, its position here (None if it is unused).
    `numbers` has the scalars that the function made. Whole ones are `int`s, and count as sizes.
    """

    # How many more of the plans that call it get a replay's kernels from their first run.
    promotions = 0

    def __init__(self, arguments: Sequence[Node], results: Sequence[Node]) -> None:
        nodes, links = walk(results)
        positions = {node: position for position, node in enumerate(nodes)}
        self.structure = describe(nodes, links)
        self.order = creation_order(nodes)
        self.arguments = [positions.get(argument) for argument in arguments]
        self.results = [positions[result] for result in results]
        self.numbers = {at: _whole(x.data) for at, x in enumerate(nodes) if x.data is not None}

    def without_unused_arguments(self) -> tuple[list[int], Subgraph]:
        """Return which arguments are used, and the function of those alone."""
        used = [at for at, position in enumerate(self.arguments) if position is not None]
        if len(used) == len(self.arguments):
            return used, self
        shorter = copy.copy(self)
        shorter.arguments = [self.arguments[at] for at in used]
        return used, shorter


def _whole(number: Number) -> Number:
    is_count = isinstance(number, float) and 1 < abs(number) < NARROW_LIMIT and number.is_integer()
    return int(number) if is_count else number

"""How much index arithmetic a chain of views takes, and how much one kernel is given."""

from __future__ import annotations

import functools
from typing import NamedTuple

from cldiff.builder.ops import Op
from cldiff.dtypes import Shape
from cldiff.graph.node import Node
from cldiff.graph.symbolic import one_step
from cldiff.graph.views import matching_runs

_MOST_GROWTH = 32
_MOST_CLAUSES = 12
_MOST_VIEWS = 64


class Chain(NamedTuple):
    """The views between an array and what reads it.

    `growth` is how many times over they repeat a coordinate in an address. `clauses` counts those
    that add a mask or an argument to the kernel.
    """

    growth: int = 1
    clauses: int = 0
    views: int = 0

    def then(self, inner: Chain) -> Chain:
        """Return this chain followed by `inner`."""
        return Chain(
            self.growth * inner.growth, self.clauses + inner.clauses, self.views + inner.views
        )

    def or_else(self, other: Chain) -> Chain:
        """Return a chain that is no simpler than either."""
        return self if other is NO_VIEWS else Chain(*map(max, self, other))

    @property
    def is_too_long(self) -> bool:
        """Whether something along the way should be stored."""
        return (
            self.growth > _MOST_GROWTH or self.clauses > _MOST_CLAUSES or self.views > _MOST_VIEWS
        )


NO_VIEWS = Chain()


def link(view: Node) -> Chain:
    """Return the chain of one view."""
    match view.op:
        case Op.RESHAPE:
            return Chain(int(_most_joined_axes(view.inputs[0].shape, view.shape)), 0, 1)
        case Op.AFFINE:
            mixing = [x for x in view.arg.rows if x.divisor > 1 and sum(map(bool, x.factors)) > 1]
            return Chain(max(len(mixing), 1), 1, 1)
    return Chain(1, int(view.op is Op.PAD or len(view.inputs) > 1), 1)


@one_step
@functools.lru_cache(maxsize=4096)
def _most_joined_axes(source: Shape, shape: Shape) -> int:
    """Each of the axes that a reshape joins is found by dividing the same position."""
    runs = (source[run] for run, _ in matching_runs(source, shape))
    return max([1, *(len(run) - run.count(1) for run in runs)])

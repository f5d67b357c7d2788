"""The sizes of a convolution, which its three passes share."""

from __future__ import annotations

import math
from typing import NamedTuple

from cldiff.dtypes import Shape
from cldiff.ops.neural.windows import Slidings, windows
from cldiff.tape import primitives as p
from cldiff.tape.value import Value


class Geometry(NamedTuple):
    """A convolution from images of spatial shape `image`, with channels counted per group."""

    batch: int
    groups: int
    outputs: int
    inputs: int
    image: Shape
    slidings: Slidings

    @property
    def counts(self) -> Shape:
        """The spatial shape of the result."""
        return tuple(sliding.count for sliding in self.slidings)

    @property
    def kernel(self) -> Shape:
        """The spatial shape of a filter."""
        return tuple(sliding.size for sliding in self.slidings)

    def windows_of(self, x: Value) -> Value:
        """Return the operand (batch, groups, 1, inputs, *counts, *kernel)."""
        grouped = p.reshape(x, (self.batch, self.groups, 1, self.inputs, *self.image))
        return windows(grouped, self.slidings)

    def filters_of(self, weight: Value) -> Value:
        """Return the weight as (groups, outputs, inputs, *kernel)."""
        shape = (self.groups, self.outputs, self.inputs, *self.kernel)
        if self.groups == 1 or self.inputs > 1:
            return p.reshape(weight, shape)
        # Depthwise vectors run along the groups, so a copy has those innermost.
        count = math.prod(shape[1:])
        turned = p.permute(p.reshape(weight, (self.groups, count)), (1, 0))
        stored = p.barrier(p.reshape(turned, (turned.size,)))
        return p.reshape(p.permute(p.reshape(stored, turned.shape), (1, 0)), shape)

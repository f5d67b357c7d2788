"""The rows of the table of operations, as steps of random programs. A new row joins unasked.

A row's sample inputs are known to lie in its domain, so a program's values only nudge them. What
else a row can take is found by probing its reference.
"""

import functools
import math

import numpy as np
from operation_table import FAMILIES

import cldiff

NUDGE = 0.05
_DIFFERENCE = 1e-6


class Operation:
    """A row as a function of one array, whose elements nudge each of its floating inputs."""

    def __init__(self, row):
        self.row = row
        self.inputs = [np.asarray(x) for x in row.inputs]
        self.least = max(x.size for x in self.inputs)
        self.sample = self._evaluate(self.inputs)
        self.scale = 1 / float(np.abs(self.sample[np.isfinite(self.sample)]).max(initial=1))

    @functools.cached_property
    def is_elementwise(self):
        """Whether it takes any shape: shuffling the elements only shuffles its result."""
        try:
            order = np.random.default_rng(0).integers(self.sample.size, size=(2, 5, 7))
            shuffled = self._evaluate([x.ravel()[order] for x in self._broadcast()])
        except Exception:
            return False
        return np.array_equal(shuffled, self.sample.ravel()[order])

    @functools.cached_property
    def only_moves(self):
        """Whether its result is made of its inputs' elements, and of whole numbers that pad."""
        floats = [x.ravel() for x in self.inputs if x.dtype.kind == "f"]
        taken = np.isin(self.sample, np.concatenate([[], *floats]))
        return (self.sample[taken] % 1).any() and not (self.sample[~taken] % 1).any()

    def ours(self, x, planted=None):
        nudged = self._nudged(1 + NUDGE * x.tanh(), cldiff.tensor, planted)
        return self.row.ours(*nudged).float() * self.scale

    def reference(self, x, planted=None):
        def at(real):
            return self._evaluate(self._nudged(1 + NUDGE * np.tanh(real), np.array, planted))

        result = at(x.real)
        if x.imag.any():
            # The table's references take no complex numbers, so a difference stands in.
            length = np.abs(x.imag).max()
            move = _DIFFERENCE * (x.imag / length)
            slope = (at(x.real + move) - at(x.real - move)) / (2 * _DIFFERENCE)
            result = result + 1j * (length * slope)
        return (result * self.scale).astype(x.dtype)

    def _nudged(self, factor, convert, planted):
        """Return the inputs. `planted` is a position and what each floating input holds there."""
        whole = self.is_elementwise
        for sample in self._broadcast() if whole else self.inputs:
            sample = _tiled(sample, tuple(factor.shape)) if whole else sample.copy()
            if sample.dtype.kind != "f":
                yield convert(sample)
                continue
            if planted is not None:
                sample.flat[planted[0] % sample.size] = planted[1]
            piece = factor if whole else factor.reshape(-1)[: sample.size].reshape(sample.shape)
            yield convert(sample) * piece

    def _broadcast(self):
        return [np.broadcast_to(x, self.sample.shape) for x in self.inputs]

    def _evaluate(self, inputs):
        return np.asarray(self.row.reference(*inputs), np.float64)


def _tiled(sample, shape):
    count = math.prod(shape)
    return np.tile(sample.ravel(), -(-count // sample.size))[:count].reshape(shape)


OPERATIONS = {
    f"{family}: {row.name}": Operation(row) for family, rows in FAMILIES.items() for row in rows
}

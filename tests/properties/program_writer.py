"""Writing a random program twice, line by line: for cldiff, and for NumPy.

Programs come in runs that share a form: the same operations, on sizes of the same kinds. Their
sizes, offsets, types of integer and data differ, but sizes are arguments, so they share builds.
"""

import contextlib
import math
import random

import numpy as np
from program_references import REFERENCE_NAMES, STEP
from program_rows import OPERATIONS

MOST_ELEMENTS = 40_000
# A form chooses among these kinds of size, and each of its programs takes one size of each kind.
KINDS_OF_SIZE = (
    *((1,), (1,), (2,), (3,), (3,), (4,), (5, 7), (5, 7), (8,), (11, 13), (16,), (23, 29, 31)),
    *((48, 80), (43, 47, 59, 61), (131, 137, 139, 149, 151), (1009, 1013, 1019, 1021, 1031)),
)
LARGE_PRIMES = ((2003, 2011, 2017, 2027), (5003, 5009, 5011, 5021), (100003, 100019, 100043))


class DoesNotFit(Exception):
    """A step cannot be taken on this value."""


def require(condition):
    if not condition:
        raise DoesNotFit


class Spelled(str):
    """Source text that stays as it is inside a tuple."""

    __repr__ = str.__str__


class Writer:
    """`lines` and `reference_lines` read the inputs `p0`, `p1`, ... and make `v0`, `v1`, ...

    `form` draws what shapes the kernels, and `detail` what does not.
    """

    def __init__(self, number):
        self.lines, self.reference_lines = [], []
        self.input_shapes = {}
        self.names = []
        self.unwritable = set()
        self.form, self.detail = random.Random(), random.Random(number)
        self.sizes = {kind: self.detail.choice(kind) for kind in (*KINDS_OF_SIZE, *LARGE_PRIMES)}
        # Half keep to plain ints, so that a fault with the others hides nothing.
        self._integer_types = self.detail.choice([[""], ["", "int64", "int32", "tensor"]])
        self.scope = self._reference_scope()

    def __repr__(self):
        return "\n".join([f"# inputs: {self.input_shapes}", *self.lines])

    def array(self, name):
        return self.scope[name]

    def pick(self):
        return self.form.choice(self.names[-self.form.choice([1, 1, 2, 3, 100]) :])

    def axis(self, x):
        require(self.array(x).ndim > 0)
        return self.form.randrange(self.array(x).ndim)

    def size(self, most):
        while True:
            kind = self.form.choice(KINDS_OF_SIZE)
            if kind[-1] <= max(most, 1):
                return self.sizes[kind]

    def shape(self):
        shape = []
        for _ in range(self.form.choice([1, 2, 2, 2, 3, 3, 4])):
            shape.append(self.size(MOST_ELEMENTS // math.prod(shape)))
        return tuple(self.form.sample(shape, len(shape)))

    def regrouped(self, shape, rank):
        """Return another shape with as many elements."""
        result = [1] * rank
        for size in shape:
            even = self.form.choice([1, 2, 4, 16])
            for factor in (math.gcd(size, even), size // math.gcd(size, even)):
                result[self.form.randrange(rank)] *= factor
        return tuple(result)

    def integer(self, number):
        """Spell a size as an int, a NumPy integer or a tensor."""
        kind = self.detail.choice(self._integer_types)
        return Spelled(f"{kind}({number})" if kind else number)

    def integers(self, numbers):
        return tuple(map(self.integer, numbers))

    def slices(self, shape):
        parts = []
        for size in shape:
            step, share = self.form.choice([1, 1, 2, 3]), self.form.choice([0.3, 0.6, 0.9])
            length = min(int(size * share / step) | 1, -(-size // step))
            start = self.detail.randrange(size - (length - 1) * step)
            first, stop, pace = self.integers((start, start + (length - 1) * step + 1, step))
            part = f"{first}:{stop}:{pace}"
            parts.append(self.form.choice([":", ":", ":", part, part, part, first]))
        return ", ".join([*parts, "..."])

    def operand(self, shape, may_grow=False):
        """Return an earlier value that broadcasts with `shape`, or else a new input that does."""
        fitting = []
        for name in self.names:
            with contextlib.suppress(ValueError):
                common = np.broadcast_shapes(shape, self.array(name).shape)
                if common == shape or (may_grow and math.prod(common) <= MOST_ELEMENTS):
                    fitting.append(name)
        if self.form.random() < 0.75 and fitting:
            return self.form.choice(fitting)
        sizes = [self.form.choice([size, size, 1]) for size in shape]
        return self.input(tuple(sizes[self.form.choice([0, 0, 1]) :]))

    def input(self, shape, shared=True):
        name = f"p{len(self.input_shapes)}"
        self.input_shapes[name] = shape
        self.scope[name] = np.zeros(shape, np.float32)
        self.unwritable.add(name)
        if shared:
            self.names.append(name)
        return name

    def new(self, expression, reference=None):
        # Both libraries then lay it out alike, so the same reshapes of it alias.
        return self.define(
            f"({expression}).contiguous()", f"np.array({reference or expression}, order='C')"
        )

    def define(self, expression, reference):
        name = f"v{len(self.lines)}"
        self.both(f"{name} = {expression}", f"{name} = {reference}")
        self.names.append(name)
        return name

    def alias(self, x, expression, reference):
        name = self.define(expression, reference)
        if x in self.unwritable:
            self.unwritable.add(name)
        return name

    def both(self, line, reference_line):
        with np.errstate(all="ignore"):
            exec(reference_line, self.scope)
        self.lines.append(line)
        self.reference_lines.append(reference_line)

    def reference(self, inputs, directions):
        """Return the results, the derivative along `directions`, and the largest value met."""
        scope = self._reference_scope()
        for name, array in inputs.items():
            scope[name] = np.array(array.astype(complex) + 1j * STEP * directions[name])
        with np.errstate(all="ignore"):
            exec("\n".join(self.reference_lines), scope)
        results = [x.real for x in [*scope["results"], *(scope[name] for name in inputs)]]
        largest = max(np.abs(scope[name].real).max() for name in self.names)
        return results, sum(scope["losses"]).imag / STEP, largest

    def _reference_scope(self):
        table = {name: operation.reference for name, operation in OPERATIONS.items()}
        return dict(REFERENCE_NAMES, table=table, results=[], losses=[])

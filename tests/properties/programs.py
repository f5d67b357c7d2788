"""Random programs, each written twice: for cldiff, and for NumPy in double precision.

NumPy's arrays are complex. A tiny imaginary part carries a directional derivative through the
program, views and in-place writes included, which gives a reference for gradients too.
"""

import contextlib
import math
import random

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 15, 16, 17, 31, 33, 48, 65, 130, 257, 1031)
MOST_ELEMENTS = 40_000
STEP = 1e-20


def amax(x, axes):
    attains = np.isclose(x.real, x.real.max(axes, keepdims=True), rtol=0, atol=1e-12)
    return (x * attains).sum(axes, keepdims=True) / attains.sum(axes, keepdims=True)


def softmax(x, axis):
    grown = np.exp(x - x.real.max(axis, keepdims=True))
    return grown / grown.sum(axis, keepdims=True)


def convolve(x, weight, stride, padding):
    padded = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = sliding_window_view(padded, weight.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    return np.einsum("nchwij,ocij->nohw", windows, weight)


def add_into(x, amount):
    """Write as no_grad does, which may also write to a leaf."""
    x += amount.real


REFERENCE_NAMES = {"np": np} | {f.__name__: f for f in (amax, softmax, convolve, add_into)}


class Program:
    """`lines` and `reference_lines` read the inputs `p0`, `p1`, ... and make `v0`, `v1`, ..."""

    def __init__(self, steps):
        self.lines, self.reference_lines = [], []
        self.input_shapes = {}
        self.names = []
        self._unwritable = set()
        self._scope = dict(REFERENCE_NAMES, results=[], losses=[])
        for kind, seed in steps:
            self._random = random.Random(seed)
            if not self.names:
                self._input(self._shape())
            with contextlib.suppress(_DoesNotFit):
                getattr(self, kind)(self._pick())
        self.backward(self.names[-1])
        for name in self.names[-1:] + self._random.sample(self.names, min(2, len(self.names))):
            self._both(f"results.append({name}.detach().clone())", f"results.append({name}.copy())")

    def __repr__(self):
        return "\n".join([f"# inputs: {self.input_shapes}", *self.lines])

    def elementwise(self, x):
        forms = [
            ("{0}.tanh()", "np.tanh({0})"),
            ("{0}.sin()", "np.sin({0})"),
            ("{0}.sigmoid()", "1 / (1 + np.exp(-{0}))"),
            ("(-{0} * {0}).exp()", "np.exp(-{0} * {0})"),
            ("({0} * {0} + 1).log()", "np.log({0} * {0} + 1)"),
            ("({0} * {0} + 1).rsqrt()", "1 / np.sqrt({0} * {0} + 1)"),
            ("({0} - 0.1234).relu()", "np.where({0}.real > 0.1234, {0} - 0.1234, 0)"),
            ("0.3 - {0} * 0.7", "0.3 - {0} * 0.7"),
            ("{0}.double().float()", "{0}"),
            ("{0}.clone()", "{0}"),
            ("{0} * {0}.detach().tanh()", "{0} * np.tanh({0}.real)"),
        ]
        self._new(*(form.format(x) for form in self._random.choice(forms)))

    def binary(self, x):
        other = self._operand(self._array(x).shape, may_grow=True)
        forms = [
            ("{0} + {1}",) * 2,
            ("{0} - {1}",) * 2,
            ("{0} * {1}.tanh()", "{0} * np.tanh({1})"),
            ("{0} / ({1} * {1} + 1)",) * 2,
            ("cldiff.where({1} > 0.1234, {0}, {1})", "np.where({1}.real > 0.1234, {0}, {1})"),
        ]
        self._new(*(form.format(x, other) for form in self._random.choice(forms)))

    def reduction(self, x):
        shape = self._array(x).shape
        axes = tuple({self._axis(x) for _ in range(self._random.randint(1, 3))})
        scale = math.prod(shape[axis] for axis in axes) ** -0.75
        keep = self._random.random() < 0.6
        forms = [
            ("{0}.sum({1}, True) * {2}", "{0}.sum({1}, keepdims=True) * {2}"),
            ("{0}.mean({1}, True)", "{0}.mean({1}, keepdims=True)"),
            ("{0}.amax({1}, True)", "amax({0}, {1})"),
            ("{0}.logsumexp({1}, True)", "np.log(np.exp({0}).sum({1}, keepdims=True))"),
        ]
        ending = "" if keep else f".squeeze({axes})"
        self._new(*(f"({x_.format(x, axes, scale)}){ending}" for x_ in self._random.choice(forms)))

    def rows(self, x):
        axis = self._axis(x)
        forms = [
            ("{0}.softmax({1})", "softmax({0}, {1})"),
            ("{0} - {0}.mean({1}, True)", "{0} - {0}.mean({1}, keepdims=True)"),
            ("{0}.cumsum({1}) * {2}",) * 2,
            ("{0}.sort({1}).values.detach() + {0}", "np.sort({0}.real, {1}) + {0}"),
        ]
        scale = self._array(x).shape[axis] ** -0.75
        self._new(*(form.format(x, axis, scale) for form in self._random.choice(forms)))

    def matmul(self, x):
        length = self._array(x).shape[self._axis(x, -1)]
        columns = self._size(MOST_ELEMENTS // max(length, self._array(x).size // length))
        if self._array(x).ndim > 1 and self._random.random() < 0.3:
            _require(self._array(x).size // length * self._array(x).shape[-2] <= MOST_ELEMENTS)
            other = f"{x}.swapaxes(-1, -2)"
        elif self._random.random() < 0.5:
            other = f"{self._input((columns, length))}.T"
        else:
            other = self._input((length, columns))
        self._new(f"{x} @ {other} * {length**-0.75}")

    def convolution(self, x):
        _require(self._array(x).size <= 4000)
        shape = self._factors(self._array(x).size, 4)
        stride, padding = self._random.randint(1, 2), self._random.randint(0, 1)
        window = [self._random.randint(1, min(size + 2 * padding, 3)) for size in shape[2:]]
        channels = self._size(MOST_ELEMENTS // (self._array(x).size * 9))
        weight = self._input((channels, shape[1], *window))
        image, scale = f"{x}.reshape({shape})", (shape[1] * math.prod(window)) ** -0.75
        self._new(
            f"F.conv2d({image}, {weight}, None, {stride}, {padding}) * {scale}",
            f"convolve({image}, {weight}, {stride}, {padding}) * {scale}",
        )

    def view(self, x):
        array = self._array(x)
        order = tuple(self._random.sample(range(array.ndim), array.ndim))
        grown = (self._size(MOST_ELEMENTS // array.size), *array.shape)
        forms = [
            (f"{x}.reshape({self._factors(array.size, self._random.randint(1, 4))})",) * 2,
            (f"{x}.permute({order})", f"{x}.transpose({order})"),
            (f"{x}[{self._slices(array.shape)}]",) * 2,
        ] * 2
        if array.ndim < 4:
            forms.append((f"{x}.expand({grown})", f"np.broadcast_to({x}, {grown})"))
        name = self._define(*self._random.choice(forms))
        if x in self._unwritable:
            self._unwritable.add(name)

    def rearrange(self, x):
        shape, axis = self._array(x).shape, self._axis(x)
        _require(self._array(x).size * 2 <= MOST_ELEMENTS)
        size, before = shape[axis], ":, " * axis
        count = self._size(2 * size)
        index = [self._random.randrange(-size, size) for _ in range(min(count, 40))]
        shift = self._random.randint(-size, size)
        margins = (self._random.randint(0, 3), self._random.randint(0, 3))
        padding = [(0, 0)] * (len(shape) - 1) + [margins]
        pieces = [x] + [f"{x}[{before}{at % size}:][{before}:2] * 0.5" for at in index[:10]]
        pieces = ", ".join(pieces if self._array(x).size < 2000 else pieces[:2])
        forms = [
            (f"{x}.flip({axis})", f"np.flip({x}, {axis})"),
            (f"{x}.roll({shift}, {axis})", f"np.roll({x}, {shift}, {axis})"),
            (f"{x}[{before}{index}]",) * 2,
            (f"cldiff.cat([{pieces}], {axis})", f"np.concatenate([{pieces}], {axis})"),
            (f"F.pad({x}, {margins}, value=0.5)", f"np.pad({x}, {padding}, constant_values=0.5)"),
        ]
        self._new(*self._random.choice(forms))

    def write(self, x):
        _require(x not in self._unwritable and self._array(x).flags.writeable)
        place = f"{x}[{self._slices(self._array(x).shape)}]"
        other = self._operand(eval(place, self._scope).shape)
        forms = [
            ("{0} = {1}", "{0} = {1}.copy()"),
            ("{0} += {1}", "{0} += {1}.copy()"),
            ("{0}.mul_({1}.tanh())", "{0} *= np.tanh({1})"),
            ("{0}.fill_(0.25)", "{0} = 0.25"),
            ("{0}.tanh_()", "{0} = np.tanh({0})"),
        ]
        self._both(*(form.format(place, other) for form in self._random.choice(forms)))

    def update(self, x):
        _require(self._array(x).flags.writeable)
        place = f"{x}[{self._slices(self._array(x).shape)}]"
        other = self._operand(eval(place, self._scope).shape)
        self._both(
            f"with cldiff.no_grad(): {place}.add_({other} * 0.5)",
            f"add_into({place}, {other} * 0.5)",
        )

    def read(self, x):
        self._both(f"results.append(read({x}))", f"results.append({x}.copy())")

    def backward(self, x):
        weight = self._input(self._array(x).shape, shared=False)
        self._both(
            f"({x} * {weight}).sum().backward(retain_graph=True)",
            f"losses.append(({x} * {weight}).sum())",
        )

    def _array(self, name):
        return self._scope[name]

    def _pick(self):
        return self._random.choice(self.names[-self._random.choice([1, 1, 2, 3, 100]) :])

    def _axis(self, x, axis=None):
        _require(self._array(x).ndim > 0)
        return self._random.randrange(self._array(x).ndim) if axis is None else axis

    def _size(self, most):
        return self._random.choice([size for size in SIZES if size <= max(most, 1)])

    def _shape(self):
        shape = []
        for _ in range(self._random.choice([1, 2, 2, 2, 3, 3, 4])):
            shape.append(self._size(MOST_ELEMENTS // math.prod(shape)))
        return tuple(self._random.sample(shape, len(shape)))

    def _factors(self, size, count):
        shape = []
        for _ in range(count - 1):
            shape.append(self._random.choice([d for d in range(1, 300) if size % d == 0]))
            size //= shape[-1]
        return tuple(self._random.sample([*shape, size], count))

    def _slices(self, shape):
        parts = []
        for size in shape:
            start = self._random.randrange(size)
            part = f"{start}:{self._random.randint(start + 1, size)}:{self._random.randint(1, 3)}"
            parts.append(self._random.choice([":", ":", ":", part, part, f"{start}:", str(start)]))
        return ", ".join([*parts, "..."])

    def _operand(self, shape, may_grow=False):
        """Return an earlier value that broadcasts with `shape`, or else a new input that does."""
        fitting = []
        for name in self.names:
            with contextlib.suppress(ValueError):
                common = np.broadcast_shapes(shape, self._array(name).shape)
                if common == shape or (may_grow and math.prod(common) <= MOST_ELEMENTS):
                    fitting.append(name)
        if fitting and self._random.random() < 0.75:
            return self._random.choice(fitting)
        sizes = [self._random.choice([size, size, 1]) for size in shape]
        return self._input(tuple(sizes[self._random.choice([0, 0, 1]) :]))

    def _input(self, shape, shared=True):
        name = f"p{len(self.input_shapes)}"
        self.input_shapes[name] = shape
        self._scope[name] = np.zeros(shape, complex)
        self._unwritable.add(name)
        if shared:
            self.names.append(name)
        return name

    def _new(self, expression, reference=None):
        # Both libraries then lay it out alike, so the same reshapes of it alias.
        self._define(
            f"({expression}).contiguous()", f"np.array({reference or expression}, order='C')"
        )

    def _define(self, expression, reference):
        name = f"v{len(self.lines)}"
        self._both(f"{name} = {expression}", f"{name} = {reference}")
        self.names.append(name)
        return name

    def _both(self, line, reference_line):
        exec(reference_line, self._scope)
        self.lines.append(line)
        self.reference_lines.append(reference_line)

    def reference(self, inputs, directions):
        """Return the results, the derivative along `directions`, and the largest value met."""
        scope = dict(REFERENCE_NAMES, results=[], losses=[])
        for name, array in inputs.items():
            scope[name] = np.array(array.astype(complex) + 1j * STEP * directions[name])
        exec("\n".join(self.reference_lines), scope)
        results = [x.real for x in [*scope["results"], *(scope[name] for name in inputs)]]
        largest = max(np.abs(scope[name]).max() for name in self.names)
        return results, sum(scope["losses"]).imag / STEP, largest


class _DoesNotFit(Exception):
    pass


def _require(condition):
    if not condition:
        raise _DoesNotFit


# Repeats make a kind of step more likely.
KINDS = (
    *("elementwise", "binary", "binary", "reduction", "reduction", "rows", "matmul", "convolution"),
    *("view", "view", "view", "rearrange", "write", "write", "update", "read", "backward"),
)

"""Checking gradients against central differences.

Seeds and perturbed inputs come from the host, so every evaluation has the same graph and only the
first builds kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.graph.host import Array
from cldiff.ops.arguments import is_tracked
from cldiff.ops.gradients import grad
from cldiff.ops.tensor import Tensor
from cldiff.tape.value import Value, recording
from cldiff.tensors.core import unwrap, wrap, write
from cldiff.tensors.storage import read


class GradcheckError(RuntimeError):
    """A gradient disagrees with finite differences."""


class _Tolerance(NamedTuple):
    eps: float
    atol: float
    rtol: float


_DOUBLE = _Tolerance(eps=1e-6, atol=1e-5, rtol=1e-3)
_SINGLE = _Tolerance(eps=2.0**-8, atol=1e-3, rtol=1e-2)


def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    raise_exception: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Check the gradients of `func(*inputs)` for the inputs that require them.

    In float64, `eps`, `atol` and `rtol` default to 1e-6, 1e-5 and 1e-3; if anything is float32, to
    2^-8, 1e-3 and 1e-2. `fast_mode` tries one random direction, and every element only if it fails.
    """
    with recording(True):
        settings = func, _as_tuple(inputs), eps, atol, rtol
        if fast_mode and _Check(*settings).agrees_at_random():
            return True
        failure = _Check(*settings).worst_mismatch()
    if failure and raise_exception:
        raise GradcheckError(failure)
    return failure is None


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    **options: Any,
) -> bool:
    """Check second derivatives, by giving `func`'s gradient to `gradcheck` with these `options`.

    In a failure, the outputs are the first gradients, and `grad_outputs` (random by default) are
    numbered after the inputs.
    """
    arguments = _as_tuple(inputs)

    def differentiable_outputs(given: Sequence[Any]) -> list[Tensor]:
        return [x for x in _as_tuple(func(*given)) if is_tracked(x)]

    def gradient(*given: Any) -> tuple[Tensor, ...]:
        own, seeds = given[: len(arguments)], given[len(arguments) :]
        tracked = [x for x in own if is_tracked(x)]
        outputs = differentiable_outputs(own)
        return grad(outputs, tracked, seeds, create_graph=True, materialize_grads=True)

    if grad_outputs is None:
        random = np.random.default_rng(0)
        with recording(True):
            outputs = differentiable_outputs(arguments)
        grad_outputs = [wrap(_like(x, _weights(random, x))).requires_grad_() for x in outputs]
    return gradcheck(gradient, (*arguments, *_as_tuple(grad_outputs)), **options)


class _Check:
    """A function at one point, for one comparison.

    Perturbing an input gives it a new place on the tape, so the tape is used before that.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: tuple[Any, ...],
        eps: float | None,
        atol: float | None,
        rtol: float | None,
    ) -> None:
        self.function, self.arguments = function, arguments
        self.inputs = {at: x for at, x in enumerate(arguments) if is_tracked(x)}
        if not self.inputs:
            raise ValueError("gradcheck: at least one input must be a tensor that requires grad")
        self.points = {at: _array(x) for at, x in self.inputs.items()}
        results = dict(enumerate(_as_tuple(function(*arguments))))
        self.outputs = {at: x for at, x in results.items() if is_tracked(x)} or {
            at: x
            for at, x in results.items()
            if isinstance(x, Tensor) and x.dtype.is_floating_point
        }
        tensors = (*self.inputs.values(), *self.outputs.values())
        self.single = any(x.dtype is dtypes.float32 for x in tensors)
        default = _SINGLE if self.single else _DOUBLE
        self.eps = default.eps if eps is None else eps
        self.atol = default.atol if atol is None else atol
        self.rtol = default.rtol if rtol is None else rtol
        self.random = np.random.default_rng(1)

    def agrees_at_random(self) -> bool:
        """Compare one random combination of each Jacobian's entries."""
        seeds = {at: _weights(self.random, x) for at, x in self.outputs.items()}
        pulled = {at: self._pull_back(at, seed) for at, seed in seeds.items()}
        for source, tensor in self.inputs.items():
            slopes, direction = self._slopes(source, _weights(self.random, tensor))
            for at, seed in seeds.items():
                numerical, analytical = slopes[at] @ seed, pulled[at][source] @ direction
                if not abs(analytical - numerical) <= self.atol + self.rtol * abs(numerical):
                    return False
        return True

    def worst_mismatch(self) -> str | None:
        """Describe the worst entry of the first Jacobian that is wrong, if one is."""
        rows = {at: self._rows(at) for at in self.outputs}
        for source, point in self.points.items():
            columns = [self._slopes(source, unit)[0] for unit in _units(point.size)]
            for at in self.outputs:
                if not columns or not rows[at]:
                    continue
                analytical = np.array([row[source] for row in rows[at]])
                numerical = np.array([column[at] for column in columns]).T
                if failure := self._compare(at, source, analytical, numerical):
                    return failure
        return None

    def _compare(self, at: int, source: int, analytical: Array, numerical: Array) -> str | None:
        with np.errstate(invalid="ignore"):
            excess = abs(analytical - numerical) - (self.atol + self.rtol * abs(numerical))
        wrong = ~(excess <= 0)
        if not wrong.any():
            return None
        row, column = divmod(int(excess.argmax()), excess.shape[1])
        return (
            f"Jacobian mismatch for output {at}, element {_element(row, self.outputs[at])}, with "
            f"respect to input {source}, element {_element(column, self.inputs[source])}: "
            f"numerical {numerical[row, column]:.8g}, analytical {analytical[row, column]:.8g} "
            f"({wrong.sum()} of {wrong.size} entries differ, with eps={self.eps:g}, "
            f"atol={self.atol:g}, rtol={self.rtol:g})"
        )

    def _rows(self, at: int) -> list[dict[int, Array]]:
        """Return an output's Jacobians by row. Seeds of 1 could hide a wrong backward."""
        weights = _weights(self.random, self.outputs[at])
        return [
            {source: row / weight for source, row in self._pull_back(at, unit * weight).items()}
            for unit, weight in zip(_units(weights.size), weights, strict=True)
        ]

    def _pull_back(self, at: int, seed: Array) -> dict[int, Array]:
        output, inputs = self.outputs[at], list(self.inputs.values())
        if not output.requires_grad:
            return {source: np.zeros_like(point) for source, point in self.points.items()}
        incoming = wrap(_like(output, seed))
        found = grad(output, inputs, incoming, retain_graph=True, materialize_grads=True)
        return dict(zip(self.inputs, map(_array, found), strict=True))

    def _slopes(self, source: int, direction: Array) -> tuple[dict[int, Array], Array]:
        """Return each output's slope along a direction, and that direction after rounding."""
        tensor, point = self.inputs[source], self.points[source]
        step = self.eps * direction * (np.maximum(abs(point), 1) if self.single else 1)
        ends = [(point + move).astype(tensor.dtype.numpy) for move in (step, -step)]
        span = ends[0].astype(np.float64) - ends[1]
        values = []
        for end in ends:
            with _holding(tensor, end):
                results = _as_tuple(self.function(*self.arguments))
                values.append({at: _array(results[at]) for at in self.outputs})
        length = abs(span).max(initial=0)
        with np.errstate(invalid="ignore", divide="ignore"):
            return {at: (values[0][at] - values[1][at]) / length for at in values[0]}, span / length


@contextmanager
def _holding(tensor: Tensor, elements: Array) -> Iterator[None]:
    """Change a tensor in place for a while, so that a function that closes over it sees that."""
    with recording(False):
        original = unwrap(tensor)
        write(tensor, _like(tensor, elements))
    try:
        yield
    finally:
        with recording(False):
            write(tensor, original)


def _as_tuple(items: Any) -> tuple[Any, ...]:
    return tuple(items) if isinstance(items, (tuple, list)) else (items,)


def _array(tensor: Tensor) -> Array:
    with recording(False):
        return read(unwrap(tensor)).astype(np.float64).ravel()


def _like(tensor: Tensor, elements: Array) -> Value:
    array = elements.astype(tensor.dtype.numpy).reshape(tensor._shape)
    return Value(Op.HOST, (), tensor._shape, tensor.dtype, None, None, array)


def _weights(random: np.random.Generator, tensor: Tensor) -> Array:
    """Return a number for each element: of either sign, not small, and exact in float32."""
    count = tensor.shape.numel()
    return random.integers(256, 1000, count) * random.choice([-1, 1], count) / 1024


def _units(size: int) -> Iterator[Array]:
    return (np.eye(1, size, position)[0] for position in range(size))


def _element(position: int, tensor: Tensor) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(position, tensor._shape)))

"""Checking gradients against central differences.

Seeds and perturbed inputs come from the host, so every evaluation has the same graph and only the
first builds kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.execution import submission
from cldiff.execution.pending import read
from cldiff.graph.host import Array
from cldiff.ops.arguments import is_tracked
from cldiff.ops.gradients import grad
from cldiff.ops.options import hosted
from cldiff.ops.tensor import Tensor
from cldiff.tape.value import Value, recording
from cldiff.tensors.core import unwrap, wrap, write


class GradcheckError(RuntimeError):
    """A gradient disagrees with finite differences."""


class _Tolerance(NamedTuple):
    eps: float
    atol: float
    rtol: float


# How many evaluations are enqueued before any is read.
_BATCH = 64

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
        grad_outputs = [
            wrap(_like(x, _weights(random, x)[None])[0]).requires_grad_() for x in outputs
        ]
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
        self.points = {
            at: read(unwrap(x)).astype(np.float64).ravel() for at, x in self.inputs.items()
        }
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
        pulled = {at: self._pull_back(at, seed[None]) for at, seed in seeds.items()}
        for source, tensor in self.inputs.items():
            slopes, (direction,) = self._slopes(source, _weights(self.random, tensor)[None])
            for at, seed in seeds.items():
                numerical, analytical = slopes[at][0] @ seed, pulled[at][source][0] @ direction
                if not abs(analytical - numerical) <= self.atol + self.rtol * abs(numerical):
                    return False
        return True

    def worst_mismatch(self) -> str | None:
        """Describe the worst entry of the first Jacobian that is wrong, if one is."""
        rows = {at: self._rows(at) for at in self.outputs}
        for source, point in self.points.items():
            units = _units(np.ones(point.size))
            columns = [self._slopes(source, batch)[0] for batch in units]
            for at in self.outputs:
                if not columns or not rows[at]:
                    continue
                analytical = np.concatenate([batch[source] for batch in rows[at]])
                numerical = np.concatenate([batch[at] for batch in columns]).T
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
        """Return an output's Jacobians, in batches of rows. Seeds of 1 could hide a wrong rule."""
        return [
            {
                source: rows / seeds.sum(1, keepdims=True)
                for source, rows in self._pull_back(at, seeds).items()
            }
            for seeds in _units(_weights(self.random, self.outputs[at]))
        ]

    def _pull_back(self, at: int, seeds: Array) -> dict[int, Array]:
        """Return each input's gradient for each row of seeds."""
        output, inputs = self.outputs[at], list(self.inputs.values())
        if not output.requires_grad:
            return {source: np.zeros((len(seeds), x.size)) for source, x in self.points.items()}
        found = [
            _started(grad(output, inputs, wrap(seed), retain_graph=True, materialize_grads=True))
            for seed in _like(output, seeds)
        ]
        return dict(zip(self.inputs, _matrices(found), strict=True))

    def _slopes(self, source: int, directions: Array) -> tuple[dict[int, Array], Array]:
        """Return each output's slope along each direction, and the directions after rounding."""
        tensor, point = self.inputs[source], self.points[source]
        steps = self.eps * directions * (np.maximum(abs(point), 1) if self.single else 1)
        ends = np.concatenate([point + steps, point - steps]).astype(tensor.dtype.numpy)
        spans = np.subtract(*np.split(ends.astype(np.float64), 2))
        found, original = [], _without_history(tensor)
        try:
            for end in _like(tensor, ends):
                # In place, so that a function that closes over the tensor sees the change.
                _overwrite(tensor, end)
                results = _as_tuple(self.function(*self.arguments))
                found.append(_started([results[at] for at in self.outputs]))
        finally:
            _overwrite(tensor, original)
        lengths = abs(spans).max(1, initial=0, keepdims=True)
        with np.errstate(invalid="ignore", divide="ignore"):
            slopes = [np.subtract(*np.split(values, 2)) / lengths for values in _matrices(found)]
            return dict(zip(self.outputs, slopes, strict=True)), spans / lengths


def _overwrite(tensor: Tensor, value: Value) -> None:
    with recording(False):
        write(tensor, value)


def _without_history(tensor: Tensor) -> Value:
    with recording(False):
        return unwrap(tensor).detached()


def _started(tensors: Sequence[Tensor]) -> list[Value]:
    """Start computing tensors, and return their values without waiting for them."""
    values = [unwrap(tensor) for tensor in tensors]
    submission.compute([x for x in values if x.op is not Op.HOST])
    return [x.detached() for x in values]


def _matrices(rows: Sequence[Sequence[Value]]) -> list[Array]:
    """Read a table of values, and return each of its columns as a matrix."""
    arrays, width = submission.read_all([x for row in rows for x in row]), len(rows[0])
    columns = (np.array(arrays[at::width], np.float64) for at in range(width))
    return [column.reshape(len(rows), column[0].size) for column in columns]


def _as_tuple(items: Any) -> tuple[Any, ...]:
    return tuple(items) if isinstance(items, (tuple, list)) else (items,)


def _like(tensor: Tensor, rows: Array) -> list[Value]:
    """Return each row as a value with a tensor's shape and dtype."""
    arrays = rows.astype(tensor.dtype.numpy)
    return [hosted(row.reshape(tensor._shape).copy()) for row in arrays]


def _weights(random: np.random.Generator, tensor: Tensor) -> Array:
    """Return a number for each element: of either sign, not small, and exact in float32."""
    count = tensor.shape.numel()
    return random.integers(256, 1000, count) * random.choice([-1, 1], count) / 1024


def _units(diagonal: Array) -> Iterator[Array]:
    """Yield the rows of a diagonal matrix, in batches."""
    for first in range(0, diagonal.size, _BATCH):
        yield np.eye(min(_BATCH, diagonal.size - first), diagonal.size, first) * diagonal


def _element(position: int, tensor: Tensor) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(position, tensor._shape)))

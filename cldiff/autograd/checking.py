"""Checking derivatives against central differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from cldiff import dtypes
from cldiff.autograd.cases import Batching, evaluated, holding
from cldiff.execution.pending import read
from cldiff.graph.host import Array
from cldiff.graph.node import next_serial
from cldiff.ops.arguments import is_tracked
from cldiff.ops.gradients import grad
from cldiff.ops.options import hosted
from cldiff.ops.tensor import Tensor
from cldiff.tape.value import Value, constant, recording
from cldiff.tensors.core import unwrap, wrap
from cldiff.transforms.mapping import Unbatchable
from cldiff.transforms.stretches import Stretch, recent_records


class GradcheckError(RuntimeError):
    """A gradient disagrees with finite differences."""


class _Tolerance(NamedTuple):
    eps: float
    atol: float
    rtol: float


# A batch has this many rows of a Jacobian, or more while they hold few elements.
_FEWEST_ROWS, _MOST_ELEMENTS = 64, 1 << 16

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
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
) -> bool:
    """Check the gradients of `func(*inputs)` for the inputs that require them.

    In float64, `eps`, `atol` and `rtol` default to 1e-6, 1e-5 and 1e-3; if anything is float32, to
    2^-8, 1e-3 and 1e-2. `fast_mode` tries one random direction, and every element only if it fails.
    The `check_` switches add forward mode, and either mode under `vmap`.
    """
    if not (check_backward_ad or check_forward_ad):
        raise ValueError("gradcheck: check_backward_ad or check_forward_ad must be True")
    if check_batched_grad > check_backward_ad or check_batched_forward_grad > check_forward_ad:
        raise ValueError("gradcheck: a mode's batched check needs that mode's own check")

    def at(batching: Batching) -> _Check:
        return _Check(func, _as_tuple(inputs), eps, atol, rtol, batching)

    def mismatch(forward: bool, batched: bool) -> str | None:
        if fast_mode and not (forward or batched) and at(Batching.NEVER).agrees_at_random():
            return None
        try:
            found = at(Batching.ALWAYS if batched else Batching.IF_POSSIBLE).worst_mismatch(forward)
        except Unbatchable as reason:
            if not batched:
                raise
            found = str(reason)
        # The fault may lie in a Function's batching rule alone.
        alone = found and at(Batching.NEVER).worst_mismatch(forward)
        return f"only under vmap: {found}" if batched and found and not alone else alone

    with recording(True):
        failure = mismatch(False, check_batched_grad) if check_backward_ad else None
        if check_forward_ad and not failure:
            failure = mismatch(True, check_batched_forward_grad)
            failure = failure and f"in forward mode, {failure}"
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
        weights = (_weights(random, x).astype(x.dtype.numpy).reshape(x._shape) for x in outputs)
        grad_outputs = [wrap(hosted(x)).requires_grad_() for x in weights]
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
        batching: Batching,
    ) -> None:
        self.function, self.arguments, self.batching = function, arguments, batching
        self.inputs = {at: x for at, x in enumerate(arguments) if is_tracked(x)}
        if not self.inputs:
            raise ValueError("gradcheck: at least one input must be a tensor that requires grad")
        self.point = np.concatenate(
            [read(unwrap(x)).ravel() for x in self.inputs.values()], dtype=float
        )
        stops = accumulate(x.numel() for x in self.inputs.values())
        # Where each input's elements lie in the point.
        self.spans = {
            at: slice(stop - x.numel(), stop)
            for (at, x), stop in zip(self.inputs.items(), stops, strict=True)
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
        self.rows_at_once = max(
            _FEWEST_ROWS, _MOST_ELEMENTS // max(1, sum(map(Tensor.numel, tensors)))
        )

    def agrees_at_random(self) -> bool:
        """Compare one random combination of each Jacobian's entries."""
        seeds = {at: _weights(self.random, x) for at, x in self.outputs.items()}
        pulled = {at: self._pull_back(at, seed[None]) for at, seed in seeds.items()}
        for source, span in self.spans.items():
            directions = np.zeros((1, self.point.size))
            directions[0, span] = _weights(self.random, self.inputs[source])
            slopes, (direction,) = self._slopes(directions)
            for at, seed in seeds.items():
                numerical = slopes[at][0] @ seed
                analytical = pulled[at][source][0] @ direction[span]
                if not abs(analytical - numerical) <= self.atol + self.rtol * abs(numerical):
                    return False
        return True

    def worst_mismatch(self, forward: bool) -> str | None:
        """Describe the worst entry of the first Jacobian that is wrong, if one is."""
        rows = {} if forward else {at: self._rows(at) for at in self.outputs}
        pushed = {source: self._columns(source) for source in self.inputs} if forward else {}
        columns = [self._slopes(x)[0] for x in self._units(np.ones(self.point.size))]
        self.function(*self.arguments)  # What it keeps of its last call must have elements.
        for source, span in self.spans.items():
            for at, output in self.outputs.items():
                if span.start == span.stop or not output.numel():
                    continue
                analytical = _joined(pushed[source], at).T if forward else _joined(rows[at], source)
                if failure := self._compare(at, source, analytical, _joined(columns, at)[span].T):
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
        units = self._units(_weights(self.random, self.outputs[at]))
        return [_per_unit(self._pull_back(at, seeds), seeds) for seeds in units]

    def _columns(self, source: int) -> list[dict[int, Array]]:
        """Return an input's transposed Jacobians, in batches of rows, from forward mode."""
        units = self._units(_weights(self.random, self.inputs[source]))
        return [_per_unit(self._push_forward(source, tangents), tangents) for tangents in units]

    def _units(self, diagonal: Array) -> Iterator[Array]:
        """Yield the rows of a diagonal matrix, in batches."""
        size, step = diagonal.size, self.rows_at_once
        for first in range(0, size, step):
            yield np.eye(min(step, size - first), size, first) * diagonal

    def _pull_back(self, at: int, seeds: Array) -> dict[int, Array]:
        """Return each input's gradient for each row of seeds."""
        output, inputs = self.outputs[at], list(self.inputs.values())
        if not output.requires_grad:
            return {source: np.zeros((len(seeds), x.numel())) for source, x in self.inputs.items()}

        def gradients(seed: Value) -> list[Value]:
            found = grad(output, inputs, wrap(seed), retain_graph=True, materialize_grads=True)
            return [*map(unwrap, found)]

        found = evaluated(gradients, [(output, seeds)], self.batching)
        return dict(zip(self.inputs, found, strict=True))

    def _push_forward(self, source: int, tangents: Array) -> dict[int, Array]:
        """Return each output's tangent for each row of an input's."""
        tensor = self.inputs[source]

        def pushed(tangent: Value) -> list[Value]:
            end, start = unwrap(tensor), next_serial()
            outputs = self._output_values()
            with recording(False):
                stretch = Stretch(outputs, recent_records(outputs, start))
                pairs = zip(stretch.push_forward([tangent], [end]), outputs, strict=True)
            return [x or constant(0, output.dtype, output.shape) for x, output in pairs]

        found = evaluated(pushed, [(tensor, tangents)], self.batching)
        return dict(zip(self.outputs, found, strict=True))

    def _slopes(self, directions: Array) -> tuple[dict[int, Array], Array]:
        """Return each output's slope along each direction, and the directions after rounding."""
        point, tensors = self.point, list(self.inputs.values())
        steps = self.eps * directions * (np.maximum(abs(point), 1) if self.single else 1)
        exact = np.concatenate([point + steps, point - steps])
        ends = [exact[:, self.spans[at]].astype(x.dtype.numpy) for at, x in self.inputs.items()]
        spans = np.subtract(*np.split(np.concatenate(ends, 1, dtype=float), 2))

        def outputs_at(*values: Value) -> list[Value]:
            with holding(tensors, values):
                return self._output_values()

        batching = Batching.NEVER if self.batching is Batching.NEVER else Batching.IF_POSSIBLE
        found = evaluated(outputs_at, zip(tensors, ends, strict=True), batching)
        lengths = abs(spans).max(1, initial=0, keepdims=True)
        with np.errstate(invalid="ignore", divide="ignore"):
            slopes = [np.subtract(*np.split(values, 2)) / lengths for values in found]
            return dict(zip(self.outputs, slopes, strict=True)), spans / lengths

    def _output_values(self) -> list[Value]:
        results = _as_tuple(self.function(*self.arguments))
        return [unwrap(results[at]) for at in self.outputs]


def _per_unit(products: dict[int, Array], units: Array) -> dict[int, Array]:
    return {at: rows / units.sum(1, keepdims=True) for at, rows in products.items()}


def _joined(batches: Sequence[dict[int, Array]], at: int) -> Array:
    return np.concatenate([batch[at] for batch in batches])


def _as_tuple(items: Any) -> tuple[Any, ...]:
    return tuple(items) if isinstance(items, (tuple, list)) else (items,)


def _weights(random: np.random.Generator, tensor: Tensor) -> Array:
    """Return a number for each element: of either sign, not small, and exact in float32."""
    count = tensor.shape.numel()
    return random.integers(256, 1000, count) * random.choice([-1, 1], count) / 1024


def _element(position: int, tensor: Tensor) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(position, tensor._shape)))

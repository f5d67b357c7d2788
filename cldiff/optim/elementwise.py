"""Optimizers that update each element by a formula, all parameters in one launch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cldiff.builder.ops import Op
from cldiff.dtypes import DType, bool_, int32
from cldiff.execution import pending
from cldiff.ops.options import hosted
from cldiff.ops.tensor import Tensor
from cldiff.optim.counting import LiveSettings, Step
from cldiff.optim.optimizer import Group, Optimizer, Parameters, check_settings
from cldiff.runtime.buffers import OUT_OF_MEMORY
from cldiff.runtime.exclusion import Uncollected, Uninterrupted
from cldiff.tape.primitives import barrier
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, constant, recording, select
from cldiff.tensors.core import unwrap, wrap, write
from cldiff.tensors.live import advance, guard, live_values, number_value, stop_capture
from cldiff.transforms import tracing

# Settings that only choose among PyTorch's implementations.
_HINTS = ("foreach", "fused", "capturable")
_STEP = itemgetter("step")


class _Cohort(NamedTuple):
    group: Group
    on: frozenset[str]
    names: Sequence[str]
    states: dict[Any, dict[str, Any]]


class _Update(NamedTuple):
    """A cohort's pending update. It does not hold the old values, so they can be overwritten."""

    trace: tracing.Trace
    first_result: Value
    tensors: list[Any]
    states: list[dict[str, Any]]

    def take_back(self) -> None:
        """Restore the tensors, unless the update ran. They would wait on it for ever."""
        call = self.first_result
        if call.op in (Op.RESULT, Op.SUBGRAPH):
            inputs = (call.inputs[0] if call.op is Op.RESULT else call).inputs
            for at, old in zip(self.trace.used, inputs, strict=True):
                if at < len(self.tensors):
                    write(self.tensors[at], old)
            for state in self.states:
                state["step"] -= 1


class ElementwiseOptimizer(Optimizer, replayable=True):
    """A subclass names its state, works out its coefficients on the host, and gives its formula."""

    # The state that is one number for a whole parameter.
    _scalar_state: ClassVar[tuple[str, ...]] = ()
    # The settings whose truth changes the formula.
    _switches: ClassVar[tuple[str, ...]]
    # Whether steps are counted anew when a changed setting calls for more state.
    _counts_from_new_state: ClassVar[bool] = False

    def __init__(self, params: Parameters, defaults: dict[str, Any], hints: dict[str, Any]) -> None:
        for name, setting in hints.items():
            if name not in _HINTS and (setting or name != "differentiable"):
                raise TypeError(f"{type(self).__name__} does not support the argument {name!r}")
        check_settings(defaults)
        super().__init__(params, defaults)

    @staticmethod
    def _state_names(on: frozenset[str]) -> Sequence[str]:
        """Name the tensors that each parameter needs. They start at zero."""
        raise NotImplementedError

    @staticmethod
    def _coefficients(group: Group, step: Step) -> Sequence[Any]:
        """Return the numbers for `_update` at a step, counted from 1."""
        raise NotImplementedError

    @staticmethod
    def _update(
        weight: Value, grad: Value, state: list[Value], numbers: list[Value], on: frozenset[str]
    ) -> Sequence[Value]:
        """Return the new weight and state."""
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters from their gradients. Return what `closure` does, if given."""
        loss = None
        if closure:
            with recording(True):
                loss = closure()
        with Uncollected():
            self._step_unless(None)
        return loss

    def _step_unless(self, skip: Value | None) -> None:
        """Update the parameters, or with a flag that is set on the device, change nothing."""
        if not self.state:
            # Apart from their initial values, the first step has the plan of all the others.
            parameters = (x for group in self.param_groups for x in group["params"])
            pending.submit_only([x._storage.value for x in parameters if x.grad is not None])
        with recording(False), Uninterrupted(), pending.updating():
            updates = [self._write(cohort, at, skip) for at, cohort in enumerate(self._cohorts())]
            self._guard_state()
        try:
            pending.submit()
        except OUT_OF_MEMORY:
            with recording(False), Uninterrupted():
                for update in reversed(updates):
                    update.take_back()
            raise

    def _cohorts(self) -> Iterator[_Cohort]:
        """Yield the parameters that have taken as many steps, and so share their coefficients."""
        for group in self._guarded_groups():
            on = guard(functools.partial(_switched_on, group, self._switches))
            names = self._state_names(on)
            waiting = [x for x in group["params"] if x.grad is not None]
            while waiting:
                alike: dict[Hashable, dict[Tensor, dict[str, Any]]] = {}
                written, later = set(), []
                for parameter in waiting:
                    # As in PyTorch, data that is listed twice, by any alias, is updated twice.
                    if (storage := parameter._storage) in written:
                        later.append(parameter)
                        continue
                    written.add(storage)
                    state, value = self._prepared_state(parameter, names), storage.value
                    key = (state["step"], value.dtype, value.device)
                    alike.setdefault(key, {})[parameter] = state
                yield from (_Cohort(group, on, names, states) for states in alike.values())
                waiting = later

    def _write(self, cohort: _Cohort, number: int, skip: Value | None) -> _Update:
        """Give a cohort's tensors their next values, which one node computes."""
        group, on, names, states = cohort
        tensors = [
            x for own, state in states.items() for x in (own, *map(state.__getitem__, names))
        ]
        counted = list(states.values())
        dtype, grads = tensors[0].dtype.wide, [unwrap(x._grad) for x in states]
        if skip is None and not isinstance(counted[0]["step"], Tensor):
            apply, extras = _apply, self._advance(group, counted, dtype)
        else:
            tensors.append(count := self._count_on_device(counted, tensors[0]))
            numbers = self._coefficients(LiveSettings(group), (count + 1).to(dtype))
            extras = [_as_coefficient(x, dtype) for x in numbers]
            extras.append(constant(False, bool_) if skip is None else skip)
            apply, counted = _apply_unless, []
        values = [*map(unwrap, tensors), *grads, *extras]
        # With its number, no cohort looks like another round of a loop, which could be cut apart.
        trace = tracing.trace(apply, values, (self._update, len(states), len(names), on, number))
        results = trace(values)
        for tensor, new in zip(tensors, results, strict=True):
            write(tensor, new)
        return _Update(trace, results[0], tensors, counted)

    def _advance(self, group: Group, states: Sequence[dict[str, Any]], dtype: DType) -> list[Value]:
        """Count a step, and return the coefficients for it."""
        guard(lambda: (len({*map(_STEP, states)}), type(states[0]["step"])))
        read_step, *_ = (advance(state, "step") for state in states)
        return live_values(lambda: self._coefficients(group, read_step()), dtype)

    def _count_on_device(self, states: Sequence[dict[str, Any]], weight: Tensor) -> Tensor:
        """Return a tensor of the steps taken, which these states share, and no others."""
        count = states[0]["step"]
        if not isinstance(count, Tensor):
            count = wrap(hosted(np.array(count, int32.numpy), unwrap(weight).device))
            if regime.capture is not None:
                regime.capture.adopt(count)
        elif sum(x.get("step") is count for x in self.state.values()) > len(states):
            stop_capture("other parameters have gradients than at the step before")
            count = count.clone()
        for state in states:
            state["step"] = count
        return count

    def state_dict(self) -> dict[str, Any]:
        """Return the state and the settings, with parameters as their numbers."""
        saved = super().state_dict()
        for state in saved["state"].values():
            if isinstance(state.get("step"), Tensor):
                state["step"] = int(state["step"])
        return saved

    def _state_dtype(self, name: str, parameter: Tensor) -> DType:
        return parameter.dtype.wide if name in self._scalar_state else parameter.dtype

    def _check_state(self, name: str, value: Any, number: int, parameter: Tensor) -> None:
        if isinstance(value, Tensor) and value.ndim and value.shape != parameter.shape:
            raise ValueError(
                f"{name!r} of parameter {number} has shape {tuple(value.shape)}, "
                f"but the parameter has {tuple(parameter.shape)}"
            )

    def _prepared_state(self, parameter: Tensor, names: Sequence[str]) -> dict[str, Any]:
        state = self.state[parameter]
        if "step" not in state:
            state["step"] = int(bool(state))
        for name in names:
            if state.get(name) is None:
                data = unwrap(parameter)
                if self._counts_from_new_state:
                    state["step"] = 0
                shape = () if name in self._scalar_state else data.shape
                dtype = self._state_dtype(name, parameter)
                state[name] = wrap(hosted(np.zeros(shape, dtype.numpy), data.device))
                if regime.capture is not None:
                    regime.capture.adopt(state[name])
        return state


def _switched_on(group: Group, switches: Sequence[str]) -> frozenset[str]:
    return frozenset([name for name in switches if group[name]])


def _apply(values: Sequence[Value], settings: Any) -> Sequence[Value]:
    """Update a cohort, given each weight followed by its state, the gradients and the numbers."""
    update, count, state_count, on, _ = settings
    width = 1 + state_count
    grads, numbers = values[count * width :][:count], list(values[count * (width + 1) :])
    results = []
    for at, grad in enumerate(grads):
        stored = values[at * width : (at + 1) * width]
        weight, *state = (x.cast(x.dtype.wide) for x in stored)
        # Kept apart from the backward pass, the updates merge and overwrite their own inputs.
        kept_apart = barrier(grad).cast(weight.dtype)
        new = update(weight, -kept_apart if "maximize" in on else kept_apart, state, numbers, on)
        results += [x.cast(old.dtype) for x, old in zip(new, stored, strict=True)]
    return results


def _apply_unless(values: Sequence[Value], settings: Any) -> Sequence[Value]:
    """Like `_apply`, with the count of steps after the state, and last a flag to skip it all."""
    _, count, state_count, *_ = settings
    stored = values[: count * (1 + state_count)]
    steps, *rest, skip = values[len(stored) :]
    new, skip = [*_apply([*stored, *rest], settings), steps + 1], barrier(skip)
    return [select(skip, old, x) for old, x in zip([*stored, steps], new, strict=True)]


def _as_coefficient(number: Any, dtype: DType) -> Value:
    if isinstance(number, Tensor):
        return barrier(unwrap(number).cast(dtype))  # Worked out once, not for each element.
    return number_value(number, dtype)

"""Optimizers that update each element by a formula, all parameters in one launch."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any, ClassVar, cast

import numpy as np

from cldiff.builder.ops import Op
from cldiff.dtypes import DType
from cldiff.graph.node import next_serial
from cldiff.ops.tensor import Tensor
from cldiff.optim.optimizer import Group, Optimizer, Parameters
from cldiff.runtime.buffers import OUT_OF_MEMORY
from cldiff.runtime.exclusion import Uninterrupted
from cldiff.tape.primitives import barrier
from cldiff.tape.value import Value, recording
from cldiff.tensors import storage
from cldiff.tensors.context import context
from cldiff.tensors.core import unwrap, wrap, write
from cldiff.tensors.live import advance, guard, live_values
from cldiff.transforms import tracing

# Settings that only choose among PyTorch's implementations.
_HINTS = ("foreach", "fused", "capturable")
_STEP = itemgetter("step")


class ElementwiseOptimizer(Optimizer, replayable=True):
    """A subclass names its state, works out its coefficients on the host, and gives its formula."""

    # The settings whose truth changes the formula.
    _switches: ClassVar[tuple[str, ...]]

    def __init__(self, params: Parameters, defaults: dict[str, Any], hints: dict[str, Any]) -> None:
        for name, setting in hints.items():
            if name not in _HINTS and (setting or name != "differentiable"):
                raise TypeError(f"{type(self).__name__} does not support the argument {name!r}")
        for name, setting in defaults.items():
            if isinstance(setting, (int, float)) and not setting >= 0:
                raise ValueError(f"invalid {name}: {setting}")
        super().__init__(params, defaults)

    @staticmethod
    def _state_names(on: frozenset[str]) -> Sequence[str]:
        """Name the tensors that each parameter needs. They start at zero."""
        raise NotImplementedError

    @staticmethod
    def _coefficients(group: Group, step: int) -> Sequence[float]:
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
        with recording(True):
            loss = closure() if closure else None
        start = next_serial()
        with recording(False), Uninterrupted():
            for group in self._guarded_groups():
                self._step_group(group)
        try:
            storage.submit()
        except OUT_OF_MEMORY:
            with Uninterrupted():
                self._undo(start)
            raise
        return loss

    def _undo(self, start: int) -> None:
        """Take back the updates since `start`, or the parameters would wait on them for ever."""
        for group in self.param_groups:
            for parameter in group["params"]:
                state = self.state.get(parameter, {})
                tensors = [x for x in (parameter, *state.values()) if isinstance(x, Tensor)]
                cancelled = [_cancel(x._storage.value, start) for x in tensors]
                if parameter.grad is not None and any(cancelled):
                    state["step"] -= 1

    def _step_group(self, group: Group) -> None:
        switches = self._switches
        on = guard(lambda: frozenset([name for name in switches if group[name]]))
        names = self._state_names(on)
        # Parameters that have taken as many steps share their coefficients.
        cohorts: dict[Hashable, list[Tensor]] = {}
        for parameter in group["params"]:
            if parameter.grad is not None:
                state = self._prepared_state(parameter, names)
                cohorts.setdefault((state["step"], parameter.dtype), []).append(parameter)
        for cohort in cohorts.values():
            states = [self.state[parameter] for parameter in cohort]
            numbers = self._advance(group, states, cohort[0].dtype)
            settings = (self._update, len(names), on)
            for parameter, state in zip(cohort, states, strict=True):
                tensors = [parameter, *(state[name] for name in names)]
                values = (unwrap(cast(Tensor, parameter.grad)), *map(unwrap, tensors), *numbers)
                for tensor, new in zip(
                    tensors, tracing.call(_apply, values, settings), strict=True
                ):
                    write(tensor, new)

    def _advance(self, group: Group, states: Sequence[dict[str, Any]], dtype: DType) -> list[Value]:
        """Count a step, and return the coefficients for it."""
        guard(lambda: len({*map(_STEP, states)}))
        read_step, *_ = (advance(state, "step") for state in states)
        return live_values(lambda: self._coefficients(group, read_step()), dtype)

    def _prepared_state(self, parameter: Tensor, names: Sequence[str]) -> dict[str, Any]:
        state = self.state[parameter]
        if "step" not in state:
            state["step"] = int(bool(state))
        for name in names:
            if state.get(name) is None:
                data = unwrap(parameter)
                zeros = np.zeros(data.shape, data.dtype.numpy)
                state[name] = wrap(
                    Value(Op.HOST, (), data.shape, data.dtype, None, data.device, zeros)
                )
                if context.capture is not None:
                    context.capture.adopt(state[name])
        return state


def _cancel(value: Value, start: int) -> bool:
    """Make each pending update under `value` pass its old value on; return if it is that recent."""
    stack = [value]
    while stack:
        node = stack.pop()
        if node.serial > start and node.op in (Op.RESULT, Op.SUBGRAPH):
            call, position = (node.inputs[0], node.arg) if node.op is Op.RESULT else (node, 0)
            node.op, node.inputs, node.arg = Op.IDENTITY, (call.inputs[1 + position],), None
        if node.serial > start:
            stack += node.inputs
    return value.serial > start and value.op is not Op.BUFFER


def _apply(values: Sequence[Value], settings: Any) -> Sequence[Value]:
    update, state_count, on = settings
    grad, weight, *rest = values
    # Kept apart from the backward pass, the updates merge and overwrite their own inputs.
    grad = -barrier(grad) if "maximize" in on else barrier(grad)
    return list(update(weight, grad, rest[:state_count], rest[state_count:], on))

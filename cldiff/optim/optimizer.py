"""What all optimizers share: parameter groups, state, and state dicts."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from cldiff.dtypes import DType
from cldiff.ops.gradients import clear_gradients
from cldiff.ops.making.conversion import beside
from cldiff.ops.tensor import Tensor
from cldiff.optim.hooks import Hooks
from cldiff.tape.regime import regime
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.live import current, stop_capture

Group = dict[str, Any]
Parameters = Iterable[Tensor] | Iterable[Group]


def check_settings(settings: dict[str, Any]) -> None:
    """Refuse numbers that are negative or NaN."""
    for name, setting in settings.items():
        if isinstance(setting, (int, float)) and not setting >= 0:
            raise ValueError(f"invalid {name}: {setting}")


class Optimizer(Hooks):
    """The base of optimizers. `param_groups` holds the settings, and `state` the running values."""

    # Its methods tell a capture what they read.
    _read_under_compile = ()
    _counts_in_python = False

    def __init__(self, params: Parameters, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError("an optimizer needs an iterable of tensors or dicts, not one tensor")
        groups: list[Any] = list(params)
        if not groups:
            raise ValueError("optimizer got an empty parameter list")
        self.defaults = defaults
        self.state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[Group] = []
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def __init_subclass__(cls, replayable: bool = False) -> None:
        cls._counts_in_python |= cls.__module__.startswith("cldiff.")
        step = vars(cls).get("step")
        if step is None or replayable:
            return

        @functools.wraps(step)
        def plain_step(*arguments: Any, **keywords: Any) -> Any:
            stop_capture(f"{cls.__name__}.step keeps its settings in Python")
            return step(*arguments, **keywords)

        cls.step = plain_step  # type: ignore[method-assign]

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters from their gradients. Return what `closure` does, if given."""
        raise NotImplementedError(f"{type(self).__name__} must define step()")

    def add_param_group(self, param_group: Group) -> None:
        """Add parameters with settings of their own; the defaults fill in the rest."""
        stop_capture("it adds parameters to an optimizer")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError("parameters must come in a fixed order, which a set does not have")
        listed = [given] if isinstance(given, Tensor) else list(given)
        if listed and isinstance(listed[0], tuple):
            param_group["param_names"], listed = map(list, zip(*listed, strict=True))
        known = {parameter for group in self.param_groups for parameter in group["params"]}
        for parameter in listed:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"an optimizer can only optimize tensors, not {type(parameter)}")
            if not parameter.is_leaf:
                raise ValueError("can't optimize a non-leaf Tensor")
            if parameter in known:
                raise ValueError("some parameters appear in more than one parameter group")
        param_group.update(self.defaults | param_group, params=listed)
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients, or fill them with zeros."""
        for group in self._guarded_groups():
            clear_gradients(group["params"], set_to_none)

    def state_dict(self) -> dict[str, Any]:
        """Return the state and the settings, with parameters as their numbers."""
        stop_capture("it reads an optimizer's state")
        numbers: dict[Tensor, int] = {}
        groups = [
            {name: current(setting) for name, setting in group.items()}
            | {"params": [numbers.setdefault(x, len(numbers)) for x in group["params"]]}
            for group in self.param_groups
        ]
        state = {numbers[x]: dict(values) for x, values in self.state.items() if x in numbers}
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take over what `state_dict` returned. If it does not fit, nothing changes."""
        stop_capture("it loads an optimizer's state")
        saved = state_dict["param_groups"]
        sizes = [[len(group["params"]) for group in x] for x in (saved, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"the state dict's parameter groups have sizes {sizes[0]}, "
                f"but the optimizer's have {sizes[1]}"
            )
        state: dict[Tensor, dict[str, Any]] = defaultdict(dict)
        for old, group in zip(saved, self.param_groups, strict=True):
            for number, parameter in zip(old["params"], group["params"], strict=True):
                for name, value in state_dict["state"].get(number, {}).items():
                    self._check_state(name, value, number, parameter)
                    state[parameter][name] = self._restored(name, value, parameter)
        for old, group in zip(saved, self.param_groups, strict=True):
            group.update(old, params=group["params"])
        self.state = state

    def _restored(self, name: str, value: Any, parameter: Tensor) -> Any:
        if name == "step":  # Ours count in Python; a user's may count in a tensor.
            return int(value) if self._counts_in_python else copy.deepcopy(value)
        if not isinstance(value, Tensor):
            return value
        converted = unwrap(value.detach()).cast(self._state_dtype(name, parameter))
        return wrap(beside(converted, parameter).alias())

    def _state_dtype(self, name: str, parameter: Tensor) -> DType:
        return parameter.dtype

    def _check_state(self, name: str, value: Any, number: int, parameter: Tensor) -> None:
        """Refuse saved state that cannot be a parameter's. In general it may have any shape."""

    def _guarded_groups(self) -> list[Group]:
        """Return the groups. A capture depends on their parameters, but not on their settings."""
        if (capture := regime.capture) is not None:
            capture.guard_item(vars(self), "param_groups")
            capture.guard_elements(self.param_groups, "param_groups")
            for group in self.param_groups:
                capture.guard_item(group, "params")
                capture.guard_elements(group["params"], "params")
        return self.param_groups

    def _guard_state(self) -> None:
        """Make a capture depend on which tensors hold the state, now that they all exist."""
        if (capture := regime.capture) is not None:
            capture.guard_item(vars(self), "state")
            for group in self.param_groups:
                for parameter in group["params"]:
                    capture.guard_item(self.state, parameter)
                    for name, value in self.state.get(parameter, {}).items():
                        if isinstance(value, Tensor):
                            capture.guard_item(self.state[parameter], name)

    def __repr__(self) -> str:
        stop_capture("it reads an optimizer's settings as text")
        settings = [{k: v for k, v in x.items() if k != "params"} for x in self.param_groups]
        return f"{type(self).__name__}({settings})"

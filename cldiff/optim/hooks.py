"""Functions that run before or after an optimizer's methods."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cldiff.tensors.live import guard, stop_capture

Hook = Callable[..., Any]


class HookHandle:
    """A hook on an optimizer. `remove`, or leaving a `with` block, takes it off."""

    def __init__(self, function: Hook, among: list[HookHandle], prepend: bool) -> None:
        self.function, self.among = function, among
        among.insert(0 if prepend else len(among), self)

    def remove(self) -> None:
        """Stop calling the hook."""
        if self in self.among:
            self.among.remove(self)

    def __enter__(self) -> HookHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class _Hooked:
    """Hides a method on the one optimizer that has hooks, so that others pay nothing."""

    def __init__(self, optimizer: Any) -> None:
        self.optimizer = optimizer
        self.before: list[HookHandle] = []
        self.after: list[HookHandle] = []


class _Step(_Hooked):
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if guard(lambda: bool(self.before or self.after)):
            stop_capture("its optimizer has hooks")
        arguments = (self.optimizer, *arguments)
        for hook in list(self.before):
            changed = hook.function(self.optimizer, arguments, keywords)
            arguments, keywords = changed or (arguments, keywords)
        result = type(self.optimizer).step(*arguments, **keywords)
        for hook in list(self.after):
            hook.function(self.optimizer, arguments, keywords)
        return result


class _Saving(_Hooked):
    def __call__(self) -> Any:
        for hook in list(self.before):
            hook.function(self.optimizer)
        state = type(self.optimizer).state_dict(self.optimizer)
        for hook in list(self.after):
            state = hook.function(self.optimizer, state) or state
        return state


class _Loading(_Hooked):
    def __call__(self, state_dict: dict[str, Any]) -> None:
        state_dict = dict(state_dict)
        for hook in list(self.before):
            state_dict = hook.function(self.optimizer, state_dict) or state_dict
        type(self.optimizer).load_state_dict(self.optimizer, state_dict)
        for hook in list(self.after):
            hook.function(self.optimizer)


_METHODS = {"step": _Step, "state_dict": _Saving, "load_state_dict": _Loading}


class Hooks:
    """The part of Optimizer that takes hooks."""

    def _hooked(self, method: str) -> _Hooked:
        stop_capture("it gives an optimizer a hook")
        return vars(self).setdefault(method, _METHODS[method](self))

    def register_step_pre_hook(self, hook: Hook) -> HookHandle:
        """Call `hook(optimizer, args, kwargs)` before `step`; it may return new arguments."""
        return HookHandle(hook, self._hooked("step").before, False)

    def register_step_post_hook(self, hook: Hook) -> HookHandle:
        """Call `hook(optimizer, args, kwargs)` after `step`."""
        return HookHandle(hook, self._hooked("step").after, False)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> HookHandle:
        """Call `hook(optimizer)` before `state_dict`."""
        return HookHandle(hook, self._hooked("state_dict").before, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> HookHandle:
        """Call `hook(optimizer, state_dict)` after `state_dict`; it may return another."""
        return HookHandle(hook, self._hooked("state_dict").after, prepend)

    def register_load_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> HookHandle:
        """Call `hook(optimizer, state_dict)` before loading; it may return another."""
        return HookHandle(hook, self._hooked("load_state_dict").before, prepend)

    def register_load_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> HookHandle:
        """Call `hook(optimizer)` after loading."""
        return HookHandle(hook, self._hooked("load_state_dict").after, prepend)

"""Functions that run before or after a module's `forward`, or on its gradients' way back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal

from cldiff.nn.members import Members
from cldiff.ops.arguments import is_tracked
from cldiff.tape.backward import record_jointly
from cldiff.tape.value import Value, mode
from cldiff.tensors.core import unwrap, wrap

Hook = Callable[..., Any]
Moment = Literal["before", "after", "backward"]
Items = tuple[Any, ...]


class HookHandle:
    """A hook on a module. `remove`, or leaving a `with` block, takes it off."""

    def __init__(self, module: Hooks, function: Hook, moment: Moment, with_kwargs: bool) -> None:
        self.module, self.function = module, function
        self.moment, self.with_kwargs = moment, with_kwargs

    def remove(self) -> None:
        """Stop calling the hook."""
        self.module._hooks = tuple(hook for hook in self.module._hooks if hook is not self)

    def __enter__(self) -> HookHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Hooks(Members):
    """The part of Module that keeps and runs hooks."""

    _hooks: tuple[HookHandle, ...] = ()

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(module, args)` before `forward`; what it returns replaces the arguments."""
        return self._add_hook(HookHandle(self, hook, "before", with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(module, args, output)` after `forward`; what it returns is the output."""
        return self._add_hook(HookHandle(self, hook, "after", with_kwargs), prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> HookHandle:
        """Call `hook(module, grad_input, grad_output)`; what it returns replaces `grad_input`."""
        return self._add_hook(HookHandle(self, hook, "backward", False), prepend)

    def _add_hook(self, hook: HookHandle, prepend: bool) -> HookHandle:
        self._hooks = (hook, *self._hooks) if prepend else (*self._hooks, hook)
        return hook

    def _hooks_at(self, moment: Moment) -> list[HookHandle]:
        return [hook for hook in self._hooks if hook.moment == moment]

    def _call_with_hooks(self, arguments: Items, keywords: dict[str, Any]) -> Any:
        for hook in self._hooks_at("before"):
            if hook.with_kwargs:
                changed = hook.function(self, arguments, keywords)
                arguments, keywords = changed or (arguments, keywords)
            elif (changed := hook.function(self, arguments)) is not None:
                arguments = changed if isinstance(changed, tuple) else (changed,)
        passage = None
        if mode.recording and self._hooks_at("backward"):
            passage = _Passage(self, arguments)
            arguments = _intercepted(arguments, passage.leave)
        output = self.forward(*arguments, **keywords)
        for hook in self._hooks_at("after"):
            inputs = (arguments, keywords) if hook.with_kwargs else (arguments,)
            if (changed := hook.function(self, *inputs, output)) is not None:
                output = changed
        if passage is None:
            return output
        if not isinstance(output, tuple):
            return _intercepted((output,), passage.enter)[0]
        return getattr(output, "_make", tuple)(_intercepted(output, passage.enter))


class _Passage:
    """The way back through one call of a module: gradients enter at its outputs."""

    def __init__(self, module: Hooks, arguments: Items) -> None:
        self.module, self.count = module, len(arguments)
        self.ends_inside = not any(map(is_tracked, arguments))
        self.entered: Items = ()

    def enter(self, gradients: Items) -> Items:
        self.entered = gradients
        if self.ends_inside:
            self.leave((None,) * self.count)
        return gradients

    def leave(self, gradients: Items) -> Items:
        entered, self.entered = self.entered, ()
        for hook in self.module._hooks_at("backward"):
            if (changed := hook.function(self.module, gradients, entered)) is not None:
                if len(changed) != self.count:
                    raise RuntimeError(
                        f"a backward hook returned {len(changed)} gradients for {self.count} inputs"
                    )
                gradients = tuple(changed)
        return gradients


def _intercepted(items: Items, change: Callable[[Items], Items]) -> Items:
    """Return `items`, with their gradients passing through `change` together. Others get None."""
    places, count = [at for at, item in enumerate(items) if is_tracked(item)], len(items)

    def gradient(grads: Sequence[Value | None], *sources: Value) -> list[Value | None]:
        found = {at: wrap(grad) for at, grad in zip(places, grads, strict=True) if grad is not None}
        changed = change(tuple(map(found.get, range(count))))
        return [None if changed[at] is None else unwrap(changed[at]) for at in places]

    values = [unwrap(items[at]) for at in places]
    watched = dict(zip(places, map(wrap, record_jointly(values, gradient, *values)), strict=True))
    return tuple(watched.get(at, item) for at, item in enumerate(items))

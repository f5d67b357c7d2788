"""Functions that run before or after a module's `forward`, or on its gradients' way back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal

from cldiff.nn.members import Members
from cldiff.ops.arguments import is_tracked
from cldiff.tape.backward import record_jointly
from cldiff.tape.value import Value, mode
from cldiff.tensors.core import unwrap, wrap
from cldiff.transforms import stretches

Hook = Callable[..., Any]
Moment = Literal[
    "before", "after", "before backward", "backward", "saving", "saved", "loading", "loaded"
]
Items = tuple[Any, ...]


class HookHandle:
    """A hook on a module. `remove`, or leaving a `with` block, takes it off."""

    always_call = False

    def __init__(
        self, module: Any, function: Hook, moment: Moment, with_kwargs: bool = False
    ) -> None:
        self.module, self.function = module, function
        self.moment, self.with_kwargs = moment, with_kwargs

    def remove(self) -> None:
        """Stop calling the hook."""
        self.module._hooks = tuple(x for x in vars(self.module).get("_hooks", ()) if x is not self)
        if not self.module._hooks and self.module is not Hooks:
            del self.module._hooks

    def __enter__(self) -> HookHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Hooks(Members):
    """The part of Module that keeps and runs hooks."""

    # Those of the class are for every module.
    _hooks: tuple[HookHandle, ...] = ()

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(module, args)` before `forward`; what it returns replaces the arguments."""
        return self._add_hook(HookHandle(self, hook, "before", with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> HookHandle:
        """Call `hook(module, args, output)` after `forward`; what it returns is the output."""
        handle = HookHandle(self, hook, "after", with_kwargs)
        handle.always_call = always_call
        return self._add_hook(handle, prepend)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> HookHandle:
        """Call `hook(module, grad_output)`; what it returns replaces `grad_output`."""
        return self._add_hook(HookHandle(self, hook, "before backward"), prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> HookHandle:
        """Call `hook(module, grad_input, grad_output)`; what it returns replaces `grad_input`."""
        return self._add_hook(HookHandle(self, hook, "backward"), prepend)

    register_backward_hook = register_full_backward_hook

    def _add_hook(self, hook: HookHandle, prepend: bool = False) -> HookHandle:
        own = vars(self).get("_hooks", ())
        self._hooks = (hook, *own) if prepend else (*own, hook)
        return hook

    def _hooks_at(self, moment: Moment) -> list[HookHandle]:
        return [x for x in (*Hooks._hooks, *vars(self).get("_hooks", ())) if x.moment == moment]

    def _own_hooks(self, moment: Moment) -> Mapping[int, Hook]:
        own = vars(self).get("_hooks", ())
        return MappingProxyType({id(x): x.function for x in own if x.moment == moment})

    _forward_hooks = property(lambda self: self._own_hooks("after"))
    _forward_pre_hooks = property(lambda self: self._own_hooks("before"))

    def _call_with_hooks(self, arguments: Items, keywords: dict[str, Any]) -> Any:
        for hook in self._hooks_at("before"):
            if hook.with_kwargs:
                changed = hook.function(self, arguments, keywords)
                arguments, keywords = changed or (arguments, keywords)
            elif (changed := hook.function(self, arguments)) is not None:
                arguments = changed if isinstance(changed, tuple) else (changed,)
        passage = None
        if mode.recording and (self._hooks_at("backward") or self._hooks_at("before backward")):
            passage = _Passage(self, arguments)
            arguments = _intercepted(arguments, passage.leave)
        try:
            output = self.forward(*arguments, **keywords)
        except Exception:
            for hook in self._hooks_at("after"):
                if hook.always_call:
                    hook.function(self, arguments, *([keywords] if hook.with_kwargs else []), None)
            raise
        for hook in self._hooks_at("after"):
            inputs = (arguments, keywords) if hook.with_kwargs else (arguments,)
            if (changed := hook.function(self, *inputs, output)) is not None:
                output = changed
        if passage is None:
            return output
        if not isinstance(output, tuple):
            return _intercepted((output,), passage.enter)[0]
        return getattr(output, "_make", tuple)(_intercepted(output, passage.enter))


def register_module_forward_pre_hook(hook: Hook) -> HookHandle:
    """Give every module a hook before its `forward`."""
    return _add_everywhere(hook, "before")


def register_module_forward_hook(hook: Hook) -> HookHandle:
    """Give every module a hook after its `forward`."""
    return _add_everywhere(hook, "after")


def register_module_full_backward_hook(hook: Hook) -> HookHandle:
    """Give every module a hook on its gradients."""
    return _add_everywhere(hook, "backward")


def _add_everywhere(hook: Hook, moment: Moment) -> HookHandle:
    Hooks._hooks += (HookHandle(Hooks, hook, moment),)
    return Hooks._hooks[-1]


class _Passage:
    """The way back through one call of a module: gradients enter at its outputs."""

    def __init__(self, module: Hooks, arguments: Items) -> None:
        self.module, self.count = module, len(arguments)
        self.ends_inside = not any(map(is_tracked, arguments))
        self.entered: Items = ()

    def enter(self, gradients: Items) -> Items:
        for hook in self.module._hooks_at("before backward"):
            gradients = tuple(hook.function(self.module, gradients) or gradients)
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
        if stretches.state.transposing:  # Tangents pass the hooks by.
            return list(grads)
        found = {at: wrap(grad) for at, grad in zip(places, grads, strict=True) if grad is not None}
        changed = change(tuple(map(found.get, range(count))))
        return [None if changed[at] is None else unwrap(changed[at]) for at in places]

    values = [unwrap(items[at]) for at in places]
    watched = dict(zip(places, map(wrap, record_jointly(values, gradient, *values)), strict=True))
    return tuple(watched.get(at, item) for at, item in enumerate(items))

"""A module's state dict: listing it, and loading one."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from cldiff.autograd.modes import no_grad
from cldiff.nn.hooks import Hook, HookHandle, Hooks
from cldiff.nn.parameter import Parameter
from cldiff.ops.tensor import Tensor

_EXTRA = "_extra_state"


class IncompatibleKeys(NamedTuple):
    """The keys that `load_state_dict` could not match."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return (
            f"IncompatibleKeys(missing_keys={self.missing_keys}, "
            f"unexpected_keys={self.unexpected_keys})"
        )


class State(Hooks):
    """The part of Module that saves and loads. Its private methods are PyTorch's, to override."""

    def register_state_dict_pre_hook(self, hook: Hook) -> HookHandle:
        """Call `hook(module, prefix, keep_vars)` before `state_dict`."""
        return self._add_hook(HookHandle(self, hook, "saving"))

    def register_state_dict_post_hook(self, hook: Hook) -> HookHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)`, which may change the dict."""
        return self._add_hook(HookHandle(self, hook, "saved"))

    _register_state_dict_hook = register_state_dict_post_hook

    def register_load_state_dict_pre_hook(self, hook: Hook) -> HookHandle:
        """Call `hook(module, state_dict, prefix, ...)` before loading; it may change the dict."""
        return self._add_hook(HookHandle(self, hook, "loading"))

    def _register_load_state_dict_pre_hook(self, hook: Hook, with_module: bool = False) -> Any:
        hook = hook if with_module else functools.partial(_call_without_module, hook)
        return self.register_load_state_dict_pre_hook(hook)

    def register_load_state_dict_post_hook(self, hook: Hook) -> HookHandle:
        """Call `hook(module, incompatible_keys)` after loading; it may change their lists."""
        return self._add_hook(HookHandle(self, hook, "loaded"))

    def _own_state(self) -> Iterator[tuple[str, Tensor]]:
        for name, tensor in (self._parameters | self._buffers).items():
            if tensor is not None and name not in self._non_persistent_buffers_set:
                yield name, tensor

    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Return the parameters and persistent buffers by name, as aliases of the module's own."""
        destination = OrderedDict() if destination is None else destination
        for hook in self._hooks_at("saving"):
            hook.function(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                inner = f"{prefix}{name}."
                child.state_dict(destination=destination, prefix=inner, keep_vars=keep_vars)
        for hook in self._hooks_at("saved"):
            destination = hook.function(self, destination, prefix, {}) or destination
        return destination

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._own_state():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if hasattr(type(self), "get_extra_state"):
            destination[prefix + _EXTRA] = self.get_extra_state()

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy tensors into the module, or with `assign` adopt them. An error changes nothing."""
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict: expected a dict, not {type(state_dict).__name__}")
        loading = _Loading(assign)
        with no_grad():
            # The sources may be this module's own tensors under other keys.
            sources = {
                str(key): x.clone() if isinstance(x, Tensor) and not assign else x
                for key, x in state_dict.items()
            }
            try:
                loading.visit(self, sources, "")
                loading.check(type(self).__name__, strict)
            except BaseException:
                for undo in reversed(loading.undo):
                    undo()
                raise
        return loading.unmatched

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        reports = (missing_keys, unexpected_keys, error_msgs)
        for hook in self._hooks_at("loading"):
            hook.function(self, state_dict, prefix, local_metadata, strict, *reports)
        assign = local_metadata.get("assign_to_params_buffers", False)
        own: dict[str, Any] = dict(self._own_state())
        if hasattr(type(self), "set_extra_state"):
            own[_EXTRA] = None
        for name, old in own.items():
            if (key := prefix + name) not in state_dict:
                # Many published checkpoints leave out batch norm's counter.
                missing_keys += [] if name == "num_batches_tracked" else [key]
            elif name == _EXTRA:
                self.set_extra_state(state_dict[key])
            elif objection := _objection(key, old, state_dict[key], assign):
                error_msgs.append(objection)
            else:
                local_metadata.get("undo", []).append(self._take(name, state_dict[key], assign))
        for key in state_dict:
            name, dot, _ = key.removeprefix(prefix).partition(".")
            is_known = self._modules.get(name) is not None if dot else name in own
            if strict and key.startswith(prefix) and not is_known:
                unexpected_keys.append(key)

    def _take(self, name: str, new: Tensor, assign: bool) -> Callable[[], Any]:
        """Load one tensor, and return the function that undoes it."""
        old = (self._parameters | self._buffers)[name]
        if assign:
            is_learned = isinstance(old, Parameter)
            setattr(self, name, Parameter(new, old.requires_grad) if is_learned else new)
            return lambda: setattr(self, name, old)
        earlier = old.clone()
        old.copy_(new)
        return lambda: old.copy_(earlier)


def _call_without_module(hook: Hook, module: State, *arguments: Any) -> Any:
    return hook(*arguments)


class _Loading:
    """One call of `load_state_dict`."""

    def __init__(self, assign: bool) -> None:
        self.assign, self.unmatched = assign, IncompatibleKeys([], [])
        self.problems: list[str] = []
        self.undo: list[Callable[[], Any]] = []

    def visit(self, module: State, state: dict[str, Any], prefix: str) -> None:
        metadata = {"assign_to_params_buffers": self.assign, "undo": self.undo}
        module._load_from_state_dict(state, prefix, metadata, True, *self.unmatched, self.problems)
        for name, child in module._modules.items():
            if child is not None:
                inner = f"{prefix}{name}."
                self.visit(child, {k: x for k, x in state.items() if k.startswith(inner)}, inner)
        for hook in module._hooks_at("loaded"):
            hook.function(module, self.unmatched)

    def check(self, name: str, strict: bool) -> None:
        problems = [
            f"{kind} key(s) in state_dict: {', '.join(map(repr, keys))}."
            for kind, keys in zip(("Missing", "Unexpected"), self.unmatched, strict=True)
            if strict and keys
        ]
        if problems := problems + self.problems:
            raise RuntimeError(
                "\n\t".join([f"Error(s) in loading state_dict for {name}:", *problems])
            )


def _objection(key: str, old: Tensor, new: object, assign: bool) -> str | None:
    if not isinstance(new, Tensor):
        return f"{key!r} should be a Tensor, not {type(new).__name__}."
    if new._shape != old._shape:
        return (
            f"size mismatch for {key}: the checkpoint has shape {new._shape}, "
            f"but the model has shape {old._shape}."
        )
    if assign and old.requires_grad and not new.dtype.is_floating_point:
        return f"{key!r} needs gradients, so it cannot become {new.dtype.name}."
    return None

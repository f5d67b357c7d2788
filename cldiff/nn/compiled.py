"""What `compile` makes of a module."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from cldiff.capture.compiled import Compiled
from cldiff.nn.module import Module


class CompiledModule(Module):
    """A module whose calls are compiled. It has the very attributes and members of the original.

    So a change through either reaches both, and their state dicts are the same.
    """

    __slots__ = ("_compiled_call", "_orig_mod")
    _read_under_compile = ("_orig_mod",)

    def __init__(self, module: Module) -> None:
        module = module._orig_mod if isinstance(module, CompiledModule) else module
        object.__setattr__(self, "__dict__", vars(module))
        object.__setattr__(self, "_orig_mod", module)
        object.__setattr__(self, "_compiled_call", Compiled(module))

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Call the original, with its hooks."""
        return self._compiled_call(*arguments, **keywords)

    forward = __call__

    @property
    def __wrapped__(self) -> Module:
        return self._orig_mod

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._orig_mod, name)

    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def __repr__(self) -> str:
        return f"CompiledModule({self._orig_mod!r})"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return CompiledModule, (self._orig_mod,)


def _delegate(name: str, documented: Any = None) -> Callable[..., Any]:
    def method(self: CompiledModule, /, *arguments: Any, **keywords: Any) -> Any:
        original = self._orig_mod
        if not hasattr(type(original), name):
            raise TypeError(f"a compiled {type(original).__name__} has no {name}")
        result = getattr(original, name)(*arguments, **keywords)
        return self if result is original else result

    return method if documented is None else functools.wraps(documented)(method)


# The original's class may override any of these.
for _name in set(dir(Module)) - vars(CompiledModule).keys():
    if callable(_method := getattr(Module, _name)) and not _name.startswith("__"):
        setattr(CompiledModule, _name, _delegate(_name, _method))
for _name in ("setattr", "delattr", "len", "iter", "contains", "getitem", "setitem", "delitem"):
    setattr(CompiledModule, f"__{_name}__", _delegate(f"__{_name}__"))

"""How a module registers its parameters, buffers and submodules, and how it lists them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from cldiff.nn.parameter import Buffer, Parameter
from cldiff.ops.tensor import Tensor

if TYPE_CHECKING:
    from cldiff.nn.module import Module

_ABSENT = object()
_KINDS = {"_parameters": "parameter", "_modules": "child module", "_buffers": "buffer"}


class Members:
    """The part of Module that holds a tree of members.

    A member is an ordinary attribute, so finding it costs nothing, and is also listed in the
    registry of its kind.
    """

    training: bool
    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    def __init__(self) -> None:
        vars(self).update(training=True, _parameters={}, _buffers={}, _modules={})
        vars(self)["_non_persistent_buffers_set"] = set()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __setattr__(self, name: str, value: Any) -> None:
        if value is vars(self).get(name, _ABSENT):
            return
        if name == "training":
            object.__setattr__(self, name, value)
        elif isinstance(value, Parameter):
            self._register("_parameters", name, value)
        elif isinstance(value, Members):
            self._register("_modules", name, value)
        elif isinstance(value, Buffer):
            self.register_buffer(name, value, value.persistent)
        elif registry := self._registry_of(name):
            if value is not None and not (registry == "_buffers" and isinstance(value, Tensor)):
                raise TypeError(
                    f"cannot assign '{type(value).__name__}' as {_KINDS[registry]} '{name}'"
                )
            self._register(registry, name, value)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        if registry := self._registry_of(name):
            del vars(self)[registry][name]
            self._non_persistent_buffers_set.discard(name)
            vars(self).pop(name, None)
        else:
            object.__delattr__(self, name)

    def _registry_of(self, name: str) -> str | None:
        return next((kind for kind in _KINDS if name in vars(self).get(kind, ())), None)

    def _register(self, registry: str, name: str, member: Any) -> None:
        if registry not in vars(self):
            raise AttributeError(f"cannot assign {_KINDS[registry]} before Module.__init__() call")
        if not isinstance(name, str):
            raise TypeError(f"a {_KINDS[registry]}'s name must be a string, not {name!r}")
        if not name or "." in name:
            raise KeyError(f"a {_KINDS[registry]}'s name can't be empty or contain '.': {name!r}")
        if registry == "_parameters" and member is not None and not member.is_leaf:
            raise ValueError(f"cannot assign non-leaf tensor to parameter '{name}'")
        if (earlier := self._registry_of(name)) and earlier != registry:
            delattr(self, name)
        vars(self)[registry][name] = member
        if not callable(getattr(type(self), name, None)):  # A member never hides a method.
            vars(self)[name] = member

    def _add(self, registry: str, name: str, member: Any, kind: type) -> None:
        if member is not None and not isinstance(member, kind):
            raise TypeError(
                f"cannot assign '{type(member).__name__}' object to {_KINDS[registry]} '{name}'"
            )
        if isinstance(name, str) and hasattr(self, name) and self._registry_of(name) != registry:
            raise KeyError(f"attribute '{name}' already exists")
        self._register(registry, name, member)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. None only reserves the name."""
        self._add("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that moves with the module and, if persistent, is in its state dict."""
        self._add("_buffers", name, tensor, Tensor)
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a submodule."""
        self._add("_modules", name, module, Members)

    register_module = add_module

    def named_modules(
        self: Any, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """Yield this module and all below it, with their dotted names."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _dotted(prefix, name), remove_duplicate)

    def modules(self) -> Iterator[Module]:
        """Yield this module and all below it, each once."""
        return (module for _, module in self.named_modules())

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield the direct submodules with their names, each once."""
        return self._named("_modules", "", recurse=False, remove_duplicate=True)

    def children(self) -> Iterator[Module]:
        """Yield the direct submodules, each once."""
        return (child for _, child in self.named_children())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield the parameters with their dotted names."""
        return self._named("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield the parameters; a tied one comes once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the buffers with their dotted names."""
        return self._named("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield the buffers, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _named(
        self, registry: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        for path, owner in owners:
            for name, member in vars(owner)[registry].items():
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen.add(id(member))
                    yield _dotted(path, name), member

    def get_submodule(self: Any, target: str) -> Module:
        """Return the submodule with a dotted name."""
        return self._find("_modules", target) if target else self

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a submodule at a dotted name. With `strict`, one must be there already."""
        if strict:
            self._find("_modules", target)
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        """Return the parameter with a dotted name."""
        return self._find("_parameters", target)

    def get_buffer(self, target: str) -> Tensor:
        """Return the buffer with a dotted name."""
        return self._find("_buffers", target)

    def _find(self, registry: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if (member := vars(owner)[registry].get(name)) is None:
            raise AttributeError(f"{type(owner).__name__} has no {_KINDS[registry]} `{name}`")
        return member


def _dotted(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name

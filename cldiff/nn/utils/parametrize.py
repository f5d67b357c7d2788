"""Computing a module's parameter from others, each time that it is read."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

from cldiff.autograd.modes import no_grad
from cldiff.nn.layers.containers import ModuleDict, ModuleList
from cldiff.nn.module import Module
from cldiff.nn.parameter import Parameter
from cldiff.ops.tensor import Tensor

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
]

_Module = TypeVar("_Module", bound=Module)
_caches: list[dict[Module, Tensor]] = []


class ParametrizationList(ModuleList):
    """The functions that give one tensor, and what they start from: `original`, or several."""

    def originals(self) -> list[Tensor]:
        """Return what the first function is given."""
        return [*self._parameters.values(), *self._buffers.values()]

    def forward(self) -> Tensor:
        """Return the tensor."""
        first, *others = self
        tensor = first(*self.originals())
        for function in others:
            tensor = function(tensor)
        return tensor

    @no_grad()
    def right_inverse(self, value: Any) -> None:
        """Set the originals so that they give `value`."""
        for function in reversed(list(self)):
            value = function.right_inverse(value)
        parts = [value] if isinstance(value, Tensor) else value
        for original, part in zip(self.originals(), parts, strict=True):
            original.copy_(part)


def _computed(name: str) -> property:
    def read(module: Module) -> Tensor:
        functions = module.parametrizations[name]
        cache = _caches[0] if _caches else {}
        if functions not in cache:
            cache[functions] = functions()
        return cache[functions]

    return property(read, lambda module, value: module.parametrizations[name].right_inverse(value))


def _reclass(module: Module, plain: type) -> None:
    """Give a module a class of its own, with a property for each computed tensor."""
    members: dict[str, Any] = {name: _computed(name) for name in module.parametrizations}
    module.__class__ = type(f"Parametrized{plain.__name__}", (plain,), members)


def register_parametrization(
    module: _Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> _Module:
    """Make reading a parameter or a buffer give `parametrization` of it."""
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        module.parametrizations[tensor_name].append(parametrization)
        return module
    original = (module._parameters | module._buffers).get(tensor_name)
    if original is None:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer {tensor_name!r}")
    start = original
    if hasattr(parametrization, "right_inverse"):
        with no_grad(), contextlib.suppress(NotImplementedError):
            start = parametrization.right_inverse(original)
    functions = ParametrizationList([parametrization])
    is_learned = isinstance(original, Parameter)
    add: Any = functions.register_parameter if is_learned else functions.register_buffer
    if isinstance(start, Tensor):
        original.data = start  # An optimizer may hold it.
        add("original", original)
    else:
        for number, part in enumerate(start):
            add(
                f"original{number}", Parameter(part, original.requires_grad) if is_learned else part
            )
    plain = type(module).__bases__[0] if is_parametrized(module) else type(module)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = functions
    _reclass(module, plain)
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether a module computes that tensor, or with no name any tensor."""
    names = module._modules.get("parametrizations", ())
    return len(names) > 0 if tensor_name is None else tensor_name in names


def remove_parametrizations(
    module: _Module, tensor_name: str, leave_parametrized: bool = True
) -> _Module:
    """Make a computed tensor an ordinary one again: with its present value, or the original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"{type(module).__name__} has no parametrization on {tensor_name!r}")
    original, *others = module.parametrizations[tensor_name].originals()
    if leave_parametrized:
        with no_grad():
            value = getattr(module, tensor_name)
        original = Parameter(value) if others and isinstance(original, Parameter) else original
        original.data = value
    elif others:
        raise ValueError(f"{tensor_name!r} has several originals, so it must be left parametrized")
    plain = type(module).__bases__[0]
    del module.parametrizations[tensor_name]
    _reclass(module, plain)
    if not is_parametrized(module):
        del module.parametrizations
        module.__class__ = plain
    add: Any = (
        module.register_parameter if isinstance(original, Parameter) else module.register_buffer
    )
    add(tensor_name, original)
    return module


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Compute each tensor only once within a block."""
    _caches.append({})
    try:
        yield
    finally:
        _caches.pop()

"""Modules that hold a list or a dict of modules or parameters."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, ClassVar, TypeVar

from cldiff.nn.layers.perceptrons import through_perceptron
from cldiff.nn.module import Module
from cldiff.nn.parameter import Parameter
from cldiff.ops.tensor import Tensor

_Self = TypeVar("_Self", bound="_List")


class _Container(Module):
    _registry: ClassVar[str] = "_modules"

    def _items(self) -> dict[str, Any]:
        return vars(self)[self._registry]

    def _checked(self, item: Any) -> Any:
        kind: Any = Module if self._registry == "_modules" else Tensor
        if item is not None and not isinstance(item, kind):
            raise TypeError(f"{type(self).__name__} holds {kind.__name__}s, not {item!r}")
        return Parameter(item) if type(item) is Tensor else item

    def _put(self, name: str, item: Any) -> None:
        self._add(self._registry, name, self._checked(item), object)

    def __len__(self) -> int:
        return len(self._items())

    def extra_repr(self) -> str:
        held = self._parameters.items() if self._registry == "_parameters" else ()
        return "\n".join(
            f"({name}): Parameter of shape {tuple(x.shape)}" for name, x in held if x is not None
        )


class _List(_Container):
    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def __getitem__(self, index: int | slice) -> Any:
        items = list(self._items().values())[index]
        return self._empty().extend(items) if isinstance(index, slice) else items

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(list(self._items())[index], item)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def __add__(self, other: Iterable[Any]) -> Any:
        return self._empty().extend([*self, *other])

    def __iadd__(self: _Self, other: Iterable[Any]) -> _Self:
        return self.extend(other)

    def _empty(self) -> _List:
        """Return a new container of the nearest class that has no constructor of a user's."""
        return next(x for x in type(self).__mro__ if x.__init__.__module__ == __name__)()  # type: ignore[misc]

    def _renumber(self, items: list[Any]) -> None:
        for name in list(self._items()):
            delattr(self, name)
        self.extend(items)

    def append(self: _Self, item: Any) -> _Self:
        """Add an item at the end."""
        number = len(self)
        while str(number) in self._items():
            number += 1
        self._put(str(number), item)
        return self

    def extend(self: _Self, items: Iterable[Any]) -> _Self:
        """Add items at the end."""
        for item in [self._checked(item) for item in items]:
            self.append(item)
        return self

    def insert(self: _Self, index: int, module: Any) -> _Self:
        """Add an item before a position."""
        items = list(self)
        items.insert(index, self._checked(module))
        self._renumber(items)
        return self

    def pop(self, key: int | slice) -> Any:
        """Remove and return what is at a position."""
        item = self[key]
        del self[key]
        return item


class Sequential(_List):
    """Modules that are applied one after another. One dict may give them names."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], dict):
            for name, module in args[0].items():
                self._put(name, module)
        else:
            self.extend(args)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            part = self._empty()
            for name, module in list(self._items().items())[index]:
                part._put(name, module)
            return part
        return super().__getitem__(index)

    def __mul__(self, count: int) -> Any:
        return self._empty().extend([*self] * count)

    __rmul__ = __mul__

    def forward(self, input: Any) -> Any:
        """Pass the input through each module."""
        if (result := through_perceptron(self._modules.values(), input)) is not None:
            return result
        for module in self._modules.values():
            input = module(input)
        return input


class ModuleList(_List):
    """A list whose modules are registered."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)


class ParameterList(_List):
    """A list of parameters. A plain tensor becomes one."""

    _registry = "_parameters"

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class _Dict(_Container, MutableMapping[str, Any]):
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def __getitem__(self, key: str) -> Any:
        return self._items()[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        if key not in self._items():
            raise KeyError(key)
        delattr(self, key)


class ModuleDict(_Dict):
    """A dict whose modules are registered."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[Any] | None = None) -> None:
        super().__init__()
        self.update(modules or {})


class ParameterDict(_Dict):
    """A dict of parameters. A plain tensor becomes one."""

    _registry = "_parameters"

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[Any] | None = None) -> None:
        super().__init__()
        given = parameters or {}
        # PyTorch sorts the keys of a plain dict, which decides the order of the parameters.
        self.update(sorted(given.items()) if type(given) is dict else given)

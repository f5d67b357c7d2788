"""Writes to a module's `_modules`, `_parameters` and `_buffers`, which reach its attributes."""

from __future__ import annotations

import weakref
from typing import Any

from cldiff.nn.members import Members

_NAMES = ("_parameters", "_buffers", "_modules")


class _Registry(dict[str, Any]):
    __slots__ = ("_owner",)
    _read_under_compile = ()

    def __init__(self, members: Any = (), owner: Members | None = None) -> None:
        super().__init__(members)
        # A cycle would keep a model's memory until the garbage collector ran.
        self._owner: Any = (lambda: None) if owner is None else weakref.ref(owner)

    def _attributes(self, name: str) -> dict[str, Any]:
        """Return where a member is kept as an attribute. It never hides a method."""
        owner = self._owner()
        return {} if owner is None or callable(getattr(type(owner), name, None)) else vars(owner)

    def __setitem__(self, name: str, member: Any) -> None:
        super().__setitem__(name, member)
        self._attributes(name)[name] = member

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        self._attributes(name).pop(name, None)

    def pop(self, name: str, *default: Any) -> Any:
        if name in self:
            self._attributes(name).pop(name, None)
        return super().pop(name, *default)

    def update(self, *others: Any, **named: Any) -> None:
        for name, member in dict(*others, **named).items():
            self[name] = member

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, iter(self.items())


def _adopt(module: Members, name: str, members: dict[str, Any]) -> None:
    attributes = vars(module)
    for stale in attributes.get(name, ()):
        attributes.pop(stale, None)
    attributes[name] = registry = _Registry(owner=module)
    registry.update(members)


def install() -> None:
    """Give each module that is made, copied or loaded from now on such registries."""
    initialize, restore, assign = Members.__init__, Members.__setstate__, Members.__setattr__

    def __init__(module: Members) -> None:
        initialize(module)
        vars(module).update({name: _Registry(owner=module) for name in _NAMES})

    def __setstate__(module: Members, state: dict[str, Any]) -> None:
        restore(module, state)
        for name in state.keys() & _NAMES:
            vars(module)[name] = _Registry(state[name], module)

    def __setattr__(module: Members, name: str, value: Any) -> None:
        (_adopt if name in _NAMES else assign)(module, name, value)

    for method in (__init__, __setstate__, __setattr__):
        setattr(Members, method.__name__, method)

"""Finding attributes and items as Python would, with guards, and without running any code."""

from __future__ import annotations

from collections import OrderedDict
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from cldiff.capture import vouching
from cldiff.capture.guards import ABSENT, Guards
from cldiff.capture.vouching import is_trusted, is_written_in_c
from cldiff.tensors.core import TensorCore


class Lookups:
    """Each lookup guards every place where it looked."""

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self._spaces: dict[type, Any] = {}

    def item(self, container: Any, key: Any) -> tuple[Any, bool]:
        """Guard a subscript. Return its value, and whether that is known."""
        kind = type(container)
        if kind in (dict, OrderedDict):
            return self._guards.item(container, key), True
        if kind in (list, tuple) and type(key) is int and -len(container) <= key < len(container):
            if kind is list:
                self._guards.elements(container, "a list")
            return container[key], True
        return ABSENT, False

    def attribute(self, owner: Any, name: str) -> tuple[Any, bool]:
        """Guard an attribute. Return what is stored, and whether that is also what Python gives."""
        kind, guards = type(owner), self._guards
        if not issubclass(kind, TensorCore) and vouching.is_constant(owner):
            return ABSENT, False
        if not vouching.is_open(kind):
            return ABSENT, False
        inherited = self.class_attribute(kind, name)
        if type(inherited) is MemberDescriptorType and not is_written_in_c(kind):
            return guards.attribute(owner, name), not hasattr(kind, "__getattr__")
        if isinstance(owner, type):
            own = self.class_attribute(owner, name)
            is_certain = type(own) is FunctionType or not hasattr(type(own), "__get__")
        else:
            # Asking may load it.
            late = getattr(owner, name, ABSENT) if is_our_module(owner) else ABSENT
            own, is_certain = guards.item(namespace(owner), name), True
            own = late if own is ABSENT else own
            self.guard_identity(owner)
        if hasattr(type(inherited), "__set__") or _intercepts_attributes(kind):
            return inherited if own is ABSENT else (own, inherited), False
        if own is not ABSENT:
            return own, is_certain
        return inherited, inherited is not ABSENT and not hasattr(type(inherited), "__get__")

    def class_attribute(self, kind: type, name: str) -> Any:
        """Guard and return what a class has or inherits under a name."""
        for base in kind.__mro__:
            space = self.space(base)
            if not is_written_in_c(base) and (name in space or not is_trusted(base.__module__)):
                self._guards.item(space, name)
            if name in space:
                return space[name]
        return ABSENT

    def space(self, kind: type) -> Any:
        """Return a class's namespace, as the same object each time."""
        return self._spaces.setdefault(kind, vars(kind))

    def guard_identity(self, owner: Any) -> None:
        """Guard which class an object has, and which dict holds its attributes."""
        kind = type(owner)
        if not is_written_in_c(kind) and not issubclass(kind, TensorCore):
            self._guards.fact(type, owner, f"the class of a {kind.__name__}")
            if kind.__dictoffset__ and not (
                _intercepts_attributes(kind) or hasattr(kind, "_read_under_compile")
            ):
                self._guards.attribute(owner, "__dict__", f"a {kind.__name__}'s attributes")


_NOTHING: dict[str, Any] = {}


def namespace(owner: Any) -> dict[str, Any]:
    """Return an object's own attributes, without running any code of its class."""
    return object.__getattribute__(owner, "__dict__") if type(owner).__dictoffset__ else _NOTHING


def is_our_module(value: object) -> bool:
    """Whether something is a module of this package."""
    return type(value) is ModuleType and value.__name__.partition(".")[0] == "cldiff"


def is_foreign(member: object) -> bool:
    """Whether a member of a trusted class may have been put there by the user."""
    if type(member) is FunctionType:
        return not is_trusted(member.__module__)
    return member is not ABSENT and not hasattr(type(member), "__get__")


def is_ordinary(name: str) -> bool:
    """Whether an attribute is a program's, rather than Python's own."""
    return not name.startswith(("__", "_abc_"))


def slots(kind: type) -> list[str]:
    """Name the slots that a class has from untrusted code."""
    bases = (x for x in kind.__mro__ if "__slots__" in vars(x) and not is_trusted(x.__module__))
    members = (item for base in bases for item in vars(base).items())
    return [name for name, member in members if type(member) is MemberDescriptorType]


def _intercepts_attributes(kind: type) -> bool:
    return isinstance(kind.__getattribute__, FunctionType)

"""Guarding the objects from before a capture that the running code can reach.

A path such as `self.config.rate` is followed step by step, and only those steps are guarded. The
object at its end *escapes*: it may be passed anywhere. So all its elements are guarded, and each
attribute that is named anywhere off a path, and those escape in turn. All this happens before the
line runs, so a write shows as a guard that no longer holds when the function returns.
"""

from __future__ import annotations

import functools
import gc
import operator
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from cldiff.capture import vouching
from cldiff.capture.bytecode import Step
from cldiff.capture.guards import ABSENT, Guards, content_of
from cldiff.capture.lookups import Lookups, is_foreign, is_ordinary, is_our_module, namespace, slots
from cldiff.capture.vouching import CONTAINERS, Unvouched, is_trusted, is_written_in_c
from cldiff.tensors.core import TensorCore

_LARGEST_ARRAY = 1 << 20
# The attributes through which these objects hold others.
_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()))


class Reach:
    """The objects that have been met, and the names that may be looked up on those that escaped."""

    def __init__(self, guards: Guards) -> None:
        self._guards, self._lookups = guards, Lookups(guards)
        self.met: dict[int, Any] = {}
        # By the identity of their code.
        self.functions: dict[int, list[FunctionType]] = defaultdict(list)
        self.names: set[str] = set()
        self.any_name = False
        self.sees_exact_types = False
        self._probed: set[str] = set()
        self._escaped: set[int] = set()
        self._holders: list[Any] = []
        self._namespaces: list[SimpleNamespace] = []
        self._opens_namespaces = False
        self._queue: list[tuple[Any, str]] = []

    def follow(self, value: Any, name: str, steps: Sequence[Step] = ()) -> Any:
        """Guard the steps from a value while they are certain. Return their end, if all are."""
        for at, (key, is_item) in enumerate(steps):
            self.met[id(value)] = value
            if not is_item:
                self._check_names([key])
            found, is_certain = (
                self._lookups.item(value, key) if is_item else self._lookups.attribute(value, key)
            )
            if not is_certain:
                self._queue += [(value, name), (found, key)]
                rest = steps[at + (found is not ABSENT) :]
                self.add_names([step.key for step in rest if not step.is_item])
                return ABSENT
            value, name = found, name if is_item else key
        self._queue.append((value, name))
        self._drain()
        return value

    def open(self, value: Any) -> None:
        """Guard every attribute of an object that has escaped; of all, if it is ABSENT."""
        kind = type(value)
        # Our wrappers pass the name on to what they wrap.
        if value is ABSENT or (hasattr(kind, "__getattr__") and vouching.is_our_class(kind)):
            return self.add_every_name()
        for holder in (value, kind):
            if any(holder is each for each in self._holders):
                self._look_up_all(holder)
        self._drain()

    def add_names(self, names: Iterable[str], *, probed: bool = False) -> None:
        """Guard these attributes of all that has escaped. If `probed`, also their absence."""
        new = set(names) - (self._probed if probed else self.names)
        self.names |= new
        self._probed |= new if probed else set()
        self._check_names(new)
        for holder in self._holders if new else ():
            self._look_up(holder, new)
        self._drain()

    def add_every_name(self) -> None:
        """Guard every attribute of all that has escaped, or will."""
        if not self.any_name:
            self.any_name = True
            for holder in self._holders:
                self._look_up_all(holder)
            self.add_names(())

    def open_namespaces(self) -> None:
        """Guard all of each `SimpleNamespace` that escapes: C code may print or compare it."""
        if not self._opens_namespaces:
            self._opens_namespaces = True
            for holder in self._namespaces:
                self._look_up_all(holder)
            self._drain()

    def _check_names(self, names: Iterable[str]) -> None:
        if forbidden := vouching.FORBIDDEN_NAMES.intersection(names):
            raise Unvouched(f"it uses `{min(forbidden)}`")
        if not vouching.REFLECTIVE_NAMES.isdisjoint(names):
            self.add_every_name()

    def _drain(self) -> None:
        while self._queue:
            value, name = self._queue.pop()
            if id(value) not in self._escaped:
                self._escaped.add(id(value))
                self.met[id(value)] = value
                self._escape(value, name)

    def _escape(self, value: Any, name: str) -> None:
        kind, guards = type(value), self._guards
        self.sees_exact_types |= vouching.is_from_numpy(value)
        if issubclass(kind, TensorCore):
            guards.tensor(value, name)
            self._hold(value._leaf.hooks if value._leaf else (), name)
            self._escape_object(value, name)
        elif vouching.is_constant(value) and not isinstance(value, CONTAINERS):
            pass
        elif kind in _PARTS:
            self._hold([getattr(value, part) for part in _PARTS[kind]], name)
        elif kind is np.ndarray and value.nbytes <= _LARGEST_ARRAY and not value.dtype.hasobject:
            guards.fact(_array_state, value, name)
        elif kind is vouching.CACHED_FUNCTION:
            self._hold(gc.get_referents(value), name)  # the function, and all that it has cached
        elif kind in _VIEWS:
            self._hold(guards.elements(value, name), name)
        elif kind is BuiltinFunctionType and not isinstance(value.__self__, ModuleType | None):
            self._hold([value.__self__], name)
        elif kind in (operator.itemgetter, operator.attrgetter, operator.methodcaller):
            self._hold(value.__reduce__(), name)
        elif isinstance(value, type):
            self._escape_class(value, name)
        elif kind is BuiltinFunctionType or (callable(value) and vouching.is_from_numpy(value)):
            self._require_pure(value, name)
        elif not vouching.is_open(kind):
            raise Unvouched(f"it uses `{name}`, whose state is hidden in a {kind.__name__}")
        else:
            if kind is FunctionType:
                self._escape_function(value, name)
            self._escape_object(value, name)

    def _require_pure(self, function: Any, name: str) -> None:
        if not vouching.is_pure(function):
            raise Unvouched(f"it calls `{name}`")
        if function.__name__ in vouching.REFLECTION:
            self.add_every_name()

    def _escape_function(self, function: FunctionType, name: str) -> None:
        if not is_trusted(function.__globals__.get("__name__")):
            self.functions[id(function.__code__)].append(function)
            return
        # A decorator such as `no_grad` will call what it wraps.
        for cell in function.__closure__ or ():
            if callable(content := content_of(cell)):
                self._hold([content], name)

    def _escape_class(self, kind: type, name: str) -> None:
        """Reach the methods that Python or this package may call without naming them."""
        if vouching.is_from_numpy(kind):
            return self._require_pure(kind, name)
        trusted = [base for base in kind.__mro__ if is_trusted(base.__module__)]
        for base in kind.__mro__:
            if is_written_in_c(base):
                self._require_pure(base, name)
            elif base not in trusted:
                space = self._lookups.space(base)
                for key, member in space.items():
                    is_method = callable(member) or hasattr(type(member), "__func__")
                    is_special = key.startswith("__") and is_method
                    overrides = is_ordinary(key) and any(key in vars(x) for x in trusted)
                    if is_special or overrides:
                        self._hold([self._guards.item(space, key)], key)
        if not is_written_in_c(kind):
            self._hold([type(kind)], name)
            self._add_holder(kind)

    def _escape_object(self, value: Any, name: str) -> None:
        kind, guards = type(value), self._guards
        if isinstance(value, dict):
            base: Any = OrderedDict if isinstance(value, OrderedDict) else dict
            if kind is not base and isinstance(kind.__len__, FunctionType):
                raise Unvouched(f"it uses `{name}`, a dict with a `__len__` of its own")
            self._hold(guards.elements(value, name, base.keys(value), base.values(value)), name)
            self._hold([value.default_factory] if isinstance(value, defaultdict) else (), name)
        elif isinstance(value, (tuple, frozenset)):
            base = tuple if isinstance(value, tuple) else frozenset
            self._hold(base.__iter__(value), name)
        elif isinstance(value, CONTAINERS):
            if not is_written_in_c(kind) and isinstance(kind.__iter__, FunctionType):
                raise Unvouched(f"it uses `{name}`, a container with an `__iter__` of its own")
            self._hold(guards.elements(value, name), name)
        if kind.__dictoffset__ or not is_written_in_c(kind):
            self._lookups.guard_identity(value)
            self._add_holder(value)
        if not is_written_in_c(kind):
            self._hold([kind], kind.__name__)
            self._look_inside(value, name)
        elif kind is ModuleType:
            self._look_up(value, {"__getattr__"})

    def _look_inside(self, value: Any, name: str) -> None:
        """Guard what this package's own code reads from an object of one of its classes."""
        kind, space = type(value), namespace(value)
        if isinstance(value, TensorCore):
            return
        ours = next((x for x in kind.__mro__ if vouching.is_our_class(x)), None)
        is_whole = ours is not None and vouching.is_read_whole(ours)
        for key in getattr(kind, "_read_under_compile", ()) if ours else ():
            self._hold([self._lookups.class_attribute(kind, key)], key)
            self._hold(() if is_whole else [self._lookups.attribute(value, key)[0]], key)
        if is_whole:
            self._guards.elements(space, f"an attribute of a {kind.__name__}", space.values())
            self._queue += [(member, key) for key, member in space.items()]
        elif kind.__dictoffset__:
            self._guards.fact(len, space, f"the attributes of `{name}`")

    def _add_holder(self, holder: Any) -> None:
        self._holders.append(holder)
        self._look_up(holder, self.names)
        if isinstance(holder, SimpleNamespace):
            self._namespaces.append(holder)
            if len(self._namespaces) > 1:
                self.open_namespaces()
        if self.any_name or (self._opens_namespaces and isinstance(holder, SimpleNamespace)):
            self._look_up_all(holder)

    def _look_up(self, holder: Any, names: set[str]) -> None:
        if isinstance(holder, type):
            for base in holder.__mro__:
                space = self._lookups.space(base)
                for name in () if is_written_in_c(base) else names:
                    if not is_trusted(base.__module__) or is_foreign(space.get(name, ABSENT)):
                        self._hold([self._guards.item(space, name)], name)
            return
        space = namespace(holder)
        for name in names.intersection([*space, *self._probed]):
            self._hold([self._guards.item(space, name)], name)
        for name in names.intersection(slots(type(holder))):
            self._hold([self._guards.attribute(holder, name)], name)

    def _look_up_all(self, holder: Any) -> None:
        if is_our_module(holder):
            return  # Its functions and classes are trusted, or watched when they run.
        if isinstance(holder, type):
            spaces = [self._lookups.space(x) for x in holder.__mro__ if not is_written_in_c(x)]
        else:
            spaces = [namespace(holder)]
        for space in spaces:
            self._guards.fact(len, space, "which attributes an object has")
        names = [*slots(type(holder)), *(name for space in spaces for name in space)]
        self._look_up(holder, set(filter(is_ordinary, names)))

    def _hold(self, values: Iterable[Any], name: str) -> None:
        self._queue += [(value, name) for value in values]


def _array_state(array: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.tobytes()

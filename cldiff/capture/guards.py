"""The state that a capture depends on, and whether it has changed since."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from itertools import chain
from keyword import iskeyword
from operator import attrgetter
from types import CellType, FrameType, MappingProxyType, MethodType
from typing import Any, NamedTuple

import numpy as np

from cldiff.capture.checklist import Checklist
from cldiff.capture.vouching import Unvouched, is_users
from cldiff.tape.backward import RELEASED
from cldiff.tensors.core import TensorCore

ABSENT: Any = object()
MOST_VALUES = 100_000

_PLAIN_KINDS = (dict, list, set)
_LEAF = attrgetter("_storage", "_steps", "_leaf.hooks")
_PLAIN = attrgetter("_storage", "_leaf", "_cached")  # Without a cached value, it has no steps.
# How the commonest facts are spelled out, which spares a call.
_SPELLINGS = {
    _LEAF: "{0}._storage is {1} and {0}._steps == {2} and {0}._leaf.hooks == {3}",
    _PLAIN: "{0}._storage is {1} and {0}._leaf is {2} and {0}._cached is {3}",
}


class Place(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    @classmethod
    def here(cls) -> Place:
        """Return the innermost line of the user's that is running."""
        frame: FrameType = sys._getframe()
        while frame.f_back is not None and not is_users(frame.f_globals):
            frame = frame.f_back
        return cls(frame.f_code.co_filename, frame.f_lineno)

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Source(NamedTuple):
    """What a guard is called in a warning, and the line that first needed it."""

    name: str
    place: Place

    @property
    def described(self) -> str:
        """The name, in quotes if it is a variable's."""
        return f"`{self.name}`" if self.name.isidentifier() else self.name


class Guards:
    """Each method notes something as it is now. `hold` tells whether all of it is still so."""

    def __init__(self, place: Place) -> None:
        self.place = place
        self._known: set[Hashable] = set()
        self._count = 0
        # For each getter: the owners, the keys, the values expected, and their sources.
        self._slots: dict[Any, tuple[list[Any], list[Any], list[Any], list[Source]]] = {}
        # For each reader: what it reads, the results expected, and their sources.
        self._facts: dict[Any, tuple[list[Any], list[Any], list[Source]]] = {}
        # What can be iterated over, and the elements expected.
        self._views: list[tuple[Iterable[Any], list[Any], Source]] = []
        # The identities of the containers behind those, whose lengths they test too.
        self._listed: set[int] = set()
        self.tensors: dict[int, TensorCore] = {}

    def item(self, mapping: Any, key: Hashable) -> Any:
        """Guard and return an entry of a dict or of a class's namespace, or its being ABSENT."""
        get = MappingProxyType.get if type(mapping) is MappingProxyType else dict.get
        return self._slot(get, mapping, key, str(key) if isinstance(key, (str, int)) else "a dict")

    def attribute(self, owner: object, name: str, label: str | None = None) -> Any:
        """Guard and return an attribute that no Python code computes."""
        return self._slot(getattr, owner, name, label or name)

    def cell(self, cell: Any, name: str) -> Any:
        """Guard and return a variable of a closure."""
        if content_of(cell) is not ABSENT:
            return self._slot(getattr, cell, "cell_contents", name)
        self.fact(_is_empty, cell, name)
        return ABSENT

    def elements(self, container: Collection[Any], name: str, *views: Iterable[Any]) -> list[Any]:
        """Guard and return the elements of a container, or those of some views of a dict."""
        contents = [(view, list(view)) for view in views or [container]]
        found = [*chain.from_iterable(elements for _, elements in contents)]
        if self._is_new((id(container), len(views)), len(found)):
            self.fact(len, container, name)
            self._views += [(*pair, Source(name, self.place)) for pair in contents if found]
            if found and type(container) in _PLAIN_KINDS:
                self._listed.add(id(container))
        return found

    def tensor(self, tensor: TensorCore, name: str) -> None:
        """Guard which memory a tensor views, and how its gradient flows."""
        if id(tensor) not in self.tensors:
            self.tensors[id(tensor)] = tensor
            if tensor._leaf is not None:
                self.fact(_LEAF, tensor, name, (*_LEAF(tensor)[:2], tensor._leaf.hooks.copy()))
            else:
                self.fact(_PLAIN if tensor._cached is None else _view_state, tensor, name)

    def fact(
        self, read: Callable[[Any], Any], subject: Any, name: str, expected: Any = ABSENT
    ) -> None:
        """Guard `read(subject)`, which is compared by `==`."""
        if self._is_new((read, id(subject))):
            subjects, results, sources = self._facts.setdefault(read, ([], [], []))
            results.append(read(subject) if expected is ABSENT else expected)
            subjects.append(subject)
            sources.append(Source(name, self.place))

    def hold(self) -> bool:
        """Whether nothing has changed. It may raise instead, if something is gone."""
        return self._is_identical() or self.first_change() is None

    @functools.cached_property
    def _is_identical(self) -> Callable[[], bool]:
        tests = Checklist()
        for get, (owners, keys, values, _) in self._slots.items():
            for owner, key, value in zip(owners, keys, values, strict=True):
                if get is getattr and value is not ABSENT and _is_spelled_plainly(key):
                    tests.add(f"{{}}.{key} is {{}}", owner, value)
                elif get is getattr or type(owner) not in (dict, MappingProxyType):
                    tests.add("{}({}, {}, {}) is {}", get, owner, key, ABSENT, value)
                elif value is ABSENT:
                    tests.add("{} not in {}", key, owner)
                else:
                    tests.add("{}[{}] is {}", owner, key, value)
        for read, (subjects, results, _) in self._facts.items():
            for subject, result in zip(subjects, results, strict=True):
                if read in _SPELLINGS:
                    tests.add(_SPELLINGS[read], subject, *result)
                elif read is len and not result and type(subject) in _PLAIN_KINDS:
                    tests.add("not {}", subject)
                elif read is not len or id(subject) not in self._listed:
                    tests.add("{}({}) == {}", read, subject, result)
        for view, elements, _ in self._views:
            tests.add_elements(view, elements)
        return tests.function()

    def first_change(self) -> Source | None:
        """Return something that has changed. An equal number or string is no change."""
        return next(self._changes(), None)

    def lost_a_tensor(self) -> bool:
        """Whether another tensor has taken the place of one that is guarded."""
        for get, (owners, keys, values, _) in self._slots.items():
            for owner, key, value in zip(owners, keys, values, strict=True):
                if isinstance(value, TensorCore) and _read(get, owner, key) is not value:
                    return True
        return any(
            isinstance(value, TensorCore) and now is not value
            for view, elements, _ in self._views
            for now, value in zip(view, elements, strict=False)
        )

    def _changes(self) -> Iterator[Source]:
        for get, (owners, keys, values, sources) in self._slots.items():
            for owner, key, value, source in zip(owners, keys, values, sources, strict=True):
                now = _read(get, owner, key)
                if now is not value and not is_same(now, value):
                    yield source
        for read, (subjects, results, sources) in self._facts.items():
            for subject, result, source in zip(subjects, results, sources, strict=True):
                try:
                    if [read(subject)] != [result]:
                        yield source
                except Exception:  # What it reads is gone.
                    yield source
        for view, elements, source in self._views:
            if not all(map(is_same, view, elements)):
                yield source

    def _slot(self, get: Any, owner: Any, key: Hashable, name: str) -> Any:
        value = get(owner, key, ABSENT)
        if self._is_new((get, id(owner), key)):
            entry = (owner, key, value, Source(name, self.place))
            columns = self._slots.setdefault(get, ([], [], [], []))
            for column, part in zip(columns, entry, strict=True):
                column.append(part)
        return value

    def _is_new(self, key: Hashable, count: int = 1) -> bool:
        if key in self._known:
            return False
        self._known.add(key)
        self._count += count
        if self._count > MOST_VALUES:
            raise Unvouched(f"it can read more than {MOST_VALUES:,} Python values")
        return True


def _is_spelled_plainly(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not iskeyword(name)


def is_same(new: Any, old: Any) -> bool:
    """Whether no program could tell two objects apart, except by `is`."""
    kind = type(new)
    if new is old or kind is not type(old):
        return new is old
    if isinstance(new, tuple) and not getattr(new, "__dict__", None):
        return len(new) == len(old) and all(map(is_same, new, old))
    if kind is float or isinstance(new, np.generic):
        return np.asarray(new).tobytes() == np.asarray(old).tobytes()
    return kind in (int, str, bytes, range, MethodType) and new == old


def _read(get: Any, owner: Any, key: Hashable) -> Any:
    return content_of(owner) if type(owner) is CellType else get(owner, key, ABSENT)


def content_of(cell: Any) -> Any:
    """Return what a closure's cell holds, or ABSENT."""
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _is_empty(cell: Any) -> bool:
    return content_of(cell) is ABSENT


def _view_state(tensor: TensorCore) -> Hashable:
    root = tensor if tensor._base is None else tensor._base
    record = None if root._cached is None else root._cached.record
    return tensor._storage, tensor._steps, root._leaf is None, record is None, record is RELEASED

"""Telling, by reference counts, whether anything else could notice a write or want a value.

Nothing else in the package counts references. Where the counts cannot be trusted, everything
seems shared: buffers are then copied, and more values are saved.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

# What `references` gives for an object with one holder, such as the list that it was passed in.
ONE_HOLDER = max(map(sys.getrefcount, [object()]))
_holder = SimpleNamespace(item=[])
_IN_A_CALL = sys.getrefcount(_holder.item)
_MANY = sys.maxsize // 2

_overwriting = True


def references(objects: Iterable[Any]) -> list[int]:
    """Return for each object `ONE_HOLDER`, plus one for every further reference to it."""
    return list(map(sys.getrefcount, objects)) if _counts_are_exact() else [_MANY for _ in objects]


def may_overwrite() -> bool:
    """Whether memory that nothing else refers to may be written over."""
    return _overwriting


def alone(owners: Sequence[Any], *paths: Callable[[Any], Any]) -> list[bool]:
    """Say for each owner whether all that the paths lead to has one holder, and may be changed."""
    if not _overwriting:
        return [False] * len(owners)
    counts = zip(*[references(map(path, owners)) for path in paths], strict=True)
    return list(map(((ONE_HOLDER,) * len(paths)).__eq__, counts))


def all_alone(parameters: str, attributes: Iterable[str]) -> Callable[..., bool]:
    """Return a function that says quickly whether these attributes are their objects' only holders.

    Each is spelled as Python, in terms of the function's parameters.
    """
    tests = ["may_overwrite()", *(f"count({x}) == {_IN_A_CALL}" for x in attributes)]
    body = " and ".join(tests) if _counts_are_exact() else False
    names = {"count": sys.getrefcount, "may_overwrite": may_overwrite}
    return eval(f"lambda {parameters}: {body}", names)


def holds_array_alone(storage: Any) -> bool:
    """Say quickly whether a storage's value and its NumPy array have one holder each."""
    return (
        _overwriting
        and sys.getrefcount(storage.value) == sys.getrefcount(storage.value.data) == _IN_A_CALL
        and storage.value.data.base is None
        and _counts_are_exact()
    )


@contextlib.contextmanager
def never_overwriting() -> Iterator[None]:
    """Give every result memory of its own within a block. No result may change by that."""
    global _overwriting
    before, _overwriting = _overwriting, False
    try:
        yield
    finally:
        _overwriting = before


@functools.cache
def _counts_are_exact() -> bool:
    """Check that the interpreter counts a list, an attribute, a tuple and a local variable."""
    owner, held = SimpleNamespace(item=[]), attrgetter("item")
    counts = [*map(sys.getrefcount, map(held, [owner]))]
    item = owner.item
    counts += map(sys.getrefcount, map(held, [owner]))
    pair = (item, owner)
    counts += map(sys.getrefcount, [pair[0]])
    return counts == [ONE_HOLDER, ONE_HOLDER + 1, ONE_HOLDER + 3]

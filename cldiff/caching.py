"""A bounded cache that slows down gradually when it is too small."""

from __future__ import annotations

import itertools
import random
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Generic, TypeVar

from cldiff.runtime.exclusion import lock

_Item = TypeVar("_Item")


@dataclass(slots=True)
class _Entry(Generic[_Item]):
    key: Hashable
    item: _Item
    weight: int
    last_use: int


class Cache(Generic[_Item]):
    """Items whose weights add up to at most `capacity`, or else the `fewest` that it may keep.

    Dropping the least recently used would miss every time in a cycle that is slightly too long.
    So the older of two random items goes.
    """

    def __init__(self, capacity: int, fewest: int = 8) -> None:
        self.capacity, self._fewest = capacity, fewest
        self._by_key: dict[Hashable, _Entry[_Item]] = {}
        self._entries: list[_Entry[_Item]] = []
        self._weight = 0
        self._now = itertools.count().__next__
        self._random = random.Random(0)

    def get(self, key: Hashable) -> _Item | None:
        """Return the item under a key, if it is still here."""
        entry = self._by_key.get(key)
        if entry is None:
            return None
        entry.last_use = self._now()
        return entry.item

    def add(self, key: Hashable, item: _Item, weight: int) -> _Item:
        """Keep an item, and return it."""
        with lock:
            return self._add(key, item, weight)

    def _add(self, key: Hashable, item: _Item, weight: int) -> _Item:
        entries = self._entries
        while len(entries) >= max(self._fewest, 2) and self._weight + weight > self.capacity:
            pair = self._random.sample(range(len(entries)), 2)
            dropped = entries.pop(min(pair, key=lambda at: entries[at].last_use))
            self._weight -= dropped.weight
            self._by_key.pop(dropped.key, None)
        entry = self._by_key[key] = _Entry(key, item, weight, self._now())
        entries.append(entry)
        self._weight += weight
        return item

    def items(self) -> list[_Item]:
        """Return all that it holds."""
        return [entry.item for entry in self._entries]

    def clear(self) -> None:
        """Drop every item."""
        with lock:
            self._by_key, self._entries, self._weight = {}, [], 0

    def weigh(self, key: Hashable, weight: int) -> None:
        """Note that an item's weight has changed."""
        if entry := self._by_key.get(key):
            self._weight += weight - entry.weight
            entry.weight = weight

"""Running ordinary code once for many sizes.

A `Size` acts as a number, and notes on a tape the arithmetic done with it. Whatever lets its value
steer the code (a comparison, a hash, a use as an index or as text) is noted as a check. Where other
numbers pass every check, the code would take the same path, so the tape alone gives its result.

Code needs no change to be right under this. To serve more sizes it should not hash them, and can
hide a choice among numbers in a function marked `@one_step`.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
# The slot of the result, the function, the slots of its operands, and whether it is a check.
Step = tuple[int, Callable[..., Any], tuple[int, ...], bool]
active_tape: ContextVar[Tape | None] = ContextVar("tape", default=None)
_serials = itertools.count()


def _binary(function: Any, neutral: int | None = None, *, reflected: bool = False) -> Any:
    def method(size: Size, other: Any) -> Any:
        if type(other) is int:
            if other == neutral and type(size.value) is int:
                return size
            if other == 0 and function is operator.mul:
                return size.value * 0
        elif not isinstance(other, (int, float)):
            return NotImplemented
        return _apply(function, other, size) if reflected else _apply(function, size, other)

    return method


class Size:
    """A number whose `value` may differ when its tape is replayed."""

    __slots__ = ("serial", "slot", "value")

    def __init__(self, value: Any, slot: int, serial: int) -> None:
        self.value, self.slot, self.serial = value, slot, serial

    __add__ = __radd__ = _binary(operator.add, 0)
    __mul__ = __rmul__ = _binary(operator.mul, 1)
    __sub__, __rsub__ = _binary(operator.sub, 0), _binary(operator.sub, reflected=True)
    __mod__, __rmod__ = _binary(operator.mod), _binary(operator.mod, reflected=True)
    __floordiv__ = _binary(operator.floordiv, 1)
    __rfloordiv__ = _binary(operator.floordiv, reflected=True)
    __truediv__, __rtruediv__ = _binary(operator.truediv), _binary(operator.truediv, reflected=True)
    __pow__, __rpow__ = _binary(operator.pow), _binary(operator.pow, reflected=True)
    __lshift__, __rlshift__ = _binary(operator.lshift), _binary(operator.lshift, reflected=True)
    __rshift__, __rrshift__ = _binary(operator.rshift), _binary(operator.rshift, reflected=True)
    __and__ = __rand__ = _binary(operator.and_)
    __or__ = __ror__ = _binary(operator.or_)
    __xor__ = __rxor__ = _binary(operator.xor)
    __divmod__, __rdivmod__ = _binary(divmod), _binary(divmod, reflected=True)
    __lt__, __gt__ = _binary(operator.lt), _binary(operator.lt, reflected=True)
    __le__, __ge__ = _binary(operator.le), _binary(operator.le, reflected=True)
    __eq__ = _binary(operator.eq)

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return largest(self, -self)

    def __invert__(self) -> Any:
        return -1 - self

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.fixed(), digits)

    def __bool__(self) -> bool:
        return self != 0

    def fixed(self) -> Any:
        """Return the plain number, which the tape then requires."""
        _apply(operator.eq, self, self.value)
        return self.value

    def __index__(self) -> int:
        return operator.index(self.fixed())

    def __int__(self) -> int:
        return int(self.fixed())

    def __float__(self) -> float:
        return float(self.fixed())

    def __hash__(self) -> int:
        return hash(self.fixed())

    def __repr__(self) -> str:
        return repr(self.fixed())

    def __format__(self, specification: str) -> str:
        return format(self.fixed(), specification)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.fixed(), name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # `isinstance` must not steer code differently from the plain number.
        return type(self.value)


def one_step(function: _Function) -> _Function:
    """Make a pure function one step on a tape, so that its comparisons are no checks.

    It takes and returns numbers, tuples of them, and values that do not depend on sizes.
    """

    @functools.wraps(function)
    def step(*arguments: Any) -> Any:
        if active_tape.get() is None or not _varies(arguments):
            return function(*arguments)
        return _apply(step, *arguments)

    return cast(_Function, step)


@one_step
def largest(*numbers: Any) -> Any:
    """Return the largest number, for when it does not matter which one that is."""
    return max(numbers)


@one_step
def smallest(*numbers: Any) -> Any:
    """Return the smallest number, likewise."""
    return min(numbers)


@one_step
def gcd(first: int, second: int) -> int:
    """Return the greatest common divisor."""
    return math.gcd(first, second)


def memo_key(key: Any) -> Hashable:
    """Return a key that tells sizes apart with no check, for a cache of a pure function."""
    if type(key) is Size:
        return Size, key.serial, key.slot
    if isinstance(key, tuple) and active_tape.get() is not None:
        return tuple([x if type(x) is int else memo_key(x) for x in key])
    return key


class Tape:
    """The numbers that one run has met, each in a slot, and the steps that made them."""

    def __init__(self) -> None:
        self.serial = next(_serials)
        self.values: list[Any] = []
        self.steps: list[Step] = []
        self._constants: dict[Hashable, int] = {}
        self._results: dict[Hashable, Any] = {}

    def add(self, value: Any) -> int:
        """Return a new slot."""
        self.values.append(value)
        return len(self.values) - 1

    def slot_of(self, item: Any) -> int:
        """Return the slot of a size, of a constant, or of a tuple of those."""
        if type(item) is Size:
            # One that a cache kept from another tape was fixed there, by being hashed.
            return item.slot if item.serial == self.serial else self.slot_of(item.value)
        if isinstance(item, tuple) and _varies(item):
            return self.apply(_pack, type(item), *item).slot
        key = item if type(item) is int else (id(item),)
        if key not in self._constants:
            hash(item)  # Refuses a list, in which sizes would pass for constants.
            self._constants[key] = self.add(item)
        return self._constants[key]

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Take a step. Numbers and lists in its result become sizes, and the rest is checked."""
        slots = tuple(map(self.slot_of, operands))
        result = self._results.get((function, slots))
        if result is None:
            value = function(*map(self.values.__getitem__, slots))
            is_check = type(value) not in (int, float, list) and not isinstance(value, tuple)
            self.steps.append((self.add(value), function, slots, is_check))
            result = value if is_check else Size(value, len(self.values) - 1, self.serial)
            if isinstance(value, tuple) and function is not _pack:
                self.apply(_has_length, result, len(value))
                items = (self.apply(operator.getitem, result, at) for at in range(len(value)))
                result = _pack(type(value), *items)
            self._results[function, slots] = result
        return result


def _apply(function: Callable[..., Any], *operands: Any) -> Any:
    return (active_tape.get() or Tape()).apply(function, *operands)


def plain(number: Any) -> Any:
    """Return a number's value, with no check."""
    return number.value if type(number) is Size else number


def _varies(items: tuple[Any, ...]) -> bool:
    return Size in map(type, items) or any(_varies(x) for x in items if isinstance(x, tuple))


def _has_length(items: tuple[Any, ...], length: int) -> bool:
    return len(items) == length


def _pack(kind: type, *items: Any) -> Any:
    return tuple.__new__(kind, items)

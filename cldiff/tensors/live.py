"""The hooks of `compile`: numbers read anew on each call, guards, and steps on the host.

Outside a capture they cost nothing: a number is just a number, and a guard does nothing.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cldiff.builder.ops import Op
from cldiff.dtypes import DType, Number, Shape
from cldiff.graph.host import Array
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, make, scalar


def _is_number(other: object) -> bool:
    return isinstance(other, (int, float, complex, np.number, Live))


def _arithmetic(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(number: Live, *others: Any) -> Any:
        if not all(map(_is_number, others)):
            return NotImplemented
        return derive(function, *((*others, number) if reflected else (number, *others)))

    return method


def _both_ways(function: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _arithmetic(function), _arithmetic(function, reflected=True)


def _decision(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function whose outcome Python acts on, so that it becomes a guard."""

    def method(number: Live, *others: Any) -> Any:
        if not all(_is_number(other) or isinstance(other, str) for other in others):
            return NotImplemented
        return guard(lambda: function(number.value, *map(current, others)))

    return method


class Live:
    """A number in a captured function that each later call reads anew.

    It passes for its value, but is no subclass: C code would read one without a trace.
    """

    __slots__ = ("read", "value")

    def __init__(self, read: Callable[[], Number]) -> None:
        self.read = read
        self.value = read()

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __neg__, __pos__ = _arithmetic(operator.neg), _arithmetic(operator.pos)
    __abs__, __round__, __hash__ = _arithmetic(abs), _decision(round), _decision(hash)
    __lt__, __le__, __eq__ = _decision(operator.lt), _decision(operator.le), _decision(operator.eq)
    __gt__, __ge__, __ne__ = _decision(operator.gt), _decision(operator.ge), _decision(operator.ne)
    __bool__, __int__, __trunc__ = _decision(bool), _decision(int), _decision(math.trunc)
    __repr__, __str__, __format__ = _decision(repr), _decision(str), _decision(format)
    __floor__, __ceil__ = _decision(math.floor), _decision(math.ceil)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def fixed(self) -> Any:
        """Return the value, and capture again whenever it changes."""
        guard(lambda: repr(self.value))  # As text, NaN equals itself, and the zeros differ.
        return self.value

    def __float__(self) -> float:
        return float(self.fixed())

    def __divmod__(self, other: Any) -> Any:
        return divmod(self.fixed(), other)

    def __rdivmod__(self, other: Any) -> Any:
        return divmod(other, self.fixed())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.fixed(), dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.value), (self.fixed(),)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in self.__slots__ or not hasattr(self.value, name):
            raise AttributeError(name)
        return getattr(self.fixed(), name)


@dataclass
class Count:
    """A number in a mapping that each call adds to, and how much of that is in it just now."""

    counts: MutableMapping[str, Any]
    key: str
    added: int = 0
    applied: int = 0

    def take_back(self) -> None:
        """Leave the adding to the replay."""
        self.counts[self.key] -= self.applied
        self.applied = 0


def current(number: Any) -> Any:
    """Return a live number's present value; anything else is returned as it is."""
    return number.value if type(number) is Live else number


def live(read: Callable[[], Any]) -> Any:
    """Return `read()`; in a capture, a number that calls `read` again before each replay."""
    capture = regime.capture
    if capture is None:
        return current(read())
    capture.lives.append(Live(lambda: current(read())))
    return capture.lives[-1]


def derive(function: Callable[..., Any], *numbers: Any) -> Any:
    """Return `function(*numbers)`, live if any of the numbers is."""
    if not any(isinstance(number, Live) for number in numbers):
        return function(*numbers)
    return live(lambda: function(*map(current, numbers)))


def guard(read: Callable[[], Any], key: Hashable = None) -> Any:
    """Return `read()`, and capture again whenever it changes. Equal keys share one guard."""
    if regime.capture is not None:
        regime.capture.guard(read, read if key is None else key)
    return read()


def advance(counts: MutableMapping[str, Any], key: str) -> Callable[[], int]:
    """Add one to a count, now and on every replay. Return a reader of the new count, for `live`."""
    counts[key] = count = counts[key] + 1
    if regime.capture is None:
        return lambda: count
    tally = regime.capture.count(counts, key)
    tally.added = tally.applied = offset = tally.added + 1
    return lambda: counts[key] - tally.applied + offset


def stop_capture(reason: str) -> None:
    """Let a function under capture go on as plain Python, because of what `reason` says it does."""
    if regime.capture is not None:
        regime.capture.give_up(reason)


def number_value(number: Number | Live, dtype: DType, shape: Shape = ()) -> Value:
    """Return a user's number as a value that can change without a build."""
    if type(number) is not Live:
        return scalar(number, dtype, shape)  # type: ignore[arg-type]
    read = None if regime.capture is None else lambda: current(number)
    return Value(Op.SCALAR, (), shape, dtype, read, None, dtype.convert(number.value))


def live_values(read: Callable[[], Sequence[Number]], dtype: DType) -> list[Value]:
    """Like `number_value` of `live`, for several numbers that one call works out."""
    numbers = live(read)
    if not isinstance(numbers, Live):
        return [scalar(number, dtype) for number in numbers]
    together: Any = numbers

    def reader(at: int) -> Callable[[], Number]:
        return lambda: x.value if type(x := together.value[at]) is Live else x

    pairs = enumerate(map(dtype.convert, together.value))
    return [Value(Op.SCALAR, (), (), dtype, reader(at), None, x) for at, x in pairs]


def host_step(function: Callable[[Array], Array], x: Value) -> Value:
    """Return `function(x)`, computed on the host between two launches, with no gradient.

    The result keeps the shape and dtype. `function` should be the same object on every step.
    """
    return make(Op.HOST_STEP, (x,), x.shape, x.dtype, function)

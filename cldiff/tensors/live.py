"""The hooks of `compile`: numbers read anew on each call, guards, and steps on the host.

Outside a capture they cost nothing: a number is just a number, and a guard does nothing.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from typing import Any

from cldiff.builder.ops import Op
from cldiff.dtypes import DType, Number, Shape
from cldiff.graph.host import Array
from cldiff.tape.value import Value, make, scalar
from cldiff.tensors.context import context


def _arithmetic(function: Callable[..., Any], *, reflected: bool = False) -> Callable[..., Any]:
    def method(number: Live, *others: Any) -> Any:
        if not all(isinstance(other, (int, float, Live)) for other in others):
            return NotImplemented
        return derive(function, *((*others, number) if reflected else (number, *others)))

    return method


def _decision(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function whose outcome Python acts on, so that it becomes a guard."""

    def method(number: Live, *others: Any) -> Any:
        if not all(isinstance(other, (int, float, str, Live)) for other in others):
            return NotImplemented
        return guard(lambda: function(number.value, *map(current, others)))

    return method


class Live:
    """A number in a captured function that each later call reads anew."""

    __slots__ = ("read", "value")

    def __init__(self, read: Callable[[], Number]) -> None:
        self.read = read
        self.value = read()

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, reflected=True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, reflected=True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, reflected=True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, reflected=True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, reflected=True)
    __floordiv__, __mod__ = _arithmetic(operator.floordiv), _arithmetic(operator.mod)
    __neg__, __abs__ = _arithmetic(operator.neg), _arithmetic(abs)
    __lt__, __le__, __eq__ = _decision(operator.lt), _decision(operator.le), _decision(operator.eq)
    __gt__, __ge__, __ne__ = _decision(operator.gt), _decision(operator.ge), _decision(operator.ne)
    __bool__, __int__, __float__ = _decision(bool), _decision(int), _decision(float)
    __hash__, __round__, __format__ = _decision(hash), _decision(round), _decision(format)

    def __call__(self) -> Number:
        """Return the value for the current call."""
        return self.value

    def __repr__(self) -> str:
        return repr(self.value)


def current(number: Any) -> Any:
    """Return a live number's present value; anything else is returned as it is."""
    return number.value if isinstance(number, Live) else number


def live(read: Callable[[], Any]) -> Any:
    """Return `read()`; in a capture, a number that calls `read` again before each replay."""
    capture = context.capture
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
    if context.capture is not None:
        context.capture.guard(read, read if key is None else key)
    return read()


def advance(counts: MutableMapping[str, Any], key: str) -> Callable[[], int]:
    """Add one to a count, now and on every replay. Return a reader of the new count, for `live`."""
    capture = context.capture
    if capture is None:
        counts[key] = count = counts[key] + 1
        return lambda: count
    # A capture's counts move when the call ends, so that a failed guard leaves them alone.
    offset = capture.count(counts, key) + 1
    return lambda: counts[key] + offset


def number_value(number: Number | Live, dtype: DType, shape: Shape = ()) -> Value:
    """Return a user's number as a value that can change without a build."""
    if not isinstance(number, Live):
        return scalar(number, dtype, shape)
    return Value(
        Op.SCALAR, (), shape, dtype, lambda: number.value, None, dtype.convert(number.value)
    )


def live_values(read: Callable[[], Sequence[Number]], dtype: DType) -> list[Value]:
    """Like `number_value` of `live`, for several numbers that one call works out."""
    numbers = live(read)
    if not isinstance(numbers, Live):
        return [scalar(number, dtype) for number in numbers]
    together: Any = numbers
    return [
        Value(
            Op.SCALAR,
            (),
            (),
            dtype,
            lambda at=at: current(together.value[at]),
            None,
            dtype.convert(x),
        )
        for at, x in enumerate(together.value)
    ]


def host_step(function: Callable[[Array], Array], x: Value) -> Value:
    """Return `function(x)`, computed on the host between two launches, with no gradient.

    The result keeps the shape and dtype. `function` should be the same object on every step.
    """
    return make(Op.HOST_STEP, (x,), x.shape, x.dtype, function)

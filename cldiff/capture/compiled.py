"""The compiled function: choosing among its captures, making new ones, or running plainly."""

from __future__ import annotations

import functools
import types
import warnings
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, overload

from cldiff.capture import named_values, trees
from cldiff.capture.recorder import Recorder
from cldiff.capture.replay import Replay, data_of
from cldiff.ops.tensor import Tensor
from cldiff.runtime.devices import Device, get_default_device
from cldiff.runtime.exclusion import lock
from cldiff.tape.backward import RELEASED
from cldiff.tape.primitives import LINEAR_RULES
from cldiff.tape.value import mode
from cldiff.tensors import storage
from cldiff.tensors.context import context
from cldiff.tensors.core import TensorCore, unwrap
from cldiff.tensors.live import Live, current

_Function = TypeVar("_Function", bound=Callable[..., Any])

MOST_CAPTURES = 16
# A capture that is replayed this often has paid for itself, and no longer counts against the bound.
_REPLAYS_PER_CAPTURE = 100
# PyTorch's arguments that choose how, not what, to compute.
_HINTS = {"mode", "fullgraph", "dynamic", "backend", "options"}


@overload
def compile(model: _Function, *, disable: bool = False, **hints: Any) -> _Function: ...
@overload
def compile(*, disable: bool = False, **hints: Any) -> Callable[[_Function], _Function]: ...
def compile(model: Any = None, *, disable: bool = False, **hints: Any) -> Any:
    """Return a function that gives the same results as `model`, with the Python overhead gone.

    The Python in `model` runs only when it is captured: once for each signature. Later calls replay
    its kernels on the new arguments and the current state. A tensor's value cannot be read inside.
    """
    if unknown := hints.keys() - _HINTS:
        raise TypeError(f"compile() got an unexpected keyword argument {min(unknown)!r}")
    if model is None:
        return functools.partial(compile, disable=disable)
    if not callable(model):
        raise TypeError(f"compile() needs a function or a module, not {type(model).__name__}")
    return model if disable else Compiled(model)


class Compiled:
    """A function or module under `compile`. Its attributes are the original's."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__ = function
        self.__doc__ = function.__doc__
        self._replays: dict[Hashable, list[Replay]] = {}
        self._plain: set[Hashable] = set()
        self._left_tensors: set[Hashable] = set()
        self._allowance = float(MOST_CAPTURES)
        self._floats: dict[int, float] = {}
        self._warned: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *positional: Any, **keywords: Any) -> Any:
        """Replay a capture that fits, else capture, else call the function as it is."""
        if context.capture is None and mode.observer is None and not context.tracing:
            arguments: list[Any] = []
            outline = trees.flatten((positional, keywords) if keywords else positional, arguments)
            with lock:
                key = self._signature(outline, bool(keywords), arguments)
                if key is not None and key not in self._plain:
                    for replay in self._replays.get(key, ()):
                        if (state := replay.match(arguments)) is not None:
                            if replay.tangles_with(arguments):
                                break
                            if self._allowance < MOST_CAPTURES:
                                self._allowance += 1 / _REPLAYS_PER_CAPTURE
                            return replay.run(state, arguments)
                    else:
                        if self._may_capture():
                            return self._capture(key, outline, bool(keywords), arguments)
        return self.__wrapped__(*positional, **keywords)

    def _signature(self, outline: Hashable, named: bool, arguments: list[Any]) -> Hashable:
        """Return what a capture depends on, or None if this call must run plainly."""
        parts: list[Any] = [outline, named, mode.recording, get_default_device()]
        for position, argument in enumerate(arguments):
            kind = type(argument)
            if kind is Tensor:
                value, tracked = argument._storage.value, argument._leaf is not None
                if mode.recording and not tracked and argument._cached and argument.requires_grad:
                    return None
                parts.append(
                    (argument._shape, argument._strides, value.dtype, value.device, tracked)
                )
            elif isinstance(argument, float):
                self._floats[position] = float(argument)
                parts.append(float)
            elif isinstance(argument, TensorCore):
                parts.append(_Identity(argument))
            elif kind.__hash__ is None:
                self._warn(f"a {kind.__name__} argument could change unseen; pass a tensor")
                return None
            else:
                parts.append((kind, argument))
        return tuple(parts)

    def _may_capture(self) -> bool:
        if self._allowance < 1:
            self._warn(f"it has been captured {MOST_CAPTURES} times, and this call fits none")
        return self._allowance >= 1

    def _capture(self, key: Hashable, outline: Any, named: bool, arguments: list[Any]) -> Any:
        self._allowance -= 1
        storage.submit()
        replay, result = self._record(key, outline, named, arguments)
        if replay is None:
            return result
        state = replay.match(arguments)
        if state is None or replay.tangles_with(arguments):
            # The run is undone, so this repeats the function's Python but not its arithmetic.
            if state is None:
                self._give_up(key, "it replaces or changes something that it depends on")
            return _call(self.__wrapped__, outline, named, arguments)
        for replays in self._replays.values():
            replays[:] = [earlier for earlier in replays if not earlier.is_obsolete()]
        self._replays.setdefault(key, []).append(replay)
        if sum(map(len, self._replays.values())) > MOST_CAPTURES:
            next(replays for replays in self._replays.values() if replays).pop(0)
        return replay.run(state, arguments)

    def _record(
        self, key: Hashable, outline: Any, named: bool, arguments: list[Any]
    ) -> tuple[Replay | None, Any]:
        """Run the function. Undo that and return a replay, or keep it and return its result."""
        recorder, function = Recorder(), self.__wrapped__
        for read in named_values.readers(getattr(function, "forward", function)):
            recorder.guard(read, read)
        stand_ins = [self._stand_in(recorder, x, at) for at, x in enumerate(arguments)]
        try:
            result, made = recorder.run(lambda: _call(function, outline, named, stand_ins))
        except BaseException:
            recorder.keep(arguments)
            raise
        results: list[Any] = []
        result_outline = trees.flatten(result, results)
        device = _only_device(recorder, results)
        if any(_is_differentiable(x) for x in results):
            self._plain.add(key)
        elif recorder.obstacle or device is None:
            self._give_up(key, recorder.obstacle or "it computes on several devices")
        elif not recorder.is_repeatable():
            self._give_up_second_time(key, "it changes a value that it also reads")
        elif recorder.leaves_tensors_behind(made, results):
            self._give_up_second_time(key, "it stores new tensors; write into old ones in place")
        else:
            try:
                return Replay(recorder, result_outline, results, device), None
            finally:
                recorder.undo()
        recorder.keep(arguments)
        if any(isinstance(x, Live) for x in results):
            result = trees.rebuild(result_outline, map(current, results))
        return None, result

    def _stand_in(self, recorder: Recorder, argument: Any, position: int) -> Any:
        if type(argument) is Tensor:
            return recorder.stand_in(argument, position)
        if isinstance(argument, float):
            recorder.lives.append(Live(functools.partial(self._floats.__getitem__, position)))
            return recorder.lives[-1]
        return argument

    def _give_up_second_time(self, key: Hashable, reason: str) -> None:
        """The first call may only be setting things up, so it gets another chance."""
        if key in self._left_tensors:
            self._give_up(key, reason)
        self._left_tensors.add(key)

    def _give_up(self, key: Hashable, reason: str) -> None:
        self._plain.add(key)
        self._warn(reason)

    def _warn(self, reason: str) -> None:
        if reason not in self._warned:
            self._warned.add(reason)
            name = getattr(self.__wrapped__, "__name__", type(self.__wrapped__).__name__)
            warnings.warn(f"cldiff.compile runs {name} without replay: {reason}", stacklevel=2)


class _Identity:
    """A parameter in a signature: it is state, so only the same one fits."""

    def __init__(self, tensor: TensorCore) -> None:
        self.tensor = tensor

    def __hash__(self) -> int:
        return id(self.tensor)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.tensor is self.tensor


def _call(function: Callable[..., Any], outline: Any, named: bool, arguments: list[Any]) -> Any:
    tree = trees.rebuild(outline, iter(arguments))
    return function(*tree[0], **tree[1]) if named else function(*tree)


def _is_differentiable(result: Any) -> bool:
    """Whether a gradient could still flow back from a result, which needs the function's tape."""
    if not isinstance(result, TensorCore) or not result.requires_grad:
        return False
    records = [unwrap(result).record]
    while records:
        record = records.pop()
        if record is RELEASED:
            return False
        if record is not None and record[0] in LINEAR_RULES:
            records += [source.record for source in record[2:]]
        elif record is not None:
            break
    return True


def _only_device(recorder: Recorder, results: list[Any]) -> Device | None:
    values = [data_of(x) for x in results if isinstance(x, TensorCore)]
    values += [storage.value for storage in recorder.used]
    found = {value.device for value in values if value.device is not None}
    return None if len(found) > 1 else found.pop() if found else get_default_device()

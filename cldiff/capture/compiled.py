"""The compiled function: choosing among its captures, making new ones, or running plainly."""

from __future__ import annotations

import functools
import importlib
import sys
import types
import warnings
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, overload

from cldiff.capture import trees
from cldiff.capture.effects import Changed, Effects
from cldiff.capture.floats import replace_everywhere, with_live_floats
from cldiff.capture.guards import Place, is_same
from cldiff.capture.recorder import Recorder
from cldiff.capture.replay import Deferred, Launched, Replay
from cldiff.capture.vouching import Unvouched
from cldiff.runtime.exclusion import lock
from cldiff.tape.regime import regime
from cldiff.tensors.live import current

_Function = TypeVar("_Function", bound=Callable[..., Any])

MOST_CAPTURES = 16
# A capture that is replayed this often has paid for itself, and no longer counts against the bound.
_REPLAYS_PER_CAPTURE = 100
# A first call may only be setting things up, so it gets another chance.
_ATTEMPTS = 2
# Captures whose tensors have been replaced keep those alive, in case they come back.
_OUTDATED_KEPT = 2
# PyTorch's arguments that choose how, not what, to compute.
_HINTS = {"mode", "fullgraph", "dynamic", "backend", "options"}


class CompileWarning(UserWarning):
    """A compiled function runs as plain Python, because a replay might differ from it."""

    __module__ = "cldiff"


@overload
def compile(model: _Function, *, disable: bool = False, **hints: Any) -> _Function: ...
@overload
def compile(*, disable: bool = False, **hints: Any) -> Callable[[_Function], _Function]: ...
def compile(model: Any = None, *, disable: bool = False, **hints: Any) -> Any:
    """Return a function or module that gives the same results as `model`, with less Python.

    A call is replayed where that is proved to make no difference. Otherwise `model` runs as it
    is, and a `CompileWarning` says once why.
    """
    if unknown := hints.keys() - _HINTS:
        raise TypeError(f"compile() got an unexpected keyword argument {min(unknown)!r}")
    if model is None:
        return functools.partial(compile, disable=disable)
    if not callable(model):
        raise TypeError(f"compile() needs a function or a module, not {type(model).__name__}")
    return model if disable else getattr(type(model), "_under_compile", Compiled)(model)


class Compiled:
    """A function under `compile`. Its attributes are the original's."""

    _read_under_compile = ("__wrapped__",)

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__wrapped__, self.__doc__ = function, function.__doc__
        self._captures = _Captures()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = isinstance(self.__wrapped__, (types.FunctionType, Compiled))
        return types.MethodType(self, instance) if binds and instance is not None else self

    def __reduce__(self) -> Any:
        function = self.__wrapped__
        module, name = (getattr(function, x, "") for x in ("__module__", "__qualname__"))
        if getattr(sys.modules.get(module), name, None) is self:
            return getattr, (_Imported(module), name)
        return Compiled, (function,)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Load what the first release pickled."""
        Compiled.__init__(self, state["__wrapped__"])

    def __call__(self, /, *positional: Any, **keywords: Any) -> Any:
        """Replay a capture that fits, else capture, else call the function as it is."""
        function, captures = self.__wrapped__, self._captures
        if regime.capture is regime.observer is regime.batch is None and not regime.tracing:
            arguments: list[Any] = []
            try:
                key = trees.signature(positional, keywords, arguments)
            except (Unvouched, RecursionError) as reason:
                captures.warn(function, str(reason), Place.here())
            else:
                with lock:
                    for replay in captures.replays.get(key, ()):
                        state = replay.matcher.match(arguments)
                        if state is not None and replay.is_current():
                            captures.note_replay(key)
                            return replay.run(state, arguments)
                if captures.may_add(key):
                    return captures.add(function, key, (positional, keywords), arguments)
                captures.explain_bound(function, key)
        return function(*positional, **keywords)


class _Captures:
    """One function's replays by signature, and what its failed captures have taught."""

    def __init__(self) -> None:
        self.replays: dict[Hashable, list[Replay]] = {}
        self._oldest_first: list[tuple[Hashable, Replay]] = []
        self._failures: dict[Hashable, int] = {}
        self._allowance = float(MOST_CAPTURES)
        self._changing_floats: set[int] = set()
        self._needs_real_floats = self._has_warned = False

    def note_replay(self, key: Hashable) -> None:
        if self._allowance < MOST_CAPTURES:
            self._allowance += 1 / _REPLAYS_PER_CAPTURE
        if self._failures:
            self._failures.pop(key, None)

    def may_add(self, key: Hashable) -> bool:
        return self._allowance >= 1 and self._failures.get(key, 0) < _ATTEMPTS

    def explain_bound(self, function: Callable[..., Any], key: Hashable) -> None:
        if self._allowance < 1 and not self._has_warned:
            replays = self.replays.get(key)
            change = replays[0].matcher.guards.first_change() if replays else None
            cause = change.described if change else "its arguments"
            reason = f"it has been captured {MOST_CAPTURES} times, for changes to {cause}"
            self.warn(function, reason, change.place if change else Place.here())

    def add(self, function: Any, key: Hashable, call: Any, found: list[Any]) -> Any:
        """Call the function once, and keep a replay of the call if one can be proved."""
        self._allowance -= 1
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        live = self._live_positions(key, found)
        recorder = Recorder(*with_live_floats(call, live))
        result, replay, obstacle = None, None, None
        try:
            result = recorder.run(function)
            self._needs_real_floats |= recorder.watcher.reach.sees_exact_types
            if not (obstacle := recorder.obstacle):
                try:
                    effects = Effects(recorder, result)
                    replay = (Deferred if effects.ends else Launched)(recorder, effects)
                except Changed as reason:
                    obstacle = (str(reason), reason.place) if failures >= _ATTEMPTS else None
                except Unvouched as reason:
                    obstacle = str(reason), recorder.guards.place
            if replay is not None:
                recorder.undo()
                replay.prepare(effects)
        except BaseException:
            self._failures[key], self._allowance = failures - 1, self._allowance + 1
            raise
        finally:
            recorder.keep()
            if live:
                trees.substitute(recorder.call, current)
                replace_everywhere(() if replay else [*recorder.arguments, *recorder.lives])
        if replay is None:
            if obstacle:
                self.warn(function, *obstacle)
            return trees.substitute(result, current) if live else result
        state = replay.matcher.first_state
        del result, effects, recorder, replay.matcher.first_state
        with lock:
            self._keep(key, replay)
            return replay.run(state, found)

    def _live_positions(self, key: Hashable, arguments: list[Any]) -> set[int]:
        """Return the float arguments that have been seen to change, if a stand-in will do."""
        for replay in self.replays.get(key, ()):
            floats = replay.matcher.floats.items()
            self._changing_floats |= {at for at, x in floats if not is_same(arguments[at], x)}
        if self._needs_real_floats or self._failures[key] > 1:
            return set()
        floats = enumerate(arguments)  # type: ignore[assignment]
        return self._changing_floats & {at for at, x in floats if type(x) in trees.FLOATS}

    def _keep(self, key: Hashable, replay: Replay) -> None:
        self._failures.pop(key, None)
        outdated = [x for x in self._oldest_first if x[1].matcher.guards.lost_a_tensor()]
        kept = [x for x in self._oldest_first if x not in outdated[:-_OUTDATED_KEPT]]
        self._oldest_first = [*kept, (key, replay)][-MOST_CAPTURES:]
        self.replays = {}
        for signature, each in reversed(self._oldest_first):
            self.replays.setdefault(signature, []).append(each)

    def warn(self, function: Callable[..., Any], reason: str, place: Place) -> None:
        """Say, once, why the function runs plainly."""
        if not self._has_warned:
            name = getattr(function, "__name__", type(function).__name__)
            message = f"cldiff.compile runs {name} without replay: {reason} ({place})"
            warnings.warn_explicit(message, CompileWarning, *place)
            self._has_warned = True


class _Imported(str):
    """A module's name, which a pickle turns into the module."""

    def __reduce__(self) -> Any:
        return importlib.import_module, (str(self),)


class _Identity:
    """Named by the first release's pickles."""

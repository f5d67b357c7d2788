"""Turning the tape off and on."""

from __future__ import annotations

import functools
import inspect
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from cldiff.tape.value import mode, recording
from cldiff.transforms.stretches import state


def is_grad_enabled() -> bool:
    """Whether this thread records operations for gradients."""
    return mode.recording


class _Switch:
    """A setting of the tape, for a `with` block or, as a decorator, for a function."""

    _enabled: bool

    def __new__(cls, setting: Any = None, **keywords: Any) -> Any:
        return cls()(setting) if callable(setting) else super().__new__(cls)

    def __init__(self) -> None:
        self._earlier: list[bool] = []

    def __enter__(self) -> None:
        self._mind_tangents()
        self._earlier.append(mode.recording)
        mode.recording = self._enabled

    def _mind_tangents(self) -> None:
        if self._enabled or not (state.forward or state.dual_start < math.inf):
            return
        if not sys._getframe(2).f_globals.get("__name__", "").startswith("cldiff."):
            message = "no_grad stops tangents in cldiff, as detach does, but not in PyTorch"
            warnings.warn(message, stacklevel=3)

    def __exit__(self, *exception: object) -> None:
        mode.recording = self._earlier.pop()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def switched(*arguments: Any, **keywords: Any) -> Any:
            self._mind_tangents()
            with recording(self._enabled):
                return function(*arguments, **keywords)

        @functools.wraps(function)
        def switched_generator(*arguments: Any, **keywords: Any) -> Iterator[Any]:
            generator, sent = function(*arguments, **keywords), None
            while True:
                try:
                    with recording(self._enabled):
                        item = generator.send(sent)
                except StopIteration as stop:
                    return stop.value
                sent = yield item

        return switched_generator if inspect.isgeneratorfunction(function) else switched


class no_grad(_Switch):
    """Record nothing for gradients."""

    _enabled = False


class enable_grad(_Switch):
    """Record operations for gradients, also inside `no_grad`."""

    _enabled = True


class inference_mode(_Switch):
    """The same as `no_grad`, unless `mode` is false."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__()
        self._enabled = not mode


class set_grad_enabled(_Switch):
    """Turn recording on or off: at once, or for a block or a function."""

    def __init__(self, mode: bool) -> None:
        self._earlier, self._enabled = [], bool(mode)
        super().__enter__()

    def __enter__(self) -> None:
        mode.recording = self._enabled

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Return a function that runs under this setting, which then holds nowhere else."""
        self.__exit__()
        return super().__call__(function)

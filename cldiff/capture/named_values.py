"""Guards on what a function names from its closure and its globals."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from cldiff.tensors.core import TensorCore

Reader = Callable[[], Any]

_PLAIN = (bool, int, float, str, type(None), np.number, np.bool_)
_MOST_DEPTH = 3
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME")


def readers(function: Callable[..., Any]) -> list[Reader]:
    """Return readers of the numbers and tensors that a function can reach by name.

    That includes an object's attributes and a dict's keys that its code mentions, and the same for
    the functions of its own module that it names.
    """
    found: list[Reader] = []
    _collect(function, found, set())
    return found


def _collect(function: Any, found: list[Reader], seen: set[int]) -> None:
    owner = getattr(function, "__self__", None)
    function = inspect.unwrap(getattr(function, "__func__", function))
    if not isinstance(function, FunctionType) or id(function) in seen:
        return
    seen.add(id(function))
    codes = list(_code_objects(function.__code__))
    words = {word for code in codes for word in _words(code)}

    def follow(read: Reader, depth: int) -> None:
        try:
            value = read()
        except ValueError:
            return  # A closure's variable that has no value yet.
        if _is_plain(value):
            found.append(read)
        elif isinstance(value, FunctionType):
            if inspect.unwrap(value).__globals__ is function.__globals__:
                _collect(value, found, seen)
        elif not isinstance(value, (ModuleType, type)):
            # Comparing tensors would compute, so objects are compared by identity.
            found.append(lambda: read() is value)
            if depth < _MOST_DEPTH and not isinstance(value, TensorCore):
                members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
                for word in words.intersection(members):
                    follow(functools.partial(members.get, word), depth + 1)

    for cell in function.__closure__ or ():
        follow(functools.partial(getattr, cell, "cell_contents"), 0)
    # Not every word: `optimizer.step()` says nothing about a loop's counter that is named `step`.
    loads = (x for code in codes for x in dis.get_instructions(code) if x.opname in _GLOBAL_LOADS)
    for word in {load.argval for load in loads}.intersection(function.__globals__):
        follow(functools.partial(function.__globals__.get, word), 0)
    if owner is not None:
        follow(lambda: owner, 0)


def _is_plain(value: Any) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else isinstance(value, _PLAIN)


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _words(code: CodeType) -> list[str]:
    return [*code.co_names, *(text for text in code.co_consts if isinstance(text, str))]

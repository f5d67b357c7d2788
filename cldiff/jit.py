"""TorchScript's marks. They leave code as it is, and it runs as Python."""

from __future__ import annotations

from typing import Any, Final, TypeVar

from cldiff import paths
from cldiff.nn.module import Module

__all__ = [
    "Final",
    "ScriptModule",
    "annotate",
    "export",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "script",
    "script_if_tracing",
    "script_method",
    "trace",
    "unused",
]

_Marked = TypeVar("_Marked")


class ScriptModule(Module):
    """A module like any other."""


def script(obj: _Marked, *hints: Any, **more_hints: Any) -> _Marked:
    """Return the function, class or module itself."""
    return obj


export = interface = script_if_tracing = script_method = trace = unused = script
_overload = _overload_method = script


def ignore(drop: Any = False, **hints: Any) -> Any:
    """Return the function itself, with or without brackets after the decorator."""
    return drop if callable(drop) else script


def annotate(the_type: Any, the_value: _Marked) -> _Marked:
    """Return the value."""
    return the_value


def is_scripting() -> bool:
    """Return False."""
    return False


is_tracing = is_scripting


paths.complete(__name__)

"""What code says to PyTorch's compilers, tracers and profilers, which here nothing reads."""

from __future__ import annotations

import contextlib
from typing import Any

from cldiff.jit import is_scripting, script

allow_in_graph = assume_constant_result = wrap = script
is_compiling = is_dynamo_compiling = is_exporting = is_in_onnx_export = is_scripting


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Return the function itself, with or without brackets after the decorator."""
    return script if fn is None else fn


class record_function(contextlib.ContextDecorator, contextlib.nullcontext[None]):
    """A named block or function."""

    def __init__(self, name: str, args: str | None = None) -> None:
        super().__init__()


def range_push(msg: str = "") -> None:
    """Accept the start or the end of a named range."""


range_pop = range_push


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)

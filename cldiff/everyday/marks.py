"""What code says to PyTorch's compilers, tracers and profilers, which here nothing reads."""

from __future__ import annotations

from typing import Any

from cldiff.jit import is_scripting, script

allow_in_graph = assume_constant_result = wrap = script
is_compiling = is_dynamo_compiling = is_exporting = is_in_onnx_export = is_scripting


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Return the function itself, with or without brackets after the decorator."""
    return script if fn is None else fn


def range_push(msg: str = "") -> None:
    """Accept the start or the end of a named range."""


range_pop = range_push


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)

"""What code says to PyTorch's compilers, tracers and profilers, which here nothing reads."""

from __future__ import annotations

import contextlib
import enum
from typing import Any

from cldiff.jit import is_scripting, script
from cldiff.tape.regime import regime

allow_in_graph = assume_constant_result = wrap = script
is_compiling = is_dynamo_compiling = is_exporting = is_in_onnx_export = is_scripting
is_current_stream_capturing = kineto_available = is_scripting
SDPBackend = enum.Enum("SDPBackend", "MATH FLASH_ATTENTION EFFICIENT_ATTENTION CUDNN_ATTENTION")


def sdpa_kernel(backends: Any, set_priority: bool = False) -> contextlib.nullcontext[None]:
    """Accept a choice among PyTorch's kernels for attention."""
    return contextlib.nullcontext()


def _get_tracing_state() -> None:
    return None


def _log_api_usage_once(event: str) -> None:
    return None


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Return the function itself, with or without brackets after the decorator."""
    return script if fn is None else fn


def is_functorch_wrapped_tensor(tensor: Any) -> bool:
    """Return False: transforms wrap no tensor."""
    return False


is_traceable_wrapper_subclass = is_functorch_wrapped_tensor


def _are_functorch_transforms_active() -> bool:
    return regime.batch is not None


def range_push(msg: str = "") -> None:
    """Accept the start or the end of a named range."""


range_pop = range_push


def reset() -> None:
    """Accept a request to set up, or to forget, state of PyTorch's that does not exist here."""


cudagraph_mark_step_begin = init = ipc_collect = reset


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)

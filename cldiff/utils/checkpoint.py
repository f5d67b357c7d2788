"""Activation checkpoints. They are only hints: the compiler decides what is computed again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from cldiff import paths

__all__ = ["checkpoint", "checkpoint_sequential"]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    debug: bool = False,
    **kwargs: Any,
) -> Any:
    """Return `function(*args, **kwargs)`, with the same gradients and the same use of memory."""
    return function(*args, **kwargs)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """Pass the input through each function in turn."""
    for function in functions:
        input = function(input)
    return input


paths.complete(__name__)

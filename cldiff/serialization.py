"""The classes and functions that `load` may use from one of PyTorch's files."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from cldiff import paths

__all__ = ["add_safe_globals", "clear_safe_globals", "get_safe_globals", "safe_globals"]

safe_by_name: dict[str, Any] = {}


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Let `load` call these. Each is a class, a function, or one paired with its name in a file."""
    for entry in safe_globals:
        if isinstance(entry, tuple):
            safe_by_name[entry[1]] = entry[0]
        else:
            safe_by_name[f"{entry.__module__}.{entry.__qualname__}"] = entry


def get_safe_globals() -> list[Any]:
    """Return what has been listed as safe."""
    return list(safe_by_name.values())


def clear_safe_globals() -> None:
    """Forget what has been listed as safe."""
    safe_by_name.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """List classes and functions as safe within a block."""
    earlier = dict(safe_by_name)
    add_safe_globals(safe_globals)
    try:
        yield
    finally:
        clear_safe_globals()
        safe_by_name.update(earlier)


paths.complete(__name__)

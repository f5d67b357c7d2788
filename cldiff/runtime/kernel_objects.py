"""Making pyopencl's kernel objects cheaply.

For each one, pyopencl writes and compiles a Python module to call it with. That takes over a
millisecond, is never freed, and is of no use here, where arguments are set one by one.
"""

from __future__ import annotations

import functools
import importlib
import threading
from typing import Any

from cldiff.runtime.driver import cl


class _Making(threading.local):
    ours = False


_making = _Making()


def bare_kernel(program: Any, name: str) -> Any:
    """Return a `pyopencl.Kernel` that can be enqueued, but not called."""
    _skip_our_callers()
    _making.ours = True
    try:
        return cl.Kernel(program, name)
    finally:
        _making.ours = False


@functools.cache
def _skip_our_callers() -> None:
    invoker: Any = importlib.import_module("pyopencl.invoker")
    generate = invoker.generate_enqueue_and_set_args

    def generate_for_others(*arguments: Any, **keywords: Any) -> Any:
        return (None, None) if _making.ours else generate(*arguments, **keywords)

    invoker.generate_enqueue_and_set_args = generate_for_others

"""Keeping other threads, Ctrl-C and the collector out of the moments when tensors change hands."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # The public wrappers cost 10 microseconds.
import gc
import os
import signal
import threading
from types import FrameType
from typing import Any

# Held while a graph is compiled or enqueued, and while a queue is read.
lock = threading.RLock()

# A child forked while another thread held it could not even read data that is on the host.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]

_SIGINT = int(signal.SIGINT)


class Uncollected:
    """A block that makes many objects and little garbage, so collecting would only rescan them."""

    __slots__ = ("_was_collecting",)

    def __enter__(self) -> None:
        self._was_collecting = gc.isenabled()
        gc.disable()

    def __exit__(self, *exception: object) -> None:
        if self._was_collecting:
            gc.enable()


class Uninterrupted:
    """A block that Ctrl-C cannot cut short: the interrupt is raised when the block ends."""

    __slots__ = ("_handler", "_interrupted")

    def __enter__(self) -> None:
        self._interrupted = False
        self._handler: Any = _signal.getsignal(_SIGINT)
        try:
            if callable(self._handler):
                _signal.signal(_SIGINT, self._postpone)
        except ValueError:
            self._handler = None  # Only the main thread is ever interrupted.

    def __exit__(self, *exception: object) -> None:
        if callable(self._handler):
            _signal.signal(_SIGINT, self._handler)
            if self._interrupted:
                self._handler(_SIGINT, None)

    def _postpone(self, number: int, frame: FrameType | None) -> None:
        self._interrupted = True

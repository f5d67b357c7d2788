"""Telling the person at a terminal why nothing seems to happen."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Iterator

PATIENCE_SECONDS = 2.0
# Waits that follow each other more closely than this feel like one, and get one notice.
_SECONDS_BETWEEN_WAITS = 10.0

_waited = 0.0
_last_end = 0.0


@contextlib.contextmanager
def waiting(message: str) -> Iterator[None]:
    """Print a line on a terminal's stderr once this block and those just before it take long."""
    global _waited, _last_end
    start = time.monotonic()
    if start - _last_end > _SECONDS_BETWEEN_WAITS:
        _waited = 0.0
    timer = threading.Timer(PATIENCE_SECONDS - _waited, _say, [message])
    if _waited <= PATIENCE_SECONDS and _is_terminal():
        timer.daemon = True
        timer.start()
    try:
        yield
    finally:
        timer.cancel()
        _last_end = time.monotonic()
        _waited += _last_end - start


def _is_terminal() -> bool:
    with contextlib.suppress(AttributeError, ValueError):  # It may be None, or closed.
        return sys.stderr.isatty()
    return False


def _say(message: str) -> None:
    print(f"cldiff: {message}", file=sys.stderr, flush=True)

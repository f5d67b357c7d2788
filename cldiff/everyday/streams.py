"""Events and streams. Work runs in the order that it was written, so all streams are one."""

from __future__ import annotations

import contextlib
import time
from typing import Any

from cldiff.execution.pending import synchronize
from cldiff.ops.options import DeviceLike


class Event:
    """A moment in the work. With `enable_timing`, `record` waits for all earlier work."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._is_timed = enable_timing
        self._seconds: float | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Mark the present moment."""
        if self._is_timed:
            synchronize()
            self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        """Return the milliseconds from this event to another."""
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError(
                "elapsed_time: both events must be recorded, with enable_timing=True"
            )
        return 1000 * (end_event._seconds - self._seconds)

    def synchronize(self) -> None:
        """Wait for the work before the event."""
        synchronize()

    def query(self) -> bool:
        """Wait for the work before the event, and return True."""
        synchronize()
        return True

    def wait(self, stream: Stream | None = None) -> None:
        """Do nothing: later work already follows the event."""


class Stream(contextlib.nullcontext[None]):
    """The one order of work."""

    def __init__(self, device: DeviceLike = None, priority: int = 0) -> None:
        super().__init__()

    def synchronize(self) -> None:
        """Wait for all work."""
        synchronize()

    def wait_stream(self, stream: Any) -> None:
        """Do nothing: later work already follows earlier work."""

    wait_event = wait_stream


def current_stream(device: DeviceLike = None) -> Stream:
    """Return the stream."""
    return Stream()


def stream(stream: Stream | None) -> Stream:
    """Return a block that changes nothing."""
    return Stream()

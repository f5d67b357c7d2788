"""Doing in the calling thread what is quicker there than in a processor's driver."""

from __future__ import annotations

import threading
from time import perf_counter
from typing import Any

import numpy as np

from cldiff.runtime import direct, pocl_twin, profiling
from cldiff.runtime.buffers import Buffer
from cldiff.runtime.driver import cl

# On one core, with the cost of enqueueing. Past this, more cores make up for waking them.
_LONGEST_SECONDS = 2.5e-4
# Where nobody is about to wait, the driver's threads work while Python goes on.
_LONGEST_UNAWAITED_SECONDS = 3e-5
# Whatever was once too slow is timed again some day, at about this cost a run.
_SECONDS_FORGIVEN = 1e-6


class Pace:
    """How long some launches take on one core: an estimate, until they have been timed."""

    def __init__(self, seconds: float) -> None:
        self.seconds = self._last = seconds
        # The count of waits at their last run. If it has risen, a wait will likely follow again.
        self.waits = -1

    def note(self, seconds: float) -> None:
        """Take a run's time into account. One slow run may be the system's doing."""
        self.seconds, self._last = min(seconds, self._last), seconds


class Shortcut:
    """The queue of a device's twin. It may be used only while the device's own queue is idle."""

    def __init__(self, context: Any, twin: Any) -> None:
        self.handle = cl.CommandQueue(context, twin)
        self.address = direct.pointer(self.handle)
        # Other threads may have stacks too small for a kernel.
        self._thread = threading.main_thread().ident
        self._busy_until = 0.0
        self.waits = 0

    def suits(self, pace: Pace) -> bool:
        """Whether launches should come here. If not, they are taken to go to the device."""
        now = perf_counter()
        is_awaited, pace.waits = pace.waits != self.waits, self.waits
        if pace.seconds > (_LONGEST_SECONDS if is_awaited else _LONGEST_UNAWAITED_SECONDS):
            # Short ones do not count, or they would keep each other from ever coming back.
            self._busy_until = max(self._busy_until, now) + pace.seconds
            pace.seconds -= _SECONDS_FORGIVEN * is_awaited
            return False
        is_free = now > self._busy_until and not profiling.active
        return is_free and threading.get_ident() == self._thread

    def elements(
        self, buffer: Buffer, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> np.ndarray[Any, Any]:
        """Return a buffer's own memory, which is good until the next command."""
        identity = buffer.identity
        if not hasattr(identity, "memory"):
            identity.memory = pocl_twin.memory_of(self.handle, buffer.handle)
        return np.ndarray(shape, dtype, identity.memory)

    def note_idle(self) -> None:
        """Forget the device's backlog, which has been waited for."""
        self._busy_until = 0.0

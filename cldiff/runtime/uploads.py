"""Copying a batch to a GPU on a second queue, while the first one still runs the step before."""

from __future__ import annotations

from typing import Any

import numpy as np

from cldiff.runtime.buffers import Buffer, Pool, rounded_size
from cldiff.runtime.driver import cl

# Below this, the two events cost more than the copy. Above that, a spare buffer costs too much.
_SIZES_OVERLAPPED = range(1 << 20, 256 << 20)
_MOST_SPARES = 4


class SideQueue:
    """A queue for uploads, and a spare buffer for each size that was uploaded lately.

    A buffer fresh from the pool may still be in use by any command so far. So each upload sets one
    aside for the next, which then waits only for the commands before this one.
    """

    def __init__(self, context: Any, pool: Pool) -> None:
        self._handle = cl.CommandQueue(context)
        self._pool = pool
        self._spares: dict[int, tuple[Buffer, Any] | None] = {}

    def upload(self, main: Any, array: Any) -> tuple[Buffer, Any] | None:
        """Start a copy that `main` will wait for. Return its buffer and event, if it overlaps."""
        if array.nbytes not in _SIZES_OVERLAPPED:
            return None
        size = rounded_size(array.nbytes)
        # A size that comes only once, as a weight's does, gets no spare.
        is_repeated, spare = size in self._spares, self._spares.pop(size, None)
        self._spares[size] = (
            (self._pool.take(size), cl.enqueue_marker(main)) if is_repeated else None
        )
        if len(self._spares) > _MOST_SPARES:
            del self._spares[next(iter(self._spares))]
        # A command may wait for another queue's event only once that queue has been flushed.
        main.flush()
        if spare is None:
            return None
        (buffer, free), source = spare, np.ascontiguousarray(array)
        copy = cl.enqueue_copy(
            self._handle, buffer.handle, source, wait_for=[free], is_blocking=False
        )
        self._handle.flush()
        cl.enqueue_barrier(main, wait_for=[copy])
        return buffer, copy

    def release_spares(self) -> None:
        """Give the spare buffers back to the pool."""
        self._spares.clear()

"""Device memory, and the pool that recycles it."""

from __future__ import annotations

from typing import Any

from cldiff import errors
from cldiff.runtime.driver import DriverError, cl, translate

_SMALLEST_BUFFER = 256
_IDLE_ALLOWANCE = 4 << 20


class Buffer:
    """A block of device memory, which returns to its pool when the last reference is dropped.

    A buffer of `size` 0 is borrowed from other OpenCL code: it is never recycled or overwritten.
    """

    __slots__ = ("handle", "pool", "size")

    def __init__(self, handle: Any, pool: Pool, size: int) -> None:
        self.handle = handle
        self.pool = pool
        self.size = size

    def __del__(self) -> None:
        # Commands run in order, so the next owner's writes follow this one's reads.
        if self.size:
            self.pool.in_use -= self.size
            self.pool.idle[self.size].append(self.handle)


def rounded_size(byte_count: int) -> int:
    """Round up by at most a sixteenth, so that similar sizes share buffers."""
    step = max(_SMALLEST_BUFFER, 1 << max(byte_count.bit_length() - 5, 0))
    return max(-(-byte_count // step), 1) * step


class Pool:
    """The buffers of one device. Idle ones are kept while the total stays near the peak in use."""

    def __init__(self, context: Any, largest_buffer: int) -> None:
        self.context = context
        self.largest_buffer = largest_buffer
        self.idle: dict[int, list[Any]] = {}
        self.in_use = 0
        self.peak = 0
        self._reserved = 0

    def allocate(self, byte_count: int) -> Buffer:
        """Return a buffer of at least this many bytes, with unspecified contents."""
        return self.take(rounded_size(byte_count))

    def take(self, size: int) -> Buffer:
        """Like `allocate`, for a size that `rounded_size` returned."""
        try:
            handle = self.idle[size].pop()
        except LookupError:
            handle = self._create(size)
        self.in_use += size
        if self.in_use > self.peak:
            self.peak = self.in_use
        return Buffer(handle, self, size)

    def trim(self, limit: int = 0) -> None:
        """Return idle buffers to the driver, oldest sizes first, until `limit` bytes remain."""
        for size, handles in list(self.idle.items()):
            while handles and self._reserved > limit:
                handles.pop()
                self._reserved -= size

    def _create(self, size: int) -> Any:
        self.trim(max(self.peak, self.in_use + size) * 3 // 2 + _IDLE_ALLOWANCE - size)
        try:
            handle = self._ask_driver(size)
        except (errors.MemObjectAllocationFailure, errors.OutOfResources, errors.OutOfHostMemory):
            self.trim()
            handle = self._ask_driver(size)
        self._reserved += size
        self.idle.setdefault(size, [])
        return handle

    def _ask_driver(self, size: int) -> Any:
        try:
            return cl.Buffer(self.context, cl.mem_flags.READ_WRITE, min(size, self.largest_buffer))
        except DriverError as error:
            failure = translate(error)
            failure.args = (f"{failure} (asking for {size:,} bytes with {self.in_use:,} in use)",)
            raise failure from None

"""Device memory, and the pool that recycles it."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Callable
from typing import Any

from cldiff import errors
from cldiff.runtime.driver import DriverError, cl, translate

_SMALLEST_BUFFER = 256
_IDLE_ALLOWANCE = 4 << 20
# Bytes after every buffer, for the widest vector that starts at its last element.
_MARGIN = 128

# Drivers disagree on which of these a full device gives.
OUT_OF_MEMORY = (errors.MemObjectAllocationFailure, errors.OutOfResources, errors.OutOfHostMemory)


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


class BorrowedBuffer(Buffer):
    """Other code's memory, which lies `offset` bytes into the pyopencl object `whole`."""

    __slots__ = ("offset", "whole")

    def __init__(self, handle: Any, pool: Pool, whole: Any, offset: int) -> None:
        super().__init__(handle, pool, 0)
        self.whole, self.offset = whole, offset

    def __del__(self) -> None:
        # Commands keep a driver's memory alive, but not a host array or a share of another pool.
        with contextlib.suppress(RuntimeError, DriverError, errors.OpenCLError):
            on_host = self.whole.get_info(cl.mem_info.FLAGS) & cl.mem_flags.USE_HOST_PTR
            if on_host or not isinstance(self.whole, cl.Buffer):
                self.pool.await_releases()


def rounded_size(byte_count: int) -> int:
    """Round up by at most a sixteenth, so that similar sizes share buffers."""
    step = max(_SMALLEST_BUFFER, 1 << max(byte_count.bit_length() - 5, 0))
    return max(-(-byte_count // step), 1) * step


class Pool:
    """The buffers of one device. Idle ones are kept while the total stays near the peak in use."""

    def __init__(self, context: Any, device: Any, commands: Callable[[], Any]) -> None:
        self.context = context
        self.largest_buffer: int = device.max_mem_alloc_size - _MARGIN
        self.capacity: int = device.global_mem_size
        self._commands = commands
        self._released = 0
        self.idle: dict[int, list[Any]] = {}
        self.in_use = 0
        self.peak = 0
        self._reserved = 0
        self.has_foreign_buffers = False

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

    def disown(self, buffer: Buffer) -> None:
        """Take a buffer out of the pool for good."""
        self.in_use -= buffer.size
        self._reserved -= buffer.size
        buffer.size = 0

    def borrow(self, handle: Any, whole: Any, offset: int) -> Buffer:
        """Return a buffer on other code's memory. It has no margin, so kernels stop using any."""
        self.has_foreign_buffers = True
        return BorrowedBuffer(handle, self, whole, offset)

    def trim(self, limit: int = 0) -> None:
        """Return idle buffers to the driver, oldest sizes first, until `limit` bytes remain."""
        for size, handles in list(self.idle.items()):
            while handles and self._reserved > limit:
                handles.pop()
                self._reserved -= size
                self._released += size

    def _create(self, size: int) -> Any:
        wanted = max(self.peak, self.in_use + size) * 3 // 2 + _IDLE_ALLOWANCE
        self.trim(min(wanted, self.capacity) - size)
        if self._released > self.peak // 2 + _IDLE_ALLOWANCE:
            self.await_releases()
        try:
            handle = self._ask_driver(size)
        except OUT_OF_MEMORY:
            gc.collect()
            self.trim()
            self.await_releases()
            handle = self._ask_driver(size)
        self._reserved += size
        self.idle.setdefault(size, [])
        return handle

    def await_releases(self) -> None:
        """Wait for the commands so far. The driver frees a buffer only when its users have run."""
        try:
            self._commands().finish()
        except DriverError as error:
            raise translate(error) from None
        self._released = 0

    def _ask_driver(self, size: int) -> Any:
        request = (
            f"{size:,} more bytes are needed, with {self.in_use:,} of {self.capacity:,} in use"
        )
        # A processor's driver would promise the memory, and the system would then end the process.
        if self.in_use + size > self.capacity:
            raise errors.MemObjectAllocationFailure(f"out of memory: {request}")
        commands = self._commands()
        try:
            flags = cl.mem_flags.READ_WRITE
            handle = cl.Buffer(self.context, flags, min(size, self.largest_buffer) + _MARGIN)
            # Drivers allocate at first use, which would be halfway through a step's launches.
            undefined = cl.mem_migration_flags.CONTENT_UNDEFINED
            cl.enqueue_migrate_mem_objects(commands, [handle], undefined)
        except DriverError as error:
            failure = translate(error)
            if isinstance(failure, OUT_OF_MEMORY):
                failure.args = (f"out of memory: {request} ({failure})",)
            raise failure from None
        return handle

"""Device memory, and the pool that recycles it."""

from __future__ import annotations

import contextlib
import gc
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

from cldiff import errors
from cldiff.runtime.arena import Arena
from cldiff.runtime.driver import DriverError, cl, translate
from cldiff.runtime.exclusion import lock

_SMALLEST_BUFFER = 256
_IDLE_ALLOWANCE = 4 << 20
# When memory is short, a buffer may be this many times as large as asked for.
_ROOMIEST = 4
# Bytes after every buffer, for the widest vector that starts at its last element.
_MARGIN = 128

# Drivers disagree on which of these a full device gives.
OUT_OF_MEMORY = (errors.MemObjectAllocationFailure, errors.OutOfResources, errors.OutOfHostMemory)

_SIZE = attrgetter("size")
_FILLED = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR


class Identity:
    """What stands for a handle, without keeping it alive. `memory` is where the host finds it."""

    __slots__ = ("memory",)
    memory: Any


class _Block(Identity):
    """A pool's handle, which many buffers have in turn. The last asked for `lent` bytes of it."""

    __slots__ = ("give_back", "handle", "lent", "shelf", "size")

    def __init__(self, handle: Any, size: int, pool: Pool, shelf: list[_Block]) -> None:
        self.handle, self.size, self.lent, self.shelf = handle, size, 0, shelf
        self.give_back = partial(pool.returned.append, self)

    def discard(self) -> None:
        """Let go of the handle, though kernels may still know it by this identity."""
        del self.handle, self.give_back


class Buffer:
    """A block of device memory.

    A buffer of `size` 0 is outside the pool: it is never recycled or overwritten.
    """

    __slots__ = ("handle", "identity", "pool", "size")

    def __init__(self, handle: Any, pool: Pool, size: int = 0) -> None:
        self.handle, self.pool, self.size = handle, pool, size
        self.identity = Identity()


class _PooledBuffer(Buffer):
    """A buffer that returns to its pool when the last reference is dropped.

    Python drops a Ctrl-C that arrives in a finalizer's code, so this one's is a built-in call.
    Commands run in order, so the next owner's writes follow this one's reads.
    """

    __slots__ = ("__del__",)

    def __init__(self, block: _Block, pool: Pool) -> None:
        self.handle, self.identity, self.size = block.handle, block, block.lent
        self.pool = pool
        self.__del__ = block.give_back


class BorrowedBuffer(Buffer):
    """Other code's memory, which lies `offset` bytes into the pyopencl object `whole`."""

    __slots__ = ("offset", "whole")

    def __init__(self, handle: Any, pool: Pool, whole: Any, offset: int) -> None:
        super().__init__(handle, pool)
        self.whole, self.offset = whole, offset

    def __del__(self) -> None:
        # Commands keep a driver's memory alive, but not a host array or a share of another pool.
        with contextlib.suppress(RuntimeError, DriverError, errors.OpenCLError):
            on_host = self.whole.get_info(cl.mem_info.FLAGS) & cl.mem_flags.USE_HOST_PTR
            if on_host or not isinstance(self.whole, cl.Buffer):
                self.pool.await_releases()


@lru_cache(maxsize=1024)
def rounded_size(byte_count: int) -> int:
    """Round up by at most a sixteenth, so that similar sizes share buffers."""
    step = max(_SMALLEST_BUFFER, 1 << max(byte_count.bit_length() - 5, 0))
    return max(-(-byte_count // step), 1) * step


class Pool:
    """The buffers of one device. Idle ones are kept while the total stays near the peak in use.

    `relieve` frees what else holds the device's memory, when that runs out.
    """

    def __init__(
        self, context: Any, device: Any, commands: Callable[[], Any], relieve: Callable[[], None]
    ) -> None:
        self.context = context
        self.largest_buffer: int = device.max_mem_alloc_size - _MARGIN
        self.capacity: int = device.global_mem_size
        self._commands, self._relieve = commands, relieve
        self._released = 0
        self.returned: list[_Block] = []
        self._idle: dict[int, list[_Block]] = {}
        self.arena = Arena(context, device)
        self._idle_parts: dict[int, list[_Block]] = defaultdict(list)
        self._parked: dict[object, tuple[list[Buffer], int]] = {}
        self._lent = 0
        self.peak = 0
        # All bytes ever handed out.
        self.turnover = 0
        self._reserved = 0
        self.has_foreign_buffers = False

    @property
    def idle(self) -> dict[int, list[_Block]]:
        """The buffers that nothing holds, by size."""
        self._collect()
        return self._idle

    @property
    def in_use(self) -> int:
        """The bytes of the buffers that something holds."""
        self._collect()
        return self._lent

    def allocate(self, byte_count: int) -> Buffer:
        """Return a buffer of at least this many bytes, with unspecified contents."""
        return self.take(rounded_size(byte_count))

    def take(self, size: int) -> Buffer:
        """Like `allocate`, for a size that `rounded_size` returned."""
        if self.returned:
            self._collect()
        blocks = self._idle.get(size)
        return self._lend(blocks.pop() if blocks else self._find(size), size)

    def take_from_arena(self, size: int) -> Buffer:
        """Like `take`, but a part of the arena if there is one."""
        self._collect()
        if not (parts := self._idle_parts[size]) and self.arena.has_room(size + _MARGIN):
            parts.append(_Block(self.arena.new_part(size + _MARGIN), size, self, parts))
        return self._lend(parts.pop(), size) if parts else self.take(size)

    def would_move(self, buffer: Buffer) -> bool:
        """Whether a buffer is outside the arena, and that has a part of its size to give."""
        has_part = self._idle_parts[buffer.size] or self.arena.has_room(buffer.size + _MARGIN)
        return bool(has_part) and not self.arena.holds(buffer.handle)

    def filled(self, array: Any) -> Buffer | None:
        """Return a buffer made with an array in it, if there is an idle one for it to replace.

        That takes no command, which on a processor would have to wake the driver's threads.
        """
        size = rounded_size(array.nbytes)
        if not (blocks := self.idle.get(size)):
            return None
        # Commands that have yet to run may keep the replaced ones alive.
        self._released += size
        if self._released > _IDLE_ALLOWANCE:
            self.await_releases()
        contents = array.tobytes().ljust(size + _MARGIN, b"\0")
        handle = cl.Buffer(self.context, _FILLED, hostbuf=contents)
        blocks.pop().discard()
        return self._lend(_Block(handle, size, self, blocks), size)

    def _lend(self, block: _Block, size: int) -> Buffer:
        block.lent = size
        buffer = _PooledBuffer(block, self)
        self.turnover += size
        self._lent += size
        if self._lent > self.peak:
            self.peak = self._lent
        return buffer

    def temporaries(
        self, owner: object, sizes: Sequence[int], take: Callable[[int], Buffer]
    ) -> list[Buffer]:
        """Return the buffers that `owner` parked, if they are still there, or else new ones."""
        if owner not in self._parked:
            turnover, buffers = self.turnover, [*map(take, sizes)]
            self.turnover = turnover
            return buffers
        buffers, total = self._parked.pop(owner)
        self._lent += total
        if self._lent > self.peak:
            self.peak = max(self.peak, self.in_use)
        return buffers

    def has_parked(self, owner: object) -> bool:
        """Whether the buffers that `owner` parked are still there."""
        return owner in self._parked

    def park(self, owner: object, buffers: list[Buffer]) -> None:
        """Set idle buffers aside for their last user, for as long as memory is plentiful."""
        total = sum(map(_SIZE, buffers))
        self._parked[owner] = buffers, total
        self._lent -= total

    def disown(self, buffer: Buffer) -> None:
        """Take a buffer out of the pool for good."""
        if isinstance(buffer, _PooledBuffer) and isinstance(buffer.identity, _Block):
            buffer.__del__ = partial(list[None]().append, None)
            buffer.identity.discard()
            self._lent -= buffer.size
            self._reserved -= 0 if self.arena.holds(buffer.handle) else buffer.identity.size
        # With a new identity, a replay that used to overwrite it looks at it again.
        buffer.size, buffer.identity = 0, Identity()

    def borrow(self, handle: Any, whole: Any, offset: int) -> Buffer:
        """Return a buffer on other code's memory. It has no margin, so kernels stop using any."""
        self.has_foreign_buffers = True
        return BorrowedBuffer(handle, self, whole, offset)

    def trim(self, limit: int = 0) -> None:
        """Return idle buffers to the driver, oldest sizes first, until `limit` bytes remain."""
        if self._reserved > limit:
            self._clear_parked()
        for size, blocks in list(self.idle.items()):
            while blocks and self._reserved > limit:
                blocks.pop().discard()
                self._reserved -= size
                self._released += size

    def _collect(self) -> None:
        with lock:
            while self.returned:
                block = self.returned.pop()
                self._lent -= block.lent
                block.shelf.append(block)

    def _clear_parked(self) -> None:
        if self._parked:
            self._lent += sum(total for _, total in self._parked.values())
            self._parked.clear()

    def _find(self, size: int) -> _Block:
        """Return a parked or a larger block if memory is short, and else a new one."""
        wanted = max(self.peak, self.in_use + size) * 3 // 2 + _IDLE_ALLOWANCE
        limit = min(wanted, self.capacity) - size
        if self._reserved > limit:
            self._clear_parked()
            idle, larger = self.idle, size
            while larger <= _ROOMIEST * size:
                if blocks := idle.get(larger):
                    return blocks.pop()
                larger = rounded_size(larger + 1)
            self.trim(limit)
        return _Block(self._create(size), size, self, self._idle.setdefault(size, []))

    def _create(self, size: int) -> Any:
        if self._released > self.peak // 2 + _IDLE_ALLOWANCE:
            self.await_releases()
        try:
            handle = self._ask_driver(size)
        except OUT_OF_MEMORY:
            gc.collect()
            self._relieve()
            self.trim()
            self.await_releases()
            handle = self._ask_driver(size)
        self._reserved += size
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

"""One buffer that holds many small ones, so that a launch can name them all at once.

NVIDIA's driver takes 0.3 microseconds at each launch for every buffer that it is given, and a
quarter of that for a null pointer.
"""

from __future__ import annotations

import array
import struct
from collections.abc import Callable
from typing import Any

from cldiff.runtime.driver import cl, translating

# A kernel is told where a part starts in 16 bits, which count these.
UNIT = 512
STARTS_IN_A_VECTOR = 16
_UNITS = 1 << 16
_LARGEST_PART = 2 << 20
# The driver also visits each part at each launch.
_MOST_PARTS = 2048
NO_BUFFER = struct.pack("P", 0)


class Arena:
    """Sub-buffers of one buffer, which is made at the first use. They last as long as it does."""

    def __init__(self, context: Any, device: Any) -> None:
        self._context, self._handle = context, None
        self._alignment = max(device.mem_base_addr_align // 8, UNIT)
        self._top = 0
        # By identity: each part, and its start.
        self._parts: dict[int, tuple[Any, int]] = {}

    @property
    def handle(self) -> Any:
        """The whole buffer."""
        if self._handle is None:
            with translating():
                self._handle = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, UNIT * _UNITS)
        return self._handle

    def has_room(self, size: int) -> bool:
        """Whether there can be a new part of this many bytes."""
        is_left = self._top + size <= UNIT * _UNITS and len(self._parts) < _MOST_PARTS
        return is_left and size <= _LARGEST_PART

    def holds(self, handle: Any) -> bool:
        """Whether a pyopencl buffer is one of the parts."""
        return id(handle) in self._parts

    def new_part(self, size: int) -> Any:
        """Return a sub-buffer, for which there must be room."""
        start, self._top = self._top, self._top + size + -size % self._alignment
        with translating():
            part = self.handle.get_sub_region(start, size)
        self._parts[id(part)] = part, start // UNIT
        return part

    def setter(self, kernel: Any, count: int) -> Callable[[int, Any], None]:
        """Return a `set_buffer` for the first `count` arguments of a kernel over the arena."""
        vectors = [
            array.array("H", [0] * STARTS_IN_A_VECTOR) for _ in range(0, count, STARTS_IN_A_VECTOR)
        ]
        first = kernel.handle.num_args - len(vectors)
        kernel.set_buffer(first - 1, self.handle)
        for at, vector in enumerate(vectors, first):
            kernel.set_bytes(at, vector.tobytes())

        def set_buffer(index: int, handle: Any) -> None:
            if (part := self._parts.get(id(handle))) is None:
                return kernel.set_buffer(index, handle)
            at, lane = divmod(index, STARTS_IN_A_VECTOR)
            vectors[at][lane] = part[1]
            kernel.set_bytes(index, NO_BUFFER)
            kernel.set_bytes(first + at, vectors[at].tobytes())

        return set_buffer

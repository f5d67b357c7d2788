"""A kernel's source, and a built kernel with its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

from cldiff import errors
from cldiff.runtime import ptx
from cldiff.runtime.driver import DriverError, cl, translate, translating
from cldiff.runtime.kernel_objects import bare_kernel

# Apple's driver refuses excess local memory when the kernel is made, and others at its launch.
_REFUSALS = (errors.InvalidKernel, errors.InvalidKernelDefinition, errors.OutOfResources)


class Source(Protocol):
    """One kernel's OpenCL C. Its name is derived from its text, so equal names mean equal code."""

    @property
    def name(self) -> str:
        """The kernel function's name."""

    @property
    def preamble(self) -> Sequence[str]:
        """The pragmas and functions that it needs, in order."""

    @property
    def definition(self) -> str:
        """The kernel function."""


def program_text(sources: Sequence[Source]) -> str:
    """Return one program that defines all of `sources`."""
    preamble = dict.fromkeys(piece for source in sources for piece in source.preamble)
    return "\n\n".join([*preamble, *(source.definition for source in sources)]) + "\n"


class Kernel:
    """A built kernel. It remembers its arguments, so one thread at a time may use it."""

    __slots__ = ("device", "group_limit", "handle", "program", "set_buffer", "set_bytes", "source")
    is_interpreted = False

    def __init__(self, program: Any, source: Source, device: Any) -> None:
        self.program, self.source, self.device = program, source, device
        info = cl.kernel_work_group_info
        try:
            self._make_handle()
        except _REFUSALS:
            if "barrier(" not in program_text([source]):
                raise
            self.group_limit = 0  # So the caller plans again, without work groups.
            return
        with translating():
            group_limit = self.handle.get_work_group_info(info.WORK_GROUP_SIZE, device)
            # A driver may add local memory of its own, and refuse the kernel only at its launch.
            local_bytes = self.handle.get_work_group_info(info.LOCAL_MEM_SIZE, device)
        # NVIDIA's driver runs kernels with more than it reports, where the card has it.
        fits = local_bytes <= device.local_mem_size or any(map(ptx.has_marks, source.preamble))
        self.group_limit = group_limit if fits else 1

    def _make_handle(self) -> None:
        try:
            self.handle = bare_kernel(self.program, self.source.name)
        except DriverError as error:
            raise translate(error) from None
        self.set_buffer = self.handle.set_arg
        # `set_arg` accepts bytes too, but only after 20 microseconds of trying other types.
        self.set_bytes = getattr(self.handle, "_set_arg_buf", self.set_buffer)

    def set_local(self, index: int, byte_count: int) -> None:
        """Give the size of an argument in local memory."""
        self.set_buffer(index, cl.LocalMemory(byte_count))

    def copy(self) -> Kernel:
        """Return the same code with arguments of its own."""
        other = object.__new__(Kernel)
        other._take_after(self)
        return other

    def _take_after(self, other: Kernel) -> None:
        self.program, self.source, self.device = other.program, other.source, other.device
        self.group_limit = other.group_limit
        self._make_handle()

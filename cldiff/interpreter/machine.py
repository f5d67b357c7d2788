"""What the rest of cldiff needs to know of an interpreter."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple, Protocol

from cldiff.builder.assembly import KernelSource
from cldiff.builder.routine import Code
from cldiff.runtime.profiling import Work


class UntranslatableError(Exception):
    """A routine has text of its own, or is beyond the interpreter's limits."""


class Translation(NamedTuple):
    """A routine's instructions, whether some of them are rare, and its local memory."""

    words: bytes
    needs_complete: bool = False
    local_bytes: int = 0


class Machine(Hashable, Protocol):
    """Two interpreters: one of the common instructions, which is quick to build, and one of all."""

    @property
    def buffer_counts(self) -> tuple[int, ...]:
        """How many buffers each of an interpreter's kernels takes, fewest first."""

    @property
    def group_size(self) -> int:
        """The work items that its routines are written for."""

    @property
    def seconds_a_tally(self) -> float:
        """The time that one count in the tally stands for."""

    def sources(self, *, complete: bool) -> list[KernelSource]:
        """Return an interpreter's kernels."""

    def translate(self, code: Code) -> Translation:
        """Return a routine's instructions, or raise `UntranslatableError`."""

    def seconds(self, work: Work, groups: int) -> float:
        """Guess how long a launch takes."""

"""Repeating a replay whose state stays in the same buffers, with no Python step for each tensor."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from cldiff.capture.matching import Arguments, Finder
from cldiff.capture.program import Program
from cldiff.execution import ownership
from cldiff.runtime.buffers import Buffer
from cldiff.runtime.queue import Command
from cldiff.tape.value import Value
from cldiff.tensors.storage import Storage

# What must have no other holder before a storage, or a tensor's gradient, is overwritten.
STATE_PATHS = attrgetter("value"), attrgetter("value.data")
GRAD_PATHS = [
    attrgetter(f"_grad{x}") for x in ("", "._storage", "._storage.value", "._storage.value.data")
]

_IDENTITY, _SIZE = attrgetter("value.data.identity"), attrgetter("value.data.size")
_GRAD_STORAGE = GRAD_PATHS[1]
_GRAD_EXTRAS = attrgetter("_grad._cached", "_grad._leaf", "_grad._strides")


class Settled:
    """A run that overwrote all its state in place. Only `given` and `fresh` places can move."""

    def __init__(
        self,
        program: Program,
        commands: list[Command],
        given: list[tuple[int, int]],
        fresh: list[int],
    ) -> None:
        self._program, self._commands, self._given, self._fresh = program, commands, given, fresh

    def note(
        self,
        storages: list[Storage],
        arguments: Arguments,
        written: list[int],
        owners: list[Finder],
    ) -> None:
        """Remember where the state is, which of it is written, and whose gradients are."""
        self._written, self._owners = written, owners
        self._description = self._survey(storages, [find(arguments) for find in owners])[1]

    def overwritten(self, storages: list[Storage], arguments: Arguments) -> list[Storage] | None:
        """Return what a repeat would overwrite, if all is where it was and nothing could notice."""
        owners = [find(arguments) for find in self._owners]
        try:
            if ownership.all_alone(owners, *GRAD_PATHS[:2]) and self._program.executor.can_repeat():
                written, description = self._survey(storages, owners)
                if description == self._description and ownership.all_alone(written, *STATE_PATHS):
                    return written
        except AttributeError:  # A gradient is missing, or a value is not in a buffer.
            pass
        return None

    def repeat(self, given: Sequence[Value]) -> dict[int, Buffer]:
        """Run again on these arguments, and return the buffers that differ."""
        inputs = {place: given[at].data for place, at in self._given}
        numbers = self._program.numbers()
        return self._program.executor.repeat(self._commands, inputs, self._fresh, numbers)

    def _survey(self, storages: list[Storage], owners: list[Any]) -> tuple[list[Storage], Any]:
        grads = [*map(_GRAD_STORAGE, owners)]
        written = [*map(storages.__getitem__, self._written), *grads]
        # A buffer that has been handed to other code keeps its identity, but has no size.
        places = [*map(_IDENTITY, storages), *map(_IDENTITY, grads), *map(_SIZE, written)]
        return written, (places, [*map(_GRAD_EXTRAS, owners)])

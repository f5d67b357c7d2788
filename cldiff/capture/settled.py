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

_STORAGE, _VALUE, _DATA = map(attrgetter, ("_storage", "value", "data"))
_IDENTITY, _EXTRAS = attrgetter("identity"), attrgetter("_cached", "_leaf", "_strides")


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
        self._owners, self._writes = owners, len(written) + len(owners)
        # The gradients go before these, so that all that is written comes first.
        self._order = [*written, *sorted({*range(len(storages))} - {*written})]
        self._description = self._survey(storages, arguments)[1]

    def overwritten(self, storages: list[Storage], arguments: Arguments) -> list[Storage] | None:
        """Return what a repeat would overwrite, if all is where it was and nothing could notice."""
        try:
            written, description, is_alone = self._survey(storages, arguments)
        except AttributeError:  # A gradient is missing, or a value is not in a buffer.
            return None
        is_settled = is_alone and description == self._description
        return written if is_settled and self._program.executor.can_repeat() else None

    def repeat(self, given: Sequence[Value]) -> dict[int, Buffer]:
        """Run again on these arguments, and return the buffers that differ."""
        inputs = {place: given[at].data for place, at in self._given}
        numbers = self._program.numbers()
        return self._program.executor.repeat(self._commands, inputs, self._fresh, numbers)

    def _survey(
        self, storages: list[Storage], arguments: Arguments
    ) -> tuple[list[Storage], Any, bool]:
        """Return what is written, where everything is, and if nothing else holds the former."""
        grads = [find(arguments)._grad for find in self._owners]
        held = [*map(_STORAGE, grads)]
        is_alone = ownership.all_alone(grads + held, lists=2)
        held += map(storages.__getitem__, self._order)
        values = [*map(_VALUE, held)]
        buffers = [*map(_DATA, values)]
        count = self._writes
        is_alone &= ownership.all_alone(values[:count] + buffers[:count], lists=2)
        return held[:count], ([*map(_IDENTITY, buffers)], [*map(_EXTRAS, grads)]), is_alone

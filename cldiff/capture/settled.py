"""Repeating a replay whose state stays in the same buffers, with no loop over its tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from cldiff.capture.matching import Arguments, Finder
from cldiff.capture.program import Program
from cldiff.execution import ownership
from cldiff.runtime.buffers import Buffer
from cldiff.runtime.queue import Command
from cldiff.tape.value import Value
from cldiff.tensors.storage import Storage


class Settled:
    """A run that overwrote all the state that it can. Only `given` and `fresh` places can move."""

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
        written: tuple[int, ...],
        moving: tuple[int, ...],
        owners: list[Finder],
    ) -> None:
        """Remember where the state is, which of it is overwritten, and whose gradients are."""
        self._owners = owners
        staying = tuple([at for at in range(len(storages)) if at not in moving])
        self._is_alone, self._survey = _inspections(staying, written, len(owners))
        self._description = self._survey(storages, [find(arguments) for find in owners])[1]

    def overwritten(self, storages: list[Storage], arguments: Arguments) -> list[Storage] | None:
        """Return what a repeat would overwrite, if all is where it was and nothing could notice."""
        owners = [find(arguments) for find in self._owners]
        try:
            is_alone = self._is_alone(storages, owners)
            written, description = self._survey(storages, owners)
        except AttributeError:  # A gradient is missing, or a value is not in a buffer.
            return None
        is_settled = is_alone and description == self._description
        return written if is_settled and self._program.executor.can_repeat() else None

    def repeat(self, given: Sequence[Value]) -> dict[int, Buffer]:
        """Run again on these arguments and moving state, and return the buffers that differ."""
        inputs = {place: given[at].data for place, at in self._given}
        numbers = self._program.numbers()
        return self._program.executor.repeat(self._commands, inputs, self._fresh, numbers)


@functools.lru_cache(maxsize=256)
def _inspections(
    staying: tuple[int, ...], written: tuple[int, ...], owners: int
) -> tuple[Callable[..., bool], Callable[..., Any]]:
    """Return two functions of the state and the gradients' owners, spelled out for speed.

    One says if nothing else holds what is written. The other gives that, and where everything is.
    """
    state = [f"state[{at}]" for at in staying]
    grads = [f"owners[{at}]._grad" for at in range(owners)]
    theirs = [f"{grad}._storage" for grad in grads]
    homes = [*(f"state[{at}]" for at in written), *theirs]
    contents = [f"{home}.{path}" for home in homes for path in ("value", "value.data")]
    places = [f"{storage}.value.data.identity" for storage in (*state, *theirs)]
    places += [f"{grad}.{name}" for grad in grads for name in ("_cached", "_leaf", "_strides")]
    survey = eval(f"lambda state, owners: ([{', '.join(homes)}], [{', '.join(places)}])")
    return ownership.all_alone("state, owners", [*grads, *theirs, *contents]), survey

"""The interpreter, dressed as the kernel that it stands in for."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from cldiff.builder.assembly import Assembly, Part
from cldiff.builder.routine import Code
from cldiff.caching import Cache
from cldiff.interpreter.instructions import SCALARS
from cldiff.interpreter.machine import Machine, Translation, UntranslatableError
from cldiff.interpreter.translation import RECORD_HEADER
from cldiff.runtime.arena import NO_BUFFER
from cldiff.runtime.buffers import Buffer
from cldiff.runtime.kernels import Kernel
from cldiff.runtime.queue import Queue

_TRANSLATED_BYTES_KEPT = 16 << 20
_SCALARS_IN_AN_ARGUMENT = 16
_SCALAR_ARGUMENTS = SCALARS // _SCALARS_IN_AN_ARGUMENT
_Setter = Callable[[int, bytes], None]

_translations: Cache[tuple[Translation | None]] = Cache(_TRANSLATED_BYTES_KEPT)


class Script(NamedTuple):
    """A launch as the interpreter reads it, and the slot of each argument that is a scalar."""

    words: bytes
    slots: dict[int, int]
    needs_complete: bool
    buffers: int
    local_bytes: int


def script_for(
    machine: Machine, parts: Sequence[Part], assembly: Assembly, row: int
) -> Script | None:
    """Return its row in the tally, each part's record and their instructions; None to build it."""
    translations = {part.code: _translation(machine, part.code) for part in parts}
    indices: dict[Hashable, int] = {key: at for at, key in enumerate(assembly.arguments)}
    slots: dict[int, int] = {}
    start = 1 + sum(RECORD_HEADER + len(part.arguments) + len(part.sizes) for part in parts)
    starts, instructions, needs_complete, local_bytes = {}, b"", False, 0
    for code, translation in translations.items():
        if translation is None:
            return None
        starts[code] = start + len(instructions) // 4
        instructions += translation.words
        needs_complete |= translation.needs_complete
        local_bytes = max(local_bytes, translation.local_bytes)
    records = [row]
    for part in parts:
        entries = [
            indices[key] if parameter.is_pointer else slots.setdefault(indices[key], len(slots))
            for key, parameter in zip(part.arguments, part.code.parameters, strict=True)
        ]
        length = RECORD_HEADER + len(entries) + len(part.sizes)
        records += part.groups, length, starts[part.code], *entries, *part.sizes
    buffers = next((count for count in machine.buffer_counts if len(indices) < count), None)
    if buffers is None or len(slots) > SCALARS:
        return None
    words = np.array(records, np.int64).astype(np.int32).tobytes() + instructions
    return Script(words, slots, needs_complete, buffers, local_bytes)


class StandIn(Kernel):
    """A copy of the interpreter that takes another kernel's arguments, and does its work."""

    __slots__ = ("_own_buffers",)
    is_interpreted = True

    def __init__(
        self, interpreter: Kernel, assembly: Assembly, script: Script, tally: Buffer, queue: Queue
    ) -> None:
        self._take_after(interpreter)
        self.source = assembly.source
        for index in range(script.buffers):
            self.set_bytes(index, NO_BUFFER)
        self.set_bytes = _scalar_setter(self.set_bytes, script)
        self._own_buffers = queue.table(np.frombuffer(script.words, np.int32).copy()), tally
        for index, buffer in enumerate(self._own_buffers, script.buffers + _SCALAR_ARGUMENTS):
            self.set_buffer(index, buffer.handle)
        if script.local_bytes:
            self.set_local(index + 1, script.local_bytes)


def _scalar_setter(set_bytes: _Setter, script: Script) -> _Setter:
    """Return a function that puts a kernel's scalar in its slot among the interpreter's."""
    arguments = [bytearray(8 * _SCALARS_IN_AN_ARGUMENT) for _ in range(_SCALAR_ARGUMENTS)]
    for at, argument in enumerate(arguments, script.buffers):
        set_bytes(at, bytes(argument))

    def set_scalar(index: int, packed: bytes) -> None:
        at, slot = divmod(script.slots[index], _SCALARS_IN_AN_ARGUMENT)
        arguments[at][8 * slot : 8 * slot + len(packed)] = packed
        set_bytes(script.buffers + at, bytes(arguments[at]))

    return set_scalar


def _translation(machine: Machine, code: Code) -> Translation | None:
    if (known := _translations.get(key := (machine, code))) is None:
        try:
            translation = machine.translate(code)
        except UntranslatableError:
            translation = None
        known = _translations.add(key, (translation,), len(code.text) + len(code.statements))
    return known[0]

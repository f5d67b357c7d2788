"""The interpreter, dressed as the kernel that it stands in for."""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from cldiff.builder.assembly import Assembly, Part
from cldiff.builder.routine import Code
from cldiff.caching import Cache
from cldiff.interpreter.instructions import BUFFERS, SCALARS
from cldiff.interpreter.translation import RECORD_HEADER, Translation, translate
from cldiff.runtime.buffers import Buffer
from cldiff.runtime.kernels import Kernel
from cldiff.runtime.queue import Queue

_TRANSLATED_BYTES_KEPT = 16 << 20
_NO_BUFFER = struct.pack("P", 0)
_SCALARS_IN_AN_ARGUMENT = 16
_SCALAR_ARGUMENTS = SCALARS // _SCALARS_IN_AN_ARGUMENT
_Setter = Callable[[int, bytes], None]

_translations: Cache[tuple[Translation | None]] = Cache(_TRANSLATED_BYTES_KEPT)


class Script(NamedTuple):
    """A launch as the interpreter reads it, and the slot of each argument that is a scalar."""

    words: bytes
    slots: dict[int, int]
    needs_complete: bool


def script_for(parts: Sequence[Part], assembly: Assembly, row: int) -> Script | None:
    """Return its row in the tally, each part's record and their instructions; None to build it."""
    translations = {part.code: _translation(part.code) for part in parts}
    indices: dict[Hashable, int] = {key: at for at, key in enumerate(assembly.arguments)}
    slots: dict[int, int] = {}
    start = 1 + sum(RECORD_HEADER + len(part.arguments) + len(part.sizes) for part in parts)
    starts, instructions, needs_complete = {}, b"", False
    for code, translation in translations.items():
        if translation is None:
            return None
        starts[code] = start + len(instructions) // 4
        instructions += translation.words
        needs_complete |= translation.needs_complete
    records = [row]
    for part in parts:
        entries = [
            indices[key] if parameter.is_pointer else slots.setdefault(indices[key], len(slots))
            for key, parameter in zip(part.arguments, part.code.parameters, strict=True)
        ]
        length = RECORD_HEADER + len(entries) + len(part.sizes)
        records += part.groups, length, starts[part.code], *entries, *part.sizes
    if len(indices) >= BUFFERS or len(slots) > SCALARS:
        return None
    words = np.array(records, np.int64).astype(np.int32).tobytes() + instructions
    return Script(words, slots, needs_complete)


class StandIn(Kernel):
    """A copy of the interpreter that takes another kernel's arguments, and does its work."""

    __slots__ = ("_own_buffers",)
    is_interpreted = True

    def __init__(
        self, interpreter: Kernel, assembly: Assembly, script: Script, tally: Buffer, queue: Queue
    ) -> None:
        self._take_after(interpreter)
        self.source = assembly.source
        for index in range(BUFFERS):
            self.set_bytes(index, _NO_BUFFER)
        self.set_bytes = _scalar_setter(self.set_bytes, script.slots)
        self._own_buffers = queue.table(np.frombuffer(script.words, np.int32).copy()), tally
        for index, buffer in enumerate(self._own_buffers, BUFFERS + _SCALAR_ARGUMENTS):
            self.set_buffer(index, buffer.handle)


def _scalar_setter(set_bytes: _Setter, slots: dict[int, int]) -> _Setter:
    """Return a function that puts a kernel's scalar in its slot among the interpreter's."""
    arguments = [bytearray(8 * _SCALARS_IN_AN_ARGUMENT) for _ in range(_SCALAR_ARGUMENTS)]
    for at, argument in enumerate(arguments, BUFFERS):
        set_bytes(at, bytes(argument))

    def set_scalar(index: int, packed: bytes) -> None:
        at, slot = divmod(slots[index], _SCALARS_IN_AN_ARGUMENT)
        arguments[at][8 * slot : 8 * slot + len(packed)] = packed
        set_bytes(BUFFERS + at, bytes(arguments[at]))

    return set_scalar


def _translation(code: Code) -> Translation | None:
    if (known := _translations.get(code)) is None:
        translation = translate(code)
        known = _translations.add(code, (translation,), len(code.text) + len(code.statements))
    return known[0]

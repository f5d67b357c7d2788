"""Laying out instructions and their registers, and moving out of loops what does not change."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from cldiff.builder.terms import Type
from cldiff.interpreter import instructions
from cldiff.interpreter.instructions import LANES, REGISTER_BYTES, WORDS

_LINE = 64


class UntranslatableError(Exception):
    """A routine has text of its own, or is beyond the interpreter's limits."""


class Register(NamedTuple):
    """Where a value lies, and the depth of the block that sets it; None if it is a variable."""

    offset: int
    type: Type
    depth: int | None


class Writer:
    """A routine's open blocks. Registers form a stack, but moved ones lie above it for good."""

    def __init__(self) -> None:
        self._numbers = instructions.numbers()
        self._blocks: list[list[int]] = [[]]
        self._loops = [0]  # The depth of each loop's body, innermost last.
        self._ceiling, self._top, self._highest = REGISTER_BYTES, 0, 0
        self._largest_number = 0
        # The newest instruction's result, and where its offset is written.
        self._newest: tuple[Register, int] | None = None

    @property
    def length(self) -> int:
        """How many words the innermost block has."""
        return len(self._blocks[-1])

    def knows(self, key: Hashable) -> bool:
        """Whether there is such an instruction."""
        return key in self._numbers

    def finish(self) -> tuple[bytes, bool]:
        """Return the instructions, and whether they need the complete interpreter."""
        if self._highest > self._ceiling:
            raise UntranslatableError
        (words,) = self._blocks
        needs_complete = self._largest_number >= instructions.common_count()
        return struct.pack(f"{len(words)}i", *words), needs_complete

    @contextmanager
    def block(self, *, repeats: bool) -> Iterator[list[int]]:
        """Collect a block's words, for the caller to `extend` the enclosing one with."""
        self._blocks.append([])
        self._loops.append(len(self._blocks) - 1 if repeats else self._loops[-1])
        self._newest = None
        with self.temporaries():
            yield self._blocks[-1]
        self._blocks.pop()
        self._loops.pop()
        self._newest = None

    @contextmanager
    def temporaries(self) -> Iterator[None]:
        """Free the registers that are taken within a block."""
        top = self._top
        yield
        self._top = top

    def extend(self, words: Sequence[int]) -> None:
        """Append words as they are."""
        self._blocks[-1] += words
        self._newest = None

    def emit(self, key: Hashable, *fields: int) -> None:
        """Append an instruction."""
        self.extend(self._instruction(key, *fields))

    def compute(
        self, key: Hashable, type: Type, *fields: int, more: Sequence[int] = ()
    ) -> Register:
        """Append an instruction that sets a new register, and any `more` words of it."""
        result, at = self.register(type), self.length + 1
        self.extend([*self._instruction(key, result.offset, *fields), *more])
        self._newest = result, at
        return result

    def derive(
        self,
        key: Hashable,
        type: Type,
        operands: Sequence[Register],
        *fields: int,
        more: Sequence[int] = (),
    ) -> Register:
        """Like `compute`, for an instruction that depends on `operands` alone and cannot fail."""
        depth = 0
        for operand in operands:
            depth = max(depth, len(self._blocks) if operand.depth is None else operand.depth)
        if depth >= self._loops[-1] and operands:
            return self.compute(key, type, *fields, more=more)
        self._ceiling -= _size(type)
        self._blocks[depth] += *self._instruction(key, self._ceiling, *fields), *more
        self._newest = None
        return Register(self._ceiling, type, depth)

    def redirect(self, value: Register, variable: Register) -> bool:
        """Have the newest instruction set a variable in place of `value`, if that is its result."""
        newest, self._newest = self._newest, None
        # The very register, and not another name for it, which may have other uses.
        if newest is None or newest[0] is not value:
            return False
        self._blocks[-1][newest[1]] = variable.offset
        return True

    def register(self, type: Type) -> Register:
        """Take a register."""
        return Register(self.reserve(_size(type)), type, len(self._blocks) - 1)

    def reserve(self, size: int) -> int:
        """Take some bytes, and return their offset."""
        start = self._top
        self._top += -(-size // _LINE) * _LINE
        self._highest = max(self._highest, self._top)
        return start

    def _instruction(self, key: Hashable, *fields: int) -> list[int]:
        if (number := self._numbers.get(key)) is None:
            raise UntranslatableError
        self._largest_number = max(self._largest_number, number)
        return [number, *fields, 0, 0, 0, 0][:WORDS]


def width(type: Type) -> int:
    """Return the bytes in each lane of a register."""
    return max(type.dtype.itemsize, 4)


def _size(type: Type) -> int:
    if LANES % type.lanes:
        raise UntranslatableError
    return LANES * width(type)

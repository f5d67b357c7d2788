"""Laying out instructions and their registers, and moving out of loops what does not change."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from cldiff.builder.terms import Type
from cldiff.interpreter.instructions import WORDS
from cldiff.interpreter.machine import UntranslatableError


class Register(NamedTuple):
    """Where a value lies, and the depth of the block that sets it; None if it is a variable.

    An array's register also says which memory it points to.
    """

    offset: int
    type: Type
    depth: int | None
    space: str = "global"


class Writer(ABC):
    """A routine's open blocks. What they reserve forms a stack, in units of `line` bytes."""

    def __init__(self, numbers: Mapping[Hashable, int], common_count: int, line: int) -> None:
        self._numbers, self._common_count, self._line = numbers, common_count, line
        self._needs_complete = False
        self._blocks: list[list[int]] = [[]]
        self._loops = [0]  # The depth of each loop's body, innermost last.
        self._top = self._highest = 0
        # The newest instruction's result, and where its offset is written.
        self._newest: tuple[Register, int] | None = None

    @property
    def length(self) -> int:
        """How many words the innermost block has."""
        return len(self._blocks[-1])

    def knows(self, key: Hashable) -> bool:
        """Whether there is such an instruction."""
        return key in self._numbers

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

    def emit(self, key: Hashable, *fields: int, lanes: int = 1) -> None:
        """Append an instruction."""
        self.extend(self._instruction(key, lanes, *fields))

    def compute(
        self, key: Hashable, type: Type, *fields: int, more: Sequence[int] = ()
    ) -> Register:
        """Append an instruction that sets a new register, and any `more` words of it."""
        result, at = self.register(type), self.length + 1
        self.extend([*self._instruction(key, type.lanes, result.offset, *fields), *more])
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
        offset = self._offset(type, is_moved=True)
        self._blocks[depth] += *self._instruction(key, type.lanes, offset, *fields), *more
        self._newest = None
        return Register(offset, type, depth)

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
        return Register(self._offset(type, is_moved=False), type, len(self._blocks) - 1)

    def reserve(self, size: int) -> int:
        """Take some bytes, and return their offset."""
        start = self._top
        self._top += -(-size // self._line) * self._line
        self._highest = max(self._highest, self._top)
        return start

    def _instruction(self, key: Hashable, lanes: int, *fields: int) -> list[int]:
        if (number := self._numbers.get(key)) is None:
            raise UntranslatableError
        self._needs_complete |= number >= self._common_count
        return [self._first_word(number, lanes), *fields, 0, 0, 0, 0][:WORDS]

    @abstractmethod
    def _first_word(self, number: int, lanes: int) -> int: ...

    @abstractmethod
    def _offset(self, type: Type, *, is_moved: bool) -> int:
        """Find room for a value. A moved one outlasts the block in which it is asked for."""


def width(type: Type) -> int:
    """Return the bytes in each lane of a register."""
    return max(type.dtype.itemsize, 4)

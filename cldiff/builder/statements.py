"""What a routine does, as data. Drivers build its text; the interpreter runs this."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from enum import Enum, auto
from typing import Any

from cldiff.builder.ops import Op
from cldiff.builder.terms import Type


class Action(Enum):
    """A statement that is not the naming of a term."""

    LOCAL = auto()  # The detail is the array's offset in the group's memory.
    PRIVATE = auto()  # The detail is the array's size in bytes.
    OFFSET = auto()  # Operands: an array and an index. The detail is the size of an element.
    DECLARE = auto()  # Its operand, if it has one, is the first value.
    ASSIGN = auto()
    STORE = auto()  # Operands: an array, an index or a vector of them, and a value.
    RETURN = auto()
    PREFETCH = auto()  # Operands: an array and an index.
    BARRIER = auto()
    TEXT = auto()  # OpenCL C that only a driver can understand.

    # Each of these opens a block, which END closes.
    LOOP = auto()  # Operands: the start, the stop and the step.
    FOREVER = auto()
    IF = auto()
    ELSE = auto()
    PRODUCT = auto()  # This and the next are the idioms of `tiles`.
    TRANSPOSE = auto()
    STORE_FIRST = auto()  # The idiom of `tails`.
    # Operands: a variable, a value, and the bits in which its owner's number differs.
    SWAP = auto()

    BREAK_UNLESS = auto()
    END = auto()


IDIOMS = frozenset({Action.PRODUCT, Action.TRANSPOSE, Action.STORE_FIRST, Action.SWAP})
OPENING = IDIOMS | {Action.LOOP, Action.FOREVER, Action.IF, Action.ELSE}

# What it does, the name that it sets, its type, the names of its operands, and any detail.
Statement = tuple[Op | Action, str, Type | None, Sequence[str], Any]


def pack(statements: list[Statement]) -> bytes:
    """Return statements in a form that is cheap to keep, since most are never looked at."""
    return pickle.dumps(statements)


def unpack(packed: bytes) -> list[Statement]:
    """Undo `pack`."""
    return list(pickle.loads(packed))

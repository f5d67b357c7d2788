"""Indices as sums of products, added in the order that leaves least work in the inner loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from cldiff.builder.ops import Op
from cldiff.builder.statements import Action, Statement
from cldiff.builder.terms import Type
from cldiff.dtypes import int32
from cldiff.interpreter.writing import Register, Writer

_INDEX = Type(int32)
_VARIES = 1 << 30

# Each addend is one register, or two to multiply.
Sum = list[tuple[Register, ...]]


def addends(statements: Sequence[Statement]) -> Iterator[str]:
    """Yield the names in the places that can take a sum which is not yet written."""
    for what, _, type, operands, _ in statements:
        if (what is Op.ADD and type == _INDEX) or (what is Op.LOAD and len(operands) == 1):
            yield from operands
        elif what is Action.STORE or what is Action.PREFETCH:
            yield operands[1]


class Sums:
    """Writes sums. Their integers wrap around, so any order gives the same one."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    @staticmethod
    def combine(op: Op, operands: Sequence[Register | Sum]) -> Sum:
        """Return the sum of some operands, or the product of two registers."""
        parts = [addend for x in operands for addend in ([(x,)] if isinstance(x, Register) else x)]
        return parts if op is Op.ADD else [parts[0] + parts[1]]

    @staticmethod
    def can_wait(total: Sum) -> bool:
        """Whether a sum would be the same if it were written later."""
        return all(_depth(addend) < _VARIES for addend in total)

    def written(self, total: Sum) -> Register:
        """Return a register with a sum's value."""
        first, *rest = sorted(total, key=_order)
        value = first[0] if len(first) == 1 else self._derive((Op.MUL, int32), first)
        for addend in rest:
            key = (Op.ADD, int32) if len(addend) == 1 else ("scalar", Op.FMA)
            value = self._derive(key, (*addend, value))
        return value

    def in_two(self, index: Register | Sum) -> list[Register]:
        """Return one or two registers that add up to an index."""
        if isinstance(index, Register):
            return [index]
        *rest, last = sorted(index, key=_order)
        return [self.written(part) for part in (rest, [last]) if part]

    def _derive(self, key: tuple[object, object], operands: Sequence[Register]) -> Register:
        return self._writer.derive(key, _INDEX, operands, *[x.offset for x in operands])


def _depth(addend: Sequence[Register]) -> int:
    return max([_VARIES if x.depth is None else x.depth for x in addend])


def _order(addend: Sequence[Register]) -> tuple[int, int]:
    return _depth(addend), -len(addend)

"""The translation of routines for a processor."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from cldiff.builder.assembly import KernelSource
from cldiff.builder.ops import Op
from cldiff.builder.routine import Code
from cldiff.builder.statements import Action
from cldiff.builder.terms import Type
from cldiff.dtypes import int32, int64
from cldiff.interpreter.cpu import instructions
from cldiff.interpreter.cpu.instructions import LANES, PRODUCT_COLUMNS, PRODUCT_ROWS
from cldiff.interpreter.machine import Translation, UntranslatableError
from cldiff.interpreter.translation import Translator, offsets
from cldiff.interpreter.writing import Register, Writer, width
from cldiff.runtime.profiling import Work

_CACHE_LINE = 64
_SECONDS_AN_INSTRUCTION = 3e-9


@dataclass(frozen=True)
class CpuMachine:
    """A processor's `Machine`."""

    attributes: str
    local_bytes: int
    group_size = 1
    buffer_counts = (instructions.BUFFERS,)
    seconds_a_tally = _SECONDS_AN_INSTRUCTION * instructions.INSTRUCTIONS_PER_TALLY

    def sources(self, *, complete: bool) -> list[KernelSource]:
        """Return an interpreter's one kernel."""
        return [
            instructions.interpreter_source(self.attributes, self.local_bytes, complete=complete)
        ]

    def translate(self, code: Code) -> Translation:
        """Return a routine's instructions."""
        writer = _Writer()
        _Translator(code, writer).write()
        return writer.finish()

    def seconds(self, work: Work, groups: int) -> float:
        """Guess how much longer a launch takes than if it were built."""
        count = work.flops / 1500 + max(work.bytes / 4, work.additions / 10)
        return count * _SECONDS_AN_INSTRUCTION


class _Writer(Writer):
    """Registers are on the stack, but moved ones lie above it for good."""

    def __init__(self) -> None:
        super().__init__(instructions.numbers(), instructions.common_count(), _CACHE_LINE)
        self._ceiling = instructions.REGISTER_BYTES

    def finish(self) -> Translation:
        if self._highest > self._ceiling:
            raise UntranslatableError
        (words,) = self._blocks
        return Translation(struct.pack(f"{len(words)}i", *words), self._needs_complete)

    def _first_word(self, number: int, lanes: int) -> int:
        return number

    def _offset(self, type: Type, *, is_moved: bool) -> int:
        if LANES % type.lanes:
            raise UntranslatableError
        if not is_moved:
            return self.reserve(LANES * width(type))
        self._ceiling -= LANES * width(type)
        return self._ceiling


class _Translator(Translator):
    ADDRESS = Type(int32)  # The narrowest register has room for one.

    def _act(self, what: Action, type: Any, operands: list[Register], detail: Any) -> None:
        if what is Action.PREFETCH:
            self._writer.emit(what, detail, operands[0].offset, *self._address(operands[1]))
        elif what is Action.PRODUCT:
            self._product((what, type), operands, *detail)
        else:
            self._writer.emit((what, type), *offsets(operands))

    def _product(self, key: Hashable, operands: list[Register], height: int, breadth: int) -> None:
        """Cover a tile with the instruction's own, whose edges repeat the last row or column."""
        fields = iter(offsets(operands))
        bounds, totals, rows, columns = (
            [*islice(fields, count)] for count in (3, height * breadth, height, breadth)
        )
        table = next(fields, self._constant(0, int64).offset)
        corners = product(range(0, height, PRODUCT_ROWS), range(0, breadth, PRODUCT_COLUMNS))
        for top, left in corners:
            down = [min(top + x, height - 1) for x in range(PRODUCT_ROWS)]
            across = [min(left + x, breadth - 1) for x in range(PRODUCT_COLUMNS)]
            self._writer.emit(key, *bounds, table)
            self._writer.extend([rows[y] for y in down] + [columns[x] for x in across])
            self._writer.extend([totals[y * breadth + x] for y in down for x in across])

    def _access(self, what: Op | Action, array: Register, type: Type) -> Hashable:
        size = type.dtype.itemsize
        return (what, size) if what in (Op.GATHER, Op.SCATTER) else (what, size, type.lanes)

    def _part(self, value: Register, type: Type, first: int) -> Register:
        key, start = (Op.SWIZZLE, width(type), type.lanes), value.offset + first * width(type)
        return self._writer.derive(key, type, [value], start)

    def _picked(self, type: Type, operands: list[Register], chosen: Sequence[int]) -> Register:
        lanes = [x.offset + lane * width(x.type) for x in operands for lane in range(x.type.lanes)]
        repeated = [lanes[lane] for lane in chosen] * (LANES // len(chosen))
        return self._writer.derive((Op.VECTOR, width(type)), type, operands, more=repeated)

    def _whole_call(self, primitive: Any, type: Type, operands: list[Register]) -> Register | None:
        *first, last = (operand.type for operand in operands)
        key = (Op.CALL, primitive, *first, Type(last.dtype, LANES))
        return self._derive(key, type, operands) if self._knows(key) else None

    def _raw(self, text: str, type: Type, operands: list[Register]) -> Register:
        if text == "get_local_id(0)":
            return self._constant(0, type.dtype)
        return super()._raw(text, type, operands)

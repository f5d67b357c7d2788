"""The translation of routines for a GPU."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cldiff.builder.assembly import KernelSource
from cldiff.builder.ops import Op
from cldiff.builder.routine import Code
from cldiff.builder.statements import Action
from cldiff.builder.terms import Type
from cldiff.dtypes import float32, int32, uint16, uint32, uint64
from cldiff.interpreter.gpu import instructions
from cldiff.interpreter.gpu.allocation import NUMBER_SHIFT, placed
from cldiff.interpreter.instructions import WORDS
from cldiff.interpreter.machine import Translation, UntranslatableError
from cldiff.interpreter.translation import Translator
from cldiff.interpreter.writing import Register, Writer, width
from cldiff.runtime.profiling import Work

# Fitted to an H100.
_GROUPS_ON_A_UNIT, _LEAST_INSTRUCTIONS, _SECONDS_AN_INSTRUCTION = 4, 300, 4.5e-7
# Of the 48 KiB that NVIDIA's cards have, an interpreter takes up to four for its arguments.
_MOST_LOCAL_BYTES = 43 << 10
_WORD = 4


@dataclass(frozen=True)
class GpuMachine:
    """A GPU's `Machine`."""

    attributes: str
    group_size: int
    compute_units: int
    has_halves: bool
    buffer_counts = (instructions.FEW_BUFFERS, instructions.MANY_BUFFERS)
    seconds_a_tally = _SECONDS_AN_INSTRUCTION / instructions.TALLIES_PER_INSTRUCTION

    def sources(self, *, complete: bool) -> list[KernelSource]:
        """Return an interpreter's kernels."""
        settings = self.attributes, self._together, self.has_halves, complete
        return [instructions.interpreter_source(x, *settings) for x in self.buffer_counts]

    def translate(self, code: Code) -> Translation:
        """Return a routine's instructions."""
        writer = _Writer(self.has_halves)
        _Translator(code, writer).write()
        # After the routine's own local memory comes a word for each item, through which they swap.
        if (local_bytes := code.local_bytes + _WORD * self.group_size) > _MOST_LOCAL_BYTES:
            raise UntranslatableError
        return writer.finish()._replace(local_bytes=local_bytes)

    def seconds(self, work: Work, groups: int) -> float:
        """Guess how long a launch takes."""
        total = work.flops + max(work.bytes * 2, work.additions)
        each = _LEAST_INSTRUCTIONS + total / (self.group_size * min(groups, self._together))
        return each * _SECONDS_AN_INSTRUCTION

    @property
    def _together(self) -> int:
        return _GROUPS_ON_A_UNIT * self.compute_units


class _Writer(Writer):
    """Only private arrays are on the stack. Registers get their offsets at the end."""

    def __init__(self, has_halves: bool) -> None:
        super().__init__(
            instructions.numbers(has_halves), instructions.common_count(has_halves), line=8
        )
        self._sizes: list[int] = []

    def finish(self) -> Translation:
        rows = np.array(self._blocks, np.int64).reshape(-1, WORDS)
        jumps = [self._first_word(self._numbers[key], 1) for key in ("next", Action.END)]
        rows, taken = placed(rows, self._sizes, jumps, self._highest)
        if taken > instructions.REGISTER_BYTES:
            raise UntranslatableError
        return Translation(rows.astype(np.int32).tobytes(), self._needs_complete)

    def _first_word(self, number: int, lanes: int) -> int:
        return number + (lanes << instructions.LANES_SHIFT)

    def _offset(self, type: Type, *, is_moved: bool) -> int:
        self._sizes.append(type.lanes * width(type))
        return (len(self._sizes) << NUMBER_SHIFT) + (type.lanes > 1) * width(type) // _WORD


class _Translator(Translator):
    ADDRESS = Type(uint64)

    def _knows(self, key: Hashable) -> bool:
        return key == (Action.SWAP, Type(float32)) or super()._knows(key)

    def _declare(self, type: Type, *, is_set: bool) -> Register:
        """Its register is kept from its first use on, which must come before any loop over it."""
        variable = super()._declare(type, is_set=is_set)
        if not is_set:
            self._writer.emit((Op.CONSTANT, width(type)), variable.offset)
        return variable

    def _act(self, what: Action, type: Any, operands: list[Register], detail: Any) -> None:
        if what is Action.SWAP:
            self._swap(*operands)
        elif what is not Action.PREFETCH:
            self._writer.emit(what)

    def _swap(self, variable: Register, value: Register, mask: Register) -> None:
        memory = self._once(Action.LOCAL, self.ADDRESS, self._code.local_bytes)
        memory, thread = memory._replace(space="local"), self._once("thread", Type(int32))
        self._store(value.type.dtype, memory, thread, value)
        self._writer.emit(Action.BARRIER)
        other = self._derive((Op.XOR, int32), thread.type, [thread, mask])
        self._assign(variable, self._load(value.type, memory, other), is_last_use=True)
        self._writer.emit(Action.BARRIER)

    def _access(self, what: Op | Action, array: Register, type: Type) -> Hashable:
        return what, array.space, type.dtype.itemsize

    def _part(self, value: Register, type: Type, first: int) -> Register:
        offset = _lane(value, first) + (value.offset % _WORD if type.lanes > 1 else 0)
        return self._same(value._replace(offset=offset), type)

    def _picked(self, type: Type, operands: list[Register], chosen: Sequence[int]) -> Register:
        lanes = [_lane(x, lane) for x in operands for lane in range(x.type.lanes)]
        more = [lanes[lane] for lane in chosen] + [0] * (-len(chosen) % WORDS)
        # A copy, so that it is not written straight into a variable whose lanes it still needs.
        return self._writer.derive((Op.VECTOR, width(type)), type, operands, more=more)._replace()

    def _whole_call(self, primitive: Any, type: Type, operands: list[Register]) -> Register | None:
        if primitive is Op.DIV and len(operands) == 1:
            operands = [self._constant(1.0, type.dtype), *operands]
        if primitive is Op.DIV or primitive is Op.SQRT:
            return self._elementwise(primitive, type, operands)
        dtypes = (uint16 if x.type.dtype.is_half else x.type.dtype for x in operands)
        key = (Op.CALL, primitive, *dtypes)
        return self._derive(key, type, operands) if self._knows(key) else None

    def _raw(self, text: str, type: Type, operands: list[Register]) -> Register:
        if text == "get_local_id(0)":
            return self._once("thread", type)
        if text == "as_ushort2({0})":
            high = self._elementwise(
                Op.SHIFT_RIGHT, Type(uint32), [*operands, self._constant(16, uint32)]
            )
            return self._picked(type, [self._masked(operands[0], 0xFFFF), high], (0, 1))
        return super()._raw(text, type, operands)


def _lane(value: Register, lane: int) -> int:
    """Return the offset of one lane of a register, as a scalar."""
    step = value.offset % _WORD
    return value.offset - step + lane * step * _WORD

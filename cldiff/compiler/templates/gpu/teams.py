"""Teams of a GPU's work items that share a reduction, and how they combine their values."""

from __future__ import annotations

from collections.abc import Sequence

from cldiff.builder import ptx
from cldiff.builder.ops import Op
from cldiff.builder.routine import Array
from cldiff.builder.terms import Term, apply, literal, select
from cldiff.compiler.formula import Draft
from cldiff.compiler.target import GPU_GROUP_SIZE
from cldiff.dtypes import DType, bool_, float32, int32

_FAN_IN = 8


class Team:
    """This work item's team. Members are neighbours `along_rows`, and otherwise teams are."""

    def __init__(
        self, draft: Draft, size: int, along_rows: bool, lanes: int, dtypes: Sequence[DType]
    ) -> None:
        self._routine = routine = draft.routine
        self.size, self.count = size, GPU_GROUP_SIZE // size
        self._thread = routine.thread()
        high, low = routine.divide(self._thread, routine.index(size if along_rows else self.count))
        self.number, self.member = map(routine.let, (high, low) if along_rows else (low, high))
        self._is_adjacent = along_rows and self.count > 1
        self._swaps = self._is_adjacent and draft.target.takes_ptx and set(dtypes) == {float32}
        shared = dict.fromkeys(dtypes) if size > 1 and not self._swaps else ()
        self._memory = {dtype: routine.local(dtype, GPU_GROUP_SIZE * lanes) for dtype in shared}

    def combined(self, op: Op, value: Term) -> Term:
        """Combine the members' values, in an order that gives them all the same bits."""
        if self._swaps:
            return self._by_swaps(op, value)
        exchange = self._along_rows if self._is_adjacent else self._down_columns
        return self._routine.let(exchange(op, value, self._memory[value.dtype]))

    def _by_swaps(self, op: Op, value: Term) -> Term:
        for mask in (1 << bit for bit in range(self.size.bit_length() - 1)):
            other = ptx.swapped(self._routine, value, literal(mask, int32))
            # In one order for both, since a maximum of two zeros takes the sign of one.
            is_first = literal(True, bool_) if op is Op.ADD else (self.member & mask).equals(0)
            pair = select(is_first, value, other), select(is_first, other, value)
            value = self._routine.let(apply(op, *pair))
        return value

    def _along_rows(self, op: Op, value: Term, memory: Array) -> Term:
        done = 1
        while done < self.size:
            count = min(self.size // done, _FAN_IN)
            self._show(value, memory)
            first = self._thread - self.member % (done * count)
            value = self._routine.let(
                _tree(op, [memory.load(first + n * done) for n in range(count)])
            )
            done *= count
        return value

    def _down_columns(self, op: Op, value: Term, memory: Array) -> Term:
        """Each round leaves fewer members' values, of which an item combines one element."""
        routine, members = self._routine, self.size
        self._show(value, memory)
        while members > 1:
            count = min(members, _FAN_IN)
            members //= count
            width = members * self.count * value.lanes
            # Spare items repeat the others' work, since PoCL 3 crashes on a branch here.
            values = [memory.load(self._thread % width + n * width) for n in range(count)]
            self._show(routine.let(_tree(op, values)), memory)
        return memory.load(self.number * value.lanes, value.lanes, aligned=True)

    def _show(self, value: Term, memory: Array) -> None:
        self._routine.barrier()
        self._routine.store(memory, self._thread * value.lanes, value, aligned=True)
        self._routine.barrier()


def _tree(op: Op, values: Sequence[Term]) -> Term:
    while len(values) > 1:
        values = [apply(op, *values[at : at + 2]) for at in range(0, len(values), 2)]
    return values[0]

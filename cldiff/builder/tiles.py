"""The steps on small tiles that most of a processor's time goes into.

Each is written as an idiom, which the interpreter does in a few instructions.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from cldiff.builder.routine import Array, Routine
from cldiff.builder.statements import Action
from cldiff.builder.terms import Term, Type, literal, shuffle, vector
from cldiff.dtypes import int64

SQUARE = 8  # The side of a transpose in registers.

# For each round: how far apart paired lines are, the first result's lanes, the second's shift.
_SHUFFLES = (
    (1, (0, 8, 1, 9, 4, 12, 5, 13), 2),
    (2, (0, 1, 8, 9, 4, 5, 12, 13), 2),
    (4, (0, 1, 2, 3, 8, 9, 10, 11), 4),
)


class Lines(NamedTuple):
    """A tile's rows or columns. A step lies where `table` says, or else `stride` from the last."""

    arrays: Sequence[Array]
    stride: Term
    table: Array | None = None

    def load(self, step: Term, lanes: int = 1) -> list[Term]:
        """Return what each line has at a step."""
        at = self.table.load(step) if self.table else step * self.stride.cast(step.dtype)
        return [line.load(at, lanes) for line in self.arrays]


@contextmanager
def product(
    routine: Routine, rows: Lines, columns: Lines, depth: Term, lanes: int
) -> Iterator[list[list[Term]]]:
    """Yield zeros for each row and each vector of columns. The block adds their products, in order.

    It may do so in any form that runs well, but must change nothing else.
    """
    type = Type(rows.arrays[0].dtype, lanes)
    totals = [[routine.unset(type) for _ in columns.arrays] for _ in rows.arrays]
    flat = [total for line in totals for total in line]
    bounds = depth, rows.stride.cast(int64), columns.stride.cast(int64)
    arrays = [*rows.arrays, *columns.arrays, *filter(None, [rows.table])]
    operands: list[Term | Array] = [*bounds, *flat, *arrays]
    with routine.idiom(Action.PRODUCT, type, operands, (len(rows.arrays), len(columns.arrays))):
        zero = literal(0, type.dtype).spread(lanes)
        for total in flat:
            routine.assign(total, zero)
        yield totals


def transpose(
    routine: Routine, source: Array, pitch: Term, destination: Array, new_pitch: Term
) -> None:
    """Copy the square at the start of one array to the start of another, with rows as columns."""
    operands = source, pitch, destination, new_pitch
    with routine.idiom(Action.TRANSPOSE, Type(source.dtype, SQUARE), operands):
        lines = [routine.let(source.load(pitch * line, SQUARE)) for line in range(SQUARE)]
        turned = _shuffled(lines) if routine.whole_vectors else _picked(lines)
        for line, values in enumerate(turned):
            routine.store(destination, new_pitch * line, values)


def _picked(lines: Sequence[Term]) -> Sequence[Term]:
    return [vector([line.pick(lane) for line in lines]) for lane in range(SQUARE)]


def _shuffled(lines: Sequence[Term]) -> Sequence[Term]:
    """Transpose in three rounds of the shuffles that processors have, which only clang can name."""

    def mixed(upper: Term, lower: Term, lanes: Sequence[int], shift: int) -> Term:
        return shuffle(upper, lower, [lane + shift for lane in lanes])

    for distance, lanes, shift in _SHUFFLES:
        uppers = (line for line in range(SQUARE) if not line & distance)
        pairs = {x: (lines[x], lines[x + distance]) for x in uppers}
        lines = [
            mixed(*pairs[line & ~distance], lanes, shift if line & distance else 0)
            for line in range(SQUARE)
        ]
    return [lines[line] for line in (0, 2, 1, 3, 4, 6, 5, 7)]

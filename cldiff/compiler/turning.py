"""Reading an array across its rows on a processor, by transposing patches that later rows use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cldiff import dtypes
from cldiff.builder.routine import Array, Routine
from cldiff.builder.terms import Term, literal, maximum, minimum
from cldiff.builder.tiles import SQUARE, transpose
from cldiff.graph.index import Variable

if TYPE_CHECKING:
    from cldiff.compiler.formula import Formula

_LANES = 2 * SQUARE
_PATCHES = 128
# Fewer elements would not earn back the longer build.
_FEWEST_ELEMENTS = 1 << 16
_NO_ADDRESS = 1 << 30


class Patches:
    """For each vector of a row, a patch with the same vector of the rows that follow.

    A patch is known by its first address, so it is right however the loops arrive at it.
    """

    def __init__(self, routine: Routine, array: Array, stride: int, length: int) -> None:
        self._routine, self._array = routine, array
        self._stride, self._last = routine.size(stride), routine.size(length - 1)
        self._elements = routine.private(array.dtype, _PATCHES * SQUARE * _LANES)
        self._corners = routine.private(dtypes.int32, _PATCHES)
        with routine.loop(0, _PATCHES, _LANES, unroll=1) as at:
            routine.store(self._corners, at, literal(_NO_ADDRESS, dtypes.int32).spread(_LANES))

    def load(self, address: Term, column: Term) -> Term:
        """Return the vector that starts at an address, and at a column of its row."""
        routine = self._routine
        number = routine.let((column >> _LANES.bit_length() - 1) & _PATCHES - 1)
        patch = routine.offset(self._elements, number * (SQUARE * _LANES))
        corner = routine.variable(self._corners.load(number))
        with routine.when((address < corner) | (address >= corner + SQUARE)):
            self._fill(patch, address)
            routine.assign(corner, address)
            routine.store(self._corners, number, address)
        return routine.let(patch.load((address - corner) * _LANES, _LANES))

    def _fill(self, patch: Array, corner: Term) -> None:
        routine, array, stride = self._routine, self._array, self._stride
        is_inside = (corner >= 0) & (corner + stride * (_LANES - 1) + (SQUARE - 1) <= self._last)
        with routine.when(is_inside), routine.loop(0, _LANES, SQUARE, unroll=1) as lane:
            source = routine.offset(array, corner + lane * stride)
            transpose(routine, source, stride, routine.offset(patch, lane), routine.index(_LANES))
        with routine.otherwise(), routine.loop(0, SQUARE * _LANES, unroll=1) as at:
            address = corner + (at & _LANES - 1) * stride + at / _LANES
            routine.store(patch, at, array.load(minimum(maximum(address, 0), self._last)))


def keep_patches(formula: Formula, loops: Sequence[Variable]) -> None:
    """Ahead of some loops, give patches to loads that are contiguous along the last but one."""
    draft, routine = formula.draft, formula.draft.routine
    if len(loops) < 2 or not draft.target.outlines:
        return
    rows, columns = loops[-2:]
    for position in formula.positions:
        node, index = position.node, position.index
        if node is None or node in draft.members or node.dtype.itemsize < 4:
            continue
        stride = index.stride_along(columns) or 0
        if stride <= 1 or not 0 < index.mean_stride(rows) <= 1:
            continue
        if formula.jumps_along(index, rows) or formula.jumps_along(index, columns):
            continue
        is_worthwhile = rows.size >= SQUARE // 2 and node.size >= _FEWEST_ELEMENTS
        fits = columns.size <= _PATCHES * _LANES and routine.index_dtype is dtypes.int32
        if is_worthwhile and fits and index.magnitude + _LANES * stride < _NO_ADDRESS:
            draft.patches[position] = Patches(routine, draft.array(node), stride, node.size)

"""Tiles of operands in local memory, and the formulas that they are filled from."""

from __future__ import annotations

from typing import NamedTuple

from cldiff.builder.ops import Op
from cldiff.builder.ptx import CHUNK
from cldiff.builder.routine import Array
from cldiff.builder.terms import Term
from cldiff.compiler.formula import Formula
from cldiff.compiler.loops import Loops, vector_cost
from cldiff.compiler.templates.tensor_cores.tiling import LINE
from cldiff.graph.index import ZERO

CHUNKS = LINE // CHUNK
# Bulk copies count bytes in 31 bits.
_WIDEST_PITCH = 1 << 28


class Tile(NamedTuple):
    """A matrix in local memory, as panels of `lines` lines, from byte `start` on.

    A line's chunks are shuffled by its number, so that eight lines meet every bank. As an operand,
    it has its depth along the lines, or across them if it is `turned`.
    """

    memory: Array
    start: Term
    lines: int
    turned: bool
    # Turned TF32 is read word by word, from four lines that should each meet two chunks' banks.
    spacing: int = 1

    def offset(self, line: Term, chunk: Term, phase: Term | int) -> Term:
        """Return where a chunk lies. `phase` is `line % 8`, in a form that a compiler can share."""
        panel = (chunk >> 3) * (self.lines * LINE)
        return (
            self.start
            + panel
            + line * LINE
            + ((chunk ^ phase * self.spacing) & (CHUNKS - 1)) * CHUNK
        )


class Source(NamedTuple):
    """A matrix as a formula's term, with the loops that run over a tile's lines and along them."""

    formula: Formula
    term: Term
    over: Loops
    along: Loops

    @property
    def per_chunk(self) -> int:
        """The elements in a chunk."""
        return CHUNK // self.term.dtype.itemsize

    @property
    def lies_across(self) -> bool:
        """Whether its memory runs across the lines rather than along them."""
        over, along = (vector_cost(self.formula, x[-1], self.per_chunk) for x in self[2:])
        return over < along

    @property
    def has_whole_chunks(self) -> bool:
        """Whether each chunk is either zeros or an aligned chunk of a buffer."""
        (term, conditions), inner = unmasked(self.term), self.along[-1]
        if term.op is not Op.LOAD or self.formula.has_unknowns or inner.size % self.per_chunk:
            return False
        index = term.detail.position.index
        return (
            index.stride_along(inner) == 1
            and index.substitute({inner: ZERO}).is_multiple_of(self.per_chunk)
            and not any(self.formula.depends_on(x, inner) for x in conditions)
        )

    @property
    def is_plain_matrix(self) -> bool:
        """Whether its lines lie evenly spaced in a buffer, each in one piece of whole chunks."""
        if len(self.over) > 1 or len(self.along) > 1 or self.term.op is not Op.LOAD:
            return False
        (over,), (along,), position = self.over, self.along, self.term.detail.position
        pitch, index = position.index.stride_along(over), position.index
        is_inside = index.low >= 0 and index.high < position.node.size
        return self.has_whole_chunks and is_inside and along.size <= (pitch or 0) < _WIDEST_PITCH

    def transposed(self) -> Source:
        """Return the same matrix with its lines running the other way."""
        return self._replace(over=self.along, along=self.over)


def unmasked(term: Term) -> tuple[Term, list[Term]]:
    """Return what a term is where it is not zero, and the conditions for that."""
    conditions = []
    while term.op is Op.SELECT and _is_zero(term.operands[2]):
        conditions.append(term.operands[0])
        term = term.operands[1]
    return term, conditions


def _is_zero(term: Term) -> bool:
    constant = term.operands[0] if term.op is Op.BITCAST else term
    return constant.is_literal(0) and not repr(constant.detail).startswith("-")

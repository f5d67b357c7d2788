"""Leaving out the statements that the interpreter can do without."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

from cldiff.builder.ops import Op
from cldiff.builder.statements import IDIOMS, OPENING, Action, Statement

# These matter only if something uses what they name.
_NAMING = frozenset({*Op, Action.OFFSET, Action.LOCAL, Action.PRIVATE}) - {Op.CLAIM, Op.RAW}


def pruned(
    statements: Sequence[Statement], knows: Callable[[Hashable], bool]
) -> tuple[list[Statement], Counter[str]]:
    """Return the statements that have an effect, and how often they use each name."""
    kept: list[Statement] = []
    uses: Counter[str] = Counter()
    for statement in reversed([*_without_known_bodies(statements, knows)]):
        what, name, _, operands, detail = statement
        if what in _NAMING and name not in uses:
            continue
        if what is Action.LOOP and kept[-1][0] is Action.END:
            kept.pop()  # Such as a loop of hints.
            continue
        kept.append(statement)
        for operand in (*operands, detail) if what is Op.LOAD else operands:
            uses[operand] += 1
    return kept[::-1], uses


def _without_known_bodies(
    statements: Sequence[Statement], knows: Callable[[Hashable], bool]
) -> Iterator[Statement]:
    skipped = 0
    for statement in statements:
        what = statement[0]
        if skipped:
            skipped += (what in OPENING) - (what is Action.END)
        else:
            yield statement
            skipped = what in IDIOMS and knows((what, statement[2]))

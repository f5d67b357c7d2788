"""Storing the first lanes of a vector, where a row ends inside it."""

from __future__ import annotations

from cldiff.builder.routine import Array, Routine
from cldiff.builder.statements import Action
from cldiff.builder.terms import Term, Type
from cldiff.dtypes import float32, int32

MASKED = Type(float32, 16)
_MASKED_STORE = """#ifdef __AVX512F__
#define STORE_FIRST(to, value, count) \\
    __builtin_ia32_storeups512_mask((float *)(size_t)(to), value, (1 << count) - 1)
#else
#define STORE_FIRST(to, value, count) \\
    for (int lane = 0; lane < count; lane++) (to)[lane] = value[lane]
#endif"""


def store_first(
    routine: Routine, array: Array, first: Term, value: Term, count: Term, *, has_masks: bool
) -> None:
    """Store fewer lanes than a vector has: under a mask, or in pieces of a power of two."""
    destination, count = routine.offset(array, first), routine.let(count.cast(int32))
    with routine.idiom(Action.STORE_FIRST, value.type, (destination, value, count)):
        if has_masks and value.type == MASKED:
            routine.preamble[_MASKED_STORE] = None
            routine.hint(f"STORE_FIRST({destination.name}, {{0}}, {{1}});", value, count)
            return
        staging, width = routine.private(value.dtype, value.lanes), value.lanes
        routine.store(staging, 0, value)
        while width := width // 2:
            with routine.when((count & width).differs(0)):
                done = count & -2 * width
                routine.store(destination, done, staging.load(done, width))

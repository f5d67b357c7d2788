"""The primitives, each declared once: its traits, its shape and its gradient.

Gradients are written in primitives, so they fuse and differentiate again. Callers have checked
axes and shapes.
"""

# ruff: noqa: F401

from cldiff.tape.primitives.combining import contract, mean, reduce, scan, smallest, sum_to
from cldiff.tape.primitives.declaration import PRIMITIVES, Trait, having
from cldiff.tape.primitives.elementwise import flat, random_bits, require, sign
from cldiff.tape.primitives.indexing import (
    gather,
    index_dtype,
    iota,
    positions,
    put_from,
    put_slice,
    scatter,
    scatter_extremes,
)
from cldiff.tape.primitives.joining import concatenate
from cldiff.tape.primitives.runs import place_runs, sum_runs
from cldiff.tape.primitives.views import (
    affine,
    barrier,
    by_device,
    expand,
    move_axis,
    narrow_slice_gradient,
    pad,
    permute,
    reshape,
    resized,
    slice_from,
    take_slice,
)

ELEMENTWISE = having(Trait.ELEMENTWISE)
VIEWS = having(Trait.VIEW)
COSTLY = having(Trait.COSTLY)
IN_ROW_ORDER = having(Trait.NEEDS_ROW_ORDER)
PRODUCTS = having(Trait.PRODUCT)
LINEAR_RULES = {PRIMITIVES[op].gradient for op in having(Trait.LINEAR)} | {narrow_slice_gradient}

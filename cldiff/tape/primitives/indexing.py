"""Positions, and the primitives that read and write at them."""

from __future__ import annotations

import math

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import DType, Shape
from cldiff.graph.node import Scattering
from cldiff.graph.views import Steps
from cldiff.tape import primitives as p
from cldiff.tape.primitives.declaration import Three, Trait, Two, declare
from cldiff.tape.value import Value, constant, make, scalar, select

# Up to here, testing every position against every row is quicker than a scatter.
_DENSE_SCATTER_ROWS = 4
_DENSE_WRITE_ROWS = 128


def index_dtype(size: int) -> DType:
    """Return the narrowest dtype for positions in `range(size)`."""
    return dtypes.int32 if size < 2**31 else dtypes.int64


def iota(shape: Shape, axis: int, dtype: DType | None = None) -> Value:
    """Return each element's position along an axis."""
    return Value(Op.IOTA, (), shape, dtype or index_dtype(shape[axis]), axis)


declare(Op.IOTA, Trait.NONE, make=iota)


def positions(shape: Shape, dtype: DType | None = None) -> Value:
    """Return each element's row-major position."""
    # With its rank kept, it is seldom equal to another by chance, which would take a new recipe.
    ones = (1,) * (len(shape) - 1)
    return p.reshape(iota((*ones, math.prod(shape)), len(ones), dtype), shape)


def gather(x: Value, axis: int, index: Value) -> Value:
    """Read `x` at `index` along an axis; elsewhere their shapes agree. Negative reads as zero."""
    return make(Op.GATHER, (x, index), index.shape, x.dtype, axis)


def _gather_gradient(grad: Value, result: Value, x: Value, index: Value, axis: int) -> Two:
    return scatter(constant(0, x.dtype, x.shape), axis, index, grad, add=True), None


declare(
    Op.GATHER, Trait.NEEDS_BUFFER, make=gather, gradient=_gather_gradient, cost=4, read_in_order=1
)


def scatter(
    base: Value, axis: int, index: Value, source: Value, *, add: bool, unique: bool = False
) -> Value:
    """Write or add `source`, shaped like `index`, into `base`. Negative positions are skipped."""
    unique = unique or (index.shape[axis] == 1 and not add and base.shape[axis] > _DENSE_WRITE_ROWS)
    if index.shape[axis] == 1 and not unique:
        hit = iota(base.shape, axis, index.dtype).equals(index)
        return select(hit, base + source if add else source, base)
    if add and not unique and base.shape[axis] <= _DENSE_SCATTER_ROWS:
        spread = p.resized(index.shape, axis, 1, index.shape[axis])
        rows = iota(p.resized(base.shape, axis, base.shape[axis], 1), axis, index.dtype)
        hits = select(rows.equals(p.reshape(index, spread)), p.reshape(source, spread), 0)
        return base + p.reshape(p.reduce(Op.ADD, hits, [axis + 1]), base.shape)
    arg = Scattering(axis, add, unique)
    return make(Op.SCATTER, (base, index, source), base.shape, base.dtype, arg)


def scatter_extremes(op: Op, base: Value, axis: int, index: Value, source: Value) -> Value:
    """Like `scatter`, keeping the MAX or the MIN at each place. It has no gradient."""
    inputs = (base.detached(), index, source.detached())
    return make(Op.SCATTER, inputs, base.shape, base.dtype, Scattering(axis, True, False, op))


def _scatter_gradient(
    grad: Value, result: Value, base: Value, index: Value, source: Value, how: Scattering
) -> Three:
    picked = gather(grad, how.axis, index)
    if not how.add and base.record:
        zeros = constant(0, grad.dtype, index.shape)
        grad = scatter(grad, how.axis, index, zeros, add=False, unique=how.unique)
    return grad, None, picked


declare(Op.SCATTER, Trait.COSTLY | Trait.NEEDS_BUFFER, make=scatter, gradient=_scatter_gradient)


def put_slice(base: Value, piece: Value, steps: Steps, *, add: bool = False) -> Value:
    """Write or add `piece` into a slice of `base`, at a cost that follows the piece's size."""
    start = scalar(steps.start, index_dtype(base.shape[steps.axis]))
    return put_from(base, piece, start, steps, add=add)


def put_from(base: Value, piece: Value, start: Value, steps: Steps, *, add: bool) -> Value:
    """Like `put_slice`, with a start that is a scalar."""
    index = iota(piece.shape, steps.axis, start.dtype)
    index = (index if steps.step == 1 else index * steps.step) + start
    return scatter(base, steps.axis, index, piece, add=add, unique=True)

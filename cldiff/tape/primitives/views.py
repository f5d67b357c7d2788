"""The primitives that only choose where each element is read from."""

from __future__ import annotations

from collections.abc import Sequence

from cldiff.builder.ops import Op
from cldiff.dtypes import Number, Shape
from cldiff.graph.views import Affine, AffineRow, Steps
from cldiff.tape import primitives as p
from cldiff.tape.primitives.declaration import One, Trait, declare
from cldiff.tape.value import Value, constant, make, scalar, with_rule

_MOST_VIEWS_SEARCHED = 64
# A slice is narrow if its source is more than this many times as long.
_NARROWNESS = 8


def resized(shape: Shape, axis: int, *sizes: int) -> Shape:
    """Return a shape with one axis replaced by any number of others."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def reshape(x: Value, shape: Shape) -> Value:
    """Return the same elements in another shape."""
    return x if shape == x.shape else make(Op.RESHAPE, (x,), shape, x.dtype)


def _reshape_gradient(grad: Value, result: Value, x: Value) -> One:
    return (reshape(grad, x.shape),)


declare(Op.RESHAPE, Trait.VIEW | Trait.LINEAR, make=reshape, gradient=_reshape_gradient)


def permute(x: Value, order: tuple[int, ...]) -> Value:
    """Return a view whose axis i is the source's axis `order[i]`."""
    return make(Op.PERMUTE, (x,), tuple([x.shape[axis] for axis in order]), x.dtype, order)


def _permute_gradient(grad: Value, result: Value, x: Value, order: tuple[int, ...]) -> One:
    return (permute(grad, tuple(map(order.index, range(len(order))))),)


declare(Op.PERMUTE, Trait.VIEW | Trait.LINEAR, make=permute, gradient=_permute_gradient)


def move_axis(x: Value, source: int, destination: int) -> Value:
    """Move one axis, keeping the order of the others."""
    order = [axis for axis in range(len(x.shape)) if axis != source]
    order.insert(destination, source)
    return x if source == destination else permute(x, tuple(order))


def expand(x: Value, shape: Shape) -> Value:
    """Broadcast to a shape."""
    if shape == x.shape:
        return x
    x = reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
    return make(Op.EXPAND, (x,), shape, x.dtype)


def _expand_gradient(grad: Value, result: Value, x: Value) -> One:
    return (p.sum_to(grad, x.shape),)


declare(Op.EXPAND, Trait.VIEW | Trait.LINEAR, make=expand, gradient=_expand_gradient)


def take_slice(x: Value, axis: int, start: int, length: int, step: int = 1) -> Value:
    """Return `length` elements along an axis. The step may be negative."""
    if length == x.shape[axis] and step == 1:
        return x
    shape = resized(x.shape, axis, length)
    result = make(Op.SLICE, (x,), shape, x.dtype, Steps(axis, start, step))
    is_narrow = length * _NARROWNESS < x.shape[axis]
    if step > 0 and (is_narrow or _is_stored(x)):
        # With its start as an input, each batch of a data set or step of a sequence is alike.
        result.inputs = (x, scalar(start, p.index_dtype(x.shape[axis])))
        result.arg = Steps(axis, 0, step)
        if is_narrow and result.record is not None:
            result.record = (narrow_slice_gradient, result.arg, *result.inputs)
    return result


def _is_stored(x: Value) -> bool:
    for _ in range(_MOST_VIEWS_SEARCHED):
        if x.op not in p.VIEWS and x.op is not Op.IDENTITY:
            break
        x = x.inputs[0]
    return x.op is Op.BARRIER or (x.op in (Op.BUFFER, Op.HOST) and x.data is not None)


def slice_from(x: Value, start: Value, axis: int, length: int) -> Value:
    """Return `length` elements along an axis, from a start that is a scalar."""
    result = make(Op.SLICE, (x, start), resized(x.shape, axis, length), x.dtype, Steps(axis, 0, 1))
    return with_rule(result, narrow_slice_gradient, x, start, arg=result.arg)


def _slice_gradient(grad: Value, result: Value, x: Value, steps: Steps) -> One:
    return (pad(grad, steps.axis, steps.start, x.shape[steps.axis], steps.step),)


def narrow_slice_gradient(
    grad: Value, result: Value, x: Value, start: Value, steps: Steps
) -> tuple[Value, None]:
    """The rule of a slice whose start is an input."""
    return p.put_from(constant(0, x.dtype, x.shape), grad, start, steps, add=True), None


declare(Op.SLICE, Trait.VIEW | Trait.LINEAR, make=take_slice, gradient=_slice_gradient)


def pad(x: Value, axis: int, start: int, size: int, step: int = 1, padding: Number = 0) -> Value:
    """Place `x` along an axis of length `size`, undoing a slice. What falls outside is cut."""
    if size == x.shape[axis] and (start, step) == (0, 1):
        return x
    steps = Steps(axis, start, step, x.dtype.convert(padding))
    return make(Op.PAD, (x,), resized(x.shape, axis, size), x.dtype, steps)


def _pad_gradient(grad: Value, result: Value, x: Value, steps: Steps) -> One:
    axis, start, step, _ = steps
    length = x.shape[axis]
    ends = (start, start + (length - 1) * step)
    before, after = max(-min(ends), 0), max(max(ends) + 1 - grad.shape[axis], 0)
    # Elements that the pad cut off get zeros.
    whole = pad(grad, axis, before, before + grad.shape[axis] + after)
    return (take_slice(whole, axis, start + before, length, step),)


declare(Op.PAD, Trait.VIEW | Trait.LINEAR, make=pad, gradient=_pad_gradient)


def affine(x: Value, rows: Sequence[AffineRow], shape: Shape, padding: Number = 0) -> Value:
    """Return the view that reads each source coordinate from one of `rows`."""
    return make(Op.AFFINE, (x,), shape, x.dtype, Affine(tuple(rows), x.dtype.convert(padding)))


def _affine_gradient(grad: Value, result: Value, x: Value, view: Affine) -> One:
    index = reshape(affine(p.positions(x.shape), view.rows, grad.shape, -1), (grad.size,))
    zeros = constant(0, x.dtype, (x.size,))
    return (reshape(p.scatter(zeros, 0, index, reshape(grad, index.shape), add=True), x.shape),)


declare(Op.AFFINE, Trait.VIEW, make=affine, gradient=_affine_gradient)


def by_device(on_cpu: Value, on_gpu: Value) -> Value:
    """Return one of two forms of a value, as the compiler's target asks. It has no gradient."""
    return make(Op.BY_DEVICE, (on_cpu, on_gpu), on_cpu.shape, on_cpu.dtype)


# Costly, or both forms would be kept for later.
declare(Op.BY_DEVICE, Trait.COSTLY, make=by_device)


def barrier(x: Value) -> Value:
    """Return `x`, kept in memory and not fused with what reads it."""
    return make(Op.BARRIER, (x,), x.shape, x.dtype)


def _barrier_gradient(grad: Value, result: Value, x: Value) -> One:
    return (grad,)


declare(Op.BARRIER, Trait.COSTLY | Trait.LINEAR, make=barrier, gradient=_barrier_gradient)

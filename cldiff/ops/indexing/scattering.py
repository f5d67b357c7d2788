"""Writing elements at index tensors and masks. Repeated indices are applied in order."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import Number
from cldiff.graph.node import identity_of
from cldiff.ops.arguments import normalize_dim, require_tensor
from cldiff.ops.casting import follows_autocast
from cldiff.ops.indexing import positions
from cldiff.ops.indexing.brackets import index_put
from cldiff.ops.indexing.gathering import check_covers, corner, vector_index, with_an_axis
from cldiff.ops.making.conversion import beside, clone
from cldiff.ops.options import filled, wrap_copy
from cldiff.ops.ordering import like_operands
from cldiff.ops.shaping import views
from cldiff.runtime.faults import Fault
from cldiff.tape import primitives
from cldiff.tape.primitives import resized
from cldiff.tape.value import Value, constant, scalar, select, with_rule
from cldiff.tensors.core import TensorCore, unwrap, wrap

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def _source(operation: str, input: Tensor, source: Tensor) -> Value:
    require_tensor(operation, source)
    if source.dtype is not input.dtype:
        raise RuntimeError(f"{operation}: the source is {source.dtype}, but self is {input.dtype}")
    return with_an_axis(source)


def _shaped_like(input: Tensor, result: Value) -> Tensor:
    return wrap_copy(primitives.reshape(result, input._shape))


def _operands(
    operation: str, input: Tensor, dim: int, index: Tensor, src: Tensor | Number | None
) -> tuple[Value, int, Value, Value]:
    """Return the arguments of the scatter primitive, alike in shape but along the axis."""
    require_tensor(operation, input, index)
    base, places = with_an_axis(input), with_an_axis(index)
    axis = normalize_dim(operation, dim, len(base.shape))
    if isinstance(src, TensorCore):
        source = _source(operation, input, src)
    else:
        source = filled(operation, src, input.dtype, places.shape)
    if not places.size:
        nothing = resized(base.shape, axis, 0)
        source = primitives.reshape(corner(positions.flat(source), (0,)), nothing)
        return base, axis, constant(0, dtypes.int32, nothing), source
    check_covers(operation, base.shape, places.shape, axis)
    check_covers(operation, source.shape, places.shape)
    source, places = (
        corner(source, places.shape),
        positions.checked(operation, places, base.shape[axis]),
    )
    for other, size in enumerate(base.shape):
        if other != axis:
            places = primitives.pad(places, other, 0, size, padding=-1)
            source = primitives.pad(source, other, 0, size)
    return base, axis, places, source


def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | Number | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """Return a copy with `src` written along `dim` at the positions that `index` names."""
    if reduce not in (None, "add", "multiply"):
        raise RuntimeError(f"scatter: reduce must be None, 'add' or 'multiply', not {reduce!r}")
    operands = _operands("scatter", input, dim, index, value if src is None else src)
    if reduce == "multiply":
        return _shaped_like(input, _multiplied(*operands))
    return _shaped_like(input, primitives.scatter(*operands, add=reduce is not None))


@follows_autocast
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Return a copy with `src` added along `dim` at the positions that `index` names."""
    operands = _operands("scatter_add", input, dim, index, src)
    return _shaped_like(input, primitives.scatter(*operands, add=True))


def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Like `scatter_add`, combining by "sum", "prod", "mean", "amax" or "amin"."""
    if reduce not in _REDUCTIONS:
        raise NotImplementedError(f"scatter_reduce: {reduce!r} is not one of {_REDUCTIONS}")
    base, axis, places, source = _operands("scatter_reduce", input, dim, index, src)
    none, ones = (constant(n, dtypes.int32, x.shape) for n, x in enumerate((base, source)))
    hits = primitives.scatter(none, axis, places, ones, add=True)
    counts_itself = hits.equals(0) | include_self
    if reduce in ("amax", "amin"):
        result = _extreme(base, axis, places, source, counts_itself, largest=reduce == "amax")
        return _shaped_like(input, result)
    if reduce == "prod":
        return _shaped_like(
            input, _multiplied(select(counts_itself, base, 1), axis, places, source)
        )
    total = primitives.scatter(select(counts_itself, base, 0), axis, places, source, add=True)
    if reduce == "sum":
        return _shaped_like(input, total)
    counts = wrap((hits + counts_itself.cast(hits.dtype)).cast(base.dtype))
    mean = wrap(total) / counts if base.dtype.is_floating_point else wrap(total) // counts
    return _shaped_like(input, unwrap(mean))


def _multiplied(base: Value, axis: int, places: Value, source: Value) -> Value:
    """Sort the sources by place, and multiply along each run, doubling the span in each round."""
    length, order = places.shape[axis], unwrap(wrap(places).argsort(dim=axis))
    places, factors = (primitives.gather(x, axis, order) for x in (places, source))
    for level in range(max(length - 1, 0).bit_length()):
        earlier = primitives.pad(places, axis, 1 << level, length, padding=-1)
        moved = primitives.pad(factors, axis, 1 << level, length)
        factors = unwrap(wrap(factors) * wrap(select(earlier.equals(places), moved, 1)))
    ends_run = places.differs(primitives.pad(places, axis, -1, length, padding=-1))
    ones = constant(1, base.dtype, base.shape)
    products = primitives.scatter(ones, axis, select(ends_run, places, -1), factors, add=False)
    return unwrap(wrap(base) * wrap(products))


def _extreme(
    base: Value, axis: int, places: Value, source: Value, counts_itself: Value, *, largest: bool
) -> Value:
    op = Op.MAX if largest else Op.MIN
    start = select(counts_itself, base.detached(), identity_of(op, base.dtype))
    result = primitives.scatter_extremes(op, start, axis, places, source)
    return with_rule(result, _share_among_ties, base, source, places, counts_itself, arg=axis)


def _share_among_ties(
    grad: Value, result: Value, base: Value, source: Value, places: Value, counts: Value, axis: int
) -> tuple[Value | None, ...]:
    from_base = base.equals(result) & counts
    from_source = source.equals(primitives.gather(result, axis, places))
    ties = primitives.scatter(
        from_base.cast(grad.dtype), axis, places, from_source.cast(grad.dtype), add=True
    )
    share = grad / ties.maximum(1)
    to_source = select(from_source, primitives.gather(share, axis, places), 0)
    return select(from_base, share, 0), to_source, None, None


def _slices_written(
    operation: str, input: Tensor, dim: int, index: Tensor, source: Value, *, add: bool
) -> Tensor:
    require_tensor(operation, input, index)
    base = with_an_axis(input)
    axis = normalize_dim(operation, dim, len(base.shape))
    places = vector_index(operation, index, base.shape[axis], from_end=not source.shape)
    places = positions.along(beside(places, input), axis, base.shape)
    if source.shape and source.shape != places.shape:
        raise RuntimeError(f"{operation}: the source must be {places.shape}, not {source.shape}")
    source = primitives.expand(source, places.shape)
    return _shaped_like(input, primitives.scatter(base, axis, places, source, add=add))


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """Return a copy with the slices of `alpha * source` added at a vector of indices."""
    added = _source("index_add", input, source)
    if type(alpha) is not int or alpha != 1:
        added = added * filled("index_add", alpha, added.dtype)
    return _slices_written("index_add", input, dim, index, added, add=True)


def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """Like `index_add`, combining by "prod", "mean", "amax" or "amin"."""
    require_tensor("index_reduce", input, index)
    if reduce not in _REDUCTIONS[1:]:
        raise RuntimeError(f"index_reduce: {reduce!r} is not one of {_REDUCTIONS[1:]}")
    base, slices = with_an_axis(input), _source("index_reduce", input, source)
    axis = normalize_dim("index_reduce", dim, input.ndim)
    places = positions.along(
        vector_index("index_reduce", index, base.shape[axis]), axis, base.shape
    )
    if slices.shape != places.shape:
        raise RuntimeError(f"index_reduce: the source must be {places.shape}, not {slices.shape}")
    return scatter_reduce(
        input, axis, wrap(places), wrap(slices), reduce, include_self=include_self
    )


@follows_autocast
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """Return a copy with the slices of `source` written at a vector of indices."""
    written = _source("index_copy", input, source)
    return _slices_written("index_copy", input, dim, index, written, add=False)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | Number) -> Tensor:
    """Return a copy with one value in the slices at a vector of indices."""
    if isinstance(value, TensorCore) and value._shape:
        raise RuntimeError(f"index_fill: the value must have no dimensions, not {value._shape}")
    axis = normalize_dim("index_fill", dim, len(input._shape))
    shape = input._shape or (1,)
    unmarked = wrap(constant(False, dtypes.bool_, (shape[axis],)))
    marked = _slices_written(
        "index_fill", unmarked, 0, index, constant(True, dtypes.bool_), add=False
    )
    mask = positions.along(unwrap(marked), axis, shape)
    if isinstance(value, TensorCore):
        source = unwrap(value).cast(input.dtype)
    else:
        source = filled("index_fill", value, input.dtype)
    return like_operands(_shaped_like(input, select(mask, source, with_an_axis(input))), input)


def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """Return a copy with `source` written, or added, at row-major positions."""
    if index.numel() != source.numel():
        raise IndexError(f"put: {index.numel()} indices do not suit {source.numel()} values")
    flat, index, source = (views.reshape(x, x.numel()) for x in (input, index, source))
    return _shaped_like(input, unwrap(index_put(flat, (index,), source, accumulate)))


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """Return a copy with the elements of `source`, in order, where a mask is true."""
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"masked_scatter: the mask must be bool, not {mask.dtype}")
    supply = positions.flat(_source("masked_scatter", input, source))
    input, mask = views.broadcast_tensors(input, mask)
    chosen = positions.flat(unwrap(mask))
    places = select(chosen, positions.true_before(chosen) - 1, -1)
    enough = places < scalar(min(supply.size, places.size), places.dtype)
    places = select(primitives.require(enough, Fault.INDEX, places, supply.size), places, -1)
    picked = primitives.gather(primitives.pad(supply, 0, 0, max(supply.size, 1)), 0, places)
    return _shaped_like(input, select(chosen, picked, positions.flat(unwrap(input))))


def _replaced(operation: str, result: Tensor, part: Tensor, src: Tensor) -> Tensor:
    if part._shape != src._shape:
        raise RuntimeError(f"{operation}: src must have shape {part._shape}, not {src._shape}")
    part.copy_(src)
    return result


def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """Return a copy with `src` in place of `select(dim, index)`."""
    result = clone(input)
    return _replaced("select_scatter", result, result.select(dim, index), src)


def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """Return a copy with `src` in place of a slice along `dim`."""
    result, axis = clone(input), normalize_dim("slice_scatter", dim, len(input._shape))
    part = result[(slice(None),) * axis + (slice(start, end, step),)]
    return _replaced("slice_scatter", result, part, src)


def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """Return a copy with `src` in place of a diagonal."""
    result = clone(input)
    return _replaced("diagonal_scatter", result, result.diagonal(offset, dim1, dim2), src)

"""The largest and smallest elements, and where they are. NaN beats every number."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, NamedTuple, overload

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.ops.elementwise.choosing import maximum, minimum
from cldiff.ops.elementwise.unary import refuse_bool
from cldiff.ops.reducing.reductions import Axes, Dims, along_dims, axes_of, count_of, finish
from cldiff.tape.primitives import flat, iota, positions, reduce
from cldiff.tape.value import Value, constant, scalar, select, with_rule
from cldiff.tensors.core import TensorCore, unwrap
from cldiff.tensors.fusing import one_node_on_device

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


class Selected(NamedTuple):
    """Elements, and their positions along the dimension that they were chosen from."""

    values: Tensor
    indices: Tensor


class Extremes(NamedTuple):
    """The smallest and the largest elements."""

    min: Tensor
    max: Tensor


def _extreme(operation: str, op: Op, x: Value, dim: Dims) -> tuple[Value, Axes]:
    axes = _filled_axes(operation, x, dim)
    return reduce(op, x, axes), axes


def _filled_axes(operation: str, x: Value, dim: Dims) -> Axes:
    axes = axes_of(operation, x, dim)
    if not count_of(x, axes):
        kind = RuntimeError if dim is None and not operation.startswith("arg") else IndexError
        raise kind(f"{operation}: cannot reduce a dimension of size zero, in the shape {x.shape}")
    return axes


def _places(x: Value, axes: Axes) -> Value:
    """Number the elements along one axis, or along all."""
    if not axes:
        return constant(0, dtypes.int32)
    return iota(x.shape, axes[0]) if len(axes) == 1 else positions(x.shape)


def _first_place(x: Value, best: Value, axes: Axes) -> Value:
    places = _places(x, axes)
    last = scalar(count_of(x, axes) - 1, places.dtype)
    return reduce(Op.MIN, select(x.equals(best) | x.differs(x), places, last), axes)


def _to_first_place(grad: Value, result: Value, x: Value, axes: Axes) -> tuple[Value]:
    return (select(_places(x, axes).equals(_first_place(x, result, axes)), flat(grad, result), 0),)


@one_node_on_device
def _place_of_best(x: Value, *, op: Op, axes: Axes) -> Value:
    return _first_place(x, reduce(op, x, axes), axes).cast(dtypes.int64)


def _select(operation: str, op: Op, input: Tensor, dim: int, keepdim: bool) -> Selected:
    x = unwrap(input)
    best, axes = _extreme(operation, op, x, [dim])
    place = _place_of_best(x, op=op, axes=axes)
    best = with_rule(best, _to_first_place, x, arg=axes)
    return Selected(finish(best, axes, keepdim), finish(place, axes, keepdim))


@overload
def max(input: Tensor) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> Selected: ...
@overload
def max(input: Tensor, other: Tensor, /) -> Tensor: ...
@along_dims
def max(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Tensor | Selected:
    """Return the largest element; along `dim`, with its first place; or of two tensors."""
    if dim is None:
        return finish(*_extreme("max", Op.MAX, unwrap(input), None), keepdim)
    if isinstance(dim, TensorCore) and not keepdim:
        return maximum(input, dim)
    return _select("max", Op.MAX, input, operator.index(dim), keepdim)


@overload
def min(input: Tensor) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> Selected: ...
@overload
def min(input: Tensor, other: Tensor, /) -> Tensor: ...
@along_dims
def min(input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False) -> Tensor | Selected:
    """Return the smallest element; along `dim`, with its first place; or of two tensors."""
    if dim is None:
        return finish(*_extreme("min", Op.MIN, unwrap(input), None), keepdim)
    if isinstance(dim, TensorCore) and not keepdim:
        return minimum(input, dim)
    return _select("min", Op.MIN, input, operator.index(dim), keepdim)


@along_dims
def amax(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return the largest elements along `dim`. Ties share the gradient."""
    return finish(*_extreme("amax", Op.MAX, unwrap(input), dim), keepdim)


@along_dims
def amin(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return the smallest elements along `dim`. Ties share the gradient."""
    return finish(*_extreme("amin", Op.MIN, unwrap(input), dim), keepdim)


@along_dims
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> Extremes:
    """Return both `amin` and `amax`."""
    return Extremes(amin(input, dim, keepdim), amax(input, dim, keepdim))


def _locate(operation: str, op: Op, input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    x = refuse_bool(operation, unwrap(input))
    axes = _filled_axes(operation, x, None if dim is None else [dim])
    return finish(_place_of_best(x, op=op, axes=axes), axes, keepdim)


@along_dims
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the first place of the largest element along `dim`, or in the flattened tensor."""
    return _locate("argmax", Op.MAX, input, dim, keepdim)


@along_dims
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """Return the first place of the smallest element along `dim`, or in the flattened tensor."""
    return _locate("argmin", Op.MIN, input, dim, keepdim)

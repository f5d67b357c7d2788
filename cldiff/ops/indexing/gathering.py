"""Reading elements at index tensors and masks."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import Shape
from cldiff.execution.pending import read
from cldiff.graph.index import row_major_strides
from cldiff.ops.arguments import integers, normalize_dim, require_tensor
from cldiff.ops.indexing import positions
from cldiff.ops.making.conversion import beside
from cldiff.ops.shaping import views
from cldiff.tape import primitives
from cldiff.tape.primitives import resized
from cldiff.tape.value import Value, binary, broadcast_shapes, constant, scalar
from cldiff.tensors.core import unwrap, wrap

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def with_an_axis(tensor: Tensor) -> Value:
    """Return a tensor's value, with one axis if it has none."""
    return primitives.reshape(unwrap(tensor), tensor._shape or (1,))


def corner(x: Value, shape: Shape) -> Value:
    """Return the first elements along each axis."""
    for axis, size in enumerate(shape):
        x = primitives.take_slice(x, axis, 0, size)
    return x


def check_covers(operation: str, shape: Shape, index: Shape, axis: int | None = None) -> None:
    """Refuse an index of another rank than a shape's, or larger anywhere but along `axis`."""
    if len(shape) != len(index):
        raise RuntimeError(
            f"{operation}: the index {index} must have the same number of dimensions as {shape}"
        )
    if any(at != axis and index[at] > size for at, size in enumerate(shape)):
        raise RuntimeError(f"{operation}: the index {index} is larger than the tensor {shape}")


def vector_index(operation: str, index: Tensor, size: int, *, from_end: bool = False) -> Value:
    """Return an index of at most one dimension as checked positions."""
    if len(index._shape) > 1:
        raise IndexError(f"{operation}: the index must be a vector, not shape {index._shape}")
    return positions.checked(operation, with_an_axis(index), size, from_end=from_end)


def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    """Read along `dim` at the position that each element of `index` names."""
    require_tensor("gather", input, index)
    if sparse_grad:
        raise NotImplementedError("gather: sparse gradients are not supported")
    x, places = with_an_axis(input), with_an_axis(index)
    axis = normalize_dim("gather", dim, len(x.shape))
    if not places.size:
        return wrap(primitives.reshape(corner(positions.flat(x), (0,)), index._shape))
    check_covers("gather", x.shape, places.shape, axis)
    x = corner(x, resized(places.shape, axis, x.shape[axis]))
    picked = primitives.gather(x, axis, positions.checked("gather", places, x.shape[axis]))
    return wrap(primitives.reshape(picked, index._shape))


def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Return the slices along `dim` that a vector of indices names."""
    require_tensor("index_select", input, index)
    x = with_an_axis(input)
    axis = normalize_dim("index_select", dim, len(x.shape))
    places = beside(vector_index("index_select", index, x.shape[axis]), input)
    if not input._shape and places.size != 1:
        raise RuntimeError(f"index_select: a scalar takes one index, not {places.size}")
    picked = positions.take_along_axis(x, axis, places)
    return wrap(picked if input._shape else primitives.reshape(picked, ()))


def take(input: Tensor, index: Tensor) -> Tensor:
    """Read at row-major positions; the result has the shape of `index`."""
    require_tensor("take", input, index)
    x = positions.flat(unwrap(input))
    places = positions.checked("take", positions.flat(unwrap(index)), x.size, from_end=True)
    return wrap(primitives.reshape(primitives.gather(x, 0, places), index._shape))


def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """Like `gather`, but the other dimensions broadcast. With no `dim`, both are flattened."""
    require_tensor("take_along_dim", input, indices)
    if dim is None:
        return take(input, views.reshape(indices, -1))
    x, places = with_an_axis(input), with_an_axis(indices)
    axis = normalize_dim("take_along_dim", dim, len(x.shape))
    check_covers("take_along_dim", places.shape, (0,) * len(x.shape))
    rest = broadcast_shapes("take_along_dim", *(resized(y.shape, axis, 1) for y in (x, places)))
    places = positions.checked("take_along_dim", places, x.shape[axis], from_end=True)
    x, places = (primitives.expand(y, resized(rest, axis, y.shape[axis])) for y in (x, places))
    picked = primitives.gather(x, axis, places)
    return wrap(picked if indices._shape else primitives.reshape(picked, ()))


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """Return, in one dimension, the elements at which a mask is true. The two broadcast."""
    require_tensor("masked_select", input, mask)
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"masked_select: the mask must be bool, not {mask.dtype}")
    input, mask = views.broadcast_tensors(input, mask)
    return input[mask]


def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """Return the coordinates of the elements that are not zero: as rows, or a vector an axis."""
    require_tensor("nonzero", input)
    shape = input._shape or (1,) * as_tuple
    places = positions.true_positions(unwrap(input).cast(dtypes.bool_))
    columns = [x.cast(dtypes.int64) for x in _coordinates(places, shape)]
    if as_tuple:
        return tuple(map(wrap, columns))
    if not columns:
        return wrap(constant(0, dtypes.int64, (places.size, 0)))
    return wrap(primitives.concatenate([primitives.reshape(x, (x.size, 1)) for x in columns], 1))


def _coordinates(places: Value, shape: Shape) -> list[Value]:
    result = []
    for stride in row_major_strides(shape)[:-1]:
        divisor = scalar(max(stride, 1), places.dtype)
        result.append(places / divisor)
        places = binary(Op.FMOD, places, divisor)
    return [*result, places] if shape else []


def argwhere(input: Tensor) -> Tensor:
    """Return a row of coordinates for each element that is not zero."""
    return nonzero(input)


def unravel_index(indices: Tensor, shape: Shape | int) -> tuple[Tensor, ...]:
    """Return the coordinates in a shape of row-major positions."""
    shape = integers([shape.tolist() if hasattr(shape, "tolist") else shape])
    flat = unwrap(indices).cast(indices.dtype.wide)
    places = positions.checked("unravel_index", flat, math.prod(shape), from_end=True)
    return tuple(wrap(x.cast(dtypes.int64)) for x in _coordinates(places, shape))


def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """Return a new last dimension with a 1 at each class. By default the largest is read."""
    require_tensor("one_hot", input)
    classes, num_classes = unwrap(input), operator.index(num_classes)
    if classes.dtype is not dtypes.int64:
        raise RuntimeError(f"one_hot: the classes must be int64, not {classes.dtype}")
    if num_classes == -1:
        if not classes.size:
            raise RuntimeError("one_hot: cannot infer the number of classes from an empty tensor")
        num_classes = read(primitives.reduce(Op.MAX, positions.flat(classes), [0])).item() + 1
    if num_classes <= 0:
        raise RuntimeError("one_hot: class values must be non-negative, and num_classes positive")
    places = primitives.reshape(
        positions.checked("one_hot", classes, num_classes), (*classes.shape, 1)
    )
    each = primitives.iota((num_classes,), 0)
    return wrap(places.equals(each).cast(dtypes.int64))

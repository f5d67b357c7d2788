"""Views that reshape, reorder or broadcast. Writes to one reach its base, as in PyTorch."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from cldiff.builder.ops import Op
from cldiff.dtypes import DType, Shape
from cldiff.execution.pending import read
from cldiff.ops.arguments import integers, normalize_dim, normalize_dims, require_tensor
from cldiff.ops.options import Sizes, hosted
from cldiff.tape import primitives
from cldiff.tape import value as values
from cldiff.tape.primitives import resized
from cldiff.tensors import viewing
from cldiff.tensors.aliasing import Expand, Permute, Reshape, Slice
from cldiff.tensors.core import TensorCore, unwrap, wrap
from cldiff.tensors.live import stop_capture
from cldiff.tensors.size import Size

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def _inferred(operation: str, shape: Shape, old: Shape) -> Shape:
    """Return a shape with as many elements as `old`, its -1 worked out."""
    count, known = math.prod(old), math.prod(shape)
    if not shape or min(shape) >= 0:
        if known == count:
            return shape
    elif shape.count(-1) > 1:
        raise RuntimeError(f"{operation}: only one dimension can be inferred in {shape}")
    elif min(shape) == -1 and known and count % known == 0:
        return resized(shape, shape.index(-1), count // -known)
    raise RuntimeError(f"{operation}: shape {shape} is invalid for input of size {count} {old}")


def reshaped(input: Tensor, shape: Shape) -> Tensor:
    """Return a view in a shape that fits, or a copy where the strides allow no view."""
    if viewing.can_reshape_in_place(input, shape):
        return viewing.view(input, Reshape(shape))
    return wrap(primitives.reshape(unwrap(input), shape))


def reshape(input: Tensor, *sizes: Sizes, shape: Sequence[int] = ()) -> Tensor:
    """Return the same elements in another shape: a view if possible, else a copy."""
    require_tensor("reshape", input)
    return reshaped(input, _inferred("reshape", integers(sizes or (shape,)), input._shape))


def view(
    input: Tensor, *sizes: Sizes | DType, size: Sequence[int] = (), dtype: DType | None = None
) -> Tensor:
    """Return a view in another shape; or, given a dtype, a copy of the bits."""
    if sizes and isinstance(sizes[0], DType):
        dtype = sizes[0]
    if dtype is not None:
        return _reinterpreted(input, dtype)
    shape = _inferred("view", integers(sizes or (size,)), input._shape)
    if not viewing.can_reshape_in_place(input, shape):
        raise RuntimeError(
            f"view: size {shape} is not compatible with the input's size {input._shape} and "
            f"stride {input._strides}; use reshape() instead"
        )
    return viewing.view(input, Reshape(shape))


def _reinterpreted(input: Tensor, dtype: DType) -> Tensor:
    if dtype.itemsize != input.dtype.itemsize:
        if not input._shape or input._shape[-1] * input.dtype.itemsize % dtype.itemsize:
            raise RuntimeError(
                f"view: the rows of a {input.dtype} tensor of shape {input._shape} do not "
                f"divide into elements of {dtype}"
            )
        return wrap(hosted(read(unwrap(input)).view(dtype.numpy), unwrap(input).device))
    if dtype is input.dtype:
        return viewing.detach(input)
    value = unwrap(input).detached()
    if dtype.itemsize == 1:
        return wrap(value.cast(dtype))
    return wrap(values.make(Op.BITCAST, (value,), value.shape, dtype))


def view_as(input: Tensor, other: Tensor) -> Tensor:
    """Return a view in another tensor's shape."""
    return view(input, other._shape)


def reshape_as(input: Tensor, other: Tensor) -> Tensor:
    """Return the same elements in another tensor's shape."""
    return reshape(input, other._shape)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from `start_dim` to `end_dim` into one."""
    require_tensor("flatten", input)
    shape = input._shape
    first, last = (normalize_dim("flatten", dim, len(shape)) for dim in (start_dim, end_dim))
    if first > last:
        raise RuntimeError("flatten: start_dim cannot come after end_dim")
    if shape and first == last:
        return input
    return reshaped(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


def ravel(input: Tensor) -> Tensor:
    """Return the elements in one contiguous dimension."""
    return reshape(input.contiguous(), -1)


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split one dimension into several."""
    axis = normalize_dim("unflatten", dim, len(input._shape))
    if not sizes or not input._shape:
        raise RuntimeError("unflatten: the sizes and the tensor's shape must not be empty")
    parts = _inferred("unflatten", integers(sizes), (input._shape[axis],))
    return viewing.view(input, Reshape(resized(input._shape, axis, *parts)))


def squeeze(
    input: Tensor, *dims: Sizes, dim: Sizes | None = None, axis: Sizes | None = None
) -> Tensor:
    """Drop the dimensions of size 1: all of them, or those among `dim`."""
    require_tensor("squeeze", input)
    dim = axis if dim is None else dim
    shape, dims = input._shape, dims if dim is None else (dim,)
    axes = normalize_dims("squeeze", integers(dims), len(shape)) if dims else range(len(shape))
    kept = tuple([size for axis, size in enumerate(shape) if size != 1 or axis not in axes])
    return viewing.view(input, Reshape(kept))


def unsqueeze(input: Tensor, dim: Any = None, axis: Any = None) -> Tensor:
    """Insert a dimension of size 1."""
    require_tensor("unsqueeze", input)
    shape = input._shape
    axis = normalize_dim("unsqueeze", axis if dim is None else dim, len(shape) + 1)
    return viewing.view(input, Reshape((*shape[:axis], 1, *shape[axis:])))


def permute(input: Tensor, *order: Sizes, dims: Sequence[int] = ()) -> Tensor:
    """Put the dimensions in another order."""
    require_tensor("permute", input)
    listed = integers(order or (dims,))
    if len(listed) != len(input._shape):
        raise RuntimeError(f"permute: {listed} is not an order for shape {input._shape}")
    return viewing.view(input, Permute(normalize_dims("permute", listed, len(listed))))


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions."""
    require_tensor("transpose", input)
    rank = len(input._shape)
    first, second = normalize_dim("transpose", dim0, rank), normalize_dim("transpose", dim1, rank)
    if first == second:
        return viewing.view(input, Reshape(input._shape))
    order = list(range(rank))
    order[first], order[second] = second, first
    return viewing.view(input, Permute(tuple(order)))


def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """Swap two dimensions."""
    return transpose(input, axis0, axis1)


def t(input: Tensor) -> Tensor:
    """Transpose a matrix; fewer dimensions stay as they are."""
    if len(input._shape) > 2:
        raise RuntimeError(f"t: expected at most 2 dimensions, not shape {input._shape}")
    return transpose(input, 0, -1)


def reversed_dimensions(input: Tensor) -> Tensor:
    """The view with all dimensions in reverse order."""
    return permute(input, tuple(reversed(range(len(input._shape)))))


def adjoint(input: Tensor) -> Tensor:
    """Swap the last two dimensions."""
    if len(input._shape) == 1:
        raise RuntimeError(f"mT: expected matrices, not shape {input._shape}")
    return transpose(input, -2 if input._shape else 0, -1)


def movedim(input: Tensor, source: Sizes, destination: Sizes) -> Tensor:
    """Move dimensions to new places, keeping the order of the others."""
    rank = len(input._shape)
    sources, places = (normalize_dims("movedim", dims, rank) for dims in (source, destination))
    if len(sources) != len(places):
        raise RuntimeError(f"movedim: {source} and {destination} differ in length")
    order = [axis for axis in range(rank) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return permute(input, order[:rank])


def expand(input: Tensor, *sizes: Sizes, size: Sequence[int] = ()) -> Tensor:
    """Broadcast to a shape, in which -1 keeps a dimension's size."""
    wanted, old = integers(sizes or (size,)), input._shape
    added = len(wanted) - len(old)
    pairs = list(zip(wanted[added:], old, strict=False))
    shape = (*wanted[:added], *(was if new == -1 else new for new, was in pairs))
    fits = added >= 0 and all(new in (-1, was) or was == 1 for new, was in pairs)
    if not fits or min(shape, default=0) < 0:
        raise RuntimeError(f"expand: a tensor of shape {old} cannot be expanded to {wanted}")
    return viewing.view(input, Reshape(old) if shape == old else Expand(shape))


def expand_as(input: Tensor, other: Tensor) -> Tensor:
    """Broadcast to another tensor's shape."""
    return expand(input, other._shape)


def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """Broadcast to a shape."""
    return expand(input, size)


def broadcast_shapes(*shapes: Sizes) -> Size:
    """Return the shape that all of `shapes` broadcast to."""
    return Size(values.broadcast_shapes("broadcast_shapes", *(integers([x]) for x in shapes)))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Broadcast tensors to their common shape."""
    require_tensor("broadcast_tensors", *tensors)
    shape = values.broadcast_shapes("broadcast_tensors", *(x._shape for x in tensors))
    return tuple(expand(x, shape) for x in tensors)


def select(input: Tensor, dim: int, index: int) -> Tensor:
    """Return the view at one position of a dimension, without that dimension."""
    shape, index = input._shape, operator.index(index)
    if not shape:
        raise IndexError("select: cannot be applied to a tensor with no dimensions")
    axis = normalize_dim("select", dim, len(shape))
    if not -shape[axis] <= index < shape[axis]:
        raise IndexError(f"select: index {index} is out of bounds for dimension {axis} of {shape}")
    return viewing.view(input, Slice(axis, index % shape[axis], 1), Reshape(resized(shape, axis)))


def _become(operation: str, input: Tensor, rearrange: Callable[[Tensor], Tensor]) -> Tensor:
    """Turn a tensor into a view of what it was."""
    if input._has_views or input._leaf is not None:
        raise NotImplementedError(
            f"{operation}_: a tensor that has views, or is a leaf that requires grad, cannot "
            f"change its shape in place; use {operation}()"
        )
    stop_capture("it changes a tensor's shape in place")
    with values.recording(True):
        alias = rearrange(input)
    input._steps, input._shape, input._strides = alias._steps, alias._shape, alias._strides
    input._cached, input._seen, input._has_views = alias._cached, alias._seen, False
    input._grad = None
    return input


def squeeze_(input: Tensor, dim: Sizes | None = None) -> Tensor:
    """The in-place form of `squeeze`."""
    return _become("squeeze", input, lambda x: squeeze(x, dim=dim))


def unsqueeze_(input: Tensor, dim: int) -> Tensor:
    """The in-place form of `unsqueeze`."""
    return _become("unsqueeze", input, lambda x: unsqueeze(x, dim))


def transpose_(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """The in-place form of `transpose`."""
    return _become("transpose", input, lambda x: transpose(x, dim0, dim1))


def t_(input: Tensor) -> Tensor:
    """The in-place form of `t`."""
    return _become("t", input, t)


def _each(tensors: Sequence[Any], shape_for: Callable[[Shape], Shape]) -> Any:
    """Reshape one tensor, or each of several or of a list."""
    if len(tensors) == 1 and isinstance(tensors[0], TensorCore):
        return reshaped(tensors[0], shape_for(tensors[0]._shape))  # type: ignore[arg-type]
    listed = tensors[0] if len(tensors) == 1 else tensors
    return tuple(reshaped(x, shape_for(x._shape)) for x in listed)


def atleast_1d(*tensors: Any) -> Any:
    """Give each tensor at least one dimension."""
    return _each(tensors, lambda shape: shape or (1,))


def atleast_2d(*tensors: Any) -> Any:
    """Give each tensor at least two dimensions; a vector becomes a row."""
    return _each(tensors, lambda shape: (1,) * (2 - len(shape)) + shape)


def atleast_3d(*tensors: Any) -> Any:
    """Give each tensor at least three dimensions; a matrix gains a last one."""
    return _each(tensors, lambda x: x if len(x) > 2 else (1,) * (2 - len(x)) + x + (1,))

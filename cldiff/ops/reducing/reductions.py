"""Sums, products and truth values over dimensions, and what all reductions share."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import DType
from cldiff.ops.arguments import floating, integers, normalize_dims, require_tensor
from cldiff.ops.casting import with_casts
from cldiff.ops.options import wrap_copy
from cldiff.ops.widening import rounds_once
from cldiff.tape import primitives
from cldiff.tape.primitives import reduce, reshape
from cldiff.tape.value import Value, mode, select, with_rule
from cldiff.tensors.core import TensorCore, unwrap, wrap

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

Dims: TypeAlias = int | Sequence[int] | None
Axes: TypeAlias = Sequence[int]
_Function = TypeVar("_Function", bound=Callable[..., Any])


def along_dims(function: _Function) -> _Function:
    """Check that an operation is given a tensor, and accept NumPy's `axis` and `keepdims`."""
    name = function.__name__

    @functools.wraps(function)
    def operation(input: Tensor, *arguments: Any, **keywords: Any) -> Any:
        require_tensor(name, input)
        if keywords:
            for alias, keyword in (("axis", "dim"), ("keepdims", "keepdim")):
                if alias in keywords and keyword not in keywords:
                    keywords[keyword] = keywords.pop(alias)
            if isinstance(keywords.get("dim"), TensorCore):
                keywords["dim"] = operator.index(keywords["dim"])
        if mode.autocast:
            return with_casts(name, function, input, *arguments, **keywords)
        return function(input, *arguments, **keywords)

    return cast("_Function", operation)


def axes_of(operation: str, x: Value, dim: Dims) -> Axes:
    """Return the axes that `dim` names. Naming none means all."""
    rank = len(x.shape)
    axes = () if dim is None else normalize_dims(operation, dim, rank)
    return axes if axes and rank else range(rank)


def count_of(x: Value, axes: Axes) -> int:
    """Return how many elements go into each result."""
    return math.prod([x.shape[axis] for axis in axes])


def finish(result: Value, axes: Axes, keepdim: bool) -> Tensor:
    """Return a reduction's result, without the reduced axes unless they are kept."""
    if keepdim or not axes:
        return wrap_copy(result)
    kept = [size for axis, size in enumerate(result.shape) if axis not in axes]
    return wrap(reshape(result, tuple(kept)))


def widened(input: Tensor, dtype: DType | None) -> Value:
    """Return a tensor in the dtype of its sum. Integers and truth values add up in int64."""
    x = unwrap(input)
    return x.cast(dtype or (x.dtype if x.dtype.is_floating_point else dtypes.int64))


def floats_only(operation: str, input: Tensor, dtype: DType | None = None) -> Value:
    """Return a tensor in `dtype` or its own, which must be floating."""
    x = unwrap(input).cast(dtype or input.dtype)
    if not x.dtype.is_floating_point:
        raise RuntimeError(
            f"{operation}: expected a floating point dtype, but got {x.dtype.name}; "
            "convert the tensor with .float()"
        )
    return x


def total(x: Value, axes: Axes) -> Value:
    """Return the sum along axes, which keep size 1."""
    return reduce(Op.MAX if x.dtype is dtypes.bool_ else Op.ADD, x, axes)


@along_dims
def sum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Add up the elements along `dim`, or all of them."""
    x = widened(input, dtype)
    axes = axes_of("sum", x, dim)
    return finish(total(x, axes), axes, keepdim)


def sum_to_size(input: Tensor, *size: Any) -> Tensor:
    """Add up the elements that broadcasting a tensor of this size would have made equal."""
    shape = integers(size)
    pairs = zip(shape[::-1], input._shape[::-1], strict=False)
    if len(shape) > input.ndim or not builtins.all(new in (1, old) for new, old in pairs):
        raise RuntimeError(f"sum_to_size: the size {shape} does not broadcast to {input._shape}")
    return input if shape == input._shape else wrap(primitives.sum_to(widened(input, None), shape))


@along_dims
def nansum(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Add up the elements that are not NaN."""
    x = unwrap(input)
    return sum(wrap(select(x.equals(x), x, 0)), dim, keepdim, dtype=dtype)


@along_dims
def mean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Average the elements along `dim`, or all of them."""
    x = floats_only("mean", input, dtype)
    axes = axes_of("mean", x, dim)
    return finish(primitives.mean(x, axes), axes, keepdim)


@along_dims
@rounds_once
def nanmean(
    input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Average the elements that are not NaN."""
    x = floats_only("nanmean", input, dtype)
    axes, known = axes_of("nanmean", x, dim), x.equals(x)
    count = total(known.cast(dtypes.int64), axes).cast(x.dtype)
    return finish(total(select(known, x, 0), axes) / count, axes, keepdim)


@along_dims
@rounds_once
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """Multiply the elements along `dim`, or all of them."""
    x = widened(input, dtype)
    axes = axes_of("prod", x, dim)
    return finish(reduce(Op.MIN if x.dtype is dtypes.bool_ else Op.MUL, x, axes), axes, keepdim)


@along_dims
@rounds_once
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    """Return `log(sum(exp(input)))` along `dim`, without overflow on the way."""
    x = unwrap(input).cast(floating(input.dtype))
    axes = axes_of("logsumexp", x, dim)
    peak = reduce(Op.MAX, x, axes)
    shift = select(abs(peak).equals(math.inf), 0, peak)
    result = total((x - shift).apply(Op.EXP), axes).apply(Op.LOG) + shift
    return finish(with_rule(result, _logsumexp_gradient, x), axes, keepdim)


def _logsumexp_gradient(grad: Value, result: Value, x: Value) -> tuple[Value]:
    return (grad * (x - result).apply(Op.EXP),)


def _truth(operation: str, op: Op, input: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    x = unwrap(input).cast(dtypes.bool_)
    # Unlike in other reductions, an empty list of dimensions means none.
    axes = () if isinstance(dim, Sequence) and not dim else axes_of(operation, x, dim)
    dtype = dtypes.uint8 if input.dtype is dtypes.uint8 else dtypes.bool_
    return finish(reduce(op, x, axes).cast(dtype), axes, keepdim)


@along_dims
def any(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return whether some element is nonzero."""
    return _truth("any", Op.MAX, input, dim, keepdim)


@along_dims
def all(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """Return whether every element is nonzero."""
    return _truth("all", Op.MIN, input, dim, keepdim)


@along_dims
def count_nonzero(input: Tensor, dim: Dims = None) -> Tensor:
    """Count the elements that are not zero."""
    return sum(wrap(unwrap(input).cast(dtypes.bool_)), dim)

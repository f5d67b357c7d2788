"""The layers that training spends its time in, with gradient rules that fuse well."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import DType
from cldiff.ops.arguments import (
    as_value,
    assign,
    integers,
    normalize_dim,
    require_tensor,
    wrap_like,
)
from cldiff.ops.casting import with_casts
from cldiff.ops.neural.windows import Slidings
from cldiff.ops.products.matrix import require_same_dtype
from cldiff.ops.reducing.reductions import Axes
from cldiff.ops.reducing.statistics import moments
from cldiff.tape.primitives import contract, flat, mean, reduce, reshape
from cldiff.tape.value import Value, mode, recording, select, with_rule
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.fusing import one_node

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `input @ weight.T + bias`."""
    if mode.autocast:
        return with_casts("linear", linear, input, weight, bias)
    if weight is None:
        require_tensor("linear", weight)
    return _linear(input, weight, bias)


@one_node
def _linear(x: Value, w: Value, bias: Value | None) -> Value:
    if not x.shape or len(w.shape) not in (1, 2) or x.shape[-1] != w.shape[-1]:
        raise RuntimeError(
            f"linear: an input of shape {x.shape} and a weight of shape {w.shape} "
            "cannot be multiplied"
        )
    biases = [] if bias is None else [bias]
    require_same_dtype("linear", x, w, *biases)
    rows = reshape(x, (math.prod(x.shape[:-1]), 1, x.shape[-1]))
    product = contract(rows, reshape(w, (1, math.prod(w.shape[:-1]), w.shape[-1])), [2])
    result = reshape(product, x.shape[:-1] + w.shape[:-1])
    return result + biases[0] if biases else result


class SelectedGradient(Value):
    """A gradient that is zero except where the images in `source` have their largest elements.

    `selected` has it for each window of `slidings`, at `place`, and `where_positive` makes it for
    positive maxima alone. A ReLU and a convolution need no more than these much smaller arrays.
    """

    __slots__ = ("place", "selected", "slidings", "source", "where_positive")
    place: Value
    slidings: Slidings
    selected: Value
    source: Value
    where_positive: Callable[[], Value]


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `max(input, 0)`; with `inplace`, written into `input`."""
    require_tensor("relu", input)
    x = unwrap(input)
    if x.dtype is dtypes.bool_:
        raise RuntimeError("relu: boolean inputs are not supported")
    result = with_rule(x.maximum(0), relu_gradient, x)
    return assign("relu", input, result) if inplace else wrap_like(result, input)


def relu_(input: Tensor) -> Tensor:
    """The in-place form of `relu`."""
    return relu(input, inplace=True)


def relu_gradient(grad: Value, result: Value, x: Value) -> tuple[Value]:
    """The rule of `relu`."""
    if isinstance(grad, SelectedGradient) and grad.source is result:
        return (grad.where_positive(),)
    return (select(result <= 0, 0, flat(grad, result)),)


def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """Return the exponentials, scaled to sum to 1 along a dimension."""
    if mode.autocast:
        return with_casts("softmax", softmax, input, dim, dtype)
    x, axes = _logits("softmax", input, dim, dtype)
    return wrap(with_rule(_softmax(x, axes=axes), _softmax_gradient, x, arg=axes))


def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """Return the logarithm of `softmax`, without forming it."""
    if mode.autocast:
        return with_casts("log_softmax", log_softmax, input, dim, dtype)
    x, axes = _logits("log_softmax", input, dim, dtype)
    return wrap(with_rule(_log_softmax(x, axes=axes), _log_softmax_gradient, x, arg=axes))


@one_node
def _softmax(x: Value, *, axes: tuple[int, ...]) -> Value:
    return softmax_of(x, axes)


@one_node
def _log_softmax(x: Value, *, axes: tuple[int, ...]) -> Value:
    with recording(False):
        shifted = x - reduce(Op.MAX, x, axes)
        return shifted - reduce(Op.ADD, shifted.apply(Op.EXP), axes).apply(Op.LOG)


def softmax_of(x: Value, axes: tuple[int, ...], *, masked_rows: bool = False) -> Value:
    """`softmax`, on a value. With `masked_rows`, a row that is all -inf gives zeros."""
    with recording(False):
        largest = reduce(Op.MAX, x, axes)
        exponentials = (x - largest).apply(Op.EXP)
        result = exponentials * (1 / reduce(Op.ADD, exponentials, axes))
        if masked_rows:
            result = select(largest.equals(-math.inf), 0, result)
    return with_rule(result, _softmax_gradient, x, arg=axes)


def _logits(
    operation: str, input: Tensor, dim: int, dtype: DType | None
) -> tuple[Value, tuple[int]]:
    require_tensor(operation, input)
    x = as_value(input, dtype or input.dtype)
    if not x.dtype.is_floating_point:
        raise RuntimeError(f"{operation} is not implemented for {x.dtype.name}")
    return x, (normalize_dim(operation, dim, len(x.shape)),)


def _softmax_gradient(grad: Value, result: Value, x: Value, axes: Sequence[int]) -> tuple[Value]:
    grad, result = grad.cast(x.dtype.wide), result.cast(x.dtype.wide)
    return ((result * (grad - reduce(Op.ADD, grad * result, axes))).cast(x.dtype),)


def _log_softmax_gradient(
    grad: Value, result: Value, x: Value, axes: Sequence[int]
) -> tuple[Value]:
    grad, result = grad.cast(x.dtype.wide), result.cast(x.dtype.wide)
    return ((grad - result.apply(Op.EXP) * reduce(Op.ADD, grad, axes)).cast(x.dtype),)


def layer_norm(
    input: Tensor,
    normalized_shape: int | Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Normalise the last dimensions to mean 0 and variance 1, then scale and shift them."""
    if mode.autocast:
        return with_casts("layer_norm", layer_norm, input, normalized_shape, weight, bias, eps)
    require_tensor("layer_norm", input)
    shape = integers([normalized_shape])
    return _layer_norm(input, weight, bias, shape=shape, eps=float(eps))


@one_node
def _layer_norm(
    x: Value, weight: Value | None, bias: Value | None, *, shape: tuple[int, ...], eps: float
) -> Value:
    extras = [extra for extra in (weight, bias) if extra is not None]
    if not shape or x.shape[-len(shape) :] != shape or any(x.shape != shape for x in extras):
        raise RuntimeError(
            f"layer_norm: normalized_shape {shape} must be the end of the input's shape {x.shape}, "
            "and the shape of the weight and the bias"
        )
    if not x.dtype.is_floating_point:
        raise RuntimeError(f"layer_norm is not implemented for {x.dtype.name}")
    require_same_dtype("layer_norm", x, *extras)
    result = standardize(x, tuple(range(len(x.shape) - len(shape), len(x.shape))), eps)
    result = result if weight is None else result * weight
    return result if bias is None else result + bias


def standardize(x: Value, axes: Axes, eps: float) -> Value:
    """Return `x` with mean 0 and variance 1 along some axes."""
    with recording(False):
        _, deviation, variance = moments(x, axes)
        result = deviation * inverse_root(variance, eps)
    return with_rule(result, _standardize_gradient, x, arg=(axes, eps))


def inverse_root(variance: Value, eps: float) -> Value:
    """Return the factor that brings a variance to 1."""
    return 1 / (variance + eps).apply(Op.SQRT)


def _standardize_gradient(grad: Value, result: Value, x: Value, settings: Any) -> tuple[Value]:
    axes, eps = settings
    scale = inverse_root(moments(x, axes)[2], eps)
    return ((grad - mean(grad, axes) - result * mean(grad * result, axes)) * scale,)

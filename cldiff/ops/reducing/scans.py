"""Running results along a dimension, and their opposite, differences."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import DType
from cldiff.ops.arguments import normalize_dim, promote
from cldiff.ops.elementwise.arithmetic import log_of_sum
from cldiff.ops.elementwise.unary import logistic
from cldiff.ops.options import wrap_copy
from cldiff.ops.ordering import like_operands
from cldiff.ops.reducing.extremes import Selected
from cldiff.ops.reducing.reductions import along_dims, floats_only, widened
from cldiff.ops.widening import rounds_once
from cldiff.tape.primitives import concatenate, iota, pad, reshape, resized, scan, take_slice
from cldiff.tape.value import Value, select, with_rule
from cldiff.tensors.core import unwrap

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def _running(operation: str, op: Op, x: Value, dim: int) -> Value:
    axis = normalize_dim(operation, dim, len(x.shape))
    if x.dtype is dtypes.bool_ and op in (Op.ADD, Op.MUL):
        raise NotImplementedError(f"{operation}: not implemented for a result of dtype bool")
    return scan(op, x, axis) if x.shape else x


@along_dims
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return the running sum along `dim`."""
    return wrap_copy(_running("cumsum", Op.ADD, widened(input, dtype), dim))


@along_dims
@rounds_once
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """Return the running product along `dim`."""
    return wrap_copy(_running("cumprod", Op.MUL, widened(input, dtype), dim))


@along_dims
@rounds_once
def logcumsumexp(input: Tensor, dim: int) -> Tensor:
    """Return `log(cumsum(exp(input)))` along `dim`, without overflow or underflow on the way."""
    x, axis = floats_only("logcumsumexp", input), normalize_dim("logcumsumexp", dim, input.ndim)
    length = x.shape[axis] if x.size and x.shape else 1
    # No one shift suits every prefix, so each round doubles the span that an element has summed.
    for level in range((length - 1).bit_length()):
        x = add_logarithms(x, pad(x, axis, 1 << level, length, padding=-math.inf))
    return wrap_copy(x)


def add_logarithms(left: Value, right: Value) -> Value:
    """Return `logaddexp`, with no gradient where both are logarithms of zero."""
    return with_rule(log_of_sum(left, right), _add_logarithms_gradient, left, right)


def _add_logarithms_gradient(
    grad: Value, result: Value, left: Value, right: Value
) -> tuple[Value, Value]:
    is_empty = result.equals(-math.inf)
    gap, grad = select(is_empty, 0, left - right), select(is_empty, 0, grad)
    return grad * logistic(gap), grad * logistic(-gap)


def _running_extreme(operation: str, op: Op, input: Tensor, dim: int) -> Selected:
    x = reshape(unwrap(input), input._shape or (1,))
    axis = normalize_dim(operation, dim, input.ndim)
    best = scan(op, x, axis)
    latest = scan(Op.MAX, select(x.equals(best) | x.differs(x), iota(x.shape, axis), 0), axis)
    return Selected(
        *(wrap_copy(reshape(y, input._shape)) for y in (best, latest.cast(dtypes.int64)))
    )


@along_dims
def cummax(input: Tensor, dim: int) -> Selected:
    """Return the running maximum along `dim`, and where it last occurred."""
    return _running_extreme("cummax", Op.MAX, input, dim)


@along_dims
def cummin(input: Tensor, dim: int) -> Selected:
    """Return the running minimum along `dim`, and where it last occurred."""
    return _running_extreme("cummin", Op.MIN, input, dim)


@along_dims
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Return the differences of neighbours along `dim`, taken `n` times."""
    n = operator.index(n)
    if not input.ndim or n < 0:
        raise RuntimeError(
            f"diff: expected at least one dimension and n >= 0, not shape {input._shape} and n={n}"
        )
    axis = normalize_dim("diff", dim, input.ndim)
    pieces = [piece for piece in (prepend, input, append) if piece is not None]
    if len({(piece.ndim, resized(piece._shape, axis)) for piece in pieces}) > 1:
        raise RuntimeError(
            f"diff: prepend and append must match the shape {input._shape} except along {dim}"
        )
    x = concatenate(promote(*pieces), axis) if n else unwrap(input)
    for _ in range(min(n, x.shape[axis])):
        later, earlier = (take_slice(x, axis, start, x.shape[axis] - 1) for start in (1, 0))
        x = later ^ earlier if x.dtype is dtypes.bool_ else later - earlier
    return like_operands(wrap_copy(x), input) if len(pieces) == 1 or not n else wrap_copy(x)

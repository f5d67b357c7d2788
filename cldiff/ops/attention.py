"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.ops.arguments import require_tensor
from cldiff.ops.matrix import multiply_matrices, require_same_dtype
from cldiff.ops.network import softmax_of
from cldiff.tape import primitives as p
from cldiff.tape.value import Value, recording, select, with_rule
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.live import number_value

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Return `softmax(query @ key.mT * scale + mask) @ value`. A boolean mask keeps its trues."""
    require_tensor("scaled_dot_product_attention", query, key, value)
    queries, keys, values = unwrap(query), unwrap(key), unwrap(value)
    _check(queries, keys, values, dropout_p)
    if enable_gqa:
        keys, values = (_repeat_heads(x, queries.shape[-3]) for x in (keys, values))
    factor = 1 / math.sqrt(max(queries.shape[-1], 1)) if scale is None else scale
    scores = multiply_matrices(queries, _transposed(keys)) * number_value(factor, queries.dtype)
    last = len(scores.shape) - 1
    if is_causal:
        square = scores.shape[-2:]
        scores = select(p.iota(square, 1) <= p.iota(square, 0), scores, -math.inf)
    if attn_mask is not None:
        mask = unwrap(attn_mask)
        if mask.dtype is dtypes.bool_:
            scores = select(mask, scores, -math.inf)
        elif mask.dtype.is_floating_point:
            scores = scores + mask.cast(scores.dtype)
        else:
            raise RuntimeError(f"attn_mask must be boolean or floating, not {mask.dtype.name}")
    weights = softmax_of(scores, (last,), masked_rows=attn_mask is not None)
    if dropout_p:
        kept = wrap(weights).new_empty(weights.shape).bernoulli_(1 - dropout_p)
        gain = number_value(1 / (1 - dropout_p) if dropout_p < 1 else 0, weights.dtype)
        return wrap(multiply_matrices(weights * unwrap(kept) * gain, values))
    with recording(False):
        result = multiply_matrices(weights, values)
    return wrap(with_rule(result, _gradient, scores, weights, values))


def _gradient(
    grad: Value, result: Value, scores: Value, weights: Value, values: Value
) -> tuple[Value, None, Value]:
    # The softmax's row sums, taken from the small result, so they need no pass over the scores.
    expected = p.reduce(Op.ADD, grad * result, [len(grad.shape) - 1])
    toward_values = multiply_matrices(_transposed(weights), grad)
    return weights * (multiply_matrices(grad, _transposed(values)) - expected), None, toward_values


def _check(queries: Value, keys: Value, values: Value, dropout_p: float) -> None:
    name, shapes = "scaled_dot_product_attention", (queries.shape, keys.shape, values.shape)
    require_same_dtype(name, queries, keys, values)
    if not queries.dtype.is_floating_point:
        raise RuntimeError(f"{name} is not implemented for {queries.dtype.name}")
    if (
        min(map(len, shapes)) < 2
        or shapes[0][-1] != shapes[1][-1]
        or shapes[1][-2] != shapes[2][-2]
    ):
        raise RuntimeError(f"{name}: the query, key and value shapes {shapes} do not fit together")
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(f"{name}: dropout_p must be between 0 and 1, but got {dropout_p}")


def _transposed(x: Value) -> Value:
    return p.move_axis(x, len(x.shape) - 1, len(x.shape) - 2)


def _repeat_heads(x: Value, heads: int) -> Value:
    axis = len(x.shape) - 3
    if axis < 0 or heads % x.shape[axis]:
        raise RuntimeError(f"the heads of shape {x.shape} must divide the query's {heads}")
    spread = p.resized(x.shape, axis, x.shape[axis], heads // x.shape[axis])
    repeated = p.expand(p.reshape(x, p.resized(x.shape, axis, x.shape[axis], 1)), spread)
    return p.reshape(repeated, p.resized(x.shape, axis, heads))

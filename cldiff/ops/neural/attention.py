"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.compiler.target import target_for
from cldiff.dtypes import DType
from cldiff.graph.attention import Attending, AttentionPart
from cldiff.ops.arguments import require_tensor
from cldiff.ops.casting import with_casts
from cldiff.ops.making.generators import draw_key
from cldiff.ops.making.random import uniform_from
from cldiff.ops.neural.network import softmax_of
from cldiff.ops.products.matrix import multiply_matrices, require_same_dtype
from cldiff.tape import primitives as p
from cldiff.tape.regime import regime
from cldiff.tape.value import (
    Value,
    broadcast_shapes,
    constant,
    make,
    mode,
    recording,
    select,
    with_rule,
)
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.fusing import one_node
from cldiff.tensors.live import number_value
from cldiff.transforms import tracing

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

_GRADIENTS = [part for part in AttentionPart if part.is_gradient]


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
    if mode.autocast:
        attend = scaled_dot_product_attention
        operands = query, key, value, attn_mask, dropout_p, is_causal
        return with_casts(attend.__name__, attend, *operands, scale=scale, enable_gqa=enable_gqa)
    require_tensor("scaled_dot_product_attention", query, key, value)
    queries, keys, values = unwrap(query), unwrap(key), unwrap(value)
    _check(queries, keys, values, dropout_p)
    dtype = queries.dtype
    queries, keys, values = (x.cast(dtype.wide) for x in (queries, keys, values))
    if enable_gqa:
        keys, values = (_repeat_heads(x, queries.shape[-3]) for x in (keys, values))
    factor = 1 / math.sqrt(max(queries.shape[-1], 1)) if scale is None else scale
    inputs = [queries, keys, values, number_value(factor, queries.dtype)]
    if attn_mask is not None:
        inputs.append(_bias(unwrap(attn_mask), queries.dtype))
    if dropout_p:
        share = number_value(1 - dropout_p, dtypes.float32)
        gain = number_value(1 / (1 - dropout_p) if dropout_p < 1 else 0, queries.dtype)
        half = dtype if dtype.is_half and target_for(query.device).tensor_cores else None
        settings: Any = {"is_causal": bool(is_causal), "half": half}
        dropped = _with_dropout(draw_key(None), share, gain, *inputs, **settings)
        return wrap(dropped.cast(dtype))
    if regime.observer is not None or any(x.record is not None for x in inputs[3:]):
        return wrap(_spelled_out(inputs, (AttentionPart.RESULT, is_causal))[0].cast(dtype))
    inputs, how = _with_one_batch(inputs), (bool(is_causal), dtype.name * dtype.is_half)
    result = _attend(AttentionPart.RESULT, inputs, *how)
    statistics = _attend(AttentionPart.STATISTICS, inputs, *how)
    return wrap(with_rule(result, _gradient, statistics, *inputs, arg=how).cast(dtype))


@one_node
def _with_dropout(
    draw: Value, share: Value, gain: Value, *inputs: Value, is_causal: bool, half: DType | None
) -> Value:
    """With `half`, every product's operands are rounded to that type, for the tensor cores."""
    query, key, value, *adjustments = inputs
    products = multiply_matrices(query, _transposed(key))
    if half:
        products = with_rule(products, _rounded_gradient, products, arg=half)
    weights = _weights(products, adjustments, is_causal)
    weights = weights * (uniform_from(draw, weights.shape) < share).cast(weights.dtype) * gain
    return multiply_matrices(weights.cast(half).cast(value.dtype) if half else weights, value)


def _rounded_gradient(grad: Value, result: Value, x: Value, half: DType) -> tuple[Value]:
    return (grad.cast(half).cast(grad.dtype),)


def _bias(mask: Value, dtype: DType) -> Value:
    if mask.dtype is dtypes.bool_:
        return select(mask, constant(0, dtype), -math.inf)
    if not mask.dtype.is_floating_point:
        raise RuntimeError(f"attn_mask must be boolean or floating, not {mask.dtype.name}")
    return mask.cast(dtype)


def _with_one_batch(inputs: Sequence[Value]) -> list[Value]:
    """Broadcast the matrices to the same batch axes, and the bias to the scores."""
    query, key, value, scale, *biases = inputs
    name, batches = "scaled_dot_product_attention", [x.shape[:-2] for x in (query, key, value)]
    scores = (*broadcast_shapes(name, *batches), query.shape[-2], key.shape[-2])
    full = broadcast_shapes(name, scores, *(bias.shape for bias in biases))
    if full[-2:] != scores[-2:]:
        raise RuntimeError(f"{name}: the mask {biases[0].shape} does not fit the scores {scores}")
    matrices = [p.expand(x, full[:-2] + x.shape[-2:]) for x in (query, key, value)]
    return [*matrices, scale, *(p.expand(bias, full) for bias in biases)]


def _attend(part: AttentionPart, inputs: Sequence[Value], is_causal: bool, half: str) -> Value:
    with recording(False):
        spelled_out = tracing.trace(_spelled_out, inputs, (part, is_causal))
    arg = Attending(part, is_causal, spelled_out.subgraph, half)
    return make(Op.ATTEND, tuple(inputs), *spelled_out.kinds[0], arg)


def _gradient(grad: Value, result: Value, statistics: Value, *rest: Any) -> Sequence[Value | None]:
    *inputs, (is_causal, half) = rest
    sums = p.reduce(Op.ADD, grad * result, [len(grad.shape) - 1])
    operands = (*inputs[:4], grad, _transposed(sums), statistics, *inputs[4:])
    grads: list[Value | None] = [None] * (1 + len(inputs))
    # The primitive has no gradient of its own, and hides its steps from the search for a NaN.
    stepwise = mode.recording or regime.observer is not None
    for at, part in enumerate(_GRADIENTS):
        if inputs[at].record is not None and stepwise:
            grads[1 + at] = _spelled_out(operands, (part, is_causal))[0]
        elif inputs[at].record is not None:
            grads[1 + at] = _attend(part, operands, is_causal, half)
    return grads


def _spelled_out(inputs: Sequence[Value], settings: Any) -> Sequence[Value]:
    """Compute a part through the whole matrix of scores. The compiler shares it among the parts."""
    (part, is_causal), (query, key, value, scale, *rest) = settings, inputs
    adjustments = [scale, *rest[3 * part.is_gradient :]]
    products = multiply_matrices(query, _transposed(key))
    if part is AttentionPart.STATISTICS:
        return [_statistics(_scores(products, adjustments, is_causal))]
    weights = _weights(products, adjustments, is_causal)
    if part is AttentionPart.RESULT:
        return [multiply_matrices(weights, value)]
    grad, expected = rest[:2]
    if part is AttentionPart.VALUE_GRADIENT:
        return [multiply_matrices(_transposed(weights), grad)]
    slopes = weights * (multiply_matrices(grad, _transposed(value)) - _transposed(expected)) * scale
    if part is AttentionPart.QUERY_GRADIENT:
        return [multiply_matrices(slopes, key)]
    return [multiply_matrices(_transposed(slopes), query)]


def _scores(products: Value, adjustments: Sequence[Value], is_causal: bool) -> Value:
    scale, *biases = adjustments
    scores = sum(biases, products * scale)
    square = scores.shape[-2:]
    return (
        select(p.iota(square, 1) <= p.iota(square, 0), scores, -math.inf) if is_causal else scores
    )


def _weights(products: Value, adjustments: Sequence[Value], is_causal: bool) -> Value:
    scores = _scores(products, adjustments, is_causal)
    return softmax_of(scores, (len(scores.shape) - 1,), masked_rows=len(adjustments) > 1)


def _statistics(scores: Value) -> Value:
    axes = [len(scores.shape) - 1]
    largest = p.reduce(Op.MAX, scores, axes)
    shift = select(largest.equals(-math.inf), 0, largest)
    total = p.reduce(Op.ADD, (scores - shift).apply(Op.EXP), axes)
    is_shift = p.iota((2, 1), 0).equals(0)
    return select(is_shift, _transposed(shift), _transposed(select(total.equals(0), 0, 1 / total)))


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

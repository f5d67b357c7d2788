"""Attention with several heads."""

from __future__ import annotations

import math
from typing import Any

from cldiff import dtypes
from cldiff.dtypes import DType, Shape
from cldiff.nn import functional as F
from cldiff.nn import init
from cldiff.nn.layers.linear import Linear
from cldiff.nn.module import Module
from cldiff.nn.parameter import blank
from cldiff.ops.arguments import integers
from cldiff.ops.shaping.joining import cat
from cldiff.ops.tensor import Tensor
from cldiff.tensors.fusing import tensors_as_one_node


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends in each head, and projects the result."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        kdim, vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        embed_dim, num_heads, kdim, vdim = integers([embed_dim, num_heads, kdim, vdim])
        if embed_dim < 1 or num_heads < 1 or embed_dim % num_heads:
            raise ValueError(
                f"MultiheadAttention: a width of {embed_dim} cannot form {num_heads} heads"
            )
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        joined = self.kdim == self.vdim == embed_dim
        optional = {
            "q_proj_weight": (not joined, (embed_dim, embed_dim)),
            "k_proj_weight": (not joined, (embed_dim, self.kdim)),
            "v_proj_weight": (not joined, (embed_dim, self.vdim)),
            "in_proj_weight": (joined, (3 * embed_dim, embed_dim)),
            "in_proj_bias": (bias, (3 * embed_dim,)),
            "bias_k": (add_bias_kv, (1, 1, embed_dim)),
            "bias_v": (add_bias_kv, (1, 1, embed_dim)),
        }
        for name, (wanted, shape) in optional.items():
            self.register_parameter(name, blank(shape, device, dtype) if wanted else None)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        fills: dict[int, Any] = {1: init.zeros_, 2: init.xavier_uniform_, 3: init.xavier_normal_}
        for parameter in self.parameters(recurse=False):
            fills[parameter.ndim](parameter)
        if self.out_proj.bias is not None:
            init.zeros_(self.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Return the result, and the attention weights if they are needed.

        A boolean mask hides where it is true; a floating one is added to the scores. `is_causal`
        promises that `attn_mask` is the causal mask.
        """
        if (
            query.ndim not in (2, 3)
            or not query.ndim == key.ndim == value.ndim
            or key.shape[:-1] != value.shape[:-1]
        ):
            raise RuntimeError(
                f"MultiheadAttention: a query of shape {query._shape} does not suit a key of "
                f"shape {key._shape} and a value of shape {value._shape}"
            )
        if is_causal and attn_mask is None:
            raise RuntimeError("MultiheadAttention: is_causal is a hint, and needs attn_mask too")
        batched = query.ndim == 3
        layout = {"heads": self.num_heads, "batch_first": bool(self.batch_first)}
        queries, keys, values = _split(*self._projected(query, key, value), **layout)
        if len(queries) != len(keys):
            raise RuntimeError(
                f"MultiheadAttention: {len(queries)} query sequences cannot attend to {len(keys)}"
            )
        mask = _combined(attn_mask, key_padding_mask, queries, keys, batched)
        length = keys.shape[2]
        keys, values = self._extended(keys, self.bias_k), self._extended(values, self.bias_v)
        if added := keys.shape[2] - length:
            mask = None if mask is None else F.pad(mask, (0, added))

        weights, dropout = None, self.dropout if self.training else 0.0
        if need_weights:
            scores = (queries / math.sqrt(self.head_dim)) @ keys.transpose(2, 3)
            weights = F.dropout((scores if mask is None else scores + mask).softmax(3), dropout)
            mixed = weights @ values
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if batched else weights.squeeze(0)
        else:
            causal = is_causal and key_padding_mask is None and not added
            mixed = F.scaled_dot_product_attention(
                queries, keys, values, None if causal else mask, dropout, causal
            )
        mixed = _merged(mixed, shape=query._shape, batch_first=bool(self.batch_first))
        return self.out_proj(mixed), weights

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> Any:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if weight is not None and query is key is value:
            return [F.linear(query, weight, bias)]
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if weight is None else weight.chunk(3)
        return map(
            F.linear, (query, key, value), weights, [None] * 3 if bias is None else bias.chunk(3)
        )

    def _extended(self, x: Tensor, learned: Tensor | None) -> Tensor:
        """Add the learned and the zero position, where they are asked for."""
        if learned is not None:
            x = cat([x, _in_heads(learned, self.num_heads, True).expand(len(x), -1, -1, -1)], 2)
        return F.pad(x, (0, 0, 0, 1)) if self.add_zero_attn else x


def _in_heads(x: Tensor, heads: int, batch_first: bool) -> Tensor:
    """Return a projection in the shape (batch, heads, length, head_dim)."""
    x = x.unflatten(-1, (heads, x.shape[-1] // heads))
    if x.ndim == 3:
        return x.transpose(0, 1).unsqueeze(0)
    return x.transpose(1, 2) if batch_first else x.permute(1, 2, 0, 3)


@tensors_as_one_node
def _split(*projections: Tensor, heads: int, batch_first: bool) -> tuple[Tensor, ...]:
    """Return the queries, keys and values in heads, from three projections or one of them all."""
    parts = projections if len(projections) == 3 else projections[0].chunk(3, -1)
    return tuple([_in_heads(x, heads, batch_first) for x in parts])


@tensors_as_one_node
def _merged(x: Tensor, *, shape: Shape, batch_first: bool) -> Tensor:
    return (x.permute(0, 2, 1, 3) if batch_first else x.permute(2, 0, 1, 3)).reshape(shape)


def _combined(
    mask: Tensor | None, padding: Tensor | None, queries: Tensor, keys: Tensor, batched: bool
) -> Tensor | None:
    """Return what both masks add to the scores."""
    batch, heads, rows, _ = queries.shape
    columns = keys.shape[2]
    if mask is not None:
        mask = _additive(
            "attn_mask", mask, [(rows, columns), (batch * heads, rows, columns)], queries
        )
        mask = mask if mask.ndim == 2 else mask.unflatten(0, (batch, heads))
    if padding is None:
        return mask
    shape = (batch, columns) if batched else (columns,)
    padding = _additive("key_padding_mask", padding, [shape], queries).reshape(batch, 1, 1, columns)
    return padding if mask is None else mask + padding


def _additive(name: str, mask: Tensor, shapes: list[Any], like: Tensor) -> Tensor:
    if mask._shape not in shapes:
        expected = " or ".join(map(str, shapes))
        raise RuntimeError(f"MultiheadAttention: {name} has shape {mask._shape}, not {expected}")
    if mask.dtype is dtypes.bool_:
        return like.new_zeros(mask.shape).masked_fill(mask, -math.inf)
    if not mask.dtype.is_floating_point:
        raise RuntimeError(f"MultiheadAttention: {name} must be bool or floating, not {mask.dtype}")
    return mask.to(like.dtype)

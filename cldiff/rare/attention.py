"""`MultiheadAttention` as a function, for layers that hold its weights themselves."""

from __future__ import annotations

from typing import Any

from cldiff import Tensor, nn
from cldiff.nn import functional as F


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: None = None,
    static_v: None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> Any:
    """Return what `MultiheadAttention` with these weights gives, for inputs with length first."""
    if static_k is not None or static_v is not None:
        raise NotImplementedError("multi_head_attention_forward: static_k and static_v")
    if query.shape[-1] != embed_dim_to_check or embed_dim_to_check % num_heads:
        raise RuntimeError(
            f"multi_head_attention_forward: a query of shape {query._shape} is not "
            f"{embed_dim_to_check} wide in {num_heads} heads"
        )
    layer = object.__new__(nn.MultiheadAttention)
    vars(layer).update(
        num_heads=num_heads,
        head_dim=embed_dim_to_check // num_heads,
        batch_first=False,
        training=training,
        dropout=dropout_p,
        add_zero_attn=add_zero_attn,
        in_proj_weight=None if use_separate_proj_weight else in_proj_weight,
        in_proj_bias=in_proj_bias,
        q_proj_weight=q_proj_weight,
        k_proj_weight=k_proj_weight,
        v_proj_weight=v_proj_weight,
        bias_k=bias_k,
        bias_v=bias_v,
        out_proj=lambda x: F.linear(x, out_proj_weight, out_proj_bias),
    )
    masks = key_padding_mask, need_weights, attn_mask
    return layer.forward(query, key, value, *masks, average_attn_weights, is_causal)

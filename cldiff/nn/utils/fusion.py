"""Folding a batch norm into the convolution before it, for inference."""

from __future__ import annotations

import copy
from typing import Any

from cldiff.autograd.modes import no_grad
from cldiff.nn.parameter import Parameter


@no_grad()
def fuse_conv_bn_eval(conv: Any, bn: Any) -> Any:
    """Return a copy of a convolution that also does a batch norm's work. Both are in eval mode."""
    if conv.training or bn.training or conv.transposed:
        raise ValueError(
            "fuse_conv_bn_eval: needs eval mode, and a convolution that is not transposed"
        )
    scale = (bn.running_var + bn.eps).rsqrt() * (1 if bn.weight is None else bn.weight)
    shift = ((0 if conv.bias is None else conv.bias) - bn.running_mean) * scale
    fused = copy.deepcopy(conv)
    fused.weight = Parameter(conv.weight * scale.view(-1, *[1] * (conv.weight.ndim - 1)))
    fused.bias = Parameter(shift if bn.bias is None else shift + bn.bias)
    return fused

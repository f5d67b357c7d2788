"""A tiny stack of linear layers and activations as one node, since Python is most of its time.

That is only for inference: a gradient would have to compute the inner results again.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any

from cldiff.nn import functional as F
from cldiff.nn.layers.activations import ReLU, Sigmoid, SiLU, Tanh
from cldiff.nn.layers.linear import Linear
from cldiff.ops.neural.network import linear
from cldiff.ops.tensor import Tensor
from cldiff.tape.value import mode
from cldiff.tensors.fusing import tensors_as_one_node

_MOST_LAYERS, _MOST_PRODUCTS = 16, 1 << 17
# For each class: its `forward`, unless a user has replaced that, and what it calls.
_STOCK: dict[type, tuple[Any, Any]] = {
    Linear: (Linear.forward, linear),
    **{kind: (kind.forward, kind._function) for kind in (ReLU, Sigmoid, SiLU, Tanh)},
}


def through_perceptron(layers: Collection[Any], input: Any) -> Tensor | None:
    """Apply the layers, if they are little work and nothing could tell that none was called."""
    if mode.recording or mode.autocast or type(input) is not Tensor or F.linear is not linear:
        return None
    if not 0 < len(layers) <= _MOST_LAYERS:
        return None
    functions: list[Any] = []
    parameters: list[Tensor] = []
    allowance = _MOST_PRODUCTS // (math.prod(input._shape[:-1]) or 1)
    for layer in layers:
        if (stock := _STOCK.get(type(layer))) is None or layer._hooks:
            return None
        if getattr(layer.forward, "__func__", None) is not stock[0]:
            return None
        if stock[1] is linear:
            weight, bias = layer.weight, layer.bias
            if not (isinstance(weight, Tensor) and isinstance(bias, Tensor)):
                return None
            allowance -= math.prod(weight._shape)
            parameters += weight, bias
        if allowance < 0 or not parameters:  # A first activation may write into the input.
            return None
        functions.append(stock[1])
    return _applied(input, *parameters, functions=tuple(functions))


@tensors_as_one_node
def _applied(
    x: Tensor, *parameters: Tensor, functions: tuple[Callable[..., Tensor], ...]
) -> Tensor:
    remaining = iter(parameters)
    for function in functions:
        x = linear(x, next(remaining), next(remaining)) if function is linear else function(x)
    return x

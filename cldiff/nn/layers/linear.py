"""Linear maps and tables."""

from __future__ import annotations

import math
from typing import Any

from cldiff.dtypes import DType
from cldiff.nn import functional as F
from cldiff.nn import init
from cldiff.nn.functional.lookup import padding_row
from cldiff.nn.module import Module
from cldiff.nn.parameter import Parameter, blank
from cldiff.ops.arguments import integers
from cldiff.ops.tensor import Tensor


def reset_uniformly(module: Module, fan_in: int) -> None:
    """Draw a layer's own parameters from between plus and minus `1 / sqrt(fan_in)`."""
    bound = 1 / math.sqrt(fan_in) if fan_in else 0
    for parameter in module.parameters(recurse=False):
        init.uniform_(parameter, -bound, bound)


class Identity(Module):
    """A placeholder that returns its input. It takes, and drops, any settings."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Tensor) -> Tensor:
        """Return the input."""
        return input


class Linear(Module):
    """`input @ weight.T + bias`."""

    _shown = ("in_features", "out_features", "bias")

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = integers([in_features, out_features])
        self.weight = blank((out_features, in_features), device, dtype)
        self.register_parameter("bias", blank((out_features,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new parameters."""
        reset_uniformly(self, self.in_features)

    def forward(self, input: Tensor) -> Tensor:
        """Map the last dimension."""
        return F.linear(input, self.weight, self.bias)


class Embedding(Module):
    """A table of learned rows, looked up by index. See `functional.embedding`."""

    _shown = ("num_embeddings", "embedding_dim")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        shape = self.num_embeddings, self.embedding_dim = integers([num_embeddings, embedding_dim])
        self.padding_idx = None if padding_idx is None else padding_row(padding_idx, shape[0])
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        if _weight is None:
            self.weight = blank(shape, device, dtype)
            self.weight.requires_grad = not _freeze
            self.reset_parameters()
        elif _weight.shape == shape:
            self.weight = Parameter(_weight, requires_grad=not _freeze)
        else:
            raise ValueError(f"Embedding: the weight has shape {_weight._shape}, not {shape}")

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Embedding:
        """Return a table of given rows, by default not learned."""
        if embeddings.ndim != 2:
            raise ValueError(f"Embedding: expected a matrix, not shape {embeddings._shape}")
        rows, width = embeddings.shape
        settings = padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        return cls(rows, width, *settings, embeddings, freeze)

    def reset_parameters(self) -> None:
        """Draw new rows from the standard normal; the padding row is zero."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        """Return a row for each index."""
        settings = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return F.embedding(input, self.weight, self.padding_idx, *settings)

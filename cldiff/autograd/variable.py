"""What a tensor with a gradient was called before PyTorch 0.4."""

from __future__ import annotations

import warnings
from typing import Any

from cldiff.ops.tensor import Tensor


class _AnyTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_AnyTensor):
    """Returns a tensor that shares the elements of `data`. Every tensor is an instance."""

    def __new__(
        cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False
    ) -> Any:
        """Make the tensor."""
        data = Tensor(0) if data is None else data
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable data has to be a tensor, but got {type(data).__name__}")
        if volatile:
            warnings.warn("volatile has no effect; use `with no_grad():`", stacklevel=2)
        return data.detach().requires_grad_(requires_grad)

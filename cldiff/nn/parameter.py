"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cldiff.dtypes import DType
from cldiff.ops.arguments import require_tensor
from cldiff.ops.copying import copy_onto
from cldiff.ops.making.creation import empty
from cldiff.ops.tensor import Tensor


class Parameter(Tensor):
    """A tensor that a module learns. It shares its elements with `data`."""

    __slots__ = ()

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Any:
        """Make the parameter, as an alias of `data`."""
        data = Tensor(0) if data is None else data
        require_tensor("Parameter", data)
        alias = data.detach()
        alias.__class__ = cls
        return alias.requires_grad_(requires_grad)

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        pass

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        # As in PyTorch, a parameter's copy has elements of its own, and no gradient.
        return copy_onto(self.detach().clone()._storage, (), self, memo)


class Buffer(Tensor):
    """A tensor that a module keeps but does not learn. It shares its elements with `data`."""

    __slots__ = ()
    persistent = True

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        """Make the buffer, as an alias of `data`."""
        data = Tensor(0) if data is None else data
        require_tensor("Buffer", data)
        alias: Any = data.detach()
        alias.__class__, alias.persistent = cls, persistent
        return alias.requires_grad_(data.requires_grad)

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        pass


def blank(shape: Sequence[int], device: Any, dtype: DType | None) -> Parameter:
    """Return a parameter for a layer to initialise."""
    return Parameter(empty(shape, device=device, dtype=dtype))

"""PyTorch's `_foreach_` functions, which averages of weights and custom optimizers call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cldiff.ops.tensor import Tensor


def _for_each(method: str) -> Callable[..., list[Tensor]]:
    def each(tensors: Sequence[Tensor], *operands: Any, **options: Any) -> list[Tensor]:
        columns = [x if isinstance(x, (list, tuple)) else [x] * len(tensors) for x in operands]
        if any(len(column) != len(tensors) for column in columns):
            raise RuntimeError(f"_foreach_{method}: the lists differ in length")
        # The factors of these come by position.
        if method.startswith("addc") and len(columns) == 3:
            rows = zip(tensors, *columns, strict=True)
            return [getattr(x, method)(*pair, value=value) for x, *pair, value in rows]
        rows = zip(tensors, *columns, strict=True)
        return [getattr(x, method)(*others, **options) for x, *others in rows]

    return each


def __getattr__(name: str) -> Callable[..., list[Tensor]]:
    if not name.startswith("_foreach_"):
        raise AttributeError(name)
    method = name.removeprefix("_foreach_")
    return _for_each(method.replace("maximum_", "clamp_min_").replace("minimum_", "clamp_max_"))

"""What scripts print, or compare as text, under PyTorch's names."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from cldiff.dtypes import DType
from cldiff.ops.making.construction import TensorType
from cldiff.ops.options import UnsupportedDType
from cldiff.ops.tensor import Tensor
from cldiff.tensors.size import Size


def _renaming(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def renamed(*arguments: Any, **keywords: Any) -> Any:
        result = method(*arguments, **keywords)
        return result.replace("cldiff.", "torch.", 1) if type(result) is str else result

    return renamed


def install() -> None:
    """Let sizes, dtypes and the types of tensors say `torch`."""
    shown = [(kind, "__repr__") for kind in (Size, DType, UnsupportedDType, TensorType)]
    for kind, name in [*shown, (Tensor, "type")]:
        setattr(kind, name, _renaming(getattr(kind, name)))

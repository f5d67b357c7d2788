"""Less common functions of tensors."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import cldiff
from cldiff import Tensor
from cldiff.nn import functional as F

newaxis = None
memory_format = type(cldiff.contiguous_format)
detach, relu_, sigmoid_, tanh_ = Tensor.detach, Tensor.relu_, Tensor.sigmoid_, Tensor.tanh_
clamp_, zero_, exp_, sqrt_, ger = (
    Tensor.clamp_,
    Tensor.zero_,
    Tensor.exp_,
    Tensor.sqrt_,
    cldiff.outer,
)


def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """Return `nn.functional.dropout`."""
    return F.dropout(input, p, train)


def asarray(obj: Any, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Tensor:
    """Return `as_tensor`, or with `copy` a copy of that."""
    result = cldiff.as_tensor(obj, dtype, device)
    return result.clone() if copy else result


def frombuffer(buffer: Any, *, dtype: Any, count: int = -1, offset: int = 0) -> Tensor:
    """Return a copy of the elements in a buffer of bytes."""
    return cldiff.tensor(np.frombuffer(buffer, dtype.numpy, count, offset))


def range(start: float, end: float, step: float = 1, **options: Any) -> Tensor:
    """Return `arange` with the end included, in the default dtype."""
    options.setdefault("dtype", cldiff.get_default_dtype())
    return cldiff.arange(
        start, start + (math.floor((end - start) / step) + 0.5) * step, step, **options
    )


def svd_lowrank(A: Tensor, q: int = 6, niter: int = 2, M: Tensor | None = None) -> Any:
    """Return U, S and V for the `q` largest singular values of `A - M`. They are exact."""
    left, values, right = cldiff.linalg.svd(A if M is None else A - M, full_matrices=False)
    return left[..., :q], values[..., :q], right.mT[..., :q]


def typename(obj: Any) -> str:
    """Return the name of a tensor's type, or of any other object's class."""
    if isinstance(obj, Tensor):
        return str(obj.type())
    return f"{type(obj).__module__}.{type(obj).__qualname__}".removeprefix("builtins.")

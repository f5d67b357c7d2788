"""Less common functions of tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import cldiff
from cldiff import Tensor
from cldiff.everyday.places import METHODS_AS_FUNCTIONS
from cldiff.nn import functional as F
from cldiff.ops.making.generators import host_generator

newaxis = None
memory_format = type(cldiff.contiguous_format)
ger = cldiff.outer
globals().update({name: getattr(Tensor, name) for name in METHODS_AS_FUNCTIONS.split()})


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


def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> Any:
    """Return `svd_lowrank` of a matrix whose columns have had their means taken off."""
    return svd_lowrank(A, 6 if q is None else q, niter, A.mean(-2, True) if center else None)


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """Return the first `N` powers of a vector as columns, by default the highest first."""
    powers = cldiff.arange(len(x) if N is None else N)
    return x[:, None] ** (powers if increasing else powers.flip(0))


def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    """Return `nn.functional.pad`."""
    return F.pad(input, pad, value=value)


def poisson(input: Tensor, generator: Any = None) -> Tensor:
    """Draw a count for each rate."""
    return input.new_tensor(
        host_generator(generator).poisson(input.to(input.dtype.wide).numpy(force=True))
    )


def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    **options: Any,
) -> Tensor:
    """Return `alpha` less `beta` times one period of a cosine."""
    angles = np.linspace(0, 2 * np.pi, window_length, endpoint=not periodic)
    window = alpha - beta * np.cos(angles) if window_length > 1 else np.ones(window_length)
    options["dtype"] = options.get("dtype") or cldiff.get_default_dtype()
    return cldiff.tensor(window, **options)


def hann_window(window_length: int, periodic: bool = True, **options: Any) -> Tensor:
    """Return one period of a cosine that rises from 0 to 1 and falls again."""
    return hamming_window(window_length, periodic, 0.5, 0.5, **options)


def typename(obj: Any) -> str:
    """Return the name of a tensor's type, or of any other object's class."""
    if isinstance(obj, Tensor):
        return str(obj.type())
    return f"{type(obj).__module__}.{type(obj).__qualname__}".removeprefix("builtins.")

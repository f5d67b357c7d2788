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


def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Shorten each slice along `dim` whose norm is above `maxnorm`."""
    slices = input.movedim(dim, 0)
    norms = slices.flatten(1).norm(p, 1).view(-1, *[1] * (input.ndim - 1))
    return (slices * (maxnorm / (norms + 1e-7)).where(norms > maxnorm, 1)).movedim(0, dim)


def cov(input: Tensor, *, correction: int = 1) -> Tensor:
    """Return the covariances of the rows."""
    rows = cldiff.atleast_2d(input if input.is_floating_point() else input.float())
    centered = rows - rows.mean(1, keepdim=True)
    return (centered @ centered.T / max(rows.shape[1] - correction, 0)).squeeze()


def corrcoef(input: Tensor) -> Tensor:
    """Return the correlations of the rows."""
    covariances = cov(input)
    if not covariances.ndim:
        return covariances / covariances
    deviations = covariances.diagonal().sqrt()
    return (covariances / deviations / deviations[:, None]).clamp(-1, 1)


def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float = 1, dim: int = -1) -> Tensor:
    """Integrate along `dim` by the trapezoidal rule."""
    if x is not None and x.ndim > 1:
        x = x.reshape((1,) * (y.ndim - x.ndim) + x.shape).movedim(dim, -1)
    y = y.movedim(dim, -1)
    return ((y[..., 1:] + y[..., :-1]) * (dx if x is None else x.diff())).sum(-1) / 2


trapz = trapezoid


def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Count the elements in bins of equal width. Equal bounds stand for those of the data."""
    values = input.detach().flatten()
    if min == max and values.numel():
        min, max = values.min().item(), values.max().item()
    if min == max:
        min, max = min - 1, max + 1
    places = ((values - min) * bins / (max - min)).nan_to_num().clamp(0, bins - 1).long()
    inside = (values >= min) & (values <= max)
    return values.new_zeros(bins).index_add(0, places, inside.to(values.dtype))


def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Return the elements with each run of equal ones made one."""
    rows = input.detach().flatten() if dim is None else input.detach().movedim(dim, 0)
    changes = (rows[1:] != rows[:-1]).unsqueeze(-1).flatten(1).any(1)
    starts = cldiff.cat([changes.new_ones(1), changes])[: len(rows)]
    runs = starts.cumsum(0) - 1
    results = [rows[starts].movedim(0, dim or 0)]
    results += [runs.view(input.shape) if dim is None else runs] * return_inverse
    results += [runs.bincount()] if return_counts else []
    return tuple(results) if len(results) > 1 else results[0]

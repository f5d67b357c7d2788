"""Draws from a part of the standard normal distribution, by inverting its cumulative function."""

from __future__ import annotations

import math
from typing import Any

from cldiff.ops.tensor import Tensor

# From here on, too few of a float's digits tell the cumulative function from 1.
_TAIL = 3.0
_FRACTION_TERMS = 16


def truncated_normal(like: Tensor, low: float, high: float, generator: Any) -> Tensor:
    """Return draws between two bounds, with a tensor's shape, wide dtype and device."""
    if high <= -_TAIL:
        return -truncated_normal(like, -high, -low, generator)
    blank = like.new_empty(like.shape, dtype=like.dtype.wide)
    if low >= _TAIL:
        return _in_tail(blank.uniform_(generator=generator), low, high)
    # The ends stay inside (-1, 1), where the inverse of erf is finite.
    edge = 1 - 2.0**-23
    start, end = (min(max(math.erf(x / math.sqrt(2)), -edge), edge) for x in (low, high))
    return blank.uniform_(start, end, generator=generator).erfinv() * math.sqrt(2)


def _in_tail(uniform: Tensor, low: float, high: float) -> Tensor:
    """Work with the logarithm of the chance to lie further out, since the chance underflows."""
    whole = math.inf
    if high < math.inf:
        whole = (high - low) * (high + low) / 2 + math.log(_hazard(high) / _hazard(low))
    wanted = -(uniform * math.expm1(-whole)).log1p()
    excess = wanted / _hazard(low)
    for _ in range(3):
        hazard = _hazard(excess + low)
        reached = excess * (excess / 2 + low) + (hazard / _hazard(low)).log()
        excess = excess + (wanted - reached) / hazard
    return excess + low


def _hazard(x: Any) -> Any:
    """Return the density over the chance to lie beyond `x`, by Laplace's continued fraction."""
    fraction = x
    for term in range(_FRACTION_TERMS, 0, -1):
        fraction = x + term / fraction
    return fraction

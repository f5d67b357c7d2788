"""Histograms, covariances and correlations."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from cldiff import dtypes
from cldiff.ops.arguments import floating, require_tensor
from cldiff.ops.making.creation import linspace
from cldiff.ops.reducing.reductions import floats_only
from cldiff.ops.reducing.sorting import searchsorted
from cldiff.ops.shaping.views import atleast_2d
from cldiff.ops.widening import rounds_once
from cldiff.tensors.core import TensorCore

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


class Histogram(NamedTuple):
    """The result of `histogram`."""

    hist: Tensor
    bin_edges: Tensor


@rounds_once
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Count the elements in bins of equal width. Equal bounds stand for those of the data."""
    require_tensor("histc", input)
    values, bins = input.detach().flatten(), _bin_count("histc", bins)
    low, high = _span("histc", values, None if min == max else (min, max), margin=1)
    places = ((values - low) * bins / (high - low)).nan_to_num().clamp(0, bins - 1).long()
    inside = (values >= low) & (values <= high)
    counts = places.new_zeros(bins).index_add(0, places, inside.long())
    return counts.to(values.dtype)


@rounds_once
def histogram(
    input: Tensor,
    bins: int | Tensor = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:
    """Count, or weigh, the elements in bins. `bins` is their number, or their edges."""
    require_tensor("histogram", input)
    dtype, values = floats_only("histogram", input).dtype, input.detach().flatten()
    if weight is not None and weight._shape != input._shape:
        raise RuntimeError(f"histogram: the shapes {input._shape} and {weight._shape} differ")
    if isinstance(bins, TensorCore) and bins._shape:
        if bins.ndim != 1 or len(bins) < 2 or range is not None:
            raise RuntimeError(
                "histogram: the edges must be a vector of two or more, with no range"
            )
        edges = bins.detach().clone()
    else:
        low, high = _span("histogram", values, range, margin=0.5)
        count = _bin_count("histogram", bins)
        edges = linspace(low, high, count + 1, dtype=dtype, device=input.device)
    places = (searchsorted(edges, values, right=True) - 1).clamp(0, len(edges) - 2)
    inside = (values >= edges[0]) & (values <= edges[-1])
    amounts = inside.long() if weight is None else weight.detach().flatten().where(inside, 0)
    hist = amounts.new_zeros(len(edges) - 1).index_add(0, places, amounts).to(dtype)
    return Histogram(hist / hist.sum() / edges.diff() if density else hist, edges)


def _bin_count(operation: str, bins: int | Tensor) -> int:
    if (count := operator.index(bins)) < 1:
        raise RuntimeError(f"{operation}: bins must be positive, but is {count}")
    return count


def _span(
    operation: str, values: Tensor, bounds: Sequence[float] | None, margin: float
) -> tuple[float, float]:
    """Return the bounds, or read those of the data. Equal ones are moved apart."""
    if bounds is None:
        bounds = [x.item() for x in values.aminmax()] if len(values) else (0, 1)
    low, high = map(float, bounds)
    if not -math.inf < low <= high < math.inf:
        raise RuntimeError(f"{operation}: the range [{low}, {high}] must be finite and ascending")
    return (low, high) if low < high else (low - margin, high + margin)


@rounds_once
def cov(
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """Return the covariances of the rows. Columns may have frequencies, and importances."""
    require_tensor("cov", input)
    if input.ndim > 2 or input.dtype is dtypes.bool_:
        raise RuntimeError(
            f"cov: expected numbers in at most 2 dimensions, not {input.dtype.name} of shape "
            f"{input._shape}"
        )
    rows = atleast_2d(input.to(floating(input.dtype)))
    weights = rows.new_ones(rows._shape[1])
    for name, given, is_floating in (("fweights", fweights, False), ("aweights", aweights, True)):
        if given is None:
            continue
        if (
            given.ndim > 1
            or given.numel() != len(weights)
            or given.is_floating_point() != is_floating
        ):
            raise RuntimeError(
                f"cov: {name} must be {len(weights)} {'floats' if is_floating else 'integers'}, "
                f"not {given.dtype.name} of shape {given._shape}"
            )
        weights = weights * given.to(rows.dtype)
    total = weights.sum()
    centered = rows - (rows * weights).sum(1, keepdim=True) / total
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    return (centered @ (centered * weights).T / (total - lost).clamp(min=0)).squeeze()


@rounds_once
def corrcoef(input: Tensor) -> Tensor:
    """Return the correlations of the rows."""
    covariances = cov(input)
    if not covariances.ndim:
        return covariances / covariances
    deviations = covariances.diagonal().sqrt()
    return (covariances / deviations[:, None] / deviations).clamp(-1, 1)

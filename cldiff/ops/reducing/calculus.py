"""Integrals and derivatives of sampled functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cldiff import dtypes
from cldiff.ops.arguments import floating, normalize_dim, normalize_dims, require_tensor
from cldiff.ops.reducing.reductions import Dims
from cldiff.ops.shaping.joining import cat
from cldiff.ops.widening import rounds_once
from cldiff.tensors.core import TensorCore

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


@rounds_once
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float = 1, dim: int = -1) -> Tensor:
    """Integrate along `dim` by the trapezoidal rule, between the points `x` or at steps of `dx`."""
    areas, axis = _trapezoids("trapezoid", y, x, dx, dim)
    return areas.sum(axis)


@rounds_once
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float = 1, dim: int = -1
) -> Tensor:
    """Return `trapezoid` up to each sample after the first."""
    areas, axis = _trapezoids("cumulative_trapezoid", y, x, dx, dim)
    return areas.cumsum(axis)


def _trapezoids(
    operation: str, y: Tensor, x: Tensor | None, dx: float, dim: int
) -> tuple[Tensor, int]:
    require_tensor(operation, y, *([] if x is None else [x]))
    if not y.ndim or y.dtype is dtypes.bool_:
        raise RuntimeError(f"{operation}: cannot integrate {y.dtype.name} of shape {y._shape}")
    axis = normalize_dim(operation, dim, y.ndim)
    widths: Any = dx
    if x is not None and x.ndim == 1:
        widths = _lined_up(operation, x, y, axis).diff(dim=axis)
    elif x is not None:
        widths = x.reshape((1,) * (y.ndim - x.ndim) + x._shape).diff(dim=axis)
    before = (slice(None),) * axis
    return (y[(*before, slice(1, None))] + y[(*before, slice(-1))]) * widths / 2, axis


def _lined_up(operation: str, points: Tensor, samples: Tensor, axis: int) -> Tensor:
    """Return a vector of coordinates, shaped to broadcast along an axis of the samples."""
    if points._shape != (samples._shape[axis],):
        raise RuntimeError(
            f"{operation}: expected one coordinate for each of the {samples._shape[axis]} samples, "
            f"but got the shape {points._shape}"
        )
    return points.reshape([-1 if at == axis else 1 for at in range(samples.ndim)])


@rounds_once
def gradient(
    input: Tensor, *, spacing: Any = 1, dim: Dims = None, edge_order: int = 1
) -> tuple[Tensor, ...]:
    """Estimate the derivative along each of `dim` by central differences.

    `spacing` is one step, or for each dimension a step or a vector of coordinates.
    """
    require_tensor("gradient", input)
    axes = range(input.ndim) if dim is None else normalize_dims("gradient", dim, input.ndim)
    spacing = 1 if spacing is None else spacing
    spacings = spacing if isinstance(spacing, Sequence) else [spacing] * len(axes)
    if len(spacings) != len(axes):
        raise RuntimeError(f"gradient: got {len(spacings)} spacings for {len(axes)} dimensions")
    if edge_order not in (1, 2) or any(input._shape[axis] <= edge_order for axis in axes):
        raise RuntimeError(
            f"gradient: edge_order must be 1 or 2, and less than each size, but is {edge_order} "
            f"for the shape {input._shape}"
        )
    samples = input.to(floating(input.dtype))
    return tuple(_derivative(samples, *x, edge_order) for x in zip(axes, spacings, strict=True))


def _derivative(samples: Tensor, axis: int, spacing: Any, edge_order: int) -> Tensor:
    """Take the slope of the parabola through each three neighbours."""
    count = samples._shape[axis] - 1

    def part(x: Any, start: int, length: int = 1) -> Any:
        return x.narrow(axis, start, length) if getattr(x, "ndim", 0) else x

    steps = spacing
    if isinstance(spacing, TensorCore) and spacing._shape:
        steps = _lined_up("gradient", steps, samples, axis).diff(dim=axis)
    slopes = samples.diff(dim=axis) / steps
    left, right = part(steps, 0, count - 1), part(steps, 1, count - 1)
    bends = slopes.diff(dim=axis) / (left + right)
    first, last = part(slopes, 0), part(slopes, -1)
    if edge_order == 2:
        first = first - part(bends, 0) * part(steps, 0)
        last = last + part(bends, -1) * part(steps, -1)
    return cat([first, part(slopes, 0, count - 1) + bends * left, last], axis)

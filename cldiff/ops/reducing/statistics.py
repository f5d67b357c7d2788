"""Measures of spread and size: variance, standard deviation and norms."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from cldiff.builder.ops import Op
from cldiff.dtypes import DType, Number
from cldiff.ops.arguments import normalize_dim, require_tensor
from cldiff.ops.casting import follows_autocast
from cldiff.ops.elementwise.arithmetic import power, sub
from cldiff.ops.reducing.reductions import (
    Axes,
    Dims,
    along_dims,
    axes_of,
    count_of,
    finish,
    floats_only,
    total,
)
from cldiff.ops.widening import rounds_once
from cldiff.tape import primitives
from cldiff.tape.primitives import reduce, sign
from cldiff.tape.value import Value, recording, scalar, select, with_rule
from cldiff.tensors.core import wrap
from cldiff.tensors.fusing import one_node

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

_LEAST_PIXELS = 16


def _root(x: Value) -> Value:
    """Return the square root, with a gradient of zero at zero, where a norm has its corner."""
    return with_rule(x.apply(Op.SQRT), _root_gradient, x)


def _root_gradient(grad: Value, result: Value, x: Value) -> tuple[Value]:
    corner = result.equals(0)
    return (select(corner, 0, grad / (2 * select(corner, 1, result))),)


def moments(x: Value, axes: Axes, correction: float = 0) -> tuple[Value, Value, Value]:
    """Return the mean, `x` less the mean, and the variance. In one pass, squares would cancel."""
    rough, squares, residue = _about_rough_mean(x, axes)
    # The rounded mean is a little off, which would swamp a small spread. The residue measures it.
    with recording(False):
        residue = select(squares < math.inf, residue, 0)
        drift = residue / scalar(max(count_of(x, axes), 1), x.dtype)
        excess = (residue * drift).minimum(squares)
    freedom = scalar(max(count_of(x, axes) - correction, 0), x.dtype)
    return rough + drift, x - rough - drift, (squares - excess) / freedom


def _about_rough_mean(x: Value, axes: Axes) -> tuple[Value, Value, Value]:
    """Return a rounded mean, and the sums of the squared and the plain deviations from it.

    A batch of images is taken image by image, so that the second pass finds each in the cache.
    """
    inner = [axis for axis in axes if axis]
    if 0 in axes and 1 not in axes and count_of(x, inner) >= _LEAST_PIXELS and x.shape[0] > 1:
        means, squares, residues = _about_rough_mean(x, tuple(inner))
        rough = primitives.mean(means, [0])
        apart = means - rough
        added = apart * scalar(count_of(x, inner), x.dtype)
        squares = squares + apart * (added + residues * 2)
        return rough, total(squares, (0,)), total(residues + added, (0,))
    rough = primitives.mean(x, axes)
    deviation = x - rough
    return rough, total(deviation * deviation, axes), total(deviation, axes)


def _variance_and_mean(
    operation: str, input: Tensor, dim: Dims, unbiased: bool | None, correction: Number | None
) -> tuple[Value, Value, Axes]:
    """Return the variance, the mean and their axes."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else int(unbiased)
    elif unbiased is not None:
        raise TypeError(f"{operation}: give either unbiased or correction, not both")
    x = floats_only(operation, input)
    axes = axes_of(operation, x, dim)
    variance, mean = _variance_with_mean(x, axes=axes, correction=float(correction))
    return variance, mean, axes


@one_node
def _variance_with_mean(x: Value, *, axes: Axes, correction: float) -> tuple[Value, Value]:
    mean, _, variance = moments(x, axes, correction)
    return variance, mean


@along_dims
@rounds_once
def var(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Number | None = None,
) -> Tensor:
    """Return the variance, dividing by the count less `correction`, which is 1 by default."""
    variance, _, axes = _variance_and_mean("var", input, dim, unbiased, correction)
    return finish(variance, axes, keepdim)


@along_dims
@rounds_once
def std(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Number | None = None,
) -> Tensor:
    """Return the square root of `var`."""
    variance, _, axes = _variance_and_mean("std", input, dim, unbiased, correction)
    return finish(_root(variance), axes, keepdim)


@along_dims
@rounds_once
def var_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Number | None = None,
) -> tuple[Tensor, Tensor]:
    """Return both `var` and `mean`."""
    variance, mean, axes = _variance_and_mean("var_mean", input, dim, unbiased, correction)
    return finish(variance, axes, keepdim), finish(mean, axes, keepdim)


@along_dims
@rounds_once
def std_mean(
    input: Tensor,
    dim: Dims = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: Number | None = None,
) -> tuple[Tensor, Tensor]:
    """Return both `std` and `mean`."""
    variance, mean, axes = _variance_and_mean("std_mean", input, dim, unbiased, correction)
    return finish(_root(variance), axes, keepdim), finish(mean, axes, keepdim)


def p_norm(operation: str, x: Value, order: float, axes: Axes) -> Value:
    """Return the norm of any order along axes, which keep size 1."""
    order = float(order)
    if order == 2:
        return _root(total(x * x, axes))
    if order == 1:
        return total(abs(x), axes)
    if order == 0:
        return total(abs(x).power(0) * x.differs(0).cast(x.dtype), axes)
    if (order < 0 or order == math.inf) and not count_of(x, axes):
        raise RuntimeError(f"{operation}: an empty dimension has no norm of order {order}")
    if abs(order) == math.inf:
        return reduce(Op.MAX if order > 0 else Op.MIN, abs(x), axes)
    result = power(total(power(abs(x), order), axes), 1 / order)
    return with_rule(result, _p_norm_gradient, x, arg=order)


def _p_norm_gradient(grad: Value, result: Value, x: Value, order: float) -> tuple[Value]:
    corner = x.equals(0) | result.equals(0)
    share = select(corner, 1, abs(x)) / select(corner, 1, result)
    return (select(corner, 0, grad * sign(x) * power(share, order - 1)),)


@along_dims
@rounds_once
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """Return the `p`-norm of the elements along `dim`, or of all of them."""
    if p is None or p == "fro":
        p = 2
    elif isinstance(p, str) and p != "nuc":
        raise RuntimeError(f"norm: p must be a number, 'fro' or 'nuc', not {p!r}")
    x = floats_only("norm", input, dtype)
    axes = axes_of("norm", x, dim)
    if isinstance(p, str):
        return _nuclear_norm(wrap(x), axes, keepdim)
    return finish(p_norm("norm", x, p, axes), axes, keepdim)


def _nuclear_norm(input: Any, axes: Axes, keepdim: bool) -> Tensor:
    if len(axes) != 2:
        raise RuntimeError(f"norm: p='nuc' needs 2 dimensions, not {len(axes)}")
    # `linalg` is a later layer, which the method loads.
    result = input.movedim(axes, (-2, -1)).svd(compute_uv=False).S.sum(-1)
    return result[..., None, None].movedim((-2, -1), axes) if keepdim else result


@follows_autocast
@rounds_once
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """Return the `p`-norm of `input - other`."""
    return norm(sub(input, other), p)


@follows_autocast
@rounds_once
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Shorten each slice along `dim` whose norm is above `maxnorm`."""
    require_tensor("renorm", input)
    if input.ndim < 2 or p <= 0 or maxnorm < 0:
        raise RuntimeError(
            f"renorm: expected at least 2 dimensions, p > 0 and maxnorm >= 0, but got the shape "
            f"{input._shape}, p={p} and maxnorm={maxnorm}"
        )
    axis = normalize_dim("renorm", dim, input.ndim)
    norms = norm(input, p, [other for other in range(input.ndim) if other != axis], keepdim=True)
    return (input * (maxnorm / (norms + 1e-7)).where(norms > maxnorm, 1)).contiguous()

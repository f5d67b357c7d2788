"""Batch, instance, group and RMS normalisation."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

import numpy as np

from cldiff.dtypes import Shape
from cldiff.nn.functional.formulas import formula, setting
from cldiff.ops.arguments import integers
from cldiff.ops.casting import follows_autocast
from cldiff.ops.neural.network import inverse_root, standardize
from cldiff.ops.ordering import like_images
from cldiff.ops.reducing.reductions import Axes
from cldiff.ops.reducing.statistics import moments
from cldiff.ops.tensor import Tensor
from cldiff.tape import primitives
from cldiff.tape.primitives import mean
from cldiff.tape.value import Value, recording, scalar
from cldiff.tensors.core import unwrap, write


def _per_channel(operation: str, name: str, values: Value, x: Value) -> Value:
    if values.size != x.shape[1]:
        raise RuntimeError(
            f"{operation}: {name} has {values.size} elements, but an input of shape {x.shape} "
            f"has {x.shape[1]} channels"
        )
    return primitives.reshape(values.cast(x.dtype), (1, values.size) + (1,) * (len(x.shape) - 2))


def _rescaled(operation: str, x: Value, weight: Value | None, bias: Value | None) -> Value:
    if weight is not None:
        x = x * _per_channel(operation, "weight", weight, x)
    return x if bias is None else x + _per_channel(operation, "bias", bias, x)


def _require_channels(operation: str, shape: Shape) -> None:
    if len(shape) < 2:
        raise RuntimeError(f"{operation}: expected a batch and channels, but got shape {shape}")


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel: in training by the batch, which updates the running statistics."""
    statistics = running_mean, running_var
    result = _by_channel("batch_norm", input, statistics, weight, bias, training, momentum, eps)
    return like_images(result, input)


def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel of each sample."""
    statistics = running_mean, running_var
    return _by_channel(
        "instance_norm", input, statistics, weight, bias, use_input_stats, momentum, eps
    )


def _by_channel(
    operation: str,
    input: Tensor,
    statistics: tuple[Tensor | None, Tensor | None],
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    if eps < 0:
        raise ValueError(f"{operation}: eps must not be negative, but is {eps}")
    running_mean, running_var = statistics
    if running_mean is None or running_var is None:
        if not training or running_mean is not running_var:
            raise RuntimeError(f"{operation}: running_mean and running_var must both be given")
    elif not training:
        return _batch_norm_by_statistics(
            input, *statistics, weight, bias, operation=operation, eps=float(eps)
        )
    result = _batch_norm(input, weight, bias, operation=operation, eps=float(eps))
    if running_mean is not None and running_var is not None and 0 not in input._shape:
        # The compiler shares these moments with the ones above.
        with recording(False):
            updated = _updated(input, *statistics, setting(momentum, input), operation=operation)
            write(running_mean, unwrap(updated[0]))
            write(running_var, unwrap(updated[1]))
    return result


def _pooled_axes(operation: str, shape: Shape) -> Axes:
    _require_channels(operation, shape)
    axes = (0,) * (operation == "batch_norm") + tuple(range(2, len(shape)))
    if math.prod(shape[axis] for axis in axes) == 1:
        raise ValueError(
            f"{operation}: expected more than 1 value per channel when training, "
            f"but got shape {shape}"
        )
    return axes


@formula
def _batch_norm(
    x: Value, weight: Value | None, bias: Value | None, *, operation: str, eps: float
) -> Value:
    standard = standardize(x, _pooled_axes(operation, x.shape), eps)
    return _rescaled(operation, standard, weight, bias)


@formula
def _updated(
    x: Value, old_mean: Value, old_variance: Value, momentum: Value, *, operation: str
) -> tuple[Value, Value]:
    axes = _pooled_axes(operation, x.shape)
    center, _, variance = moments(x, axes)
    count = math.prod(x.shape[axis] for axis in axes)

    def blend(name: str, old: Value, new: Value) -> Value:
        new = mean(new, [0]) if new.shape[0] > 1 else new
        mixed = _per_channel(operation, name, old, x) * (1 - momentum) + new * momentum
        return primitives.reshape(mixed, old.shape).cast(old.dtype)

    unbiased = variance * (scalar(count, x.dtype) / scalar(count - 1, x.dtype))
    return blend("running_mean", old_mean, center), blend("running_var", old_variance, unbiased)


@formula
def _batch_norm_by_statistics(
    x: Value,
    center: Value,
    variance: Value,
    weight: Value | None,
    bias: Value | None,
    *,
    operation: str,
    eps: float,
) -> Value:
    _require_channels(operation, x.shape)
    centered = x - _per_channel(operation, "running_mean", center, x)
    scale = inverse_root(_per_channel(operation, "running_var", variance, x), eps)
    return _rescaled(operation, centered * scale, weight, bias)


@follows_autocast
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each group of channels of each sample."""
    result = _group_norm(input, weight, bias, groups=operator.index(num_groups), eps=float(eps))
    return like_images(result, input)


@formula
def _group_norm(
    x: Value, weight: Value | None, bias: Value | None, *, groups: int, eps: float
) -> Value:
    _require_channels("group_norm", x.shape)
    if groups < 1 or x.shape[1] % groups:
        raise RuntimeError(f"group_norm: {x.shape[1]} channels cannot form {groups} equal groups")
    grouped = primitives.reshape(x, primitives.resized(x.shape, 1, groups, x.shape[1] // groups))
    standard = standardize(grouped, tuple(range(2, len(grouped.shape))), eps)
    return _rescaled("group_norm", primitives.reshape(standard, x.shape), weight, bias)


@follows_autocast
def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divide by the root mean square of the last dimensions."""
    eps = eps if eps is None else float(eps)
    return _rms_norm(input, weight, shape=integers([normalized_shape]), eps=eps)


@formula
def _rms_norm(x: Value, weight: Value | None, *, shape: Shape, eps: float | None) -> Value:
    if not shape or x.shape[-len(shape) :] != shape:
        raise RuntimeError(f"rms_norm: the input's shape {x.shape} must end with {shape}")
    if weight is not None and weight.shape != shape:
        raise RuntimeError(f"rms_norm: weight has shape {weight.shape}, not {shape}")
    eps = float(np.finfo(x.dtype.numpy).eps) if eps is None else eps
    result = x * inverse_root(mean(x * x, range(len(x.shape))[-len(shape) :]), eps)
    return result if weight is None else result * weight.cast(x.dtype)

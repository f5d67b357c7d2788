"""Losses that compare an input with a target, element by element."""

from __future__ import annotations

import math
import warnings

from cldiff.builder.ops import Op
from cldiff.nn.functional.formulas import (
    elementwise,
    formula,
    log_logistic,
    reduced,
    reduction_of,
    require_floating,
    total,
)
from cldiff.ops.arguments import as_value, promote, require_tensor, wrap_like
from cldiff.ops.casting import follows_autocast
from cldiff.ops.tensor import Tensor
from cldiff.ops.widening import rounds_once
from cldiff.runtime.faults import Fault
from cldiff.tape import primitives
from cldiff.tape.value import Value, broadcast_shapes, scalar, select, with_rule
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.fusing import one_node

_LOWEST_LOGARITHM = -100


def _compare(
    operation: str,
    input: Tensor,
    target: Tensor,
    reduction: str,
    weight: Tensor | None = None,
    bend: float | None = None,
) -> Tensor:
    require_tensor(operation, input, target)
    if input._shape != target._shape:
        broadcast_shapes(operation, input._shape, target._shape)
        warnings.warn(
            f"{operation}: the target's shape {target._shape} differs from the input's "
            f"{input._shape}, so they are broadcast, which is likely a mistake",
            stacklevel=5,
        )
    x, y = promote(input, target)
    if not x.dtype.is_floating_point:
        raise RuntimeError(f"{operation}: expected floating tensors, not {x.dtype.name}")
    shares = None if weight is None else as_value(weight, x.dtype)
    delta = None if bend is None else as_value(bend, x.dtype)
    loss = _loss_of_errors(x, y, shares, delta, operation=operation, reduction=reduction)
    return wrap_like(loss, input, target)


@one_node
def _loss_of_errors(
    x: Value, y: Value, shares: Value | None, delta: Value | None, *, operation: str, reduction: str
) -> Value:
    error = x - y
    if delta is None:
        losses = error * error if operation == "mse_loss" else abs(error)
    else:
        losses = _huber(error, delta) if operation == "huber_loss" else _huber(error, delta) / delta
    if shares is None:
        return reduced(operation, losses, reduction)
    if shares.shape != losses.shape:
        raise ValueError(f"{operation}: weight has shape {shares.shape}, not {losses.shape}")
    if reduction == "mean" and operation != "huber_loss":
        return total(losses * shares) / total(shares)
    return reduced(operation, losses * shares, reduction)


@follows_autocast
@rounds_once
def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Return the squared error."""
    reduction = reduction_of(size_average, reduce, reduction)
    return _compare("mse_loss", input, target, reduction, weight)


@follows_autocast
@rounds_once
def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """Return the absolute error."""
    reduction = reduction_of(size_average, reduce, reduction)
    return _compare("l1_loss", input, target, reduction, weight)


@follows_autocast
@rounds_once
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """Return the absolute error, rounded to a parabola within `beta` of zero."""
    if beta < 0:
        raise RuntimeError(f"smooth_l1_loss: beta must not be negative, but is {beta}")
    reduction = reduction_of(size_average, reduce, reduction)
    return _compare("smooth_l1_loss", input, target, reduction, bend=beta or None)


@follows_autocast
@rounds_once
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Return half the squared error within `delta` of zero, and a straight line beyond."""
    if delta <= 0:
        raise RuntimeError(f"huber_loss: delta must be positive, not {delta}")
    return _compare("huber_loss", input, target, reduction, weight, delta)


@formula
def _huber(error: Value, delta: Value) -> Value:
    near = abs(error) < delta
    small = select(near, error, 0)  # An infinite square would make the line's gradient NaN.
    return select(near, small * small * 0.5, delta * (abs(error) - delta * 0.5))


@follows_autocast
@rounds_once
def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the cross-entropy of probabilities. Logarithms stop at -100, so it is finite."""
    reduction = reduction_of(size_average, reduce, reduction)
    return _binary_cross_entropy(input, target, weight, reduction=reduction)


@elementwise
def _binary_cross_entropy(x: Value, y: Value, weight: Value | None, *, reduction: str) -> Value:
    y = _same_shape("binary_cross_entropy", x, y)
    valid = primitives.require((x >= 0) & (x <= 1) & (y >= 0) & (y <= 1), Fault.PROBABILITY)
    log_yes, log_no = _bounded_logarithms(x)
    losses = with_rule((y - 1) * log_no - y * log_yes, _binary_cross_entropy_rule, x, y)
    losses = select(valid, losses, math.nan)
    losses = losses if weight is None else losses * weight.cast(x.dtype)
    return reduced("binary_cross_entropy", losses, reduction)


def _bounded_logarithms(x: Value) -> tuple[Value, Value]:
    log_yes, log_no = x.apply(Op.LOG), (-x).apply(Op.LOG1P)
    return log_yes.maximum(_LOWEST_LOGARITHM), log_no.maximum(_LOWEST_LOGARITHM)


def _binary_cross_entropy_rule(grad: Value, result: Value, x: Value, y: Value) -> list[Value]:
    log_yes, log_no = _bounded_logarithms(x)
    return [grad * (x - y) / ((1 - x) * x).maximum(1e-12), grad * (log_no - log_yes)]


@follows_autocast
@rounds_once
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """Return the cross-entropy of `sigmoid(input)`, without losing precision to the sigmoid."""
    reduction = reduction_of(size_average, reduce, reduction)
    return _binary_cross_entropy_with_logits(input, target, weight, pos_weight, reduction=reduction)


@elementwise
def _binary_cross_entropy_with_logits(
    x: Value, y: Value, weight: Value | None, positive: Value | None, *, reduction: str
) -> Value:
    y = _same_shape("binary_cross_entropy_with_logits", x, y)
    log_yes = log_logistic(x)
    if positive is not None:
        log_yes = log_yes * ((positive.cast(x.dtype) - 1) * y + 1)
    losses = (1 - y) * x - log_yes
    losses = losses if weight is None else losses * weight.cast(x.dtype)
    return reduced("binary_cross_entropy_with_logits", losses, reduction)


def _same_shape(operation: str, x: Value, target: Value) -> Value:
    if x.shape != target.shape:
        raise ValueError(
            f"{operation}: the target's shape {target.shape} must be the input's, {x.shape}"
        )
    return target.cast(x.dtype)


@follows_autocast
@rounds_once
def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """Return the Kullback-Leibler divergence of log-probabilities from a target distribution."""
    require_floating("kl_div", input)
    require_floating("kl_div", target)
    x, y = promote(input, target)
    if log_target:
        losses = y.apply(Op.EXP) * (y - x)
    else:
        losses = y * select(y.equals(0), 1, y).apply(Op.LOG) - y * x
    reduction = reduction_of(size_average, reduce, reduction)
    if reduction == "batchmean":
        return wrap(total(losses) / scalar(x.shape[0] if x.shape else 1, x.dtype))
    return wrap_like(reduced("kl_div", losses, reduction), target, input)


@follows_autocast
@rounds_once
def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return the logistic loss for targets of 1 and -1."""
    x, y = promote(input, target, to_float=True)
    reduction = reduction_of(size_average, reduce, reduction)
    return wrap_like(reduced("soft_margin_loss", -log_logistic(x * y), reduction), input, target)


@follows_autocast
@rounds_once
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Return minus the Poisson log-likelihood of counts. `full` adds Stirling's term."""
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        stirling = target * target.log() - target + 0.5 * (2 * math.pi * target).log()
        losses = losses + stirling.masked_fill(target <= 1, 0)
    reduction = reduction_of(size_average, reduce, reduction)
    return wrap_like(reduced("poisson_nll_loss", unwrap(losses), reduction), losses)

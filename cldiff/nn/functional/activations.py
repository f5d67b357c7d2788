"""Activation functions."""

from __future__ import annotations

import math
import operator
import warnings

from cldiff.builder.ops import Op
from cldiff.dtypes import DType
from cldiff.nn.functional.formulas import elementwise, log_logistic, setting
from cldiff.ops.arguments import as_value, assign, normalize_dim, require_tensor, wrap_like
from cldiff.ops.casting import follows_autocast
from cldiff.ops.elementwise.unary import logistic
from cldiff.ops.neural import network
from cldiff.ops.tensor import Tensor
from cldiff.ops.widening import rounds_once
from cldiff.tape import primitives
from cldiff.tape.primitives import flat
from cldiff.tape.value import Value, select, with_rule
from cldiff.tensors.core import unwrap

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def delivered(operation: str, input: Tensor, result: Tensor, inplace: bool) -> Tensor:
    """Return a result, written into the input if that was asked for."""
    return assign(operation, input, unwrap(result)) if inplace else result


def _piecewise(result: Value) -> Value:
    """Return a piecewise linear function's result, whose slope then has a gradient of zero."""
    return with_rule(result, _piecewise_rule, result)


def _piecewise_rule(grad: Value, marked: Value, result: Value) -> tuple[Value]:
    return (flat(grad, result),)


def sigmoid(input: Tensor) -> Tensor:
    """Return `1 / (1 + exp(-x))`."""
    return input.sigmoid()


def tanh(input: Tensor) -> Tensor:
    """Return the hyperbolic tangent."""
    return input.tanh()


@rounds_once
def tanhshrink(input: Tensor) -> Tensor:
    """Return `x - tanh(x)`."""
    return input - input.tanh()


@rounds_once
def softsign(input: Tensor) -> Tensor:
    """Return `x / (1 + |x|)`."""
    return input / (input.abs() + 1)


def softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """Return the exponentials, scaled to sum to 1 along a dimension."""
    return network.softmax(input, _implied_dim(input) if dim is None else dim, dtype)


def log_softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """Return the logarithm of `softmax`, without forming it."""
    return network.log_softmax(input, _implied_dim(input) if dim is None else dim, dtype)


def softmin(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """Return the softmax of `-x`."""
    return softmax(-input, dim, dtype=dtype)


def _implied_dim(input: Tensor) -> int:
    dim = 0 if input.ndim in (0, 1, 3) else 1
    warnings.warn(f"softmax: no dimension was given, so it uses dim={dim}", stacklevel=3)
    return dim


@rounds_once
def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """Draw a relaxed one-hot sample. A `hard` one is one-hot, with the relaxed one's gradient."""
    uniform = logits.new_empty(logits.shape).uniform_().clamp(min=1e-20)
    soft = ((logits - (-uniform.log()).log()) / tau).softmax(dim)
    if not hard:
        return soft
    chosen = soft.new_zeros(soft.shape).scatter(dim, soft.argmax(dim, keepdim=True), 1.0)
    return chosen + (soft - soft.detach())


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Return `x * P(X <= x)` for a standard normal X: exactly, or by the "tanh" approximation."""
    return _gelu(input, approximate=approximate)


@elementwise
def _gelu(x: Value, *, approximate: str) -> Value:
    if approximate == "none":
        return x * 0.5 * (1 + (x * math.sqrt(0.5)).apply(Op.ERF))
    if approximate != "tanh":
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
    slope = 2 * math.sqrt(2 / math.pi)
    return x * logistic(x * (slope + x * x * (slope * 0.044715)))


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `x * sigmoid(x)`."""
    return delivered("silu", input, _silu(input), inplace)


@elementwise
def _silu(x: Value) -> Value:
    return x * logistic(x)


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `x * tanh(softplus(x))`."""
    return delivered("mish", input, _mish(input), inplace)


@elementwise
def _mish(x: Value) -> Value:
    return x * (-log_logistic(-x)).apply(Op.TANH)


def logsigmoid(input: Tensor) -> Tensor:
    """Return `log(sigmoid(x))`."""
    return _logsigmoid(input)


@elementwise
def _logsigmoid(x: Value) -> Value:
    return log_logistic(x)


@follows_autocast
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Return `log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is over the threshold."""
    return _softplus(input, setting(beta, input), setting(threshold, input))


@elementwise
def _softplus(x: Value, beta: Value, threshold: Value) -> Value:
    return select(x * beta > threshold, x, -log_logistic(-x * beta) / beta)


def glu(input: Tensor, dim: int = -1) -> Tensor:
    """Return the first half along a dimension, times the sigmoid of the second."""
    return _glu(input, dim=operator.index(dim))


@elementwise
def _glu(x: Value, *, dim: int) -> Value:
    axis = normalize_dim("glu", dim, len(x.shape))
    if not x.shape or x.shape[axis] % 2:
        raise RuntimeError(f"glu: dimension {dim} of shape {x.shape} must have an even size")
    half = x.shape[axis] // 2
    gate = logistic(primitives.take_slice(x, axis, half, half))
    return primitives.take_slice(x, axis, 0, half) * gate


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Return `x` where it is positive, and else `negative_slope * x`."""
    result = _leaky_relu(input, setting(negative_slope, input))
    return delivered("leaky_relu", input, result, inplace)


@elementwise
def _leaky_relu(x: Value, slope: Value) -> Value:
    return _piecewise(select(x > 0, x, x * slope))


@follows_autocast
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """Return a leaky ReLU with a learned slope: one in all, or one for each channel."""
    return _prelu(input, weight)


@elementwise
def _prelu(x: Value, slopes: Value) -> Value:
    channels = x.shape[1] if len(x.shape) > 1 else 1
    if len(slopes.shape) > 1 or slopes.size not in (1, channels):
        raise RuntimeError(f"prelu: {channels} channels cannot use slopes of shape {slopes.shape}")
    lined_up = () if slopes.size == 1 else (channels,) + (1,) * (len(x.shape) - 2)
    sloped = _below_zero(x) * primitives.reshape(slopes.cast(x.dtype), lined_up)
    return _piecewise(select(x > 0, x, sloped))


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return `x` where it is positive, and else `alpha * (exp(x) - 1)`."""
    return delivered("elu", input, _elu(input, setting(alpha, input)), inplace)


@elementwise
def _elu(x: Value, alpha: Value) -> Value:
    return select(x > 0, x, alpha * _below_zero(x).apply(Op.EXPM1))


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Return `x` where it is positive, and else `alpha * (exp(x / alpha) - 1)`."""
    if alpha == 0:
        raise RuntimeError("celu: alpha cannot be 0")
    return delivered("celu", input, _celu(input, setting(alpha, input)), inplace)


@elementwise
def _celu(x: Value, alpha: Value) -> Value:
    return select(x > 0, x, alpha * (_below_zero(x) / alpha).apply(Op.EXPM1))


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """Return the scaled ELU of self-normalising networks."""
    return delivered("selu", input, _selu(input), inplace)


@elementwise
def _selu(x: Value) -> Value:
    return _SELU_SCALE * select(x > 0, x, _SELU_ALPHA * _below_zero(x).apply(Op.EXPM1))


def _below_zero(x: Value) -> Value:
    """Keep the branch that is not taken from overflowing, which would make its gradient NaN."""
    return select(x > 0, 0, x)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Clamp to a range. The gradient at its ends is zero."""
    require_tensor("hardtanh", input)
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} cannot be greater than max_val {max_val}")
    x = unwrap(input)
    low, high = as_value(min_val, x.dtype), as_value(max_val, x.dtype)
    result = _piecewise(select(x <= low, low, select(x >= high, high, x)))
    return delivered("hardtanh", input, wrap_like(result, input), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """Clamp to the range from 0 to 6."""
    return hardtanh(input, 0, 6, inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `x / 6 + 1 / 2`, clamped to the range from 0 to 1."""
    return delivered("hardsigmoid", input, _hardsigmoid(input), inplace)


@elementwise
def _hardsigmoid(x: Value) -> Value:
    return _piecewise(select(x <= -3, 0, select(x >= 3, 1, (x + 3) / 6)))


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """Return `x * hardsigmoid(x)`."""
    return delivered("hardswish", input, _hardswish(input), inplace)


@rounds_once
def _hardswish(input: Tensor) -> Tensor:
    return input * _hardsigmoid(input)


def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero the elements within `lambd` of zero."""
    return _hardshrink(input, setting(lambd, input))


@elementwise
def _hardshrink(x: Value, limit: Value) -> Value:
    return _piecewise(select(abs(x) <= limit, 0, x))


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Move each element toward zero by at most `lambd`."""
    if lambd < 0:
        raise RuntimeError(f"softshrink: lambd must not be negative, but is {lambd}")
    return _softshrink(input, setting(lambd, input))


@elementwise
def _softshrink(x: Value, limit: Value) -> Value:
    return _piecewise(select(abs(x) <= limit, 0, select(x > 0, x - limit, x + limit)))


def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Replace the elements that are not over the threshold by `value`."""
    require_tensor("threshold", input)
    x = unwrap(input)
    result = _piecewise(select(x <= as_value(threshold, x.dtype), as_value(value, x.dtype), x))
    return delivered("threshold", input, wrap_like(result, input), inplace)

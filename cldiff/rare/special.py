"""Special functions: PyTorch's `special`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import cldiff
from cldiff import (
    Tensor,
    xlogy,
)
from cldiff.nn.truncation import inverse_erf

__all__ = [
    *("digamma", "entr", "erf", "erfc", "erfinv", "exp2", "expit", "expm1", "gammaln", "lgamma"),
    *("log1p", "log_softmax", "logit", "logsumexp", "ndtr", "psi", "softmax", "xlogy"),
]

# Stirling's series is exact to float64 from here up. These are B(2k) / 2k.
_SHIFT = 10
_SERIES = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)


def _floating(input: Tensor) -> Tensor:
    return input if input.is_floating_point() else input.to(cldiff.get_default_dtype())


class _InverseErf(cldiff.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor) -> Tensor:
        x = inverse_erf(y, 3).where(y.abs() != 1, y * math.inf)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad * ctx.saved_tensors[0].square().exp() * (math.sqrt(math.pi) / 2)


def erfinv(input: Tensor) -> Tensor:
    """Return the inverse of `erf`."""
    return _InverseErf.apply(_floating(input))


def ndtr(input: Tensor) -> Tensor:
    """Return the standard normal distribution's probability below each element."""
    return (_floating(input) * -math.sqrt(0.5)).erfc() / 2


def entr(input: Tensor) -> Tensor:
    """Return `-x * log(x)`, which is 0 at 0, and minus infinity below."""
    return (-xlogy(input, input)).masked_fill(input < 0, -math.inf)


def _reflected(input: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return where an input is not positive, its mirror image there, and pi times its fraction."""
    x = _floating(input)
    is_left = x <= 0
    return (
        is_left,
        (1 - x).where(is_left, x),
        math.pi * (x - x.detach().round()).where(is_left, 0.5),
    )


def _in_inverse_squares(terms: Sequence[float], x: Tensor) -> Any:
    """Return the sum of `terms[k] / x ** (2 * k)`."""
    inverse_square = x.square().reciprocal()
    total: Any = terms[-1]
    for term in terms[-2::-1]:
        total = total * inverse_square + term
    return total


def lgamma(input: Tensor) -> Tensor:
    """Return the logarithm of the gamma function's absolute value."""
    is_left, x, angle = _reflected(input)
    is_small = x < _SHIFT
    small, far = x.where(is_small, 1), (x + _SHIFT).where(is_small, x)
    # Each factor is taken over `far`, so that no two large terms cancel.
    product: Any = math.prod((small + step) / (small + _SHIFT) for step in range(_SHIFT))
    series = _in_inverse_squares([term / (2 * k + 1) for k, term in enumerate(_SERIES)], far) / far
    right = (x - 0.5) * far.log() - far + math.log(2 * math.pi) / 2 + series
    right = right - product.log().where(is_small, 0)
    left = math.log(math.pi) - angle.sin().abs().log() - right
    return left.where(is_left, right).masked_fill(x.isinf(), math.inf)


def digamma(input: Tensor) -> Tensor:
    """Return the derivative of `lgamma`."""
    is_left, x, angle = _reflected(input)
    far = x + _SHIFT
    series = _in_inverse_squares(_SERIES, far) / far.square()
    right = far.log() - 0.5 / far - series - sum(1 / (x + step) for step in range(_SHIFT))
    left = (right - math.pi / angle.tan()).masked_fill((angle == 0) & (x != 1), math.nan)
    return left.where(is_left, right)


gammaln, psi = lgamma, digamma

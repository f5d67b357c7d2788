"""Ways to fill a parameter, in place and outside the tape."""

from __future__ import annotations

import math
from typing import Any

from cldiff.autograd.modes import no_grad
from cldiff.execution.pending import compute
from cldiff.nn.truncation import truncated_normal
from cldiff.ops.making.creation import eye
from cldiff.ops.making.random import rand
from cldiff.ops.tensor import Tensor
from cldiff.tensors.core import unwrap

__all__ = [
    *("calculate_gain", "constant_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_"),
    *("ones_", "orthogonal_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_"),
    *("dirac_", "sparse_", "zeros_"),
]

_LINEAR = [
    "linear",
    "sigmoid",
    *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in "123"),
]
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """Return the factor that keeps a signal's size through a nonlinearity. `param` is a slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"calculate_gain: unsupported nonlinearity {nonlinearity!r}")
    return _GAINS[nonlinearity]


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with a number."""
    with no_grad():
        return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with the identity."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_: expected a matrix, not shape {tensor._shape}")
    with no_grad():
        return tensor.copy_(eye(*tensor.shape, dtype=tensor.dtype))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill a convolution's weight so that each group passes its channels on unchanged."""
    if tensor.ndim not in (3, 4, 5) or len(tensor) % groups:
        raise ValueError(f"dirac_: shape {tensor._shape} is no convolution's in {groups} groups")
    centers = zeros_(tensor).detach()[(..., *(size // 2 for size in tensor.shape[2:]))]
    for group in centers.chunk(groups):
        eye_(group)
    return tensor


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    """Fill with uniform draws between `a` and `b`."""
    with no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    """Fill with normal draws."""
    with no_grad():
        return tensor.normal_(mean, std, generator=generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Any = None,
) -> Tensor:
    """Fill with draws from the part of a normal distribution between `a` and `b`."""
    if not (std > 0 and a <= b):
        raise ValueError(f"trunc_normal_: expected std > 0 and a <= b, not {std}, {a} and {b}")
    with no_grad():
        standard = truncated_normal(tensor, (a - mean) / std, (b - mean) / std, generator)
        return tensor.copy_((standard * std + mean).clamp(a, b))


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(f"a fan-in and a fan-out need 2 dimensions, not shape {tensor._shape}")
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Fill with uniform draws of variance `2 * gain ** 2 / (fan_in + fan_out)`."""
    bound = math.sqrt(3) * _xavier_deviation(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Fill with normal draws of variance `2 * gain ** 2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, _xavier_deviation(tensor, gain), generator)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    if mode.lower() not in fans:
        raise ValueError(f"the mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return fans[mode.lower()]


def _kaiming_deviation(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    fan = _calculate_correct_fan(tensor, mode)
    return calculate_gain(nonlinearity, slope) / math.sqrt(max(fan, 1))


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Fill with uniform draws of variance `gain ** 2 / fan`."""
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Fill with normal draws of variance `gain ** 2 / fan`."""
    return normal_(tensor, 0.0, _kaiming_deviation(tensor, a, mode, nonlinearity), generator)


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Any = None) -> Tensor:
    """Fill a matrix with normal draws, and then a share of each column with zeros."""
    if tensor.ndim != 2:
        raise ValueError(f"sparse_: expected 2 dimensions, not shape {tensor._shape}")
    ranks = rand(tensor._shape, generator=generator).argsort(0)
    with no_grad():
        is_dropped = ranks < math.ceil(sparsity * len(tensor))
        return normal_(tensor, 0, std, generator).masked_fill_(is_dropped, 0)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Any = None) -> Tensor:
    """Fill with a uniformly random matrix whose rows, or else columns, are orthonormal."""
    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_: expected at least 2 dimensions, not shape {tensor._shape}")
    if not tensor.numel():
        return tensor
    with no_grad():
        sizes = len(tensor), tensor.numel() // len(tensor)
        wide = tensor.new_empty(sorted(sizes)).normal_(generator=generator)
        basis = _orthonormalized(wide.to(wide.dtype.wide))
        return tensor.copy_(
            (basis.t() if sizes[0] > sizes[1] else basis).reshape(tensor.shape) * gain
        )


def _orthonormalized(wide: Tensor) -> Tensor:
    """Return the polar factor, by Newton-Schulz steps. A normal matrix's is uniformly random."""
    wide = wide / wide.norm()
    # Each step takes small singular values up by half, and leaves those at 1 alone.
    for _ in range(60):
        wide = 1.5 * wide - 0.5 * (wide @ wide.t() @ wide)
        compute(unwrap(wide))
    return wide

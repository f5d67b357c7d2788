"""Activation layers."""

from __future__ import annotations

from typing import Any

from cldiff.dtypes import DType
from cldiff.nn import functional as F
from cldiff.nn import init
from cldiff.nn.layers.function_layer import FunctionLayer
from cldiff.nn.module import Module
from cldiff.nn.parameter import blank
from cldiff.ops.tensor import Tensor


class _WithoutSettings(FunctionLayer):
    def __init__(self) -> None:
        super().__init__()


class _MaybeInPlace(FunctionLayer):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__(inplace=inplace)


class ReLU(_MaybeInPlace):
    """`max(x, 0)`."""

    _function = staticmethod(F.relu)


class ReLU6(_MaybeInPlace):
    """`x`, clamped to the range from 0 to 6."""

    _function = staticmethod(F.relu6)


class SiLU(_MaybeInPlace):
    """`x * sigmoid(x)`."""

    _function = staticmethod(F.silu)


class Mish(_MaybeInPlace):
    """`x * tanh(softplus(x))`."""

    _function = staticmethod(F.mish)


class SELU(_MaybeInPlace):
    """The scaled ELU of self-normalising networks."""

    _function = staticmethod(F.selu)


class Hardsigmoid(_MaybeInPlace):
    """`x / 6 + 1 / 2`, clamped to the range from 0 to 1."""

    _function = staticmethod(F.hardsigmoid)


class Hardswish(_MaybeInPlace):
    """`x * hardsigmoid(x)`."""

    _function = staticmethod(F.hardswish)


class Sigmoid(_WithoutSettings):
    """`1 / (1 + exp(-x))`."""

    _function = staticmethod(F.sigmoid)


class LogSigmoid(_WithoutSettings):
    """`log(sigmoid(x))`."""

    _function = staticmethod(F.logsigmoid)


class Tanh(_WithoutSettings):
    """The hyperbolic tangent."""

    _function = staticmethod(F.tanh)


class Tanhshrink(_WithoutSettings):
    """`x - tanh(x)`."""

    _function = staticmethod(F.tanhshrink)


class Softsign(_WithoutSettings):
    """`x / (1 + |x|)`."""

    _function = staticmethod(F.softsign)


class GELU(FunctionLayer):
    """`x * P(X <= x)` for a standard normal X: exactly, or by the "tanh" approximation."""

    _function = staticmethod(F.gelu)

    def __init__(self, approximate: str = "none") -> None:
        super().__init__(approximate=approximate)


class LeakyReLU(FunctionLayer):
    """`x` where it is positive, and else `negative_slope * x`."""

    _function = staticmethod(F.leaky_relu)

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(negative_slope=negative_slope, inplace=inplace)


class ELU(FunctionLayer):
    """`x` where it is positive, and else `alpha * (exp(x) - 1)`."""

    _function = staticmethod(F.elu)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha, inplace=inplace)


class CELU(FunctionLayer):
    """`x` where it is positive, and else `alpha * (exp(x / alpha) - 1)`."""

    _function = staticmethod(F.celu)

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha, inplace=inplace)


class Softplus(FunctionLayer):
    """`log(1 + exp(beta * x)) / beta`, a smooth ReLU."""

    _function = staticmethod(F.softplus)

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__(beta=beta, threshold=threshold)


class Hardtanh(FunctionLayer):
    """`x`, clamped to a range."""

    _function = staticmethod(F.hardtanh)

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(min_val=min_val, max_val=max_val, inplace=inplace)


class Hardshrink(FunctionLayer):
    """Zeroes the elements within `lambd` of zero."""

    _function = staticmethod(F.hardshrink)

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__(lambd=lambd)


class Softshrink(FunctionLayer):
    """Moves each element toward zero by at most `lambd`."""

    _function = staticmethod(F.softshrink)

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__(lambd=lambd)


class Threshold(FunctionLayer):
    """Replaces the elements that are not over the threshold by `value`."""

    _function = staticmethod(F.threshold)

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(threshold=threshold, value=value, inplace=inplace)


class GLU(FunctionLayer):
    """The first half along a dimension, times the sigmoid of the second."""

    _function = staticmethod(F.glu)

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim=dim)


class Softmax(FunctionLayer):
    """Turns scores along a dimension into probabilities."""

    _function = staticmethod(F.softmax)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)


class Softmin(FunctionLayer):
    """The softmax of `-x`."""

    _function = staticmethod(F.softmin)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)


class LogSoftmax(FunctionLayer):
    """Turns scores along a dimension into log-probabilities."""

    _function = staticmethod(F.log_softmax)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)


class PReLU(Module):
    """A leaky ReLU with a learned slope: one in all, or one for each channel."""

    _shown = ("num_parameters",)

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters, self.init = num_parameters, init
        self.weight = blank((num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Set every slope to `init`."""
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        """Scale the negative elements."""
        return F.prelu(input, self.weight)

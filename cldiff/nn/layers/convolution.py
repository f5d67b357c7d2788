"""Convolutions and their transposes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from cldiff.dtypes import DType
from cldiff.nn import functional as F
from cldiff.nn.functional.formulas import spread
from cldiff.nn.layers.linear import reset_uniformly
from cldiff.nn.module import Module
from cldiff.nn.parameter import blank
from cldiff.ops.arguments import integers
from cldiff.ops.options import Sizes
from cldiff.ops.tensor import Tensor


class _Convolution(Module):
    _shown = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "groups", "bias")
    _rank: ClassVar[int]
    _function: Callable[..., Tensor]
    transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        in_channels, out_channels, groups = integers([in_channels, out_channels, groups])
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: {in_channels} and {out_channels} channels cannot form {groups} groups"
            )
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        if padding_mode not in modes:
            raise ValueError(f"{name}: padding_mode must be one of {modes}, not {padding_mode!r}")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = spread(name, "kernel_size", kernel_size, self._rank)
        self.stride = spread(name, "stride", stride, self._rank)
        self.padding: Any = padding
        if not isinstance(padding, str):
            self.padding = spread(name, "padding", padding, self._rank)
        elif padding not in ("same", "valid") or self.transposed:
            raise ValueError(f"{name}: invalid padding string {padding!r}")
        elif padding == "same" and set(self.stride) != {1}:
            raise ValueError(f"{name}: padding='same' is not supported for strided convolutions")
        self.dilation = spread(name, "dilation", dilation, self._rank)
        self.groups, self.padding_mode = groups, padding_mode
        self.output_padding = (0,) * self._rank
        rows, columns = (in_channels, out_channels)[:: 1 if self.transposed else -1]
        self.weight = blank((rows, columns // groups, *self.kernel_size), device, dtype)
        self.register_parameter("bias", blank((out_channels,), device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new parameters."""
        reset_uniformly(self, math.prod(self.weight.shape[1:]))

    def _reaches(self) -> list[int]:
        """Return the distance from the first tap to the last, along each dimension."""
        return [gap * (size - 1) for gap, size in zip(self.dilation, self.kernel_size, strict=True)]


class _Forward(_Convolution):
    def forward(self, input: Tensor) -> Tensor:
        """Slide the kernels over the input."""
        return self._conv_forward(input, self.weight, self.bias)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            totals = self._reaches() if padding == "same" else [2 * side for side in padding]
            sides = [side for both in reversed(totals) for side in (both // 2, both - both // 2)]
            input, padding = F.pad(input, sides, self.padding_mode), 0
        return self._function(input, weight, bias, self.stride, padding, self.dilation, self.groups)


class Conv1d(_Forward):
    """A convolution over signals of shape ([batch,] channels, length)."""

    _rank, _function = 1, staticmethod(F.conv1d)


class Conv2d(_Forward):
    """A convolution over images of shape ([batch,] channels, height, width)."""

    _rank, _function = 2, staticmethod(F.conv2d)


class Conv3d(_Forward):
    """A convolution over volumes of shape ([batch,] channels, depth, height, width)."""

    _rank, _function = 3, staticmethod(F.conv3d)


class _Transposed(_Convolution):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: DType | None = None,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation
        super().__init__(
            in_channels, out_channels, *geometry, groups, bias, padding_mode, device, dtype
        )
        name = type(self).__name__
        self.output_padding = spread(name, "output_padding", output_padding, self._rank)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """Spread the input through the kernels. `output_size` picks among the sizes that fit."""
        extra = self.output_padding if output_size is None else self._extra(input, output_size)
        settings = self.stride, self.padding, extra, self.groups, self.dilation
        return self._function(input, self.weight, self.bias, *settings)

    def _extra(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        axes = zip(
            input.shape[-self._rank :], self.stride, self.padding, self._reaches(), strict=True
        )
        least = [(size - 1) * step - 2 * side + reach + 1 for size, step, side, reach in axes]
        wanted = output_size[-self._rank :] if len(output_size) == input.ndim else output_size
        wanted = spread(type(self).__name__, "output_size", wanted, self._rank)
        extra = tuple(size - low for size, low in zip(wanted, least, strict=True))
        if not all(0 <= more < step for more, step in zip(extra, self.stride, strict=True)):
            raise ValueError(
                f"{type(self).__name__}: output_size {wanted} must exceed {least} by less than "
                f"the stride {self.stride}"
            )
        return extra


class ConvTranspose1d(_Transposed):
    """The transpose of Conv1d, which lengthens a signal by the stride."""

    _rank, _function = 1, staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_Transposed):
    """The transpose of Conv2d, which enlarges an image by the stride."""

    _rank, _function = 2, staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_Transposed):
    """The transpose of Conv3d, which enlarges a volume by the stride."""

    _rank, _function = 3, staticmethod(F.conv_transpose3d)

"""Layers that reshape, pad or resample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from cldiff.nn import functional as F
from cldiff.nn.layers.function_layer import FunctionLayer
from cldiff.nn.module import Module
from cldiff.ops.options import Sizes
from cldiff.ops.shaping import views
from cldiff.ops.tensor import Tensor


class Flatten(FunctionLayer):
    """Joins a run of dimensions into one."""

    _function = staticmethod(views.flatten)

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__(start_dim=start_dim, end_dim=end_dim)


class Unflatten(Module):
    """Splits one dimension into several."""

    _shown = ("dim", "unflattened_size")

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim, self.unflattened_size = dim, unflattened_size

    def forward(self, input: Tensor) -> Tensor:
        """Return a view in the new shape."""
        return input.unflatten(self.dim, self.unflattened_size)


class ChannelShuffle(FunctionLayer):
    """Splits the channels into groups, and deals them out one from each group in turn."""

    _function = staticmethod(F.channel_shuffle)

    def __init__(self, groups: int) -> None:
        super().__init__(groups=groups)


class PixelShuffle(FunctionLayer):
    """Turns each `upscale_factor ** 2` channels into a square of pixels."""

    _function = staticmethod(F.pixel_shuffle)

    def __init__(self, upscale_factor: int) -> None:
        super().__init__(upscale_factor=upscale_factor)


class PixelUnshuffle(FunctionLayer):
    """Turns each square of pixels into `downscale_factor ** 2` channels."""

    _function = staticmethod(F.pixel_unshuffle)

    def __init__(self, downscale_factor: int) -> None:
        super().__init__(downscale_factor=downscale_factor)


class Unfold(FunctionLayer):
    """Returns each patch of an image as a column."""

    _function = staticmethod(F.unfold)

    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__(kernel_size=kernel_size, dilation=dilation, padding=padding, stride=stride)


class Fold(FunctionLayer):
    """Adds columns back into an image, at the places where Unfold would read them."""

    _function = staticmethod(F.fold)

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        geometry = {"dilation": dilation, "padding": padding, "stride": stride}
        super().__init__(output_size=output_size, kernel_size=kernel_size, **geometry)


class Upsample(FunctionLayer):
    """Resamples to a size or by a factor. See `functional.interpolate`."""

    _function = staticmethod(F.interpolate)

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__(
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            recompute_scale_factor=recompute_scale_factor,
        )


class UpsamplingNearest2d(Upsample):
    """Enlarges an image by repeating pixels."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
    ) -> None:
        super().__init__(size, scale_factor)


class UpsamplingBilinear2d(Upsample):
    """Enlarges an image by blending pixels, with its corners aligned."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


class _Pad(Module):
    _shown = ("padding",)
    _rank: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value = 0.0

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = (
            tuple(padding) if isinstance(padding, Sequence) else (padding,) * 2 * self._rank
        )

    def forward(self, input: Tensor) -> Tensor:
        """Pad the last dimensions. See `functional.pad`."""
        return F.pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Pads a signal with zeros."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads an image with zeros."""

    _rank = 2


class ConstantPad1d(_ConstantPad):
    """Pads a signal with a number."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads an image with a number."""

    _rank = 2


class ReflectionPad1d(_Pad):
    """Pads a signal with its mirror image."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads an image with its mirror image."""

    _rank, _mode = 2, "reflect"


class ReplicationPad1d(_Pad):
    """Pads a signal with copies of its edges."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads an image with copies of its edges."""

    _rank, _mode = 2, "replicate"

"""Convolution and its two gradients: three contractions, each the others' derivative."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from cldiff.dtypes import Shape
from cldiff.ops.arguments import require_tensor
from cldiff.ops.casting import with_casts
from cldiff.ops.neural import sparse_gradients, whole_vectors, winograd
from cldiff.ops.neural.geometry import Geometry
from cldiff.ops.neural.network import SelectedGradient
from cldiff.ops.neural.spreading import spread_back
from cldiff.ops.neural.windows import (
    Sliding,
    hashable,
    per_axis,
)
from cldiff.ops.options import Sizes
from cldiff.ops.ordering import like_images
from cldiff.ops.products.matrix import require_same_dtype
from cldiff.tape import primitives as p
from cldiff.tape.value import Value, mode, with_rule
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.fusing import one_node

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

_Pass = Callable[..., Value]
_Pair = tuple[Value | None, Value | None]


@one_node
def _over_channels(x: Value, weight: Value, *, g: Geometry) -> Value:
    axes = len(g.image)
    shape = (1, g.groups, g.outputs, g.inputs, *[1] * axes, *g.kernel)
    filters = p.reshape(g.filters_of(weight), shape)
    total = p.contract(g.windows_of(x), filters, [3, *range(4 + axes, 4 + 2 * axes)])
    return p.reshape(total, (g.batch, g.groups * g.outputs, *g.counts))


@one_node
def _over_positions(x: Value, y: Value, *, g: Geometry) -> Value:
    axes = len(g.image)
    outputs = p.reshape(y, (g.batch, g.groups, g.outputs, 1, *g.counts, *[1] * axes))
    total = p.contract(g.windows_of(x), outputs, [0, *range(4, 4 + axes)])
    return p.reshape(total, (g.groups * g.outputs, g.inputs, *g.kernel))


class _Forms(NamedTuple):
    """The ways to compute one pass: on any device, on a processor, and on a GPU."""

    plain: _Pass
    by_winograd: _Pass
    filled_out: _Pass | None = None


_FORWARD = _Forms(_over_channels, winograd.over_channels, whole_vectors.over_channels)
_TOWARD_WEIGHT = _Forms(_over_positions, winograd.over_positions, whole_vectors.over_positions)
_TOWARD_INPUT = _Forms(spread_back, winograd.spread_back)


@one_node
def _quickest(left: Value, right: Value, *, forms: _Forms, g: Geometry) -> Value:
    on_cpu = on_gpu = forms.plain(left, right, g=g)
    if left.dtype.is_floating_point and winograd.saves_work(g):
        on_cpu = forms.by_winograd(left, right, g=g)
    if forms.filled_out and whole_vectors.saves_work(g):
        on_gpu = forms.filled_out(forms.plain, left, right, g=g)
    return on_cpu if on_cpu is on_gpu else p.by_device(on_cpu, on_gpu)


def _convolve(x: Value, weight: Value, g: Geometry) -> Value:
    result = _quickest(x, weight, forms=_FORWARD, g=g)
    return with_rule(result, _convolve_rule, x, weight, arg=g)


def _toward_weight(x: Value, y: Value, g: Geometry) -> Value:
    result = _quickest(x, y, forms=_TOWARD_WEIGHT, g=g)
    return with_rule(result, _toward_weight_rule, x, y, arg=g)


def _toward_input(y: Value, weight: Value, g: Geometry) -> Value:
    result = _quickest(y, weight, forms=_TOWARD_INPUT, g=g)
    return with_rule(result, _toward_input_rule, y, weight, arg=g)


def _convolve_rule(grad: Value, result: Value, x: Value, weight: Value, g: Geometry) -> _Pair:
    toward_weight = _toward_weight(x, grad, g) if weight.record else None
    toward_x = _toward_input(grad, weight, g) if x.record else None
    if isinstance(grad, SelectedGradient) and sparse_gradients.saves_work(g, grad.slidings):
        given = x, weight, grad.selected, grad.place
        for_x, for_weight = sparse_gradients.of_both(*given, g=g, pooling=grad.slidings)
        toward_x = toward_x and p.by_device(for_x, toward_x)
        toward_weight = toward_weight and p.by_device(for_weight, toward_weight)
    return toward_x, toward_weight


def _toward_weight_rule(grad: Value, result: Value, x: Value, y: Value, g: Geometry) -> _Pair:
    return _toward_input(y, grad, g), _convolve(x, grad, g)


def _toward_input_rule(grad: Value, result: Value, y: Value, weight: Value, g: Geometry) -> _Pair:
    return _convolve(grad, weight, g), _toward_weight(grad, y, g)


def _bias_rule(grad: Value, result: Value, x: Value, bias: Value) -> _Pair:
    if isinstance(grad, SelectedGradient) and len(grad.slidings) < len(bias.shape):
        return grad, grad.selected
    return grad, grad


def _convolution(
    axes: int, input: Tensor, weight: Tensor, bias: Tensor | None, *settings: Any
) -> Tensor:
    """Convolve. The settings are `_geometry`'s; with an output padding, the transpose is meant."""
    if mode.autocast:
        return with_casts("convolution", _convolution, axes, input, weight, bias, *settings)
    transposed = settings[-1] is not None
    name = f"conv_transpose{axes}d" if transposed else f"conv{axes}d"
    require_tensor(name, input, weight)
    x, w, biases = unwrap(input), unwrap(weight), [] if bias is None else [unwrap(bias)]
    require_same_dtype(name, x, w, *biases)
    geometry = _geometry(name, axes, x.shape, w.shape, *map(hashable, settings))
    unbatched = len(x.shape) == axes + 1
    x = p.reshape(x, (1, *x.shape)) if unbatched else x
    result = _toward_input(x, w, geometry) if transposed else _convolve(x, w, geometry)
    for added in biases:
        if added.shape != result.shape[1:2]:
            raise RuntimeError(f"{name}: the bias {added.shape} needs {result.shape[1]} elements")
        aligned = p.reshape(added, (result.shape[1], *[1] * axes))
        result = with_rule(result + aligned, _bias_rule, result, aligned)
    output = like_images(wrap(result), input, weight) if axes == 2 else wrap(result)
    return output.squeeze(0) if unbatched else output


@functools.lru_cache(maxsize=1024)
def _geometry(
    name: str,
    axes: int,
    shape: Shape,
    filters: Shape,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
    output_padding: Sizes | None,
) -> Geometry:
    if len(shape) not in (axes + 1, axes + 2) or len(filters) != axes + 2 or 0 in filters[2:]:
        raise RuntimeError(
            f"{name}: expected a {axes + 1}D or {axes + 2}D input and a {axes + 2}D weight, "
            f"but got shapes {shape} and {filters}"
        )
    if groups < 1 or filters[0] % groups:
        raise RuntimeError(f"{name}: groups={groups} must divide the weight's shape {filters}")
    channels = filters[1] * groups if output_padding is None else filters[0]
    if shape[-axes - 1] != channels:
        raise RuntimeError(
            f"{name}: with groups={groups} and a weight of shape {filters}, expected the input "
            f"{shape} to have {channels} channels, but got {shape[-axes - 1]}"
        )
    strides = per_axis(name, "stride", stride, axes, 1)
    dilations = per_axis(name, "dilation", dilation, axes, 1)
    spans = [(size - 1) * gap + 1 for size, gap in zip(filters[2:], dilations, strict=True)]
    added = _total_padding(name, padding, spans, strides)
    image, counts = list(shape[-axes:]), list(shape[-axes:])
    for axis in range(axes):
        if output_padding is None:
            counts[axis] = (image[axis] + added[axis] - spans[axis]) // strides[axis] + 1
        else:
            extra = per_axis(name, "output_padding", output_padding, axes, 0)[axis]
            if extra >= max(strides[axis], dilations[axis]):
                raise RuntimeError(f"{name}: output_padding must be below the stride or dilation")
            image[axis] = (counts[axis] - 1) * strides[axis] + spans[axis] - added[axis] + extra
    if min(counts + image) < 1:
        raise RuntimeError(
            f"{name}: a kernel of size {filters[2:]} leaves no output for an input of shape "
            f"{shape} with this padding"
        )
    before = [total // 2 for total in added]
    # A lone window may have any stride. With its own size, no position looks for a second window.
    axes_given = zip(counts, filters[2:], strides, dilations, strict=True)
    strides = tuple(size if n == gap == 1 else stride for n, size, stride, gap in axes_given)
    slidings = tuple(map(Sliding, counts, filters[2:], strides, before, dilations))
    batch = math.prod(shape[: -axes - 1])
    return Geometry(batch, groups, filters[0] // groups, filters[1], tuple(image), slidings)


def _total_padding(
    name: str, padding: Sizes | str, spans: Sequence[int], strides: Shape
) -> list[int]:
    if padding == "same" and max(strides) == 1:
        return [span - 1 for span in spans]
    if isinstance(padding, str) and padding != "valid":
        raise RuntimeError(
            f"{name}: padding can be 'valid', or 'same' at stride 1, not {padding!r}"
        )
    each_side = per_axis(name, "padding", 0 if isinstance(padding, str) else padding, len(spans), 0)
    return [2 * size for size in each_side]


def _forward(axes: int) -> Callable[..., Tensor]:
    def convolve(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """Slide each filter of `weight` over the input, and sum the products."""
        return _convolution(axes, input, weight, bias, stride, padding, dilation, groups, None)

    convolve.__name__ = convolve.__qualname__ = f"conv{axes}d"
    return convolve


def _transposed(axes: int) -> Callable[..., Tensor]:
    def spread(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        """Add a scaled copy of each filter to the output: a convolution's gradient."""
        settings = (stride, padding, dilation, groups, output_padding)
        return _convolution(axes, input, weight, bias, *settings)

    spread.__name__ = spread.__qualname__ = f"conv_transpose{axes}d"
    return spread


conv1d, conv2d, conv3d = map(_forward, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed, (1, 2, 3))

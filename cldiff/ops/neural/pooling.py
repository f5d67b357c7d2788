"""Max and average pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import Shape
from cldiff.ops.arguments import require_tensor
from cldiff.ops.casting import follows_autocast
from cldiff.ops.neural.network import SelectedGradient
from cldiff.ops.neural.windows import (
    LARGEST_UNROLLED,
    Sliding,
    Slidings,
    at_place,
    coordinates_of,
    fold,
    hashable,
    per_axis,
    places,
    windows,
)
from cldiff.ops.options import Sizes
from cldiff.ops.ordering import like_images
from cldiff.tape import primitives as p
from cldiff.tape.primitives import flat
from cldiff.tape.value import Value, constant, mode, scalar, select, with_rule
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.fusing import one_node

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def _max_pool(axes: int) -> Callable[..., Any]:
    name = f"max_pool{axes}d"

    def pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """Return the largest element of each window and, if asked, its position in the image."""
        slidings = _slidings(
            name, axes, input, kernel_size, stride, padding, dilation, bool(ceil_mode)
        )
        x = unwrap(input)
        largest, place = _largest(x, slidings=slidings)
        largest = with_rule(largest, _max_pool_gradient, x, place, arg=slidings)
        result = like_images(wrap(largest), input)
        if not return_indices:
            return result
        return result, like_images(wrap(_image_positions(x, place, slidings)), input)

    pool.__name__ = pool.__qualname__ = name
    return follows_autocast(pool) if axes == 3 else pool


@one_node
def _largest(x: Value, *, slidings: Slidings) -> tuple[Value, Value]:
    """Return each window's maximum, and its first place there. A NaN wins, padding never does."""
    sizes = tuple(sliding.size for sliding in slidings)
    elements = windows(x, slidings, x.dtype.lowest)
    real = windows(constant(True, dtypes.bool_, x.shape[-len(sizes) :]), slidings, False)
    if math.prod(sizes) > LARGEST_UNROLLED:
        axes = range(len(x.shape), len(elements.shape))
        largest = p.reduce(Op.MAX, elements, axes)
        numbers = p.positions(sizes)
        first = select(elements.equals(largest) & real, numbers, numbers.dtype.highest)
        # The last NaN wins, so its place is negated to be the smallest.
        place = p.reduce(Op.MIN, select(elements.differs(elements), -numbers, first), axes)
        shape = elements.shape[: len(x.shape)]
        return p.reshape(largest, shape), p.reshape(abs(place), shape)
    first_place, *later = places(slidings)
    largest, place = at_place(elements, first_place), constant(0, dtypes.int32)
    unset = ~at_place(real, first_place) if any(s.padding for s in slidings) else None
    for number, offsets in enumerate(later, 1):
        element = at_place(elements, offsets)
        wins = (element > largest) | element.differs(element)
        if unset is not None:
            wins, unset = wins | unset, unset & ~at_place(real, offsets)
        largest, place = select(wins, element, largest), select(wins, number, place)
    return largest, p.expand(place, largest.shape)


def _max_pool_gradient(
    grad: Value, result: Value, x: Value, place: Value, slidings: Slidings
) -> tuple[Value, None]:
    def routed(selected: Value) -> Value:
        plain = _route(selected, place, slidings=slidings, shape=x.shape)
        if mode.recording:
            return plain
        whole = SelectedGradient(Op.IDENTITY, (plain,), x.shape, x.dtype, None, plain.device)
        whole.source, whole.selected, whole.place, whole.slidings = x, selected, place, slidings
        whole.where_positive = lambda: routed(select(result <= 0, 0, grad))
        return whole

    return routed(flat(grad, result)), None


@one_node
def _route(maxima: Value, place: Value, *, slidings: Slidings, shape: Shape) -> Value:
    """Put each window's value at its place, in an image of zeros."""
    sizes = tuple(sliding.size for sliding in slidings)
    maxima, place = (p.reshape(x, (*x.shape, *[1] * len(sizes))) for x in (maxima, place))
    return fold(select(place.equals(p.positions(sizes)), maxima, 0), slidings, shape)


def _image_positions(x: Value, place: Value, slidings: Slidings) -> Value:
    """Turn places within windows into row-major positions in the image."""
    total, sizes = constant(0, dtypes.int64), x.shape[-len(slidings) :]
    for at, size in zip(coordinates_of(place.cast(total.dtype), slidings), sizes, strict=True):
        total = total * scalar(size, total.dtype) + at
    return total


def _average_pool(axes: int) -> Callable[..., Tensor]:
    name = f"avg_pool{axes}d"

    def pool(
        input: Tensor,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """Return the mean of each window."""
        slidings = _slidings(name, axes, input, kernel_size, stride, padding, 1, bool(ceil_mode))
        if not input.dtype.is_floating_point:
            raise RuntimeError(f"{name} is not implemented for {input.dtype.name}")
        if (divisor := hashable(divisor_override)) == 0:
            raise RuntimeError(f"{name}: the divisor must not be zero")
        result = _means(input, slidings=slidings, padded=bool(count_include_pad), divisor=divisor)
        return like_images(result, input) if axes == 2 else result

    pool.__name__ = pool.__qualname__ = name
    return follows_autocast(pool) if axes == 3 else pool


@one_node
def _means(x: Value, *, slidings: Slidings, padded: bool, divisor: int | None) -> Value:
    elements = windows(x, slidings)
    total = p.reduce(Op.ADD, elements, range(len(x.shape), len(elements.shape)))
    total = p.reshape(total, elements.shape[: len(x.shape)])
    if divisor is None:
        return total / _window_sizes(x, slidings, padded).cast(x.dtype)
    return total / scalar(divisor, x.dtype)


def _window_sizes(x: Value, slidings: Slidings, include_padding: bool) -> Value:
    """Count each window's elements. What `ceil_mode` adds past the padding never counts."""
    total = constant(1, dtypes.int32)
    for axis, sliding in enumerate(slidings):
        size, margin = x.shape[axis - len(slidings)], sliding.padding * include_padding
        length, stride, start, low, high = (
            scalar(number, dtypes.int32)
            for number in (sliding.size, sliding.stride, -sliding.padding, -margin, size + margin)
        )
        first = p.iota((sliding.count, *[1] * (len(slidings) - 1 - axis)), 0) * stride + start
        total = total * ((first + length).minimum(high) - first.maximum(low))
    return total


def _slidings(name: str, axes: int, input: Tensor, *settings: Any) -> Slidings:
    require_tensor(name, input)
    return _checked_slidings(name, axes, input._shape, *map(hashable, settings))


@functools.lru_cache(maxsize=1024)
def _checked_slidings(
    name: str,
    axes: int,
    shape: Shape,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Slidings:
    if len(shape) not in (axes + 1, axes + 2) or 0 in shape[-axes - 1 :]:
        raise RuntimeError(
            f"{name}: expected a non-empty {axes + 1}D or {axes + 2}D input, not {shape}"
        )
    settings = (
        per_axis(name, "kernel_size", kernel_size, axes, 1),
        per_axis(name, "stride", kernel_size if stride in (None, ()) else stride, axes, 1),
        per_axis(name, "padding", padding, axes, 0),
        per_axis(name, "dilation", dilation, axes, 1),
    )
    slidings = []
    for size, sliding in zip(shape[-axes:], map(Sliding, [0] * axes, *settings), strict=True):
        if sliding.padding > sliding.size // 2:
            raise RuntimeError(f"{name}: padding {padding} exceeds half the kernel {kernel_size}")
        room = size + 2 * sliding.padding - sliding.span + (sliding.stride - 1) * ceil_mode
        count = room // sliding.stride + 1
        # The last window must start inside the image.
        count -= ceil_mode and (count - 1) * sliding.stride >= size + sliding.padding
        if count < 1:
            raise RuntimeError(f"{name}: kernel {kernel_size} is too large for the input {shape}")
        slidings.append(sliding._replace(count=count))
    return tuple(slidings)


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_average_pool, (1, 2, 3))

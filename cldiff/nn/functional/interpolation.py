"""Resampling signals, images and volumes, one dimension at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import Shape
from cldiff.nn.functional.adaptive import averaged
from cldiff.nn.functional.formulas import require_floating, spread
from cldiff.ops.arguments import integers, require_tensor
from cldiff.ops.casting import follows_autocast
from cldiff.ops.indexing.positions import take_pixels
from cldiff.ops.ordering import like_images
from cldiff.ops.tensor import Tensor
from cldiff.ops.widening import rounds_once
from cldiff.tape import primitives
from cldiff.tape.value import Value, scalar, select
from cldiff.tensors.core import unwrap, wrap

_SMOOTH_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_CUBIC_SHARPNESS = -0.75


@follows_autocast
@rounds_once
def interpolate(
    input: Tensor,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resample the dimensions after the batch and the channels, to a size or by a factor.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "bicubic", "trilinear" or "area".
    """
    _check_mode(input, mode, align_corners, antialias)
    sizes, steps = _geometry(input._shape[2:], size, scale_factor, bool(recompute_scale_factor))
    if mode == "area":
        result = averaged(input, sizes=sizes)
        return like_images(result, input) if input.ndim == 4 else result
    x = unwrap(input)
    for axis, (count, step) in enumerate(zip(sizes, steps, strict=True), 2):
        if antialias:
            x = _filtered(x, axis, count, step, cubic=mode == "bicubic")
        elif mode in _SMOOTH_RANKS:
            x = _blended(x, axis, count, step, bool(align_corners), cubic=mode == "bicubic")
        else:
            x = _nearest(x, axis, count, step, centered=mode == "nearest-exact")
    return like_images(wrap(x), input)


def _check_mode(input: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    require_tensor("interpolate", input)
    if antialias and (align_corners or mode not in ("bilinear", "bicubic")):
        raise NotImplementedError(
            "interpolate: antialias needs the mode 'bilinear' or 'bicubic', without align_corners"
        )
    if mode in _SMOOTH_RANKS:
        require_floating("interpolate", input)
    elif mode not in ("nearest", "nearest-exact", "area"):
        raise NotImplementedError(f"interpolate: unknown mode {mode!r}")
    elif align_corners is not None:
        raise ValueError(f"interpolate: align_corners means nothing in the mode {mode!r}")
    rank = input.ndim - 2
    if not 1 <= rank <= 3 or _SMOOTH_RANKS.get(mode, rank) != rank:
        raise NotImplementedError(
            f"interpolate: the mode {mode!r} does not take an input of shape {input._shape}"
        )


def _geometry(
    lengths: Shape,
    size: int | Sequence[int] | None,
    scale_factor: float | Sequence[float] | None,
    recompute: bool,
) -> tuple[Shape, list[float]]:
    """Return the new sizes, and how far apart new elements lie among the old."""
    if (size is None) == (scale_factor is None) or (size is not None and recompute):
        raise ValueError("interpolate: give either size, or scale_factor and its options")
    if size is None:
        factors = [
            float(x) for x in spread("interpolate", "scale_factor", scale_factor, len(lengths))
        ]
        sizes = tuple(math.floor(old * x) for old, x in zip(lengths, factors, strict=True))
    else:
        sizes = integers(spread("interpolate", "size", size, len(lengths)))
    if min(*sizes, *lengths) < 1:
        raise RuntimeError(
            f"interpolate: sizes must be positive, but they go from {lengths} to {sizes}"
        )
    if size is None and not recompute:
        return sizes, [1 / factor for factor in factors]
    return sizes, [old / new for old, new in zip(lengths, sizes, strict=True)]


def _clamped(x: Value, axis: int, position: Value) -> Value:
    length = x.shape[axis]
    index = position.cast(primitives.index_dtype(length))
    return take_pixels(x, axis, index.maximum(0).minimum(scalar(length - 1, index.dtype)))


def _nearest(x: Value, axis: int, count: int, step: float, *, centered: bool) -> Value:
    length = x.shape[axis]
    repeats = count // length
    if count % length == 0 and (step == 1 / repeats or (repeats <= 2 and not centered)):
        # A broadcast, whose gradient is a plain sum.
        column = primitives.reshape(x, primitives.resized(x.shape, axis, length, 1))
        repeated = primitives.expand(column, primitives.resized(x.shape, axis, length, repeats))
        return primitives.reshape(repeated, primitives.resized(x.shape, axis, count))
    place = primitives.iota((count,), 0).cast(dtypes.float32)
    return _clamped(x, axis, (place + 0.5 if centered else place) * scalar(step, place.dtype))


def _blended(x: Value, axis: int, count: int, step: float, corners: bool, *, cubic: bool) -> Value:
    length = x.shape[axis]
    if count == length and (corners or step == 1 or not cubic):
        return x
    place = primitives.iota((count,) + (1,) * (len(x.shape) - axis - 1), 0).cast(x.dtype)
    if corners:
        position = place * scalar((length - 1) / (count - 1) if count > 1 else 0, x.dtype)
    else:
        position = (place + 0.5) * scalar(step, x.dtype) - 0.5
    position = position if cubic else position.maximum(0)
    left = position.apply(Op.FLOOR)
    past = position - left
    weights = {0: 1 - past, 1: past}
    if cubic:
        weights = {-1: _far(past + 1), 0: _near(past), 1: _near(1 - past), 2: _far(2 - past)}
    first, *others = (_clamped(x, axis, left + shift) * weight for shift, weight in weights.items())
    return sum(others, first)


def _filtered(x: Value, axis: int, count: int, step: float, *, cubic: bool) -> Value:
    """Resample with a filter that widens by as much as the axis shrinks, as Pillow does."""
    length = x.shape[axis]
    if count == length:
        return x
    old, new = (primitives.iota((length, count), at).cast(x.dtype) + 0.5 for at in (0, 1))
    distance = abs(old - new * scalar(step, x.dtype)) / scalar(max(step, 1), x.dtype)
    weights = (1 - distance).maximum(0)
    if cubic:
        weights = select(distance < 1, _near(distance, -0.5), _far(distance.minimum(2), -0.5))
    weights = weights / primitives.sum_to(weights, (1, count))
    return unwrap((wrap(x).movedim(axis, -1) @ wrap(weights)).movedim(-1, axis))


def _near(distance: Value, sharpness: float = _CUBIC_SHARPNESS) -> Value:
    """Return Keys' cubic weight within one element."""
    return ((sharpness + 2) * distance - (sharpness + 3)) * distance * distance + 1


def _far(distance: Value, sharpness: float = _CUBIC_SHARPNESS) -> Value:
    """Return Keys' cubic weight between one and two elements away."""
    return sharpness * (distance - 1) * (distance - 2) * (distance - 2)

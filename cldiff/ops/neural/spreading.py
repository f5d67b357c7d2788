"""Spreading a convolution's result back over its image: its transpose.

With stride s, image position s*q + r meets only the taps s*j + r, of the window q - j. Where s does
not divide the kernel, these phases have unequal numbers of taps. Evening them out with zeros would
turn an infinity into NaN at positions that it never reaches, so neither way below does.
"""

from __future__ import annotations

import math

from cldiff.compiler.tuning import round_up
from cldiff.ops.neural.geometry import Geometry
from cldiff.ops.neural.windows import Slidings, affine_row, gathered_back
from cldiff.tape import primitives as p
from cldiff.tape.value import Value
from cldiff.tensors.fusing import one_node

# The products of all the taps are stored only if they are at most this many images.
_MOST_STORED_IMAGES, _MOST_STORED_TO_SPARE_WASTE = 7, 12
_WASTE_WORTH_STORING = 3
_VECTOR = 16


@one_node
def spread_back(y: Value, weight: Value, *, g: Geometry) -> Value:
    """Return the image to which each element of `y` has added its scaled filter."""
    filters = g.filters_of(weight)
    return (_by_taps if _suits_taps(g) else _in_even_parts)(y, filters, g)


def _suits_taps(g: Geometry) -> bool:
    """Whether the phases are uneven, or would mostly multiply padding and idle lanes."""
    overlap = math.prod(s.size / s.stride for s in g.slidings)
    uneven = any(s.stride > 1 and (s.size % s.stride or s.dilation > 1) for s in g.slidings)
    if uneven and overlap <= _MOST_STORED_IMAGES:
        return True
    windows, columns = math.prod(g.counts), math.prod(g.kernel) * g.inputs
    larger = max(windows * g.outputs, math.prod(g.image) * g.inputs)
    if g.outputs < _VECTOR or windows * columns > _MOST_STORED_TO_SPARE_WASTE * larger:
        return False
    by_phases = math.prod(g.image) * overlap * round_up(g.inputs, _VECTOR)
    return by_phases >= _WASTE_WORTH_STORING * windows * round_up(columns, _VECTOR)


def _by_taps(y: Value, filters: Value, g: Geometry) -> Value:
    """Multiply by every tap, and add the products up where they fall."""
    axes = len(g.image)
    spatial = range(3, 3 + axes)
    outputs = p.reshape(y, (g.batch, g.groups, g.outputs, *g.counts, *[1] * axes, 1))
    filters = p.permute(filters, (0, 1, *spatial, 2))
    filters = p.reshape(filters, (1, g.groups, g.outputs, *[1] * axes, *g.kernel, g.inputs))
    # Depthwise, each product has one term, and is cheaper to make than to store.
    factors = [outputs, filters] if g.outputs == 1 else [p.contract(outputs, filters, [2])]
    whole = (g.batch, g.groups, 1, *g.counts, *g.kernel, g.inputs)
    channels = (g.batch, g.groups * g.inputs)
    turned = (p.move_axis(p.expand(x, whole), 3 + 2 * axes, 2) for x in factors)
    factors = [p.reshape(x, (*channels, *g.counts, *g.kernel)) for x in turned]
    return gathered_back(g.slidings, (*channels, *g.image), *factors)


def _in_even_parts(y: Value, filters: Value, g: Geometry) -> Value:
    """Cut the kernel into parts whose phases each have the same number of taps, or none."""
    for axis, sliding in enumerate(g.slidings):
        rest = sliding.size % sliding.stride
        if sliding.dilation == 1 and 0 < rest < sliding.size:
            parts = []
            for start, size in ((0, sliding.size - rest), (sliding.size - rest, rest)):
                cut = sliding._replace(size=size, padding=sliding.padding - start)
                slidings: Slidings = (*g.slidings[:axis], cut, *g.slidings[axis + 1 :])
                taps = p.take_slice(filters, 3 + axis, start, size)
                parts.append(_in_even_parts(y, taps, g._replace(slidings=slidings)))
            return parts[0] + parts[1]
    return _by_phases(y, filters, g)


def _by_phases(y: Value, filters: Value, g: Geometry) -> Value:
    """Take each phase as a small stride-1 convolution, all in one contraction."""
    axes = len(g.image)
    rank = 4 + 3 * axes
    outputs = p.reshape(y, (g.batch, g.groups, g.outputs, *g.counts))
    output_rows = [affine_row(rank, {axis: 1}) for axis in (0, 1, 2)]
    filter_rows = [affine_row(rank, {axis: 1}) for axis in (1, 2, 3)]
    output_shape, filter_shape = [*outputs.shape[:3], 1], [1, *filters.shape[:3]]
    taps, strides, lengths, skipped = [], [], [], []
    for axis, (size, sliding) in enumerate(zip(g.image, g.slidings, strict=True)):
        count, kernel, stride, padding, dilation = sliding
        if stride > 1 and dilation > 1:
            outputs = p.pad(outputs, 3 + axis, 0, (count - 1) * stride + 1, stride)
            stride = 1
        q, r, j = 4 + 2 * axis, 5 + 2 * axis, 4 + 2 * axes + axis
        output_rows.append(affine_row(rank, {q: 1, j: -dilation}, padding // stride))
        filter_rows.append(affine_row(rank, {j: stride, r: 1}))
        steps = -(-(size + padding % stride) // stride)
        output_shape += [steps, 1]
        filter_shape += [1, min(stride, kernel)]
        taps.append(-(-kernel // stride))
        strides.append(stride)
        lengths.append(steps * stride)
        skipped.append(padding % stride)
    total = p.contract(
        p.affine(outputs, output_rows, (*output_shape, *taps)),
        p.affine(filters, filter_rows, (*filter_shape, *taps)),
        [2, *range(4 + 2 * axes, rank)],
    )
    for axis, stride in enumerate(strides):
        total = p.pad(total, 5 + 2 * axis, 0, stride)
    result = p.reshape(total, (g.batch, g.groups * g.inputs, *lengths))
    for axis, (start, size) in enumerate(zip(skipped, g.image, strict=True), 2):
        result = p.take_slice(result, axis, start, size)
    return result

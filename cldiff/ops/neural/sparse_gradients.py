"""A convolution's gradients under max pooling, where only one result in each window has any.

With the channels last, a row of a filter meets one run of the image. So each gradient is a sum of
such runs at the chosen places: a quarter of the products, or fewer, and none with padding.
"""

from __future__ import annotations

import math

from cldiff import dtypes
from cldiff.dtypes import Shape
from cldiff.graph.index import NARROW_LIMIT, row_major_strides
from cldiff.ops.neural import winograd
from cldiff.ops.neural.geometry import Geometry
from cldiff.ops.neural.windows import Slidings, coordinates_of
from cldiff.tape import primitives as p
from cldiff.tape.primitives.runs import VECTOR, place_runs, sum_runs
from cldiff.tape.value import Value, scalar
from cldiff.tensors.fusing import one_node

# In vectors. Longer runs would not fit the registers, and shorter ones wait for their own sums.
_LENGTHS = range(6, 2, -1)
_FEWEST_PLACES, _LEAST_THINNING = 16, 4

# The weights, the starts and the offsets of the runs.
_Visits = tuple[Value, Value, Value]


def saves_work(g: Geometry, pooling: Slidings) -> bool:
    """Whether this form is quicker on a processor."""
    if g.groups > 1 or g.inputs % VECTOR or len(pooling) != len(g.slidings):
        return False
    places = math.prod(sliding.count for sliding in pooling)
    if not _FEWEST_PLACES <= places <= math.prod(g.counts) // _LEAST_THINNING:
        return False
    has_runs = g.kernel[-1] > 1 and g.slidings[-1].dilation == 1 and _length(g) > 0
    fits = math.prod(_padded(g)) * g.inputs < NARROW_LIMIT
    return has_runs and fits and not winograd.saves_work(g)


@one_node
def of_both(
    x: Value, weight: Value, y: Value, place: Value, *, g: Geometry, pooling: Slidings
) -> tuple[Value, Value]:
    """Return the gradients of the input and the weight, from that of the maxima at their places."""
    visits = _visits(y, place, g, pooling)
    return _toward_input(weight, visits, g), _toward_weight(x, visits, g)


def _toward_input(weight: Value, visits: _Visits, g: Geometry) -> Value:
    lines = p.reshape(_channels_last(weight), (g.outputs, _rows(g), _length(g), VECTOR))
    images = place_runs(p.move_axis(lines, 1, 0), *visits, (*_padded(g), g.inputs))
    result = p.move_axis(images, len(weight.shape) - 1, 1)
    for axis, (sliding, size) in enumerate(zip(g.slidings, g.image, strict=True), 2):
        result = p.pad(result, axis, -sliding.padding, size)
    return result


def _toward_weight(x: Value, visits: _Visits, g: Geometry) -> Value:
    for axis, (sliding, size) in enumerate(zip(g.slidings, _padded(g), strict=True), 2):
        x = p.pad(x, axis, sliding.padding, size)
    runs = sum_runs(_channels_last(x), *visits, _length(g))
    filters = p.reshape(p.move_axis(runs, 1, 0), (g.outputs, *g.kernel, g.inputs))
    return p.move_axis(filters, len(x.shape) - 1, 1)


def _visits(y: Value, place: Value, g: Geometry, pooling: Slidings) -> _Visits:
    strides = row_major_strides((*_padded(g), g.inputs // VECTOR))[:-1]
    pieces = (*g.kernel[:-1], _rows(g) // math.prod(g.kernel[:-1]))
    starts, offsets = _number(0), p.iota(pieces, len(pieces) - 1) * _length(g)
    for axis, at in enumerate(coordinates_of(place, pooling)):
        sliding, stride = g.slidings[axis], strides[axis]
        inside = at.maximum(0).minimum(_number(sliding.count - 1))  # A window may be all padding.
        starts = starts + inside * _number(sliding.stride * stride)
        if axis < len(pieces) - 1:
            offsets = offsets + p.iota(pieces, axis) * _number(sliding.dilation * stride)
    shape = (g.batch, math.prod(y.shape[2:]), g.outputs)
    y, starts = (p.reshape(_channels_last(x), shape) for x in (y, starts))
    return y, starts, p.reshape(offsets, (offsets.size,))


def _channels_last(x: Value) -> Value:
    return p.move_axis(x, 1, len(x.shape) - 1)


def _number(number: int) -> Value:
    return scalar(number, dtypes.int32)


def _padded(g: Geometry) -> Shape:
    return tuple((s.count - 1) * s.stride + s.span for s in g.slidings)


def _length(g: Geometry) -> int:
    row = g.kernel[-1] * g.inputs // VECTOR
    return next((length for length in _LENGTHS if row % length == 0), 0)


def _rows(g: Geometry) -> int:
    return math.prod(g.kernel) * g.inputs // (VECTOR * _length(g))

"""Convolution by 3x3 filters in Winograd's form: 16 products give 2x2 results, in place of 36.

Along one axis, inputs d and taps g give the terms

    (d0 - d2) g0,  (d1 + d2) (g0 + g1 + g2) / 2,  (d1 - d2) (g1 - g0 - g2) / 2,  (d1 - d3) g2,

and the two results are t0 + t1 + t2 and t1 - t2 - t3. Larger tiles would round worse.
"""

from __future__ import annotations

import math

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.dtypes import DType
from cldiff.graph.views import AffineRow
from cldiff.ops.neural.geometry import Geometry
from cldiff.ops.neural.windows import affine_row
from cldiff.tape import primitives as p
from cldiff.tape.value import Value, constant, select
from cldiff.tensors.fusing import one_node

# The terms are four times the size of the images, and of the filters. With less to share them
# among, writing them takes longer than the products that they spare. The channels are a harmonic
# mean, of the inputs and the outputs.
_FEWEST_CHANNELS, _FEWEST_TILES = 160, 128
_MOST_TERMS = 1 << 25


def saves_work(g: Geometry) -> bool:
    """Whether this form is quicker on a processor."""
    if g.groups > 1 or 2 * g.inputs * g.outputs < _FEWEST_CHANNELS * (g.inputs + g.outputs):
        return False
    if [(s.size, s.stride, s.dilation) for s in g.slidings] != [(3, 1, 1)] * 2:
        return False
    tiles = g.batch * math.prod(_tiles(g))
    fits = 0 < 16 * tiles * max(g.inputs, g.outputs) <= _MOST_TERMS
    return fits and tiles >= _FEWEST_TILES and min(g.counts) > 3


@one_node
def over_channels(x: Value, weight: Value, *, g: Geometry) -> Value:
    """Convolve."""
    return _results(x, _filter_terms(weight, _tap_shares(x.dtype)), g)


@one_node
def spread_back(y: Value, weight: Value, *, g: Geometry) -> Value:
    """Return the gradient of the input, which is a convolution by the filters turned round."""
    filters = _filter_terms(weight, p.take_slice(_tap_shares(y.dtype), 1, 8, 9, -1))
    slidings = tuple(
        s._replace(count=size, padding=2 - s.padding)
        for s, size in zip(g.slidings, g.image, strict=True)
    )
    back = Geometry(g.batch, 1, g.inputs, g.outputs, g.counts, slidings)
    return _results(y, p.move_axis(filters, 5, 6), back)


@one_node
def over_positions(x: Value, y: Value, *, g: Geometry) -> Value:
    """Return the gradient of the filters. Its terms are y0, y0 + y1, y0 - y1 and -y1."""
    down, across = _tiles(g)
    shape = (4, 4, g.batch, down, across, g.outputs, 2, 2)
    factors = ({2: 1}, {5: 1}, {3: 2, 6: 1}, {4: 2, 7: 1})
    taken = p.affine(y, [affine_row(len(shape), each) for each in factors], shape)
    pairs = [(p.iota(shape, term), p.iota(shape, result)) for term, result in ((0, 6), (1, 7))]
    first, second = (select(i > 0, term > 0, term < 3) for term, i in pairs)
    signed = _signed(taken, *[(i > 0) & (term > 1) for term, i in pairs])
    results = p.reduce(Op.ADD, select(first & second, signed, 0), [6, 7])
    tiles = g.batch * down * across
    images = p.reshape(_image_terms(x, g), (16, tiles, 1, g.inputs))
    terms = p.contract(p.reshape(results, (16, tiles, g.outputs, 1)), images, [1])
    terms = p.reshape(terms, (16, g.outputs * g.inputs, 1))
    taps = p.contract(terms, p.reshape(_tap_shares(x.dtype), (16, 1, 9)), [0])
    return p.reshape(taps, (g.outputs, g.inputs, 3, 3))


def _results(x: Value, filters: Value, g: Geometry) -> Value:
    """Convolve, given the filters' factors of the terms."""
    down, across = _tiles(g)
    images = p.reshape(_image_terms(x, g), (4, 4, g.batch, down, across, 1, g.inputs))
    terms = p.reshape(p.contract(images, filters, [6]), (4, 4, g.batch, down, across, g.outputs))
    # Result i of a tile takes the terms i + k, each but the first with the sign of 1 - 2i.
    shape = (g.batch, g.outputs, down, 2, across, 2, 3, 3)
    factors = ({3: 1, 6: 1}, {5: 1, 7: 1}, {0: 1}, {2: 1}, {4: 1}, {1: 1})
    taken = p.affine(terms, [affine_row(len(shape), each) for each in factors], shape)
    flips = [(p.iota(shape, i) > 0) & (p.iota(shape, k) > 0) for i, k in ((3, 6), (5, 7))]
    signed = p.reshape(_signed(taken, *flips), (g.batch, g.outputs, 2 * down, 2 * across, 3, 3))
    for axis, count in enumerate(g.counts, 2):
        signed = p.take_slice(signed, axis, 0, count)
    return p.reshape(p.reduce(Op.ADD, signed, [4, 5]), (g.batch, g.outputs, *g.counts))


def _tiles(g: Geometry) -> tuple[int, int]:
    down, across = g.counts
    return -(-down // 2), -(-across // 2)


def _image_terms(x: Value, g: Geometry) -> Value:
    """Return the images' factors of the terms, as (4, 4, batch, down, across, channels, 1, 1)."""
    shape = (4, 4, g.batch, *_tiles(g), g.inputs, 2, 2)
    rows = [affine_row(len(shape), {2: 1}), affine_row(len(shape), {5: 1})]
    for axis, sliding in enumerate(g.slidings):
        # Term a takes the inputs (a + 2) // 3 and (a + 6) // 3 of its tile.
        factors = affine_row(len(shape), {axis: 1, 3 + axis: 6, 6 + axis: 4}).factors
        rows.append(AffineRow(factors, 2 - 3 * sliding.padding, 3))
    flips = [(p.iota(shape, 6 + axis) > 0) & p.iota(shape, axis).differs(1) for axis in (0, 1)]
    return p.reduce(Op.ADD, _signed(p.affine(x, rows, shape), *flips), [6, 7])


def _filter_terms(weight: Value, shares: Value) -> Value:
    """Return the filters' factors of the terms, as (4, 4, 1, 1, 1, outputs, inputs)."""
    outputs, inputs, *_ = weight.shape
    taps = p.reshape(weight, (1, outputs * inputs, 9))
    terms = p.contract(p.reshape(shares, (16, 1, 9)), taps, [2])
    return p.reshape(terms, (4, 4, 1, 1, 1, outputs, inputs))


def _signed(x: Value, flipped_down: Value, flipped_across: Value) -> Value:
    return select(flipped_down.differs(flipped_across), -x, x)


def _tap_shares(dtype: DType) -> Value:
    """Return how much of each tap is in each term, as (16, 9)."""
    term, tap = p.iota((4, 3), 0, dtypes.int32), p.iota((4, 3), 1, dtypes.int32)
    middle = select(term.equals(2) & tap.differs(1), constant(-0.5, dtype), 0.5)
    ends = (term * 2).equals(tap * 3).cast(dtype)
    shares = select((term > 0) & (term < 3), middle, ends)
    return p.reshape(p.reshape(shares, (4, 1, 3, 1)) * p.reshape(shares, (1, 4, 1, 3)), (16, 9))

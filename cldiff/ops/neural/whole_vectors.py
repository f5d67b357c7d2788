"""A GPU's convolutions over channels that are filled out with zeros to whole vectors.

Each load from a window takes divisions and tests, which a vector shares among its lanes. The zeros
meet only each other, or give results that are cut off.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from cldiff.compiler.templates.gpu.sums import LANES
from cldiff.compiler.tuning import round_up
from cldiff.ops.neural.geometry import Geometry
from cldiff.tape import primitives as p
from cldiff.tape.value import Value

_Pass = Callable[..., Value]
# Fewer would not repay the copies.
_FEWEST_PRODUCTS = 1 << 24


def saves_work(g: Geometry) -> bool:
    """Whether this form is quicker on a GPU."""
    taps = math.prod(g.kernel)
    products = g.batch * g.outputs * g.inputs * math.prod(g.counts) * taps
    is_ragged = g.inputs % LANES != 0 and 3 * round_up(g.inputs, LANES) <= 4 * g.inputs
    return is_ragged and g.groups == 1 and taps > 1 and products >= _FEWEST_PRODUCTS


def over_channels(plain: _Pass, x: Value, weight: Value, *, g: Geometry) -> Value:
    """Return the convolution."""
    filled = g._replace(inputs=round_up(g.inputs, LANES))
    return plain(_filled(x), _filled(weight), g=filled)


def over_positions(plain: _Pass, x: Value, y: Value, *, g: Geometry) -> Value:
    """Return the weight's gradient."""
    filled = g._replace(inputs=round_up(g.inputs, LANES))
    return p.take_slice(plain(_filled(x), y, g=filled), 1, 0, g.inputs)


def _filled(x: Value) -> Value:
    """Return a stored copy with the channels filled out, and innermost."""
    last = len(x.shape) - 1
    turned = p.move_axis(p.pad(x, 1, 0, round_up(x.shape[1], LANES)), 1, last)
    stored = p.barrier(p.reshape(turned, (turned.size,)))
    return p.move_axis(p.reshape(stored, turned.shape), last, 1)

"""IEEE results from drivers whose arithmetic is looser.

OpenCL lets a quotient or a root be 3 ulp off, so `6 / 3` could be just under 2, and truncate to 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from cldiff.builder.ops import Op
from cldiff.builder.terms import Term, apply, fma, raw, select
from cldiff.dtypes import float32, int32

# Operands below its reciprocal are scaled up by it, so that no residual underflows.
_SCALE = 2.0**64


def quotient(dividend: Term, divisor: Term) -> Term:
    """Return `dividend / divisor`, rounded to nearest."""
    is_tiny = (apply(Op.ABS, dividend) < 1 / _SCALE) & (apply(Op.ABS, divisor) < _SCALE / 2)
    dividend, divisor = (select(is_tiny, x * _SCALE, x) for x in (dividend, divisor))
    return _nearest(dividend / divisor, divisor, lambda x: fma(-x, divisor, dividend))


def root(square: Term) -> Term:
    """Return the square root, rounded to nearest."""
    is_tiny = square < 1 / _SCALE
    square = select(is_tiny, square * _SCALE, square)
    estimate = apply(Op.SQRT, square)
    result = _nearest(estimate, estimate * 2.0, lambda x: fma(-x, x, square))
    return select(is_tiny, result * _SCALE**-0.5, result)


def hidden_zero(zero: Term) -> Term:
    """Return a literal zero in a form that the driver cannot fold. Launches have one dimension."""
    hidden = raw(f"({zero.type.symbol})(uint)(get_num_groups(1) - 1)", zero.type)
    return -hidden if math.copysign(1, zero.detail) < 0 else hidden


def _nearest(estimate: Term, slope: Term, residual: Callable[[Term], Term]) -> Term:
    """Take one Newton step, which leaves two candidates, and choose by their exact residuals."""
    close = estimate + residual(estimate) / slope
    left_over = residual(close)
    falls_short = (left_over.bitcast(int32) ^ slope.bitcast(int32) ^ close.bitcast(int32)) >= 0
    bits = close.bitcast(int32)
    other = select(falls_short, bits + 1, bits - 1).bitcast(float32)
    best = select(apply(Op.ABS, residual(other)) < apply(Op.ABS, left_over), other, close)
    return select(
        (apply(Op.ABS, close) < math.inf) & (apply(Op.ABS, estimate) > 0.0), best, estimate
    )

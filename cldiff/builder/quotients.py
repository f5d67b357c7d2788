"""Correctly rounded quotients and roots on NVIDIA's cards, with one branch for a whole vector.

The driver tests each lane for operands that need its slow routine, zero among them, and so cannot
overlap the lanes. These take the same steps as its quick one, and so give the same bits.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from cldiff.builder import ptx
from cldiff.builder.ops import Op
from cldiff.builder.routine import Function, Routine, define
from cldiff.builder.terms import Term, Type, apply, fma, minimum, raw, select, vector
from cldiff.dtypes import uint32

# Between this and its reciprocal, no step overflows or underflows.
_EXPONENT = 60


def quotient(dividend: Term, divisor: Term) -> Term:
    """Return `dividend / divisor`."""
    if dividend.lanes == divisor.lanes == 1:
        return _avoiding_zero(dividend, divisor)
    dividend = dividend.spread(max(dividend.lanes, divisor.lanes))
    return _function(Op.DIV, dividend.type, divisor.type)(dividend, divisor)


def root(square: Term) -> Term:
    """Return the square root."""
    return apply(Op.SQRT, square) if square.lanes == 1 else _function(Op.SQRT, square.type)(square)


@functools.cache
def _function(op: Op, *types: Type) -> Function:
    name = "_".join([*(type.symbol for type in types), op.name.lower()])
    return define(name, types, _quotient if op is Op.DIV else _root)


def _quotient(routine: Routine, dividend: Term, divisor: Term) -> Term:
    rough = vector([ptx.RECIPROCAL(x) for x in divisor.each_lane()])
    reciprocal = fma(rough, fma(-divisor, rough, 1.0), rough)
    estimate = dividend * reciprocal
    result = fma(reciprocal, fma(-divisor, estimate, dividend), estimate)
    # The last step would lose the sign of a zero.
    result = routine.variable(raw("copysign({0}, {1})", result.type, result, estimate))
    is_tiny = _fold("fmin", abs(divisor).each_lane()) < 2.0**-_EXPONENT
    is_huge = (
        _fold("fmax", [*abs(dividend).each_lane(), *abs(divisor).each_lane()]) > 2.0**_EXPONENT
    )
    with routine.when(is_tiny | is_huge | _has_tiny(dividend)):
        routine.assign(result, dividend / divisor)
    return result


def _root(routine: Routine, square: Term) -> Term:
    # With a finite reciprocal, a zero stays zero.
    bounded = raw(f"fmax({{0}}, 0x1p-{_EXPONENT}f)", square.type, square)
    reciprocal = vector([ptx.RECIPROCAL_ROOT(x) for x in bounded.each_lane()])
    estimate = square * reciprocal
    result = routine.variable(fma(fma(-estimate, estimate, square), reciprocal * 0.5, estimate))
    # As unsigned bits, whatever has a sign is huge too.
    is_huge = _fold("max", square.bitcast(uint32).each_lane()) > 127 + _EXPONENT << 23
    with routine.when(is_huge | _has_tiny(square)):
        routine.assign(result, apply(Op.SQRT, square))
    return result


def _has_tiny(x: Term) -> Term:
    """Whether any lane is near zero without being it. Less one, a zero's bits wrap around."""
    lanes = ((x.bitcast(uint32) << 1) - 1).each_lane()
    return functools.reduce(minimum, lanes) < (127 - _EXPONENT << 24) - 1


def _fold(function: str, lanes: Sequence[Term]) -> Term:
    return functools.reduce(lambda x, y: raw(f"{function}({{0}}, {{1}})", x.type, x, y), lanes)


def _avoiding_zero(dividend: Term, divisor: Term) -> Term:
    """Return the same bits as `dividend / divisor`, without ever dividing a zero."""
    if dividend.op is Op.CONSTANT and dividend.detail:
        return dividend / divisor
    is_zero = dividend.equals(0.0)
    # So small a stand-in overflows for no divisor but zero, where the product is rightly NaN.
    quotient = select(is_zero, 2.0**-30, dividend) / divisor
    return select(is_zero, dividend * quotient, quotient)

"""Correctly rounded quotients and roots on NVIDIA's cards, with one branch for a whole vector.

The driver tests each lane for operands that need its slow routine, zero among them, and so cannot
overlap the lanes. These take the same steps as its quick one, and so give the same bits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from cldiff.builder import ptx
from cldiff.builder.ops import Op
from cldiff.builder.routine import Function, Routine, define
from cldiff.builder.terms import Term, Type, apply, fma, raw, select, vector
from cldiff.dtypes import float32, uint32

# Between these powers of two and their reciprocals, no step overflows or underflows.
_EXPONENT, _ROOT_EXPONENT = 60, 100


def quotient(dividend: Term, divisor: Term) -> Term:
    """Return `dividend / divisor`."""
    if dividend.lanes == divisor.lanes == 1:
        return _avoiding_zero(dividend, divisor)
    if dividend.is_literal(1):
        return _function(_reciprocal, divisor.type)(divisor)
    dividend = dividend.spread(max(dividend.lanes, divisor.lanes))
    return _function(_quotient, dividend.type, divisor.type)(dividend, divisor)


def root(square: Term) -> Term:
    """Return the square root."""
    return apply(Op.SQRT, square) if square.lanes == 1 else _function(_root, square.type)(square)


@functools.cache
def _function(body: Callable[..., Term], *types: Type) -> Function:
    function = define("_".join(type.symbol for type in types) + body.__name__, types, body)
    return function._replace(primitive=Op.SQRT if body is _root else Op.DIV)


def _refined_reciprocal(divisor: Term) -> Term:
    rough = vector([ptx.RECIPROCAL(x) for x in divisor.each_lane()])
    return fma(rough, fma(-divisor, rough, 1.0), rough)


def _reciprocal(routine: Routine, divisor: Term) -> Term:
    result = routine.variable(_refined_reciprocal(divisor))
    with routine.when(_is_extreme(divisor)):
        routine.assign(result, 1 / divisor)
    return result


def _quotient(routine: Routine, dividend: Term, divisor: Term) -> Term:
    reciprocal = _refined_reciprocal(divisor)
    estimate = dividend * reciprocal
    close = fma(reciprocal, fma(-divisor, estimate, dividend), estimate)
    # That last step would lose the sign of a zero.
    signed = close.bitcast(uint32) | estimate.bitcast(uint32) & 1 << 31
    result = routine.variable(signed.bitcast(float32))
    with routine.when(_is_extreme(divisor, dividend) | _has_tiny(dividend, _EXPONENT)):
        routine.assign(result, dividend / divisor)
    return result


def _root(routine: Routine, square: Term) -> Term:
    # With a finite reciprocal, a zero stays zero.
    bounded = raw(f"fmax({{0}}, 0x1p-{_ROOT_EXPONENT}f)", square.type, square)
    reciprocal = vector([ptx.RECIPROCAL_ROOT(x) for x in bounded.each_lane()])
    estimate = square * reciprocal
    result = routine.variable(fma(fma(-estimate, estimate, square), reciprocal * 0.5, estimate))
    # As unsigned bits, whatever has a sign is huge too.
    is_huge = _fold("max", square.bitcast(uint32).each_lane()) > 127 + _ROOT_EXPONENT << 23
    with routine.when(is_huge | _has_tiny(square, _ROOT_EXPONENT)):
        routine.assign(result, apply(Op.SQRT, square))
    return result


def _is_extreme(divisor: Term, *others: Term) -> Term:
    """Whether a divisor is tiny, or it or another operand is huge, in any lane."""
    sizes = [lane for x in (divisor, *others) for lane in abs(x).each_lane()]
    is_tiny = _fold("fmin", sizes[: divisor.lanes]) < 2.0**-_EXPONENT
    return is_tiny | (_fold("fmax", sizes) > 2.0**_EXPONENT)


def _has_tiny(x: Term, exponent: int) -> Term:
    """Whether any lane is near zero without being it. Less one, a zero's bits wrap around."""
    return _fold("min", ((x.bitcast(uint32) << 1) - 1).each_lane()) < (127 - exponent << 24) - 1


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

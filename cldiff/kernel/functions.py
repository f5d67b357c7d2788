"""Functions of terms. A bare number takes the type of the term beside it."""

from __future__ import annotations

from collections.abc import Callable

from cldiff.builder import terms
from cldiff.builder.ops import Op
from cldiff.builder.terms import Term
from cldiff.dtypes import Number


def _unary(op: Op) -> Callable[[Term], Term]:
    def function(x: Term) -> Term:
        return terms.apply(op, x)

    function.__name__ = function.__qualname__ = op.name.lower()
    function.__doc__ = f"Return `{op.name.lower()}` of a term."
    return function


abs = _unary(Op.ABS)
ceil = _unary(Op.CEIL)
cos = _unary(Op.COS)
erf = _unary(Op.ERF)
exp = _unary(Op.EXP)
floor = _unary(Op.FLOOR)
log = _unary(Op.LOG)
sin = _unary(Op.SIN)
sqrt = _unary(Op.SQRT)
tanh = _unary(Op.TANH)
max, min = terms.maximum, terms.minimum


def pow(base: Term | Number, exponent: Term | Number) -> Term:
    """Raise a floating-point term to a power."""
    return terms.apply(Op.POW, base, exponent)


def select(condition: Term, if_true: Term | Number, if_false: Term | Number) -> Term:
    """Choose between two terms. Both are computed."""
    if not isinstance(condition, Term):
        raise TypeError(
            f"select needs a boolean term, not {type(condition).__name__}; terms are compared "
            "with <, <=, >, >=, equals() and differs()"
        )
    return terms.select(condition, if_true, if_false)

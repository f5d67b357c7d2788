"""Products with logarithms, which are zero where the factor is."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from cldiff.builder.ops import Op
from cldiff.ops.arguments import Operand
from cldiff.ops.special.formulas import evaluate, log
from cldiff.tape.value import Value, select, with_rule

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def entr(input: Tensor) -> Tensor:
    """Return `-x * log(x)`, which is 0 at zero, and minus infinity below."""
    return evaluate("entr", _entr, input)


def xlog1py(input: Operand, other: Operand) -> Tensor:
    """Return `input * log1p(other)`, and zero where `input` is zero."""
    return evaluate("xlog1py", _xlog1py, input, other)


def _entr(x: Value) -> Value:
    result = select(x < 0, -math.inf, select(x.equals(0), 0, -x * log(x)))
    return with_rule(result, _entr_gradient, x)


def _entr_gradient(grad: Value, result: Value, x: Value) -> tuple[Value]:
    return (-grad * (1 + log(x)),)


def _xlog1py(x: Value, y: Value) -> Value:
    result = select(x.equals(0) & y.equals(y), 0, x * y.apply(Op.LOG1P))
    return with_rule(result, _xlog1py_gradient, x, y)


def _xlog1py_gradient(grad: Value, result: Value, x: Value, y: Value) -> tuple[Value, Value]:
    return select(x.equals(0) & (y <= -1), 0, grad * y.apply(Op.LOG1P)), grad * x / (1 + y)

"""What the special functions' formulas share.

A formula with several ranges computes them all, and selects. Where its gradient comes from the
tape, each range is given a harmless operand outside its bounds, since zero times infinity is NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.ops.arguments import Operand, promote, wrap_like
from cldiff.ops.widening import rounds_once
from cldiff.tape import primitives
from cldiff.tape.value import Value, constant, with_rule
from cldiff.tensors.core import TensorCore

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

EULER = 0.5772156649015329

_Choice = TypeVar("_Choice")


@rounds_once
def evaluate(name: str, formula: Callable[..., Value], *operands: Operand, **fixed: Any) -> Tensor:
    """Apply a formula to operands in their common floating dtype. One must be a tensor."""
    if not any(isinstance(operand, TensorCore) for operand in operands):
        raise TypeError(f"{name}: expected a Tensor, not {type(operands[0]).__name__}")
    return wrap_like(formula(*promote(*operands, to_float=True), **fixed), *operands)


def by_precision(x: Value, single: _Choice, double: _Choice) -> _Choice:
    """Choose a number of terms or a bound for a value's dtype."""
    return double if x.dtype is dtypes.float64 else single


def exp(x: Value) -> Value:
    """Return e to the power of a value."""
    return x.apply(Op.EXP)


def log(x: Value) -> Value:
    """Return a value's natural logarithm."""
    return x.apply(Op.LOG)


def sqrt(x: Value) -> Value:
    """Return a value's square root."""
    return x.apply(Op.SQRT)


def is_whole(x: Value) -> Value:
    """Return where a value is an integer or infinite."""
    return x.equals(x.apply(Op.FLOOR))


def polynomial(x: Value, coefficients: tuple[float, ...]) -> Value:
    """Return the sum of `coefficients[k] * x ** k`. Its derivatives are no longer than it is."""
    total = constant(coefficients[-1], x.dtype, x.shape)
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return with_rule(total, _polynomial_gradient, x, arg=coefficients)


def _polynomial_gradient(
    grad: Value, result: Value, x: Value, coefficients: tuple[float, ...]
) -> tuple[Value]:
    slopes = tuple(power * coefficient for power, coefficient in enumerate(coefficients))
    return (grad * polynomial(x, slopes[1:] or (0.0,)),)


def points(like: Value, count: int) -> Value:
    """Return 0, 1, 2 and so on, to number the points of a rule of integration."""
    return primitives.iota((count,), 0).cast(like.dtype)


def at_each_point(x: Value) -> Value:
    """Add a last axis, so that a value broadcasts with `points`."""
    return primitives.reshape(x, (*x.shape, 1))


def sum_over_points(terms: Value) -> Value:
    """Sum the last axis away."""
    total = primitives.reduce(Op.ADD, terms, [len(terms.shape) - 1])
    return primitives.reshape(total, terms.shape[:-1])


def sine_over_angle(near: Value) -> Value:
    """Return `sin(x) / x` within 1 of zero, where the quotient's derivatives would cancel."""
    count = by_precision(near, 7, 11)
    return polynomial(
        near * near, tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(count))
    )


def refuse_gradient(name: str, parameter: Value) -> None:
    """Raise, as PyTorch does, if a gradient is wanted for a function's first operand."""
    if parameter.record is not None:
        raise NotImplementedError(
            f"{name}: the derivative by the first operand is not implemented; detach that operand"
        )

"""Orthogonal polynomials, by their recurrences."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.execution.pending import read
from cldiff.ops.arguments import Operand, as_value, floating, result_type, wrap_like
from cldiff.ops.elementwise.unary import flat_gradient
from cldiff.tape.primitives import reduce
from cldiff.tape.value import Value, constant, scalar, select, with_rule
from cldiff.tensors.core import TensorCore

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

# From the operand, the degree reached, and the polynomials of that degree and the one before.
_Step = Callable[[Value, Value, Value, Value], Value]


def _family(
    name: str, meaning: str, first: Callable[[Value], Value], step: _Step, *, shifted: bool = False
) -> Callable[[Operand, Operand], Tensor]:
    def operation(input: Operand, n: Operand) -> Tensor:
        dtype = floating(result_type(input, n))
        x, degree = as_value(input, dtype), as_value(n, dtype).detached().apply(Op.TRUNC)
        highest = _highest(degree) if isinstance(n, TensorCore) else int(n)
        x = 2 * x - 1 if shifted else x
        before, latest = with_rule(constant(1, dtype, x.shape), flat_gradient, x), first(x)
        result = select(degree < 0, 0, select(degree < 1, before, latest))
        for reached in range(1, highest):
            count = scalar(reached, dtype)
            # An element that has its degree goes on with zeros, which cannot overflow.
            is_wanted = degree > count
            terms = (select(is_wanted, term, 0) for term in (latest, before))
            before, latest = latest, step(x, count, *terms)
            result = select(is_wanted, latest, result)
        return wrap_like(result, input, n)

    operation.__name__ = operation.__qualname__ = name
    operation.__doc__ = f"Return {meaning}, of degree `n`. A tensor of degrees is read at once."
    return operation


def _highest(degree: Value) -> int:
    if not degree.size:
        return 0
    highest = reduce(Op.MAX, degree, range(len(degree.shape))).cast(dtypes.int64)
    return operator.index(read(highest).item())


def _chebyshev(
    letter: str, kind: str, first: Callable[[Value], Value]
) -> list[Callable[[Operand, Operand], Tensor]]:
    def step(x: Value, k: Value, latest: Value, before: Value) -> Value:
        return 2 * x * latest - before

    name, meaning = f"chebyshev_polynomial_{letter}", f"Chebyshev's polynomial of the {kind} kind"
    return [
        _family(name, meaning, first, step),
        _family(f"shifted_{name}", f"{meaning} at `2 * input - 1`", first, step, shifted=True),
    ]


chebyshev_polynomial_t, shifted_chebyshev_polynomial_t = _chebyshev("t", "first", lambda x: x)
chebyshev_polynomial_u, shifted_chebyshev_polynomial_u = _chebyshev("u", "second", lambda x: 2 * x)
chebyshev_polynomial_v, shifted_chebyshev_polynomial_v = _chebyshev(
    "v", "third", lambda x: 2 * x - 1
)
chebyshev_polynomial_w, shifted_chebyshev_polynomial_w = _chebyshev(
    "w", "fourth", lambda x: 2 * x + 1
)
hermite_polynomial_h = _family(
    "hermite_polynomial_h",
    "the physicists' Hermite polynomial",
    lambda x: 2 * x,
    lambda x, k, latest, before: 2 * (x * latest - k * before),
)
hermite_polynomial_he = _family(
    "hermite_polynomial_he",
    "the probabilists' Hermite polynomial",
    lambda x: x,
    lambda x, k, latest, before: x * latest - k * before,
)
laguerre_polynomial_l = _family(
    "laguerre_polynomial_l",
    "Laguerre's polynomial",
    lambda x: 1 - x,
    lambda x, k, latest, before: ((2 * k + 1 - x) * latest - k * before) / (k + 1),
)
legendre_polynomial_p = _family(
    "legendre_polynomial_p",
    "Legendre's polynomial",
    lambda x: x,
    lambda x, k, latest, before: ((2 * k + 1) * x * latest - k * before) / (k + 1),
)

"""What the functions of complex numbers make of real ones."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from cldiff import dtypes
from cldiff.ops.arguments import as_value, floating, require_tensor, wrap_like
from cldiff.ops.elementwise.unary import flat_gradient
from cldiff.ops.making.creation import ones_like
from cldiff.tape.value import select, with_rule

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def real(input: Tensor) -> Tensor:
    """Return the tensor itself, since every tensor is real."""
    require_tensor("real", input)
    return input


def conj(input: Tensor) -> Tensor:
    """Return the tensor itself, which is its own conjugate."""
    require_tensor("conj", input)
    return input


def isreal(input: Tensor) -> Tensor:
    """Return True for each element."""
    require_tensor("isreal", input)
    return ones_like(input, dtype=dtypes.bool_)


def angle(input: Tensor) -> Tensor:
    """Return pi for negative elements, and 0 for the others."""
    require_tensor("angle", input)
    x = as_value(input, floating(input.dtype))
    result = select(x < 0, math.pi, select(x >= 0, 0, x))
    return wrap_like(with_rule(result, flat_gradient, x), input)

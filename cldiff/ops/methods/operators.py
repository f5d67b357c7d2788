"""Python's operators on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from cldiff.builder.ops import Op
from cldiff.ops.arguments import NUMBERS, in_place
from cldiff.ops.elementwise import arithmetic, comparison, direct, unary
from cldiff.ops.making import construction
from cldiff.ops.products import matrix
from cldiff.tensors.core import TensorCore

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

_HOST = Op.HOST
_OPERANDS = (TensorCore, *NUMBERS)


def _operator(
    function: Callable[[Any, Any], Tensor], *, reflected: bool = False
) -> Callable[[Any, Any], Tensor]:
    """Return an operation as a special method, which leaves unknown operands to their own."""
    op, swaps = direct.PRIMITIVES.get(function, (None, False))
    flips = reflected != swaps

    def method(tensor: Tensor, other: Any) -> Any:
        if op is not None:
            is_hosted = tensor._storage.value.op is _HOST
            result = direct.operate(op, tensor, other, flips) if is_hosted else None
            if result is None:
                result = arithmetic.of_floats(op, tensor, other, flips)
            if result is not None:
                return result
        if not isinstance(other, _OPERANDS):
            if isinstance(other, np.ndarray):
                other = construction.tensor(other)
            elif isinstance(other, np.generic) and construction.holds_numbers(other):
                other = other.item()  # NumPy does not count a bfloat16 among its numbers.
            else:
                return NotImplemented
        return function(other, tensor) if reflected else function(tensor, other)

    return method


def _augmented(function: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    general = _operator(in_place(function))
    if function not in direct.PRIMITIVES:
        return general
    op, _ = direct.PRIMITIVES[function]

    def method(tensor: Tensor, other: Any) -> Any:
        return tensor if direct.update(op, tensor, other) else general(tensor, other)

    return method


def _operators(
    function: Callable[[Any, Any], Tensor],
) -> tuple[
    Callable[[Any, Any], Tensor], Callable[[Any, Any], Tensor], Callable[[Any, Any], Tensor]
]:
    """Return the plain, reflected and augmented forms."""
    return _operator(function), _operator(function, reflected=True), _augmented(function)


class Operators(TensorCore):
    """The operators of Tensor. The other operand is a tensor, a number or a NumPy array."""

    __slots__ = ()
    # Makes NumPy leave `array * tensor` to the tensor.
    __array_priority__ = 1000

    __add__, __radd__, __iadd__ = _operators(arithmetic.add)
    __sub__, __rsub__, __isub__ = _operators(arithmetic.sub)
    __mul__, __rmul__, __imul__ = _operators(arithmetic.mul)
    __truediv__, __rtruediv__, __itruediv__ = _operators(arithmetic.div)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(arithmetic.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(arithmetic.remainder)
    __pow__, __rpow__, __ipow__ = _operators(arithmetic.pow)
    __and__, __rand__, __iand__ = _operators(comparison.bitwise_and)
    __or__, __ror__, __ior__ = _operators(comparison.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(comparison.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operators(comparison.bitwise_left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(comparison.bitwise_right_shift)
    __matmul__, __rmatmul__ = _operator(matrix.matmul), _operator(matrix.matmul, reflected=True)

    __eq__ = _operator(comparison.eq)  # type: ignore[assignment]
    __ne__ = _operator(comparison.ne)  # type: ignore[assignment]
    __lt__, __le__ = _operator(comparison.lt), _operator(comparison.le)
    __gt__, __ge__ = _operator(comparison.gt), _operator(comparison.ge)

    __neg__ = unary.neg
    __pos__ = unary.positive
    __abs__ = unary.absolute
    __invert__ = comparison.bitwise_not

"""Comparisons, and logic on truth values and on bits."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.execution.pending import read
from cldiff.ops.arguments import Operand, as_value, floating, promote, require_tensor, wrap_like
from cldiff.ops.elementwise.unary import refuse_bool
from cldiff.tape.primitives import reduce
from cldiff.tape.value import Value, binary, select
from cldiff.tensors.core import unwrap

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def eq(input: Tensor, other: Operand) -> Tensor:
    """Return where `input` equals `other`."""
    return wrap_like(binary(Op.EQUAL, *promote(input, other)), input, other)


def ne(input: Tensor, other: Operand) -> Tensor:
    """Return where `input` differs from `other`."""
    return wrap_like(binary(Op.NOT_EQUAL, *promote(input, other)), input, other)


def lt(input: Tensor, other: Operand) -> Tensor:
    """Return where `input` is less than `other`."""
    return wrap_like(binary(Op.LESS, *promote(input, other)), input, other)


def le(input: Tensor, other: Operand) -> Tensor:
    """Return where `input` is at most `other`."""
    return wrap_like(binary(Op.LESS_EQUAL, *promote(input, other)), input, other)


def gt(input: Tensor, other: Operand) -> Tensor:
    """Return where `input` is greater than `other`."""
    return wrap_like(binary(Op.LESS, *promote(other, input)), input, other)


def ge(input: Tensor, other: Operand) -> Tensor:
    """Return where `input` is at least `other`."""
    return wrap_like(binary(Op.LESS_EQUAL, *promote(other, input)), input, other)


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Return where `|input - other| <= atol + rtol * |other|`."""
    require_tensor("isclose", input, other)
    if input.dtype is not other.dtype:
        raise RuntimeError(f"isclose: {input.dtype.name} did not match {other.dtype.name}")
    if rtol < 0 or atol < 0:
        raise RuntimeError(f"isclose: tolerances cannot be negative, but got {rtol} and {atol}")
    close = unwrap(input).equals(unwrap(other))
    dtype = floating(input.dtype).wide
    left, right, relative, absolute = (as_value(x, dtype) for x in (input, other, rtol, atol))
    error = abs(left - right)
    close = close | ((error < math.inf) & (error <= absolute + abs(relative * right)))
    if equal_nan:
        close = close | (left.differs(left) & right.differs(right))
    return wrap_like(close, input, other)


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Return whether `isclose` holds everywhere."""
    return _holds_everywhere(isclose(input, other, rtol, atol, equal_nan))


def equal(input: Tensor, other: Tensor) -> bool:
    """Return whether two tensors have the same shape and elements."""
    require_tensor("equal", input, other)
    return input._shape == other._shape and _holds_everywhere(eq(input, other))


def _holds_everywhere(mask: Tensor) -> bool:
    return bool(read(reduce(Op.MIN, unwrap(mask), range(mask.ndim))).item())


def _logical(op: Op, input: Tensor, other: Tensor) -> Tensor:
    require_tensor(f"logical_{op.name.lower()}", input, other)
    left, right = as_value(input, dtypes.bool_), as_value(other, dtypes.bool_)
    return wrap_like(binary(op, left, right), input, other)


def logical_and(input: Tensor, other: Tensor) -> Tensor:
    """Return where both are nonzero."""
    return _logical(Op.AND, input, other)


def logical_or(input: Tensor, other: Tensor) -> Tensor:
    """Return where either is nonzero."""
    return _logical(Op.OR, input, other)


def logical_xor(input: Tensor, other: Tensor) -> Tensor:
    """Return where exactly one is nonzero."""
    return _logical(Op.XOR, input, other)


def logical_not(input: Tensor) -> Tensor:
    """Return where `input` is zero."""
    require_tensor("logical_not", input)
    return wrap_like(~as_value(input, dtypes.bool_), input)


def _bits(operation: str, *operands: Operand) -> list[Value]:
    values = promote(*operands)
    if values[0].dtype.is_floating_point:
        raise NotImplementedError(f"{operation}: not implemented for floating point operands")
    return values


def bitwise_and(input: Operand, other: Operand) -> Tensor:
    """Return the bits that both have."""
    return wrap_like(binary(Op.AND, *_bits("bitwise_and", input, other)), input, other)


def bitwise_or(input: Operand, other: Operand) -> Tensor:
    """Return the bits that either has."""
    return wrap_like(binary(Op.OR, *_bits("bitwise_or", input, other)), input, other)


def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    """Return the bits that exactly one has."""
    return wrap_like(binary(Op.XOR, *_bits("bitwise_xor", input, other)), input, other)


def bitwise_not(input: Tensor) -> Tensor:
    """Invert each bit, or each truth value."""
    return wrap_like(~_bits("bitwise_not", input)[0], input)


def _shifts_all_out(operation: str, count: Value) -> Value:
    """Return where a shift loses every bit. OpenCL would take its count modulo the width."""
    return (refuse_bool(operation, count) < 0) | (count >= 8 * count.dtype.itemsize)


def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    """Shift `input` left by `other` bits."""
    x, count = _bits("bitwise_left_shift", input, other)
    result = select(_shifts_all_out("bitwise_left_shift", count), 0, x << count)
    return wrap_like(result, input, other)


def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    """Shift `input` right by `other` bits, keeping its sign."""
    x, count = _bits("bitwise_right_shift", input, other)
    emptied = -(x < 0).cast(x.dtype)
    result = select(_shifts_all_out("bitwise_right_shift", count), emptied, x >> count)
    return wrap_like(result, input, other)

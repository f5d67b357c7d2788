"""Operations whose every result is one of their operands' elements."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, overload

from cldiff import dtypes
from cldiff.dtypes import DType, Number
from cldiff.ops.arguments import Operand, as_value, promote, require_tensor, wrap_like
from cldiff.ops.limits import finfo
from cldiff.tape.primitives import flat
from cldiff.tape.value import Value, select, with_rule
from cldiff.tensors.core import TensorCore, unwrap

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def _mask(operation: str, mask: Tensor) -> Value:
    require_tensor(operation, mask)
    if mask.dtype is not dtypes.bool_:
        raise RuntimeError(f"{operation}: expected a bool mask, but got one of {mask.dtype}")
    return unwrap(mask)


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
def where(
    condition: Tensor, input: Operand | None = None, other: Operand | None = None
) -> Tensor | tuple[Tensor, ...]:
    """Return `input` where `condition` holds, else `other`; with neither, where it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if input is None or other is None:
        raise TypeError("where: expected both input and other, or neither")
    if getattr(condition, "dtype", None) is dtypes.uint8:
        condition = condition.bool()  # As older code has it.
    result = select(_mask("where", condition), *promote(input, other))
    return wrap_like(result, condition, input, other)


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """Return `input` with `value` wherever `mask` holds."""
    if isinstance(value, TensorCore):
        if value.ndim:
            raise RuntimeError(
                f"masked_fill: a value tensor must have no dimensions, but has {value.ndim}"
            )
    elif _overflows(value, input.dtype):
        raise RuntimeError(
            f"masked_fill: {value} cannot be converted to {input.dtype.name} without overflow"
        )
    filled = select(_mask("masked_fill", mask), as_value(value, input.dtype), unwrap(input))
    return wrap_like(filled)


def _overflows(number: Number, dtype: DType) -> bool:
    if dtype.is_half:
        return finfo(dtype).max < abs(number) < math.inf
    return dtype.category == dtypes.INTEGER and not -dtype.highest - 1 <= number <= dtype.highest


def maximum(input: Tensor, other: Tensor) -> Tensor:
    """Return the larger of each pair, or NaN if either is. Ties share the gradient."""
    left, right = promote(input, other)
    return wrap_like(left.maximum(right), input, other)


def minimum(input: Tensor, other: Tensor) -> Tensor:
    """Return the smaller of each pair, or NaN if either is. Ties share the gradient."""
    left, right = promote(input, other)
    return wrap_like(left.minimum(right), input, other)


def fmax(input: Tensor, other: Tensor) -> Tensor:
    """Return the larger of each pair, passing over NaN."""
    left, right = promote(input, other)
    return wrap_like(select((left >= right) | right.differs(right), left, right), input, other)


def fmin(input: Tensor, other: Tensor) -> Tensor:
    """Return the smaller of each pair, passing over NaN."""
    left, right = promote(input, other)
    return wrap_like(select((left <= right) | right.differs(right), left, right), input, other)


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Limit each element to the range from `min` to `max`. Where they cross, `max` wins."""
    if min is None:
        if max is None:
            raise RuntimeError("clamp: at least one of 'min' or 'max' must not be None")
        return clamp_max(input, max)
    if max is None:
        return clamp_min(input, min)
    x, low, high = promote(input, min, max)
    return wrap_like(with_rule(x.maximum(low).minimum(high), _clamp_gradient, x, low, high), input)


def _clamp_gradient(
    grad: Value, result: Value, x: Value, low: Value, high: Value
) -> tuple[Value, Value | None, Value | None]:
    grad = flat(grad, result)
    return (
        select((x >= low) & (x <= high), grad, 0),
        select((x < low) & (low < high), grad, 0) if low.record else None,
        select((x > high) | (high < low), grad, 0) if high.record else None,
    )


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Raise each element to at least `min`."""
    x, low = promote(input, min)
    return wrap_like(with_rule(x.maximum(low), _clamp_min_gradient, x, low), input)


def _clamp_min_gradient(grad: Value, result: Value, x: Value, low: Value) -> tuple[Value, Value]:
    grad = flat(grad, result)
    return select(x >= low, grad, 0), select(x < low, grad, 0)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Lower each element to at most `max`."""
    x, high = promote(input, max)
    return wrap_like(with_rule(x.minimum(high), _clamp_max_gradient, x, high), input)


def _clamp_max_gradient(grad: Value, result: Value, x: Value, high: Value) -> tuple[Value, Value]:
    grad = flat(grad, result)
    return select(x <= high, grad, 0), select(x > high, grad, 0)


def nan_to_num(
    input: Tensor,
    nan: Number | None = 0.0,
    posinf: Number | None = None,
    neginf: Number | None = None,
) -> Tensor:
    """Replace NaN and the infinities; by default with zero and the dtype's finite extremes."""
    require_tensor("nan_to_num", input)
    result = x = unwrap(input)
    if x.dtype.is_floating_point:
        largest = finfo(x.dtype).max
        for found, given, default in (
            (x.differs(x), nan, 0.0),
            (x.equals(x.dtype.highest), posinf, largest),
            (x.equals(x.dtype.lowest), neginf, -largest),
        ):
            result = select(found, default if given is None else as_value(given, x.dtype), result)
    return wrap_like(result, input)


def heaviside(input: Tensor, values: Tensor) -> Tensor:
    """Return 1 where `input` is positive, `values` where it is zero, and 0 elsewhere."""
    require_tensor("heaviside", input, values)
    if input.dtype is not values.dtype:
        raise RuntimeError(f"heaviside: {input.dtype.name} did not match {values.dtype.name}")
    x = unwrap(input)
    return wrap_like(select(x.equals(0), unwrap(values), (x > 0).cast(x.dtype)), input, values)

"""What all operations do with their arguments: check dimensions, and promote dtypes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeAlias

import numpy as np

from cldiff import dtypes
from cldiff.dtypes import DType, Number, Shape
from cldiff.tape.primitives import expand
from cldiff.tape.value import Value, broadcast_shapes
from cldiff.tensors.aliasing import dense_strides
from cldiff.tensors.core import TensorCore, unwrap, wrap, write
from cldiff.tensors.live import Live, current, number_value

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor

Operand: TypeAlias = "Tensor | Number"
_Rest = ParamSpec("_Rest")

NUMBERS = (int, float, Live, np.number, np.bool_)

_default_dtype = dtypes.float32


def get_default_dtype() -> DType:
    """Return the dtype that Python floats take."""
    return _default_dtype


def set_default_dtype(d: DType) -> None:
    """Choose the floating dtype that Python floats take."""
    global _default_dtype
    if not d.is_floating_point:
        raise TypeError(f"only floating-point types can be the default, not {d}")
    _default_dtype = d


def normalize_dim(operation: str, dim: int, rank: int) -> int:
    """Return a dimension counted from the front. A scalar counts as having one."""
    dim, count = operator.index(dim), max(rank, 1)
    if not -count <= dim < count:
        raise IndexError(
            f"{operation}: dimension out of range "
            f"(expected to be in range of [{-count}, {count - 1}], but got {dim})"
        )
    return dim % count


def normalize_dims(operation: str, dims: int | Sequence[int], rank: int) -> tuple[int, ...]:
    """Return distinct dimensions counted from the front, in the order given."""
    listed = dims if isinstance(dims, Sequence) else [dims]
    result = tuple([normalize_dim(operation, dim, rank) for dim in listed])
    if len(set(result)) != len(result):
        raise RuntimeError(f"{operation}: a dimension appears more than once in {tuple(listed)}")
    return result


def integers(arguments: Sequence[Any]) -> Shape:
    """Return the integers of `f(2, 3)` or of `f((2, 3))`."""
    if len(arguments) == 1 and isinstance(arguments[0], (tuple, list)):
        arguments = arguments[0]
    return tuple(map(operator.index, arguments))


def dtype_of_number(number: Any) -> DType:
    """Return the dtype that a Python or NumPy number takes by itself."""
    number = current(number)
    if isinstance(number, (bool, np.bool_)):
        return dtypes.bool_
    if isinstance(number, (int, np.integer)):
        return dtypes.int64
    if isinstance(number, (float, np.floating)):
        return _default_dtype
    raise TypeError(f"expected a tensor or a number, not {type(number).__name__}")


def result_type(*operands: Operand) -> DType:
    """Return the dtype of an elementwise result.

    Numbers, and then tensors with no dimensions, count only if they are of a higher kind.
    """
    tiers: list[DType | None] = [None, None, None]
    for operand in operands:
        if isinstance(operand, TensorCore):
            tier, dtype = 0 if operand._shape else 1, operand.dtype
        else:
            tier, dtype = 2, dtype_of_number(operand)
        earlier = tiers[tier]
        tiers[tier] = dtype if earlier in (None, dtype) else dtypes.promote_types(earlier, dtype)
    return max(filter(None, tiers), key=lambda dtype: dtype.category)


def floating(dtype: DType) -> DType:
    """Return the dtype in which functions such as `exp` work on this one."""
    return dtype if dtype.is_floating_point else _default_dtype


def as_value(operand: Operand, dtype: DType) -> Value:
    """Return a tensor or a number as a value of a dtype."""
    if isinstance(operand, TensorCore):
        return unwrap(operand).cast(dtype)
    return number_value(operand, dtype)


def promote(*operands: Operand, to_float: bool = False) -> list[Value]:
    """Return operands as values of their common dtype."""
    first = operands[0]
    if isinstance(first, TensorCore) and (dtype := first.dtype).is_floating_point:
        # Training is nearly all floats of one dtype, and Python's share of its time matters.
        for other in operands[1:]:
            if not (
                other.dtype is dtype
                if isinstance(other, TensorCore)
                else type(other) in (float, int)
            ):
                break
        else:
            return [as_value(operand, dtype) for operand in operands]
    dtype = result_type(*operands)
    return [as_value(operand, floating(dtype) if to_float else dtype) for operand in operands]


def wrap_like(value: Value, *operands: Operand) -> Tensor:
    """Return an elementwise result. As in PyTorch, its strides keep its operands' order."""
    for operand in operands:
        if isinstance(operand, TensorCore) and operand._shape == value.shape:
            return wrap(value, operand._strides and dense_strides(value.shape, operand._strides))
    return wrap(value)


def assign(operation: str, tensor: Tensor, value: Value) -> Tensor:
    """Write a result into a tensor, which must be of its shape and at least of its kind."""
    dtype = tensor.dtype
    if value.dtype.category > dtype.category:
        raise RuntimeError(
            f"{operation}: result type {value.dtype.name} can't be cast to the desired output "
            f"type {dtype.name}"
        )
    if value.shape != tensor._shape:
        if broadcast_shapes(operation, value.shape, tensor._shape) != tensor._shape:
            raise RuntimeError(
                f"{operation}: output with shape {tensor._shape} doesn't match the broadcast "
                f"shape {value.shape}"
            )
        value = expand(value, tensor._shape)
    write(tensor, value.cast(dtype))
    return tensor


def in_place(
    function: Callable[Concatenate[Tensor, _Rest], Tensor],
) -> Callable[Concatenate[Tensor, _Rest], Tensor]:
    """Return the form of an operation that writes its result into its first argument."""
    name = f"{function.__name__}_"

    @functools.wraps(function)
    def writer(input: Tensor, /, *arguments: _Rest.args, **keywords: _Rest.kwargs) -> Tensor:
        return assign(name, input, unwrap(function(input, *arguments, **keywords)))

    writer.__name__ = writer.__qualname__ = name
    writer.__doc__ = f"The in-place form of `{function.__name__}`."
    return writer


def require_tensor(operation: str, *arguments: object) -> None:
    """Refuse anything but tensors."""
    for argument in arguments:
        if not isinstance(argument, TensorCore):
            raise TypeError(f"{operation}: expected a Tensor, not {type(argument).__name__}")


def as_list(tensors: Any) -> list[Any]:
    """Return one tensor, or any iterable of them, as a list."""
    return [tensors] if isinstance(tensors, TensorCore) else list(tensors)


def is_tracked(item: object) -> bool:
    """Whether something is a tensor that requires grad."""
    return isinstance(item, TensorCore) and item.requires_grad

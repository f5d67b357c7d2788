"""What the functional forms share: formulas on values as single nodes, and their small parts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from cldiff.builder.ops import Op
from cldiff.ops.arguments import require_tensor
from cldiff.ops.elementwise.unary import logistic
from cldiff.ops.ordering import like_operands
from cldiff.ops.tensor import Tensor
from cldiff.tape import primitives
from cldiff.tape.value import Value, scalar, with_rule
from cldiff.tensors.core import wrap
from cldiff.tensors.fusing import one_node
from cldiff.tensors.live import number_value


def formula(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `one_node` of a function whose first operand must be floating.

    The function runs once for each signature, so the checks in it cost nothing on later calls.
    """

    @functools.wraps(function)
    def checked(x: Value, *others: Value | None, **settings: Any) -> Any:
        require_floating(function.__name__.lstrip("_"), wrap(x))
        watched = x if x.record is None else with_rule(x.alias(), _keep_on_tape, x)
        return function(watched, *others, **settings)

    return one_node(checked)


def _keep_on_tape(grad: Value, result: Value, x: Value) -> tuple[Value]:
    """Where a formula is piecewise linear, its second derivative is zero and not an error."""
    return (primitives.flat(grad, result),)


def elementwise(function: Callable[..., Value]) -> Callable[..., Tensor]:
    """Like `formula`, for a result whose axes lie in the order of the first operand's."""
    node = formula(function)

    @functools.wraps(function)
    def call(input: Tensor, *others: Any, **settings: Any) -> Tensor:
        result = node(input, *others, **settings)
        return like_operands(result, input) if input._strides else result

    return call


def require_floating(operation: str, input: Tensor) -> None:
    """Refuse anything but a floating tensor."""
    require_tensor(operation, input)
    if not input.dtype.is_floating_point:
        raise RuntimeError(f"{operation}: expected a floating tensor, not {input.dtype.name}")


def setting(number: Any, input: Tensor) -> Tensor:
    """Return a user's number as an argument for a formula, so that changing it needs no build."""
    require_tensor("nn.functional", input)
    if isinstance(number, Tensor):
        return number.to(input.dtype)
    return wrap(number_value(number, input.dtype))


def spread(operation: str, name: str, sizes: Any, count: int) -> tuple[Any, ...]:
    """Return a setting that is given once, or for each of `count` dimensions, as plain numbers."""
    sizes = sizes.tolist() if hasattr(sizes, "tolist") else sizes
    listed = tuple(sizes) if isinstance(sizes, Sequence) else (sizes,) * count
    if len(listed) == 1 and name in ("stride", "padding", "dilation"):
        listed *= count
    if len(listed) != count:
        raise ValueError(f"{operation}: {name} must be one number or {count}, not {sizes}")
    return tuple(x.item() if hasattr(x, "item") else x for x in listed)


def total(x: Value) -> Value:
    """Sum all elements."""
    return primitives.sum_to(x, ())


def log_logistic(x: Value) -> Value:
    """Return the logarithm of the sigmoid, which never overflows."""
    result = x.minimum(0) - (-abs(x)).apply(Op.EXP).apply(Op.LOG1P)
    return with_rule(result, _log_logistic_rule, x)


def _log_logistic_rule(grad: Value, result: Value, x: Value) -> tuple[Value]:
    return (grad * logistic(-x),)


def reduction_of(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """Return the name of a loss's reduction. The two older flags override it."""
    if size_average is None and reduce is None:
        return reduction
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"


def reduced(operation: str, losses: Value, reduction: str) -> Value:
    """Return losses as they are, summed or averaged."""
    if reduction == "none":
        return losses
    if reduction == "sum":
        return total(losses)
    if reduction == "mean":
        return total(losses) / scalar(losses.size, losses.dtype)
    raise ValueError(f"{operation}: {reduction!r} is not a valid value for reduction")

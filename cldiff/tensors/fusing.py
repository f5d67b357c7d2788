"""The decorator that turns a function of values into one node of the graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from cldiff.dtypes import float32
from cldiff.execution.context import context
from cldiff.graph.host import needs_device
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, autocasting
from cldiff.tensors.core import TensorCore, unwrap, wrap
from cldiff.transforms.tracing import trace


def one_node(function: Callable[..., Any]) -> Callable[..., Any]:
    """Trace `function` once for each signature, so a call and its gradient cost little Python.

    It takes values or None, and returns a value or a tuple of several. A caller that passes tensors
    gets tensors. Keywords are hashable settings, and numbers among them are built into the kernels.
    The function reads no elements, uses no other tensors, and draws no random keys.
    """

    def on_values(values: Sequence[Value], signature: Any) -> Sequence[Value]:
        absent, *settings = signature
        operands: list[Value | None] = list(values)
        for position in absent:
            operands.insert(position, None)
        outer = context.pending, regime.capture, regime.tracing
        context.pending, regime.capture, regime.tracing = [], None, True
        try:
            results = in_float32(function, operands, dict(settings))
        finally:
            context.pending, regime.capture, regime.tracing = outer
        return results

    @functools.wraps(function)
    def call(*operands: Any, **settings: Any) -> Any:
        on_tensors = not isinstance(operands[0], Value)
        values: list[Value] = []
        absent: tuple[int, ...] = ()
        try:
            for operand in operands:
                if operand is None and values:
                    absent += (len(values) + len(absent),)
                else:
                    values.append(unwrap(operand) if on_tensors else operand)
        except AttributeError:
            name, kind = function.__name__.lstrip("_"), type(operand).__name__
            raise TypeError(f"{name}: expected a Tensor, not {kind}") from None
        signature = (absent, *settings.items()) if settings else (absent,)
        if regime.observer is None:
            results: Sequence[Any] = trace(on_values, values, signature)(values)
        else:
            with autocasting(None):
                results = on_values(values, signature)
        if len(results) == 1:
            return wrap(results[0]) if on_tensors else results[0]
        return tuple(map(wrap, results) if on_tensors else results)

    return call


def one_node_on_device(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `one_node`, for values, unless the host might compute it: that cannot follow a trace."""
    traced = one_node(function)

    @functools.wraps(function)
    def call(x: Value, *others: Value, **settings: Any) -> Any:
        is_traced = (x.record or needs_device(x)) and not x.dtype.is_half
        return (traced if is_traced else function)(x, *others, **settings)

    return call


def tensors_as_one_node(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `one_node`, for a function that is written on tensors, where all are of a wide type."""

    @one_node
    def traced(*values: Value, **settings: Any) -> Any:
        result = function(*map(wrap, values), **settings)
        return tuple(map(unwrap, result)) if isinstance(result, tuple) else unwrap(result)

    @functools.wraps(function)
    def call(*operands: Any, **settings: Any) -> Any:
        for x in operands:
            if not isinstance(x, TensorCore) or x._strides or x._storage.value.dtype.is_narrow:
                return function(*operands, **settings)
        return traced(*operands, **settings)

    return call


def in_float32(
    function: Callable[..., Any], operands: Sequence[Value | None], settings: dict[str, Any]
) -> tuple[Value, ...]:
    """Call a function with its half operands widened, so that only its results are rounded.

    They take the first floating operand's type. Beside wider operands only the first does, since
    the others are then such things as a norm's running statistics.
    """
    floats = [x.dtype for x in operands if x is not None and x.dtype.is_floating_point]
    widened = [x.cast(float32) if x is not None and x.dtype.is_half else x for x in operands]
    results = function(*widened, **settings)
    results = results if isinstance(results, tuple) else (results,)
    if not (floats and floats[0].is_half):
        return results
    rounded = 1 if float32 in floats else len(results)
    return tuple(
        x.cast(floats[0]) if at < rounded and x.dtype is float32 else x
        for at, x in enumerate(results)
    )

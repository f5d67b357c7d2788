"""A decorator that turns a function of tensors into one node of the graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

from cldiff.tape.value import Value
from cldiff.tensors.context import context
from cldiff.tensors.core import unwrap, wrap
from cldiff.transforms import tracing

_Function = TypeVar("_Function", bound=Callable[..., Any])


def one_node(function: _Function) -> _Function:
    """Trace `function` once for each signature, so a call and its gradient cost little Python.

    Positional arguments are tensors or None. Keyword arguments are hashable settings, and numbers
    among them are built into the kernels. The function returns a tensor or a tuple of several,
    draws no random numbers, reads no values, and uses no other tensors.
    """

    def on_values(values: Sequence[Value], settings: Hashable) -> Sequence[Value]:
        present, keywords = cast("tuple[Any, Any]", settings)
        outer = context.pending, context.capture, context.tracing
        context.pending, context.capture, context.tracing = [], None, True
        try:
            tensors = map(wrap, values)
            results = function(*(next(tensors) if x else None for x in present), **dict(keywords))
            return [unwrap(x) for x in (results if isinstance(results, tuple) else [results])]
        finally:
            context.pending, context.capture, context.tracing = outer

    @functools.wraps(function)
    def call(*tensors: Any, **settings: Any) -> Any:
        values = tuple([unwrap(tensor) for tensor in tensors if tensor is not None])
        present = tuple([tensor is not None for tensor in tensors])
        results = tracing.call(on_values, values, (present, tuple(settings.items())))
        return wrap(results[0]) if len(results) == 1 else tuple(map(wrap, results))

    return cast("_Function", call)

"""Whole functions as single nodes, which spares Python from building their graphs again."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import Any

from cldiff.builder.ops import Op
from cldiff.dtypes import DType, Shape
from cldiff.graph.structure import Subgraph
from cldiff.tape.backward import Leaf, gradients, record_jointly
from cldiff.tape.value import RULES, Value, constant, make, mode, recording

# Called with a tuple of values and the hashable settings. Its only inputs are those values.
Traceable = Callable[[Sequence[Value], Hashable], Sequence[Value]]
Signature = tuple[tuple[Shape, DType], ...]

_RECORD = attrgetter("record")


def call(function: Traceable, values: tuple[Value, ...], settings: Hashable) -> Sequence[Value]:
    """Return `function(values, settings)`, traced once for these shapes and settings."""
    if mode.observer is not None:
        return function(values, settings)
    subgraph, kinds = trace(function, values, settings)
    node = make(Op.SUBGRAPH, values, *kinds[0], subgraph)
    tracked = mode.recording and any(map(_RECORD, values))
    if len(kinds) == 1:
        if tracked and node.dtype.is_floating_point:
            node.record = (_rule, (function, settings), *values)
        return (node,)
    device = node.device
    results = [Value(Op.RESULT, (node,), *kind, at, device) for at, kind in enumerate(kinds)]
    if not tracked:
        return results
    return record_jointly(results, functools.partial(_pull_back, function, settings), *values)


def trace(
    function: Traceable, values: Sequence[Value], settings: Hashable
) -> tuple[Subgraph, Signature]:
    """Return the graph of `function(values, settings)`, and its results' shapes and dtypes."""
    return _trace(function, tuple([(x.shape, x.dtype) for x in values]), settings)


def untaped(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make `function(*values, settings)` one node with no record, for `with_rule` to complete."""

    def on_values(values: Sequence[Value], settings: Hashable) -> Sequence[Value]:
        results = function(*values, settings)
        return results if isinstance(results, tuple) else (results,)

    @functools.wraps(function)
    def caller(*arguments: Any) -> Any:
        before, mode.recording = mode.recording, False
        try:
            results = call(on_values, arguments[:-1], arguments[-1])
        finally:
            mode.recording = before
        return results[0] if len(results) == 1 else results

    return caller


@functools.lru_cache(maxsize=2048)
def _trace(
    function: Traceable, signature: Signature, settings: Hashable
) -> tuple[Subgraph, Signature]:
    arguments = [Value(Op.BUFFER, (), shape, dtype) for shape, dtype in signature]
    with recording(False):
        results = function(arguments, settings)
    return Subgraph(arguments, results), tuple((x.shape, x.dtype) for x in results)


def _rule(grad: Value, result: Value, *rest: Any) -> Sequence[Value | None]:
    *inputs, (function, settings) = rest
    return _pull_back(function, settings, [grad], *inputs)


def _pull_back(
    function: Traceable, settings: Hashable, grads: Sequence[Value | None], *inputs: Value
) -> Sequence[Value | None]:
    wanted = tuple([x.record is not None for x in inputs])
    given = tuple([grad is not None for grad in grads])
    seeds = [grad for grad in grads if grad is not None]
    parts = iter(call(_gradient, (*inputs, *seeds), (function, settings, wanted, given)))
    return [next(parts) if flag else None for flag in wanted]


def _gradient(values: Sequence[Value], description: Hashable) -> Sequence[Value]:
    """Differentiate a function. The compiler shares its repeated forward pass with the first."""
    assert isinstance(description, tuple)
    function, settings, wanted, given = description
    inputs, seeds = values[: len(wanted)], iter(values[len(wanted) :])
    with recording(True):
        inputs = [_watch(x) if flag else x for x, flag in zip(inputs, wanted, strict=True)]
        results = function(inputs, settings)
    targets = [x for x, flag in zip(inputs, wanted, strict=True) if flag]
    pairs = [(x, next(seeds)) for x, flag in zip(results, given, strict=True) if flag]
    found = gradients(pairs, set(targets), retain_graph=True, create_graph=mode.recording)
    return [found.get(x) or constant(0, x.dtype, x.shape) for x in targets]


def _watch(x: Value) -> Value:
    watched = Leaf().track(x)
    if x.record is not None:
        watched.record = (RULES[Op.IDENTITY], None, x)
    return watched

"""Functions of values as graphs, which spares Python from building their nodes again.

A call of a trace is one node, and its gradient is a call of another trace.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter
from typing import Any

from cldiff.builder.ops import Op
from cldiff.caching import Cache
from cldiff.dtypes import DType, Shape
from cldiff.execution import submission
from cldiff.graph.structure import Subgraph
from cldiff.tape import backward
from cldiff.tape.backward import Bundle, Leaf, into_bundle
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, autocasting, make, mode

# Called with a tuple of values and the hashable settings. Its only inputs are those values.
Traceable = Callable[[Sequence[Value], Any], Sequence[Value | None]]
Signature = tuple[tuple[Shape, DType], ...]

_NODES_KEPT = 150_000
_SUBGRAPH, _RESULT = Op.SUBGRAPH, Op.RESULT
_KIND = attrgetter("shape", "dtype")

traces: Cache[Trace] = Cache(_NODES_KEPT)


def observed_whole(function: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """Show a debugging mode only the results of a function, since its stand-ins have no data."""

    @functools.wraps(function)
    def call(*arguments: Any) -> list[Any]:
        if (observer := regime.observer) is None:
            return function(*arguments)
        try:
            regime.observer = None
            results = function(*arguments)
        finally:
            regime.observer = observer
        submission.compute(filter(None, results))
        for result in filter(None, results):
            observer(result)
        return results

    return call


class Trace:
    """How `results` follow from `arguments`, which are stand-ins. A result may be None.

    A call's results have records where these do, so the same arguments should have them too.
    """

    def __init__(self, arguments: Sequence[Value], results: Sequence[Value | None]) -> None:
        outputs = [x for x in results if x is not None]
        for argument in arguments:
            if argument.record is not None and argument.record[0] is not None:
                argument.record = (None, Leaf())
        self.subgraph = Subgraph(arguments, outputs)
        self.used, self._called = self.subgraph.without_unused_arguments()
        self.kinds: Signature = tuple(map(_KIND, outputs))
        self._count = len(results)
        self._present = [at for at, x in enumerate(results) if x is not None]
        self._recorded = [at for at, x in enumerate(outputs) if x.record is not None]
        reached = _behind(outputs) if self._recorded else set()
        self._saved = [at for at, x in enumerate(arguments) if x in reached]
        # Only gradients need the values themselves.
        self._arguments = [arguments[at] for at in self._saved]
        self._outputs = outputs if self._recorded else []
        self._gradients: dict[Hashable, Trace] = {}
        self.weight = len(self.subgraph.order) + 4 * len(reached)

    def promote(self, plans: int) -> None:
        """Have the first few plans that call this built at once for their own sizes."""
        self._called.promotions = plans

    def __call__(self, values: Sequence[Value]) -> list[Any]:
        """Return the results for these values."""
        kinds = self.kinds
        if not kinds:
            return [None] * self._count
        pick, (shape, dtype) = values.__getitem__, kinds[0]
        inputs = tuple(values if self._called is self.subgraph else map(pick, self.used))
        call = make(_SUBGRAPH, inputs, shape, dtype, self._called)
        if self._recorded and mode.recording:
            call.record = (_through_call, self, *map(pick, self._saved))
        outputs = [call]
        if len(kinds) > 1:
            # Each has a tuple of its own, so that the call's references count all that need it.
            outputs = [
                Value(_RESULT, (call,), shape, dtype, at, call.device)
                for at, (shape, dtype) in enumerate(kinds)
            ]
            for at in self._recorded if call.record else ():
                outputs[at].record = (into_bundle, at, call)
        if len(outputs) == self._count:
            return outputs
        results: list[Any] = [None] * self._count
        for at, output in zip(self._present, outputs, strict=True):
            results[at] = output
        return results

    @observed_whole
    def pull_back(self, grads: dict[int, Value], saved: Sequence[Value]) -> list[Any]:
        """Return the gradient of each saved argument, or None, given those of some outputs."""
        given = sorted(grads)
        seeds = [grads[at] for at in given]
        key = (tuple(given), tracked_among(seeds))
        if key not in self._gradients:
            stand_ins = stand_ins_for(seeds)
            pairs = [(self._outputs[at], x) for at, x in zip(given, stand_ins, strict=True)]
            found = backward.gradients(pairs, retain_graph=True, create_graph=mode.recording)
            parts = [found.get(backward.target_behind(x)) for x in self._arguments]
            self._gradients[key] = Trace([*self._arguments, *stand_ins], parts)
        return self._gradients[key]([*saved, *seeds])


def trace(function: Traceable, values: Sequence[Value], settings: Hashable) -> Trace:
    """Return the trace of `function(values, settings)`."""
    parts = [function, settings, is_recording := mode.recording]
    for value in values:
        parts += value.shape, value.dtype, is_recording and value.record is None
    if (found := traces.get(key := tuple(parts))) is None:
        arguments = stand_ins_for(values)
        with autocasting(None):  # Its casts come before a trace, whose key has their dtypes.
            found = Trace(arguments, function(arguments, settings))
        traces.add(key, found, found.weight)
    return found


def tracked_among(values: Iterable[Value]) -> tuple[bool, ...] | None:
    """Say which values the tape follows, or None if it is off."""
    return tuple([x.record is not None for x in values]) if mode.recording else None


def stand_ins_for(values: Iterable[Value]) -> list[Value]:
    """Return values with no data, which are leaves of the tape where the originals are on it."""
    stand_ins = []
    for value in values:
        stand_ins.append(Value(Op.BUFFER, (), value.shape, value.dtype))
        if mode.recording and value.record is not None:
            stand_ins[-1].record = (None, Leaf())
    return stand_ins


def _through_call(grad: Value | Bundle, call: Value, *rest: Any) -> Sequence[Value | None]:
    called: Trace = rest[-1]
    return called.pull_back(grad if isinstance(grad, Bundle) else {0: grad}, rest[:-1])


def _behind(results: Sequence[Value]) -> set[Value]:
    """Return all that some values were computed from, or that their gradients could need."""
    found, stack = set(results), list(results)
    while stack:
        value = stack.pop()
        for source in (*value.inputs, *(value.record or ())[2:]):
            if source not in found:
                found.add(source)
                stack.append(source)
    return found

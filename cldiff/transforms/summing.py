"""Summing a batch of gradients, without first computing each example's where that can be spared."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from cldiff.builder.ops import Op
from cldiff.dtypes import DType, Shape
from cldiff.graph.structure import Subgraph
from cldiff.tape import primitives as p
from cldiff.tape.value import Value, recording
from cldiff.transforms.batching import call, result_of, unfolded

_DEEPEST_SEARCH = 16


def sums_over_batch(values: Sequence[Value]) -> list[Value]:
    """Sum each value along its first axis."""
    calls: dict[Value, Value] = {}
    with recording(False):
        plain = {x: _summed(x, calls, _DEEPEST_SEARCH) for x in values if x.record is None}
    return [p.reshape(plain.get(x) or p.reduce(Op.ADD, x, [0]), x.shape[1:]) for x in values]


def _summed(x: Value, calls: dict[Value, Value], depth: int) -> Value:
    """Return the sum with a first axis of one, as a part of a contraction if `x` comes from one."""
    size, shape = x.shape[0], (1, *x.shape[1:])
    if not depth or size == 1:
        return p.reduce(Op.ADD, x, [0])
    keeps_batch = all(source.shape[:1] == (size,) for source in x.inputs)

    def inner(source: Value) -> Value:
        return _summed(source, calls, depth - 1)

    match x.op:
        case Op.CONTRACT:
            left, right = x.inputs
            return p.contract(left, right, [0, *x.arg.axes])
        case Op.RESHAPE | Op.IDENTITY if keeps_batch:
            return p.reshape(inner(x.inputs[0]), shape)
        case Op.PERMUTE if x.arg[0] == 0:
            return p.permute(inner(x.inputs[0]), x.arg)
        case Op.ADD if all(source.shape == x.shape for source in x.inputs):
            return inner(x.inputs[0]) + inner(x.inputs[1])
        case Op.BY_DEVICE:
            return p.by_device(*map(inner, x.inputs))
        case Op.SUBGRAPH | Op.RESULT:
            called = x.inputs[0] if x.op is Op.RESULT else x
            if called not in calls:
                kinds = tuple([(source.shape, source.dtype) for source in called.inputs])
                calls[called] = call(_with_sums(called.arg, kinds), called.inputs)
            return calls[called] if called is x else result_of(calls[called], x.arg)
    return p.reduce(Op.ADD, x, [0])


@functools.lru_cache(maxsize=256)
def _with_sums(subgraph: Subgraph, kinds: tuple[tuple[Shape, DType], ...]) -> Subgraph:
    """Return the function with its results summed. The compiler shares the rest between the two."""
    arguments = [Value(Op.BUFFER, (), *kind) for kind in kinds]
    calls: dict[Value, Value] = {}
    results = unfolded(subgraph, arguments)
    sums = [_summed(x, calls, _DEEPEST_SEARCH) if x.shape else x for x in results]
    return Subgraph(arguments, sums)

"""The pass from one example's graph to a batch's, and the rules of the nodes that hold a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter, is_

from cldiff.builder.ops import Op
from cldiff.caching import Cache
from cldiff.dtypes import Shape
from cldiff.graph.loop import Looping, padded_width
from cldiff.graph.structure import Subgraph
from cldiff.tape import primitives as p
from cldiff.tape.value import Value, make, recording
from cldiff.transforms.batching_rules import BATCHING_RULES, batches, is_batched, spread
from cldiff.transforms.tracing import trace

_NODES_KEPT = 100_000
_SERIAL = attrgetter("serial")
_ATTENTION_SCALE = 3

_subgraphs: Cache[Subgraph] = Cache(_NODES_KEPT)


def batched(
    roots: Sequence[Value],
    size: int,
    known: dict[Value, Value],
    start: int = -1,
    leaf: Callable[[Value], Value] = lambda node: node,
) -> list[Value]:
    """Return what takes each root's place in a batch, and add all that is found to `known`.

    A value that does not depend on the example keeps its place, as do all from before `start`.
    """
    with recording(False):
        for node in _unknown(roots, known, start, leaf):
            inputs = tuple([known.get(x, x) for x in node.inputs])
            is_shared = all(map(is_, inputs, node.inputs))
            known[node] = node if is_shared else _replacement(node, size, inputs)
    return [known.get(x, x) for x in roots]


def _unknown(
    roots: Iterable[Value], known: dict[Value, Value], start: int, leaf: Callable[[Value], Value]
) -> list[Value]:
    """Settle the leaves that some roots need, and return the other new nodes, oldest first."""
    found: set[Value] = set()
    stack = list(roots)
    while stack:
        node = stack.pop()
        if node.serial > start and node not in known and node not in found:
            if node.inputs:
                found.add(node)
                stack += node.inputs
            else:
                known[node] = leaf(node)
    return sorted(found, key=_SERIAL)


def _replacement(node: Value, size: int, inputs: tuple[Value, ...]) -> Value:
    if node.op is Op.RESULT:
        value = result_of(inputs[0], node.arg)
    elif any(map(is_batched, inputs, node.inputs)):
        value = BATCHING_RULES[node.op](node, size, *inputs)
    else:  # It follows from results of a batched call that all examples share.
        value = make(node.op, inputs, node.shape, node.dtype, node.arg)
    value.device = node.device or value.device
    return value


def call(subgraph: Subgraph, inputs: Sequence[Value]) -> Value:
    """Return the node that calls a subgraph."""
    _, shape, dtype, _ = subgraph.structure.entries[subgraph.results[0]]
    return make(Op.SUBGRAPH, tuple(inputs), shape, dtype, subgraph)


def result_of(called: Value, number: int) -> Value:
    """Return one of a call's several results."""
    _, shape, dtype, _ = called.arg.structure.entries[called.arg.results[number]]
    return Value(Op.RESULT, (called,), shape, dtype, number, called.device)


def unfolded(
    subgraph: Subgraph, arguments: Sequence[Value], shape: Shape | None = None
) -> list[Value]:
    """Return a subgraph's results as new nodes. One of scalars may be given a `shape` to act on."""
    pairs = zip(subgraph.arguments, arguments, strict=True)
    values = {at: x for at, x in pairs if at is not None}
    links = list(subgraph.structure.inputs())
    for at in subgraph.order:
        if at not in values:
            op, own, dtype, arg = subgraph.structure.entries[at]
            inputs = tuple([values[source] for source in links[at]])
            own = own if shape is None else shape
            values[at] = Value(op, inputs, own, dtype, arg, None, subgraph.numbers.get(at))
    return [values[at] for at in subgraph.results]


def _blanks(values: Iterable[Value]) -> list[Value]:
    """Return arguments for a subgraph that will be called with such values."""
    return [Value(Op.BUFFER, (), x.shape, x.dtype) for x in values]


def _batched_subgraph(
    subgraph: Subgraph, size: int, examples: Sequence[Value], inputs: Sequence[Value]
) -> Subgraph:
    key = (subgraph, size, *map(is_batched, inputs, examples))
    if (found := _subgraphs.get(key)) is None:
        old, new = _blanks(examples), _blanks(inputs)
        results = batched(unfolded(subgraph, old), size, dict(zip(old, new, strict=True)))
        found = Subgraph(new, results)
        _subgraphs.add(key, found, len(found.order))
    return found


@batches(Op.SUBGRAPH)
def _call(node: Value, size: int, *inputs: Value) -> Value:
    return call(_batched_subgraph(node.arg, size, node.inputs, inputs), inputs)


@batches(Op.ATTEND)
def _attend(node: Value, size: int, *inputs: Value) -> Value:
    whole = [spread(x, example, size) for x, example in zip(inputs, node.inputs, strict=True)]
    whole[_ATTENTION_SCALE] = inputs[_ATTENTION_SCALE]
    spelled_out = _batched_subgraph(node.arg.spelled_out, size, node.inputs, whole)
    arg = node.arg._replace(spelled_out=spelled_out)
    return make(Op.ATTEND, tuple(whole), (size, *node.shape), node.dtype, arg)


@batches(Op.LOOP)
def _loop(node: Value, size: int, weight: Value, *others: Value) -> Value:
    if is_batched(weight, node.inputs[0]):
        # The kernel has one matrix for all of its rows.
        unrolled = trace(_unrolled, node.inputs, node.arg).subgraph
        inputs = (weight, *others)
        return call(_batched_subgraph(unrolled, size, node.inputs, inputs), inputs)
    slots, rows, *rest = node.shape

    def as_rows(x: Value, example: Value) -> Value:
        axis = len(example.shape) - 2
        beside = p.move_axis(spread(x, example, size), 0, axis)
        return p.reshape(beside, p.resized(example.shape, axis, size * rows))

    inputs = (weight, *map(as_rows, others, node.inputs[1:]))
    history = make(Op.LOOP, inputs, (slots, size * rows, *rest), node.dtype, node.arg)
    return p.move_axis(p.reshape(history, (slots, size, rows, *rest)), 1, 0)


def _unrolled(inputs: Sequence[Value], loop: Looping) -> list[Value]:
    """Return the value of a LOOP node, step by step in the other primitives."""
    weight, *rest = inputs
    sequences, initial = rest[: len(loop.sequences)], rest[len(loop.sequences) :]
    (steps, rows, _), width = sequences[0].shape, loop.width

    def pieces(*bundles: Value) -> list[Value]:
        matrices = (p.reshape(x, (rows, x.size // max(rows, 1))) for x in bundles)
        starts = ((x, start) for x in matrices for start in range(0, x.shape[1], width))
        return [p.take_slice(x, 1, start, width) for x, start in starts]

    history = [pieces(*initial)]
    for step in reversed(range(steps)) if loop.reverse else range(steps):
        first = p.concatenate(history[-1][: loop.states[0]], 1)
        left = p.reshape(first, (rows, 1, first.shape[1]))
        product = p.contract(left, p.reshape(weight, (1, *weight.shape)), [2])
        read = pieces(product, *(p.take_slice(x, 0, step, 1) for x in sequences))
        history.append(unfolded(loop.body, [*read, *history[-1]], (rows, width)))
    slots = [
        p.concatenate([p.reshape(x, (1, rows, 1, width)) for x in states], 2)
        for states in (reversed(history) if loop.reverse else history)
    ]
    return [p.pad(p.concatenate(slots, 0), 3, 0, padded_width(width))]

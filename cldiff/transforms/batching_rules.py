"""For each primitive, the same work on a whole batch of examples.

A rule takes the example's node, the size of the batch, and the node's inputs. Those that differ
between examples have gained a first axis, as the result must, and at least one of them has.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cldiff.builder.ops import Op
from cldiff.graph.views import AffineRow
from cldiff.tape import primitives as p
from cldiff.tape.value import Value, constant, make

BatchingRule = Callable[..., Value]
BATCHING_RULES: dict[Op, BatchingRule] = {}


class Unbatchable(RuntimeError):
    """A function does something for one example that cannot be done for a batch."""


def batches(*ops: Op) -> Callable[[BatchingRule], BatchingRule]:
    """Make the decorated function the batching rule of some primitives."""

    def register(rule: BatchingRule) -> BatchingRule:
        BATCHING_RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


def is_batched(value: Value, example: Value) -> bool:
    """Whether what takes the place of an example's value has gained the first axis."""
    return len(value.shape) > len(example.shape)


def spread(value: Value, example: Value, size: int) -> Value:
    """Return `value` with the first axis, repeating it if all examples share it."""
    return p.expand(value, (size, *example.shape))


def _alike(node: Value, size: int, inputs: tuple[Value, ...], arg: Any) -> Value:
    return make(node.op, inputs, (size, *node.shape), node.dtype, arg)


def _next_axis(arg: Any) -> Any:
    return arg._replace(axis=arg.axis + 1)


@batches(*p.ELEMENTWISE, Op.BARRIER)
def _elementwise(node: Value, size: int, *inputs: Value) -> Value:
    def aligned(x: Value, example: Value) -> Value:
        ones = (1,) * (len(node.shape) - len(example.shape))
        return p.reshape(x, (size, *ones, *example.shape)) if is_batched(x, example) else x

    return _alike(node, size, tuple(map(aligned, inputs, node.inputs)), node.arg)


@batches(Op.RANDOM)
def _random(node: Value, size: int, key: Value, counter: Value) -> Value:
    """The examples' keys are equal, so it is one longer draw that sets them apart."""
    if not size:
        return constant(0, node.dtype, (0, *node.shape))
    return p.random_bits(p.reshape(p.take_slice(key, 0, 0, 1), ()), (size, *node.shape))


@batches(Op.RESHAPE, Op.EXPAND)
def _to_shape(node: Value, size: int, x: Value) -> Value:
    return _alike(node, size, (x,), None)


@batches(Op.PERMUTE)
def _permute(node: Value, size: int, x: Value) -> Value:
    return p.permute(x, (0, *[axis + 1 for axis in node.arg]))


@batches(Op.SLICE, Op.PAD)
def _steps(node: Value, size: int, x: Value, *start: Value) -> Value:
    assert not any(map(is_batched, start, node.inputs[1:])), "a start is a Python number"
    return _alike(node, size, (x, *start), _next_axis(node.arg))


@batches(Op.AFFINE)
def _affine(node: Value, size: int, x: Value) -> Value:
    first = AffineRow((1, *[0] * len(node.shape)))
    rows = [row._replace(factors=(0, *row.factors)) for row in node.arg.rows]
    return _alike(node, size, (x,), node.arg._replace(rows=(first, *rows)))


@batches(Op.REDUCE, Op.SCAN, Op.CONTRACT)
def _combine(node: Value, size: int, *inputs: Value) -> Value:
    ranked = (
        x if is_batched(x, example) else p.reshape(x, (1, *x.shape))
        for x, example in zip(inputs, node.inputs, strict=True)
    )
    axes = tuple([axis + 1 for axis in node.arg.axes])
    return _alike(node, size, tuple(ranked), node.arg._replace(axes=axes))


@batches(Op.GATHER)
def _gather(node: Value, size: int, x: Value, index: Value) -> Value:
    axis = node.arg
    if is_batched(x, node.inputs[0]):
        return p.gather(x, axis + 1, spread(index, node, size))
    # One table serves all, so the examples' positions go end to end.
    beside = p.move_axis(index, 0, axis)
    joined = p.reshape(beside, p.resized(node.shape, axis, size * node.shape[axis]))
    return p.move_axis(p.reshape(p.gather(x, axis, joined), beside.shape), axis, 0)


def _all_spread(node: Value, size: int, inputs: tuple[Value, ...]) -> tuple[Value, ...]:
    return tuple(spread(x, example, size) for x, example in zip(inputs, node.inputs, strict=True))


@batches(Op.SCATTER)
def _scatter(node: Value, size: int, *inputs: Value) -> Value:
    return _alike(node, size, _all_spread(node, size, inputs), _next_axis(node.arg))


@batches(Op.SUM_RUNS, Op.PLACE_RUNS, Op.BY_DEVICE)
def _with_any_leading_axes(node: Value, size: int, *inputs: Value) -> Value:
    return _alike(node, size, _all_spread(node, size, inputs), None)


@batches(Op.MERGE)
def _merge(node: Value, size: int, runs: Value) -> Value:
    rows, kept = node.shape
    pairs = p.reshape(runs, (size * rows, *runs.shape[2:]))
    return p.reshape(make(Op.MERGE, (pairs,), (size * rows, kept), node.dtype), (size, rows, kept))


@batches(Op.HOST_STEP)
def _host_step(node: Value, size: int, x: Value) -> Value:
    raise Unbatchable("vmap: a step on the host, such as a collective, cannot be batched")

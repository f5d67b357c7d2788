"""Running a traced step over sequences. The gradient is another such loop, run the other way."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from cldiff.builder.ops import Op
from cldiff.graph.loop import Looping, padded_width
from cldiff.graph.views import Steps
from cldiff.tape import primitives as p
from cldiff.tape.backward import record_jointly
from cldiff.tape.value import Value, constant, make, mode, recording
from cldiff.transforms.steps import Body, Step, reversal, saving, traced


def loop(
    body: Body,
    weight: Value,
    sequences: Sequence[Value],
    initial: Sequence[Value],
    width: int,
    *,
    reverse: bool = False,
) -> list[tuple[Value, Value]]:
    """Return each state's values after every step, as (steps, rows, bundle), and its last one.

    In each step, `body` gets the first state times the transpose of `weight`, that step of each
    sequence, and the states. It gets them in pieces of `width`, and must be elementwise.
    """
    counts = (tuple([x.shape[-1] // width for x in group]) for group in (sequences, initial))
    step = traced(body, weight.dtype, weight.shape[0] // width, *counts)
    histories = _run(step, weight, sequences, initial, reverse)[: len(initial)]
    return [(_after(x, reverse), _end(x, not reverse)) for x in histories]


def _run(
    step: Step, weight: Value, sequences: Sequence[Value], initial: Sequence[Value], reverse: bool
) -> list[Value]:
    """Return the history of each state. Those that have no initial value start from zero."""
    tracked = mode.recording and any(x.record is not None for x in (weight, *sequences, *initial))
    step = saving(step) if tracked else step
    (steps, rows, _), (product, _, states) = sequences[0].shape, step.counts
    width = weight.shape[0] // product
    zeros = (constant(0, step.dtype, (rows, count * width)) for count in states[len(initial) :])
    inputs = (weight, *sequences, *initial, *zeros)
    shape = (steps + 1, rows, sum(states), padded_width(width))
    with recording(False):
        node = make(
            Op.LOOP, inputs, shape, step.dtype, Looping(step.body, *step.counts, width, reverse)
        )
    return _histories(step, reverse, node, inputs)


def _histories(step: Step, reverse: bool, node: Value, inputs: Sequence[Value]) -> list[Value]:
    """Take a LOOP node apart into its states, and put those on the tape."""
    product, _, states = step.counts
    width, histories, start = inputs[0].shape[0] // product, [], 0
    for count in states:
        pieces = _span(_span(node, 2, start, count), 3, 0, width)
        histories.append(p.reshape(pieces, (*node.shape[:2], count * width)))
        start += count
    if not mode.recording or all(x.record is None for x in inputs):
        return histories
    return record_jointly(histories, _gradient, node, *inputs, settings=(step, reverse))


def _gradient(
    step: Step, reverse: bool, grads: Sequence[Value | None], node: Value, *inputs: Value
) -> list[Value | None]:
    weight, *rest = inputs
    sequences, initial = rest[: len(step.sequences)], rest[len(step.sequences) :]
    histories = _histories(step, reverse, node, inputs)
    given = tuple([grad is not None for grad in grads])
    backward = reversal(step, given, tuple([x.record is not None for x in sequences]))
    seeds = [grad for grad in grads if grad is not None]
    before = [_after(x, not reverse) for x in histories]
    offered = [*sequences, *before, *(_after(x, reverse) for x in (*histories, *seeds))]
    read = [offered[at] for at in backward.reads]
    flows = _run(backward.step, p.permute(weight, (1, 0)), read, (), not reverse)

    found: list[Value | None] = [None, None]
    if weight.record is not None:
        found[1] = _product(_matrix(_after(flows[0], not reverse)), _matrix(before[0]), 0)
    found += [at if at is None else _after(flows[at], not reverse) for at in backward.to_sequences]
    for state, (start, grad, at) in enumerate(zip(initial, grads, backward.to_states, strict=True)):
        parts = []
        if start.record is not None:
            parts += [] if state else [_product(_end(flows[0], reverse), weight, 1)]
            parts += [_end(x, reverse) for x in (grad, at and flows[at]) if x]
        found.append(functools.reduce(Value.__add__, parts) if parts else None)
    return found


def _product(left: Value, right: Value, summed: int) -> Value:
    """Multiply two matrices, summing along one axis of the left and the first of the right."""
    (depth, columns), rows = right.shape, left.shape[1 - summed]
    shape = (1, depth, columns) if summed else (depth, 1, columns)
    product = p.contract(p.reshape(left, (*left.shape, 1)), p.reshape(right, shape), [summed])
    return p.reshape(product, (rows, columns))


def _matrix(x: Value) -> Value:
    return p.reshape(x, (x.shape[0] * x.shape[1], x.shape[2]))


def _after(history: Value, reverse: bool) -> Value:
    """Return a history without its initial state. The other direction's lacks the final one."""
    return _span(history, 0, 0 if reverse else 1, history.shape[0] - 1)


def _end(history: Value, last: bool) -> Value:
    return p.reshape(_span(history, 0, (history.shape[0] - 1) * last, 1), history.shape[1:])


def _span(x: Value, axis: int, start: int, length: int) -> Value:
    """Slice from a start that the compiler knows, so that all lengths get the same kernels."""
    shape = p.resized(x.shape, axis, length)
    return x if shape == x.shape else make(Op.SLICE, (x,), shape, x.dtype, Steps(axis, start, 1))

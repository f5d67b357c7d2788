"""The body of a loop, traced on scalars, and the body of the loop that is its gradient."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import NamedTuple

from cldiff.builder.ops import TRANSCENDENTAL, Op
from cldiff.dtypes import DType
from cldiff.graph.structure import Subgraph, walk
from cldiff.tape.backward import Leaf, gradients, target_behind
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, constant, make, recording

Bundle = tuple[Value, ...]
Bundles = Sequence[Bundle]
# Called with the product, the sequences and the previous states. It returns the next states.
Body = Callable[[Bundle, Bundles, Bundles], Bundles]

# Storing these for the gradient is cheaper than computing them again.
_WORTH_SAVING = TRANSCENDENTAL | {Op.DIV, Op.SQRT}


class Step:
    """A traced body. Its values keep their records, so the ordinary rules differentiate it."""

    def __init__(
        self, product: Bundle, sequences: Bundles, before: Bundles, after: Bundles
    ) -> None:
        self.product, self.sequences, self.before, self.after = product, sequences, before, after
        self.dtype = product[0].dtype
        arguments = [x.inputs[0] for x in chain(product, *sequences, *before)]
        self.body = Subgraph(arguments, [*chain(*after)])
        self.counts = (len(product), tuple(map(len, sequences)), tuple(map(len, after)))


class Reversal(NamedTuple):
    """The step that carries gradients back through another.

    Its sequences are those at the positions `reads` in this list: the other's sequences, its
    states before each step, its states after each step, and the given gradients of those.
    Its first state is the gradient of the product. `to_states` and `to_sequences` say which of its
    states is the gradient of each previous state and of each sequence, if any is.
    """

    step: Step
    reads: tuple[int, ...]
    to_states: tuple[int | None, ...]
    to_sequences: tuple[int | None, ...]


@functools.lru_cache(maxsize=256)
def traced(
    body: Body, dtype: DType, product: int, sequences: tuple[int, ...], states: tuple[int, ...]
) -> Step:
    """Trace a body, given how many pieces each bundle has. No size has any part in it."""
    with _tracing():
        multiplied = _arguments(product, dtype)
        read, before = ([_arguments(count, dtype) for count in x] for x in (sequences, states))
        return Step(multiplied, read, before, body(multiplied, read, before))


@functools.lru_cache(maxsize=256)
def saving(step: Step) -> Step:
    """Return a step that also keeps, as one more state, what its gradient needs."""
    known = {*chain(*step.sequences, *step.before, *step.after)}
    forward = walk(chain(*step.after))[0]
    values = (x for x in forward if isinstance(x, Value) and x not in known)
    costly = [x for x in values if x.op in _WORTH_SAVING or x in step.product]
    saved: Bundle = ()
    with _tracing():
        while True:
            results = [*chain(*step.after), *saved]
            grads = _pulled_back(step, results, _arguments(len(results), step.dtype))
            reached = set(walk(grads.values(), {*known, *costly})[0])
            if not (more := [x for x in costly if x in reached and x not in saved]):
                break
            saved += tuple(more)
        if not saved:
            return step
        before = [*step.before, _arguments(len(saved), step.dtype)]
        return Step(step.product, step.sequences, before, [*step.after, saved])


@functools.lru_cache(maxsize=256)
def reversal(step: Step, given: tuple[bool, ...], wanted: tuple[bool, ...]) -> Reversal:
    """Differentiate a `saving` step, given the gradients of some states, for some sequences."""
    dtype, used = step.dtype, set(walk(chain(*step.after))[0])
    carried = [at for at, state in enumerate(step.before) if not used.isdisjoint(state)]
    with _tracing():
        # A state's gradient comes from outside, and from the next step's product and body.
        product = _arguments(len(step.after[0]), dtype)
        seeds = {at: _arguments(len(x), dtype) for at, x in enumerate(step.after) if given[at]}
        carries = {at: _arguments(len(step.after[at]), dtype) for at in carried}
        flows = [*chain(product, *seeds.values(), *carries.values())]
        results = [x for at in (0, *seeds, *carries) for x in step.after[at]]
        grads = _pulled_back(step, results, flows)

        # What the forward loop computed becomes an argument, and the rest is recorded anew.
        stored = [*step.sequences, *step.before, *step.after]
        offered = [*(_arguments(len(x), dtype) for x in stored), *seeds.values()]
        copies = dict(zip(chain(*stored), chain(*offered), strict=False)) | {x: x for x in flows}
        zero = constant(0, dtype)

        def gradient_of(bundle: Bundle) -> Bundle:
            return tuple(_copied(grads[x], copies) if x in grads else zero for x in bundle)

        after = [gradient_of(x) for x in (step.product, *(step.before[at] for at in carried))]
        to_sequences: list[int | None] = []
        for sequence, flag in zip(step.sequences, wanted, strict=True):
            if flag and (found := gradient_of(sequence)) not in after:
                after.append(found)
            to_sequences.append(after.index(found) if flag else None)
        before = [_arguments(len(x), dtype) for x in after]
        before[1 : 1 + len(carried)] = carries.values()
        # The seeds always count, since a loop takes its length from a sequence.
        needed = {*walk(chain(*after))[0], *chain(*seeds.values())}
        reads = tuple(at for at, bundle in enumerate(offered) if not needed.isdisjoint(bundle))
        reverse = Step(product, [offered[at] for at in reads], before, after)
    to_states = (1 + carried.index(at) if at in carried else None for at in range(len(given)))
    return Reversal(reverse, reads, tuple(to_states), tuple(to_sequences))


@contextmanager
def _tracing() -> Iterator[None]:
    """Record every operation, unseen by the search for anomalies: these values have no data."""
    observer, regime.observer = regime.observer, None
    try:
        with recording(True):
            yield
    finally:
        regime.observer = observer


def _arguments(count: int, dtype: DType) -> Bundle:
    return tuple(Leaf().track(Value(Op.BUFFER, (), (), dtype)) for _ in range(count))


def _pulled_back(
    step: Step, results: Sequence[Value], seeds: Sequence[Value]
) -> dict[Value, Value]:
    found = gradients([*zip(results, seeds, strict=True)], retain_graph=True, create_graph=True)
    leaves = {x: target_behind(x) for x in chain(step.product, *step.sequences, *step.before)}
    return {x: found[leaf] for x, leaf in leaves.items() if leaf in found}


def _copied(value: Value, copies: dict[Value, Value]) -> Value:
    """Compute a value again from the `copies` of what it depends on."""
    if value not in copies:
        assert value.op is not Op.BUFFER, "the forward loop did not save this value"
        inputs = tuple(_copied(x, copies) for x in value.inputs)
        copies[value] = make(value.op, inputs, (), value.dtype, value.arg) if inputs else value
    return copies[value]

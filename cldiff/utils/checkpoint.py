"""Activation checkpoints: a part of a model is computed twice, so that less is kept."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

from cldiff import paths
from cldiff.execution.pending import submit
from cldiff.graph.node import next_serial
from cldiff.ops.arguments import is_tracked
from cldiff.ops.making.generators import get_rng_state, set_rng_state
from cldiff.ops.tensor import Tensor
from cldiff.tape.backward import Records, Target, record_jointly, target_behind
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, autocasting, mode, recording
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.live import stop_capture
from cldiff.transforms.gradients import CachedWalk
from cldiff.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

__all__ = ["checkpoint", "checkpoint_sequential"]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    debug: bool = False,
    **kwargs: Any,
) -> Any:
    """Return `function(*args, **kwargs)`, and call it again in `backward` for what it computed."""
    if regime.tracing or not mode.recording:
        return function(*args, **kwargs)
    stop_capture("it calls `checkpoint`")
    segment = _Segment(function, (args, kwargs), preserve_rng_state)
    start = next_serial()
    result = segment.recorded(function(*args, **kwargs), start)
    # Left pending, the two calls would be one graph, and the compiler would merge them.
    submit()
    return result


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    """Call the functions in turn, with a checkpoint around each segment but the last."""
    listed = list(functions)
    if not 1 <= segments <= len(listed):
        raise ValueError(
            f"checkpoint_sequential: {len(listed)} functions cannot form {segments} segments"
        )
    length = len(listed) // segments
    last = length * (segments - 1)
    for start in range(0, last, length):
        part = functools.partial(_in_turn, listed[start : start + length])
        input = checkpoint(part, input, preserve_rng_state=preserve_rng_state)
    return _in_turn(listed[last:], input)


def _in_turn(functions: Sequence[Callable[[Any], Any]], input: Any) -> Any:
    for function in functions:
        input = function(input)
    return input


class _Argument:
    """A tensor as it was before a call, which may write to it."""

    def __init__(self, tensor: Tensor) -> None:
        self.value, self.strides = unwrap(tensor), tensor._strides

    def tensor(self) -> Tensor:
        return wrap(self.value, self.strides)


class _Segment:
    """One call, as a single entry on the tape. Its sources are all that it read with a history."""

    def __init__(self, function: Callable[..., Any], arguments: Any, keeps_draws: bool) -> None:
        self.function, self.autocast = function, mode.autocast
        self.arguments = tree_map_only(Tensor, _Argument, arguments)
        self.draws = get_rng_state() if keeps_draws else None

    def recorded(self, result: Any, start: int) -> Any:
        """Return the call's result, with this entry in place of the tape since `start`."""
        leaves, outline = tree_flatten(result)
        values = {at: unwrap(x) for at, x in enumerate(leaves) if is_tracked(x)}
        # An older tensor that is only passed on keeps its own history.
        values = {at: x for at, x in values.items() if not _is_source(x, start)}
        self.shapes = {at: x.shape for at, x in values.items()}
        sources = _tape_behind(values.values(), lambda x: _is_source(x, start))[1]
        joined = record_jointly([*values.values()], self._gradients, *sources.values())
        for at, value in zip(values, joined, strict=True):
            leaves[at] = wrap(value, leaves[at]._strides)
        return tree_unflatten(leaves, outline) if values else result

    def _gradients(self, grads: Sequence[Value | None], *sources: Value) -> list[Value | None]:
        found = [None if x is None else wrap(x) for x in self._differentiate(grads, sources)]
        if not mode.recording:
            submit()  # This segment's memory is free before the next one's is taken.
        return [None if x is None else unwrap(x) for x in found]

    def _differentiate(
        self, grads: Sequence[Value | None], sources: Sequence[Value]
    ) -> list[Value | None]:
        outputs, ends = self._outputs_again(), dict.fromkeys(map(target_behind, sources))
        records, reached = _tape_behind(outputs, lambda x: x in ends or _is_source(x, 0))
        if reached.keys() != ends.keys():
            self._refuse("used other tensors")
        flowing: dict[Target, Any] = dict.fromkeys(records) | ends
        for end, grad in zip(map(target_behind, outputs), grads, strict=True):
            if grad is not None:
                flowing[end] = grad if flowing[end] is None else flowing[end] + grad
        CachedWalk(records, flowing, ()).cross(sorted(records, key=attrgetter("serial")))
        return [flowing[end] for end in ends]

    def _outputs_again(self) -> list[Value]:
        present = get_rng_state()
        with recording(True), autocasting(self.autocast):
            args, kwargs = tree_map_only(_Argument, _Argument.tensor, self.arguments)
            try:
                set_rng_state(present if self.draws is None else self.draws)
                leaves = tree_leaves(self.function(*args, **kwargs))
            finally:
                if self.draws is not None:
                    set_rng_state(present)
            shapes = {at: x._shape for at, x in enumerate(leaves) if is_tracked(x)}
            if not self.shapes.items() <= shapes.items():
                self._refuse("returned other shapes")
            return [unwrap(leaves[at]) for at in self.shapes]

    def _refuse(self, difference: str) -> None:
        raise RuntimeError(
            f"checkpoint: called again in backward, the function {difference} than the first time"
        )


def _is_source(value: Value, start: int) -> bool:
    """Whether a value is older than `start`, or stands for a leaf."""
    return value.serial < start or target_behind(value) is not value


def _tape_behind(
    outputs: Iterable[Value], is_source: Callable[[Value], bool]
) -> tuple[Records, dict[Target, Value]]:
    """Return the records from some values back to their sources, and those by their targets."""
    records: Records = {}
    sources: dict[Target, Value] = {}
    stack = list(outputs)
    while stack:
        value = stack.pop()
        if value.record is None or value in records:
            continue
        if is_source(value):
            sources[target_behind(value)] = value
        else:
            records[value] = value.record
            stack += value.record[2:]
    return records, sources


paths.complete(__name__)

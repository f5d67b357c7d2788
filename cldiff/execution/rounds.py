"""Submitting work between the rounds of a loop that calls a model and never reads a result.

Sampling from a language model is such a loop. Left to its bounds, the pending graph would be cut in
the middle of a round, and each piece would be planned anew.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass

from cldiff.execution import pending
from cldiff.execution.context import context
from cldiff.graph.structure import walk
from cldiff.tape.regime import regime
from cldiff.tape.value import mode

_NODES_IN_A_LONG_ROUND = 64
_SHORT_ROUNDS_TOGETHER = 8
# One step of training may well call a model this often, as a GAN's does.
_CALLS_IN_A_STEP = 3
_MODELS_FOLLOWED = 64


@dataclass(slots=True)
class Loop:
    """The calls of one model since the last read, and how many of them make a submission."""

    model: weakref.ref[object]
    calls: int = 1
    period: int | None = None


def begin_round(model: object) -> None:
    """Note a call of a model from outside any other, which may end a round of a loop."""
    loops = context.loops
    loop = loops.get(id(model))
    if loop is None or loop.model() is not model:
        if len(loops) < _MODELS_FOLLOWED:
            loops[id(model)] = Loop(weakref.ref(model))
        return
    earlier, loop.calls = loop.calls, loop.calls + 1
    if (mode.recording and earlier < _CALLS_IN_A_STEP) or regime.tracing or regime.capture:
        return
    if loop.period is None:
        is_long = len(walk(pending.held_values())[0]) >= earlier * _NODES_IN_A_LONG_ROUND
        # The tape's short rounds are left to `staging`, which cuts their gradients alike.
        loop.period = 1 if is_long else 0 if mode.recording else _SHORT_ROUNDS_TOGETHER
    if loop.period and earlier % loop.period == 0:
        pending.submit()
        context.loops = {id(model): loop}

"""Connectionist temporal classification."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldiff.nn.functional.formulas import reduced, require_floating
from cldiff.ops.casting import follows_autocast
from cldiff.ops.making.construction import as_tensor
from cldiff.ops.making.creation import arange
from cldiff.ops.reducing.scans import add_logarithms
from cldiff.ops.shaping.padding import pad
from cldiff.ops.tensor import Tensor
from cldiff.ops.widening import rounds_once
from cldiff.runtime.faults import Fault
from cldiff.tape import primitives
from cldiff.tape.value import Value, scalar, select
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.fusing import one_node

Lengths = Tensor | Sequence[int]


@follows_autocast
@rounds_once
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Return the negative log probability of all the ways to align each target with its input.

    `log_probs` is (time, batch, class). Targets are padded rows, or are joined end to end, which
    waits for the device.
    """
    require_floating("ctc_loss", log_probs)
    if log_probs.ndim not in (2, 3) or not 0 <= blank < log_probs.shape[-1]:
        raise RuntimeError(f"ctc_loss: the shape {log_probs._shape} or blank={blank} is not valid")
    scores = log_probs if log_probs.ndim == 3 else log_probs[:, None]
    time, batch, _ = scores.shape
    durations = _at_most(_lengths("input_lengths", input_lengths, scores), time)
    lengths = _lengths("target_lengths", target_lengths, scores)
    states = _states(targets, lengths, blank)
    emitted = scores.gather(2, states.expand(time, -1, -1))
    # A path may jump over a blank, unless that blank separates two equal labels.
    may_jump = states != pad(states, (2, -2), value=blank)
    alpha = scores.new_zeros(states.shape).masked_fill(arange(states.shape[1]) > 0, -math.inf)
    is_running = arange(time)[:, None, None] < durations[:, None]
    for step, running in zip(emitted.unbind(), is_running.unbind(), strict=True):
        alpha = _advanced(alpha, step, may_jump, running)
    ends = pad(alpha, (1, 0), value=-math.inf)
    last = (unwrap(ends.gather(1, 2 * lengths[:, None] + at)) for at in (0, 1))
    losses = -wrap(add_logarithms(*last)).reshape(batch)
    # PyTorch's gradient has this term too. It cancels in the gradient of `log_softmax`.
    mass = scores.where(is_running, 0).exp().sum((0, 2))
    losses = losses + (mass - mass.detach()).nan_to_num()
    if zero_infinity:
        losses = losses.masked_fill(losses == math.inf, 0)
    if reduction == "mean":
        losses = losses / lengths.clamp(min=1)
    return wrap(reduced("ctc_loss", unwrap(losses.reshape(log_probs.shape[1:-1])), reduction))


def _lengths(name: str, lengths: Lengths, scores: Tensor) -> Tensor:
    result = as_tensor(lengths).to(scores.device).reshape(-1)
    if result.is_floating_point() or len(result) != scores.shape[1]:
        raise RuntimeError(f"ctc_loss: {name} must be {scores.shape[1]} integers")
    return result.long()


def _at_most(lengths: Tensor, limit: int) -> Tensor:
    x = unwrap(lengths)
    fits = primitives.require((x >= 0) & (x <= scalar(limit, x.dtype)), Fault.INDEX, x, limit + 1)
    return wrap(select(fits, x, 0))


def _states(targets: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Return each row's labels with a blank before, between and after them."""
    labels = targets.to(lengths.device).long()
    if labels.ndim == 1:
        places = (lengths.cumsum(0) - lengths)[:, None] + arange(int(lengths.max()))
        labels = pad(labels, (0, 1))[places.where(arange(places.shape[1]) < lengths[:, None], 0)]
    if labels.ndim != 2 or len(labels) != len(lengths):
        raise RuntimeError(f"ctc_loss: targets of {targets._shape} do not suit {len(lengths)} rows")
    width = labels.shape[1]
    labels = labels.where(arange(width) < _at_most(lengths, width)[:, None], blank)
    return pad(pad(labels[:, :, None], (1, 0), value=blank).flatten(1), (0, 1), value=blank)


@one_node
def _advanced(alpha: Value, emitted: Value, may_jump: Value, running: Value) -> Value:
    """Take one step of the forward algorithm: a path stays, moves on by one state, or by two."""
    near, far = (primitives.pad(alpha, 1, by, alpha.shape[1], padding=-math.inf) for by in (1, 2))
    reached = add_logarithms(add_logarithms(alpha, near), select(may_jump, far, -math.inf))
    return select(running, reached + emitted, alpha)

"""Connectionist temporal classification."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cldiff.nn.functional.formulas import reduced, require_floating
from cldiff.ops.casting import follows_autocast
from cldiff.ops.making.construction import as_tensor
from cldiff.ops.making.creation import arange
from cldiff.ops.reducing.scans import add_logarithms
from cldiff.ops.shaping.joining import cat
from cldiff.ops.shaping.padding import pad
from cldiff.ops.tensor import Tensor
from cldiff.ops.widening import rounds_once
from cldiff.runtime.faults import Fault
from cldiff.tape import primitives
from cldiff.tape.value import scalar, select
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.fusing import tensors_as_one_node
from cldiff.transforms.looping import loop
from cldiff.transforms.steps import Bundle, Bundles

Lengths = Tensor | Sequence[int]

# The logarithm of zero. It is finite, since a loop shifts the states by multiplying with a matrix.
_NEVER = -1e30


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
    durations = _at_most(_lengths("input_lengths", input_lengths, scores), len(scores))
    lengths = _lengths("target_lengths", target_lengths, scores)
    states = _states(targets, lengths, blank)
    losses = _losses(scores, states, durations, lengths, blank=blank)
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


@tensors_as_one_node
def _losses(
    scores: Tensor, states: Tensor, durations: Tensor, lengths: Tensor, *, blank: int
) -> Tensor:
    """Run the forward algorithm, after two more states that no path is ever in."""
    time, batch, _ = scores.shape
    emitted = scores.gather(2, states.expand(time, -1, -1)).clamp(min=_NEVER)
    # A path may jump over a blank, unless that blank separates two equal labels.
    may_jump = pad(states != pad(states, (2, -2), value=blank), (2, 0))
    is_running, places = arange(time)[:, None, None] < durations[:, None], arange(may_jump.shape[1])
    alpha = scores.new_zeros(may_jump.shape).masked_fill(places != 2, _NEVER)
    if time and batch:
        emitted = pad(emitted, (2, 0), value=_NEVER)
        shifts = cat([places[:, None] - by == places for by in (1, 2)]).to(scores.dtype)
        given = [
            unwrap(x.to(scores.dtype).expand_as(emitted)) for x in (emitted, may_jump, is_running)
        ]
        ((_, last),) = loop(_advanced, unwrap(shifts), given, [unwrap(alpha)], len(places))
        alpha = wrap(last)
    ends = (unwrap(alpha.gather(1, 2 * lengths[:, None] + at)) for at in (1, 2))
    total = wrap(add_logarithms(*ends)).reshape(batch)
    # PyTorch's gradient has this term too. It cancels in the gradient of `log_softmax`.
    mass = scores.where(is_running, 0).exp().sum((0, 2))
    return (mass - mass.detach()).nan_to_num() - total.masked_fill(total < _NEVER / 2, -math.inf)


def _advanced(shifted: Bundle, sequences: Bundles, states: Bundles) -> Bundles:
    """Take one step: a path stays, moves on by one state, or by two."""
    (near, far), ((emitted,), (may_jump,), (running,)), ((alpha,),) = shifted, sequences, states
    reached = add_logarithms(add_logarithms(alpha, near), select(may_jump > 0, far, _NEVER))
    return [(select(running > 0, reached + emitted, alpha),)]

"""Finding a step that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

_DECREASE, _CURVATURE = 1e-4, 0.9
_SHORTEST_MOVE = 1e-9


class Trial(NamedTuple):
    """The loss at a distance along the line, its slope there, and the whole gradient."""

    distance: float
    loss: float
    slope: float
    gradient: Any


def strong_wolfe(
    evaluate: Callable[[float], Trial], start: Trial, guess: float, reach: float, retries: int
) -> Trial:
    """Return the best trial found. `reach` is how far a unit of distance moves any weight."""

    def is_too_high(trial: Trial) -> bool:
        return trial.loss > start.loss + _DECREASE * trial.distance * start.slope

    def is_level(trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * start.slope

    # Go further, until two trials have a minimum between them.
    last, trial = start, evaluate(guess)
    for used in range(retries):
        if is_too_high(trial) or (used > 1 and trial.loss >= last.loss):
            break
        if is_level(trial):
            return trial
        if trial.slope >= 0:
            break
        nearest = trial.distance + (trial.distance - last.distance) / 100
        last, trial = trial, evaluate(_cubic_minimum(last, trial, nearest, 10 * trial.distance))
    else:
        return _by_loss(start, trial)[0]

    (low, high), was_near_an_end = _by_loss(last, trial), False
    for _ in range(used, retries):
        left, right = sorted((low.distance, high.distance))
        if (right - left) * reach < _SHORTEST_MOVE:
            break
        distance, margin = _cubic_minimum(low, high, left, right), (right - left) / 10
        inside = min(max(distance, left + margin), right - margin)
        # One trial may lie near an end, but a second would let the interval stall.
        was_near_an_end = distance != inside and left < distance < right and not was_near_an_end
        trial = evaluate(distance if was_near_an_end else inside)
        if is_too_high(trial) or trial.loss >= low.loss:
            low, high = _by_loss(low, trial)
        elif is_level(trial):
            return trial
        else:
            low, high = trial, low if trial.slope * (high.distance - low.distance) >= 0 else high
    return low


def _by_loss(first: Trial, second: Trial) -> tuple[Trial, Trial]:
    return (second, first) if second.loss < first.loss else (first, second)


def _cubic_minimum(first: Trial, second: Trial, lowest: float, highest: float) -> float:
    """Return where the cubic through two trials is least, within bounds; or else their middle."""
    near, far = (first, second) if first.distance <= second.distance else (second, first)
    width = far.distance - near.distance
    try:
        bend = near.slope + far.slope - 3 * (far.loss - near.loss) / width
        root = math.sqrt(bend * bend - near.slope * far.slope)
        least = far.distance - width * (far.slope + root - bend) / (
            far.slope - near.slope + 2 * root
        )
    except (ValueError, ZeroDivisionError):
        least = math.nan
    return (lowest + highest) / 2 if math.isnan(least) else min(max(least, lowest), highest)

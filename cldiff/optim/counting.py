"""Arithmetic on the count of steps. That is an int, until the device has to decide on a skip.

From then on it is a tensor, and so are the coefficients that follow from it.
"""

from __future__ import annotations

import math
from typing import Any

from cldiff.ops.elementwise.choosing import where
from cldiff.ops.tensor import Tensor
from cldiff.optim.optimizer import Group
from cldiff.tensors.live import derive, live

Step = Any  # an int, or a floating tensor with no dimensions


def is_first(step: Step) -> Any:
    """Return 1 at the first step, and 0 afterwards."""
    return (step == 1).to(step.dtype) if isinstance(step, Tensor) else float(step == 1)


def share_seen(kept: float, step: Step) -> Any:
    """Return `1 - kept**step`: how much of a fading average is not its initial zero."""
    if not isinstance(step, Tensor):
        return 1 - kept**step
    # In float32 the plain form would lose half of its digits.
    return -(step * derive(lambda x: math.log(x) if x else -math.inf, kept)).expm1()


def either(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose between two numbers, by a bool or by a tensor."""
    if isinstance(condition, Tensor):
        return where(condition, if_true, if_false)
    return if_true if condition else if_false


class LiveSettings(dict[str, Any]):
    """A group's numbers, each of which a replay reads anew."""

    def __init__(self, group: Group) -> None:
        self._group = group

    def __missing__(self, name: str) -> Any:
        group = self._group
        if isinstance(group[name], (tuple, list)):
            places = range(len(group[name]))
            return [live(lambda at=at: group[name][at]) for at in places]  # type: ignore[misc]
        return live(lambda: group[name])

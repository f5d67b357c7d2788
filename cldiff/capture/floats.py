"""Standing in for the float arguments that change, and taking the stand-ins back."""

from __future__ import annotations

import gc
import itertools
from collections import deque
from collections.abc import Iterable
from types import CellType
from typing import Any

from cldiff.capture import trees
from cldiff.tensors.live import Live, current


def with_live_floats(call: Any, positions: set[int]) -> Any:
    """Return a call's positional and keyword arguments, with live numbers at some positions."""
    (positional, keywords), numbers = call, itertools.count()

    def stand_in(item: Any) -> Any:
        return Live(lambda: item) if next(numbers) in positions else item

    if not positions:
        return call
    positional = tuple([trees.substitute(item, stand_in) for item in positional])
    return positional, {name: trees.substitute(item, stand_in) for name, item in keywords.items()}


def replace_everywhere(items: Iterable[Any]) -> None:
    """Put real numbers wherever a function, which then ran plainly, has stored these live ones."""
    numbers = [item for item in items if type(item) is Live]
    for holder in gc.get_referrers(*numbers) if numbers else ():
        if isinstance(holder, CellType):
            holder.cell_contents = current(holder.cell_contents)
        elif isinstance(holder, (list, deque)):
            for at in [at for at, item in enumerate(holder) if type(item) is Live]:
                holder[at] = current(holder[at])
        else:
            space = holder if isinstance(holder, dict) else getattr(holder, "__dict__", None)
            if isinstance(space, dict):
                dict.update(space, {key: x.value for key, x in space.items() if type(x) is Live})

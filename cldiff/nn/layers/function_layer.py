"""The base of the layers that only pass their settings to a function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cldiff.nn.module import Module


class FunctionLayer(Module):
    """A layer that calls `_function`. Each setting is an attribute, and one of its keywords."""

    _function: Callable[..., Any]

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._shown = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def forward(self, input: Any, *others: Any, **named: Any) -> Any:
        """Apply the function of the same name in `nn.functional`."""
        for name in self._shown:
            named[name] = getattr(self, name)
        return self._function(input, *others, **named)

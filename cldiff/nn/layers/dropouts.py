"""Dropout layers."""

from __future__ import annotations

from collections.abc import Callable

from cldiff.nn import functional as F
from cldiff.nn.functional.dropouts import check_probability
from cldiff.nn.module import Module
from cldiff.ops.tensor import Tensor


class _Dropout(Module):
    _shown = ("p", "inplace")
    _function: Callable[..., Tensor]

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        super().__init__()
        check_probability(type(self).__name__, p)
        self.p, self.inplace = p, inplace

    def forward(self, input: Tensor) -> Tensor:
        """Drop at random in training mode, and else return the input."""
        return self._function(input, self.p, self.training, self.inplace)


class Dropout(_Dropout):
    """Zeroes each element with probability `p`, and scales the rest by `1 / (1 - p)`."""

    _function = staticmethod(F.dropout)


class Dropout1d(_Dropout):
    """Dropout of whole channels of signals."""

    _function = staticmethod(F.dropout1d)


class Dropout2d(_Dropout):
    """Dropout of whole channels of images."""

    _function = staticmethod(F.dropout2d)

"""Calls such as `x.add_(alpha, other)`, with the factors first, which PyTorch still takes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import cldiff
from cldiff.ops.tensor import Tensor

# For each method, how many tensors it takes, and the keywords of the numbers that may lead them.
_FORMS = {
    "add": (1, ("alpha",)),
    "sub": (1, ("alpha",)),
    "addcmul": (2, ("value",)),
    "addcdiv": (2, ("value",)),
    "addmm": (2, ("beta", "alpha")),
}


def _with_old_form(method: Callable[..., Tensor], count: int, names: Any) -> Callable[..., Tensor]:
    @functools.wraps(method)
    def either(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        if count < len(arguments) <= count + len(names):
            keywords.update(zip(names, arguments[:-count], strict=False))
            arguments = arguments[-count:]
        return method(input, *arguments, **keywords)

    return either


def install() -> None:
    """Let the functions, the methods and their in-place forms take their old arguments too."""
    for stem, form in _FORMS.items():
        for name in (stem, f"{stem}_"):
            setattr(Tensor, name, _with_old_form(getattr(Tensor, name), *form))
        if stem != "addmm":  # As a function, it takes one of its factors before the input.
            setattr(cldiff, stem, _with_old_form(getattr(cldiff, stem), *form))

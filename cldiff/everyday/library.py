"""`library`: operators that users define by name. They are called directly, not through `ops`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from cldiff import autograd
from cldiff.jit import script

_operators: dict[str, CustomOpDef] = {}


class CustomOpDef:
    """A function whose gradient is given by `register_autograd`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        members = {"forward": function, "setup_context": lambda ctx, inputs, output: None}
        self._function: Any = type(function.__name__, (autograd.Function,), members)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Run the function."""
        return self._function.apply(*arguments, **keywords)

    def register_autograd(self, backward: Any, /, *, setup_context: Any = None) -> None:
        """Give the operator a backward, as a `Function` has."""
        self._function.backward = backward
        self._function.setup_context = setup_context or self._function.setup_context

    register_fake = staticmethod(script)


def custom_op(name: str, fn: Any = None, /, **hints: Any) -> Any:
    """Return a function as an operator, with or without the brackets of a decorator."""
    if fn is None:
        return functools.partial(custom_op, name)
    _operators[name] = CustomOpDef(fn)
    return _operators[name]


def register_autograd(op: Any, backward: Any, /, *, setup_context: Any = None) -> None:
    """Give an operator, or the one of that name, a backward."""
    _operators.get(op, op).register_autograd(backward, setup_context=setup_context)


def register_fake(op: Any, func: Any = None, /, **hints: Any) -> Any:
    """Accept a function that works out shapes. Nothing here needs one."""
    return script if func is None else func

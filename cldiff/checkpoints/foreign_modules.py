"""Whole modules that PyTorch pickled, whose attributes are not quite those of ours."""

from __future__ import annotations

import inspect
import pickle
from typing import Any

from cldiff.nn.module import Module
from cldiff.ops.making.generators import get_rng_state, set_rng_state

_REGISTRIES = ("_parameters", "_buffers", "_modules")


def is_foreign(state: Any) -> bool:
    """Whether PyTorch wrote a module's state."""
    return isinstance(state, dict) and "_backward_hooks" in state


def adopt(module: Module, state: dict[str, Any]) -> None:
    """Set up a blank module as our layer's constructor would, and give it the pickled members."""
    name = type(module).__name__
    if any(value for key, value in state.items() if key.startswith("_") and "_hooks" in key):
        raise pickle.UnpicklingError(f"its {name} has hooks; save the state_dict() instead")
    members = {key: x for kind in _REGISTRIES for key, x in state[kind].items()}
    layer: Any = next(x for x in type(module).__mro__ if x.__module__.startswith("cldiff.nn."))
    signature = inspect.signature(layer)
    known = members | state
    if "bias" in members:
        known["bias"] = members["bias"] is not None
    settings = {key: known[key] for key in signature.parameters if key in known}
    try:
        signature.bind(**settings)
    except TypeError:
        raise pickle.UnpicklingError(
            f"its {name} does not say how it was made; save the state_dict() instead"
        ) from None
    stream = get_rng_state()
    layer.__init__(module, **settings)
    set_rng_state(stream)
    for key, value in state.items():
        if key not in vars(module) and not (key.startswith("_") and "_hook" in key):
            vars(module)[key] = value
    for kind in _REGISTRIES:
        for key, member in state[kind].items():
            module._register(kind, key, member)
    module.training = state["training"]
    module._non_persistent_buffers_set = set(state.get("_non_persistent_buffers_set", ()))

"""Modules as functions of their parameters.

`compile` watches this file like a user's code, since it changes modules for a while.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from cldiff.nn.module import Module
from cldiff.ops.shaping.joining import stack
from cldiff.ops.tensor import Tensor

_ABSENT = object()
Tensors = Mapping[str, Tensor]


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Tensors | Sequence[Tensors],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call a module with other tensors in place of the parameters and buffers that they name.

    With `tie_weights`, a tensor that has several names is replaced under all. With `strict`, the
    names must be exactly the module's.
    """
    given = _merged(parameter_and_buffer_dicts)
    members: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    members.update(module.named_buffers(remove_duplicate=False))
    tensors = _with_ties(given, members) if tie_weights else given
    if strict and tensors.keys() != members.keys():
        unexpected, missing = tensors.keys() - members.keys(), members.keys() - tensors.keys()
        raise RuntimeError(
            f"functional_call: unexpected keys {sorted(unexpected)}, missing keys {sorted(missing)}"
        )
    arguments = () if args is None else args if isinstance(args, tuple) else (args,)
    replaced = []
    try:
        for path, tensor in tensors.items():
            owner, _, name = path.rpartition(".")
            for holder in _holders(module.get_submodule(owner), name):
                replaced.append((path, holder, name, holder.get(name, _ABSENT)))
                holder[name] = tensor
        return module(*arguments, **(kwargs or {}))
    finally:
        for path, holder, name, original in reversed(replaced):
            last = holder.get(name)
            if original is _ABSENT:
                holder.pop(name, None)
            else:
                holder[name] = original
            # A buffer that the module assigned anew goes back to the caller.
            is_assigned = last is not tensors[path] and isinstance(last, Tensor)
            if is_assigned and path in given and isinstance(given, dict):
                given[path] = last


def _holders(module: Module, name: str) -> list[dict[str, Any]]:
    """Return the dicts in which a module keeps a member, or would keep another attribute."""
    registries = [x for x in (module._parameters, module._buffers) if name in x]
    is_hidden = registries and name not in vars(module)
    return registries if is_hidden else [*registries, vars(module)]


def _merged(dicts: Tensors | Sequence[Tensors]) -> Tensors:
    if not isinstance(dicts, Mapping):
        if not isinstance(dicts, (list, tuple)) or not all(isinstance(x, Mapping) for x in dicts):
            raise ValueError("functional_call: expected a dict of tensors, or a list of such dicts")
        counts = Counter(name for each in dicts for name in each)
        if repeated := [name for name, count in counts.items() if count > 1]:
            raise ValueError(f"functional_call: {repeated} appear in several of the dicts")
        dicts = {name: tensor for each in dicts for name, tensor in each.items()}
    for name, tensor in dicts.items():
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(f"functional_call: {name!r} is a {type(tensor).__name__}, not a Tensor")
    return dicts


def _with_ties(given: Tensors, members: Tensors) -> Tensors:
    first: dict[Tensor, str] = {}
    for name in filter(members.__contains__, given):
        other = first.setdefault(members[name], name)
        if given[other] is not given[name]:
            raise ValueError(
                f"functional_call: {other!r} and {name!r} are tied, but were given different "
                "tensors; pass tie_weights=False to untie them"
            )
    return {**given, **{name: given[first[x]] for name, x in members.items() if x in first}}


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return the parameters and the buffers of like modules, stacked into new leaves for `vmap`."""
    models = list(models)
    if not models:
        raise RuntimeError("stack_module_state: expected at least one model")
    if len({(type(x), x.training) for x in models}) > 1:
        raise RuntimeError("stack_module_state: the models must share a class and a training mode")
    return (
        _stacked([dict(x.named_parameters()) for x in models]),
        _stacked([dict(x.named_buffers()) for x in models]),
    )


def _stacked(states: Sequence[Tensors]) -> dict[str, Tensor]:
    if any(state.keys() != states[0].keys() for state in states):
        raise RuntimeError("stack_module_state: the models' tensors have different names")
    stacked = {}
    for name, first in states[0].items():
        tensors = [state[name] for state in states]
        if any(x.requires_grad != first.requires_grad for x in tensors):
            raise RuntimeError(f"stack_module_state: {name!r} requires grad in only some models")
        stacked[name] = stack([x.detach() for x in tensors]).requires_grad_(first.requires_grad)
    return stacked

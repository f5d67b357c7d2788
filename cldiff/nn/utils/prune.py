"""Pruning: a parameter becomes `name_orig`, and each call multiplies that by `name_mask`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from cldiff import paths
from cldiff.nn.module import Module
from cldiff.nn.utils.hooked_norms import _Setter
from cldiff.ops.making.random import rand_like
from cldiff.ops.shaping.joining import cat
from cldiff.ops.tensor import Tensor

__all__ = [
    *("L1Unstructured", "RandomUnstructured", "custom_from_mask", "global_unstructured"),
    *("identity", "is_pruned", "l1_unstructured", "ln_structured", "random_structured"),
    *("random_unstructured", "remove"),
]


class _MaskSetter(_Setter):
    suffixes = ("_orig", "_mask")


class L1Unstructured:
    """For `global_unstructured`: the elements nearest to zero go first."""

    _scores = staticmethod(Tensor.abs)


class RandomUnstructured:
    """For `global_unstructured`: the elements go in a random order."""

    _scores = staticmethod(rand_like)


def _mask_of(module: Module, name: str) -> Tensor:
    weight = getattr(module, name)
    return module._buffers.get(f"{name}_mask", weight.new_ones(weight.shape))


def _survivors(scores: Tensor, mask: Tensor, amount: float) -> Tensor:
    """Return a flat mask less a count, or a share, of what it has left: the lowest scores."""
    left = int(mask.count_nonzero())
    if not 0 <= amount <= (left if isinstance(amount, int) else 1):
        raise ValueError(f"prune: {amount} is neither a share nor a count of at most {left}")
    count = amount if isinstance(amount, int) else round(amount * left)
    order = scores.detach().masked_fill(mask == 0, float("inf")).argsort()
    return mask.index_fill(0, order[:count], 0)


def custom_from_mask(module: Module, name: str, mask: Tensor) -> Module:
    """Prune where `mask` is zero, as well as what is already pruned."""
    mask = _mask_of(module, name) * mask.to(getattr(module, name).dtype)
    if f"{name}_mask" in module._buffers:
        setattr(module, f"{name}_mask", mask)
    else:
        _MaskSetter(module, name, Tensor.mul).attach(module, [getattr(module, name), mask])
    vars(module)[name] = getattr(module, f"{name}_orig") * mask
    return module


def identity(module: Module, name: str) -> Module:
    """Give a parameter a mask that prunes nothing."""
    return custom_from_mask(module, name, _mask_of(module, name))


def global_unstructured(
    parameters: Iterable[tuple[Module, str]], pruning_method: Any, *, amount: float
) -> None:
    """Prune a count or a share of the elements of several parameters, taken together."""
    listed = list(parameters)
    masks = [_mask_of(*pair) for pair in listed]
    scores = cat([pruning_method._scores(getattr(*pair)).flatten() for pair in listed])
    joined = _survivors(scores, cat([mask.flatten() for mask in masks]), amount)
    parts = joined.split([mask.numel() for mask in masks])
    for pair, mask, part in zip(listed, masks, parts, strict=True):
        custom_from_mask(*pair, part.view(mask.shape))


def l1_unstructured(module: Module, name: str, amount: float) -> Module:
    """Prune the count or the share of elements that are nearest to zero."""
    global_unstructured([(module, name)], L1Unstructured, amount=amount)
    return module


def random_unstructured(module: Module, name: str, amount: float) -> Module:
    """Prune a count or a share of the elements, at random."""
    global_unstructured([(module, name)], RandomUnstructured, amount=amount)
    return module


def _structured(module: Module, name: str, amount: float, dim: int, scores: Tensor) -> Module:
    mask = _mask_of(module, name).movedim(dim, 0)
    kept = _survivors(scores, mask.flatten(1).amax(1), amount)
    return custom_from_mask(module, name, kept.view(-1, *[1] * (mask.ndim - 1)).movedim(0, dim))


def ln_structured(module: Module, name: str, amount: float, n: float, dim: int) -> Module:
    """Prune the count or the share of slices along `dim` whose `n`-norms are least."""
    slices = getattr(module, name).movedim(dim, 0).flatten(1)
    return _structured(module, name, amount, dim, slices.norm(n, 1))


def random_structured(module: Module, name: str, amount: float, dim: int) -> Module:
    """Prune a count or a share of the slices along `dim`, at random."""
    weight = getattr(module, name)
    return _structured(module, name, amount, dim, weight.new_empty(weight.shape[dim]).uniform_())


def remove(module: Module, name: str) -> Module:
    """Make the pruned tensor the parameter itself, with no mask."""
    if (original := module._parameters.get(f"{name}_orig")) is None:
        raise ValueError(f"remove: {name!r} of {type(module).__name__} is not pruned")
    _MaskSetter.detach(module, name)
    original.data = getattr(module, name).data  # An optimizer may hold the original.
    setattr(module, name, original)
    return module


def is_pruned(module: Module) -> bool:
    """Whether a module, or any below it, has a mask."""
    hooks = (hook for each in module.modules() for hook in each._hooks)
    return any(isinstance(hook.function, _MaskSetter) for hook in hooks)


paths.complete(__name__)

"""The samples of PyTorch's operator database in other forms: other integers, other strides.

Only the graph is looked at, so nothing is built.
"""

import contextlib
import functools
import gc
import warnings

import numpy as np
import torch
from op_db_judge import counterpart, describe, leaves, offered, samples_of, translate

import cldiff
from cldiff.graph.structure import Subgraph, walk
from cldiff.tensors.core import unwrap

SAMPLES = 24


def mapped(function, item):
    if isinstance(item, dict):
        return {key: mapped(function, value) for key, value in item.items()}
    if isinstance(item, (list, tuple)):
        return (list if isinstance(item, list) else tuple)(mapped(function, x) for x in item)
    return function(item)


def calls(name, change):
    """Yield the arguments of each changed sample that both libraries take, and PyTorch's result."""
    entry = offered()[name]
    for sample in samples_of(name, torch.float32, SAMPLES):
        plain = (sample.input, *sample.args), sample.kwargs
        arguments, keywords = mapped(change, plain)
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            theirs = leaves(entry(*arguments, **keywords))
            ours = translate(plain, {})
            counterpart(entry.name)(*ours[0], **ours[1])
            yield arguments, keywords, theirs


@functools.cache
def caches():
    kind = type(caches)
    return [x for x in gc.get_objects() if type(x) is kind and x.__module__.startswith("cldiff")]


def is_plain(item):
    """Whether something is free of NumPy and tensor integers."""
    if isinstance(item, Subgraph):
        return is_plain(item.structure.entries)
    if isinstance(item, tuple):
        return all(map(is_plain, item))
    return not isinstance(item, (np.integer, np.ndarray, cldiff.Tensor))


def integer_faults(name, integer):
    """Yield a line for each sample that fails, or keeps the type, with `integer(n)` for each n."""
    function = counterpart(offered()[name].name)
    for *call, theirs in list(calls(name, lambda x: integer(x) if type(x) is int else x)):
        if "alpha" in call[1]:  # A factor is no size, and must be a number.
            continue
        for cache in caches():
            cache.cache_clear()
        arguments, keywords = translate(call, {})
        try:
            ours = leaves(function(*arguments, **keywords))
        except Exception as error:
            yield f"{describe(call)}: {error!r}"
            continue
        pairs = [(x, y) for x, y in zip(ours, theirs, strict=True) if cldiff.is_tensor(x)]
        graph = tuple((x.shape, x.arg) for x in walk(unwrap(x) for x, _ in pairs)[0])
        if not is_plain((graph, *(x.stride() for x, _ in pairs))):
            yield f"{describe(call)}: the integer reached the graph"
        elif any(x.shape != y.shape for x, y in pairs):
            yield f"{describe(call)}: another shape"


def reversed_axes(rank):
    return list(range(rank))[::-1]


def channels_last(rank):
    return [0, *range(2, rank), 1] if rank > 3 else list(range(rank))


def laid_out(tensor, order_of):
    """Return a leaf with the same elements, whose axes lie in memory in another order."""
    if not hasattr(tensor, "permute") or tensor.ndim < 2:
        return tensor
    order = order_of(tensor.ndim)
    moved = tensor.detach().permute(order).contiguous().permute(np.argsort(order).tolist())
    return moved.requires_grad_(tensor.requires_grad)


def moving_strides(tensor):
    return [step for step, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1]


def stride_faults(name, order_of):
    """Yield a line for each sample whose results have other strides than PyTorch's."""
    function, change = counterpart(offered()[name].name), lambda x: laid_out(x, order_of)
    for *call, theirs in list(calls(name, change)):
        # An axis of one element has no place in the order, which PyTorch guesses at.
        if any(getattr(x, "ndim", 0) > 1 and min(x.shape) < 2 for x in leaves(call[0])):
            continue
        arguments, keywords = mapped(change, translate(call, {}))
        for x, y in zip(leaves(function(*arguments, **keywords)), theirs, strict=True):
            if cldiff.is_tensor(x) and x.numel() and moving_strides(x) != moving_strides(y):
                yield f"{describe(call)}: {x.stride()} != {y.stride()}"

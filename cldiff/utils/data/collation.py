"""Turning samples into a batch of tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

from cldiff import dtypes
from cldiff.graph.host import Array, host_array
from cldiff.ops.making.construction import holds_numbers, tensor
from cldiff.ops.options import hosted
from cldiff.ops.shaping.joining import stack
from cldiff.ops.tensor import Tensor
from cldiff.tape.value import Value
from cldiff.tensors.core import unwrap, wrap
from cldiff.utils.data.datasets import Subset, TensorDataset


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first dimension, keeping the containers that they come in."""
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(batch)
    if isinstance(first, (str, bytes)):
        return batch
    if isinstance(first, (np.ndarray, np.generic)):
        if len({np.shape(sample) for sample in batch}) > 1:
            raise RuntimeError("default_collate: each array in a batch should be of equal size")
        return tensor(np.array(batch))
    if isinstance(first, (int, float)):
        return tensor(batch, dtype=dtypes.float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return _like(first, {key: default_collate([x[key] for x in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(set(map(len, batch))) > 1:
            raise RuntimeError("default_collate: each sample in a batch should be of equal size")
        return _like(first, [default_collate(field) for field in zip(*batch, strict=True)])
    raise TypeError(
        "default_collate: a batch must hold tensors, NumPy arrays, numbers, dictionaries or "
        f"lists, not {type(first).__name__}"
    )


def default_convert(data: Any) -> Any:
    """Turn the NumPy arrays of one sample into tensors."""
    if isinstance(data, (np.ndarray, np.generic)) and holds_numbers(data):
        return tensor(data)
    if isinstance(data, Mapping):
        return _like(data, {key: default_convert(item) for key, item in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, (str, bytes)):
        return _like(data, [default_convert(item) for item in data])
    return data


def _like(sample: Any, fields: Any) -> Any:
    """Return a dict or a list of fields in a container of the sample's type, if one can be made."""
    if isinstance(sample, tuple):
        return type(sample)(*fields) if hasattr(sample, "_fields") else fields
    if type(sample) is type(fields):
        return fields
    try:
        if not isinstance(sample, (MutableMapping, MutableSequence)):
            return type(sample)(fields)
        # A copy keeps the attributes, whatever the constructor takes.
        container = copy.copy(sample)
        for key, field in fields.items() if isinstance(fields, dict) else enumerate(fields):
            container[key] = field
    except TypeError:
        return fields
    return container


def batch_reader(dataset: Any) -> Callable[[Array], list[Tensor]] | None:
    """Return a function from indices to a whole batch, if the samples are just rows of tensors."""
    read_sample = getattr(type(dataset), "__getitem__", None)
    if hasattr(dataset, "__getitems__"):
        return None
    if read_sample is TensorDataset.__getitem__:
        return _Rows(dataset.tensors)
    if read_sample is Subset.__getitem__ and (read_batch := batch_reader(dataset.dataset)):
        chosen = np.asarray(dataset.indices)
        return lambda indices: read_batch(chosen[indices])
    return None


class _Rows:
    """Reads rows of tensors: on the host while their data is there, and else on the device."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._tensors = tensors
        self._on_host: dict[Value, Array | None] = {}

    def __call__(self, indices: Array) -> list[Tensor]:
        values = [unwrap(each) for each in self._tensors]
        # A cast of the whole data set is paid for once, not for each batch.
        self._on_host = {
            x: self._on_host[x] if x in self._on_host else None if x.record else host_array(x)
            for x in values
        }
        index = tensor(indices)
        return [
            each[index]
            if (array := self._on_host[value]) is None
            else wrap(hosted(np.ascontiguousarray(array[indices]), value.device))
            for each, value in zip(self._tensors, values, strict=True)
        ]

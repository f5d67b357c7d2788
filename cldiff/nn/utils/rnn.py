"""Sequences of unequal length: padding them, and packing them for the recurrent layers."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cldiff import dtypes
from cldiff.graph.host import Array
from cldiff.ops.making.construction import tensor
from cldiff.ops.options import filled
from cldiff.ops.shaping.joining import cat, stack
from cldiff.ops.tensor import Tensor
from cldiff.tensors import hosting
from cldiff.tensors.core import wrap

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
]


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None


class PackedSequence(_Fields):
    """Sequences, longest first, step after step. `batch_sizes` says how many have each step."""

    __slots__ = ()

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Tensor,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> PackedSequence:
        """Make the tuple. The way back to the first order follows from `sorted_indices`."""
        if unsorted_indices is None and isinstance(sorted_indices, Tensor):
            places = _indices(np.arange(len(sorted_indices)))
            unsorted_indices = places.scatter(0, sorted_indices, places)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    @property
    def is_cuda(self) -> bool:
        """Whether the data is on a GPU."""
        return self.data.is_cuda

    def to(self, *arguments: Any, **keywords: Any) -> PackedSequence:
        """Move or cast the data."""
        return self._replace(data=self.data.to(*arguments, **keywords))

    def cpu(self) -> PackedSequence:
        """Move the data to the CPU."""
        return self.to("cpu")

    def cuda(self, device: Any = None) -> PackedSequence:
        """Move the data to a GPU."""
        return self._replace(data=self.data.cuda(device))

    def float(self) -> PackedSequence:
        """Cast the data to float32."""
        return self.to(dtypes.float32)

    def half(self) -> PackedSequence:
        """Cast the data to float16."""
        return self.to(dtypes.float16)

    def double(self) -> PackedSequence:
        """Cast the data to float64."""
        return self.to(dtypes.float64)


def pad_sequence(
    sequences: Sequence[Tensor],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stack sequences, padded to the length of the longest."""
    if padding_side not in ("left", "right"):
        raise ValueError(f"pad_sequence: padding_side is 'left' or 'right', not {padding_side!r}")
    listed = list(sequences)
    if not listed:
        raise RuntimeError("pad_sequence: received an empty list of sequences")
    longest = max(map(len, listed))
    on_host = _padded_on_host(listed, longest, batch_first, padding_value, padding_side)
    if on_host is not None:
        return on_host

    def padded(sequence: Tensor) -> Tensor:
        # An empty list makes a float tensor, so only the first sequence says what the dtype is.
        sequence = sequence.to(listed[0].dtype)
        filler = sequence.new_full((longest - len(sequence), *sequence.shape[1:]), padding_value)
        return cat([sequence, filler] if padding_side == "right" else [filler, sequence])

    return stack([padded(sequence) for sequence in listed], 0 if batch_first else 1)


def _padded_on_host(
    sequences: list[Tensor], longest: int, batch_first: bool, padding: float, side: str
) -> Tensor | None:
    first = sequences[0]
    kinds = {(x.dtype, x._shape[1:], x._storage.value.device) for x in sequences}
    if len(kinds) > 1 or (arrays := hosting.gathered(sequences)) is None:
        return None
    sizes = (len(arrays), longest) if batch_first else (longest, len(arrays))
    number = filled("pad_sequence", padding, first.dtype).data
    result = np.full(sizes + first._shape[1:], number, first.dtype.numpy)
    for row, array in zip(result if batch_first else result.swapaxes(0, 1), arrays, strict=True):
        start = 0 if side == "right" else longest - len(array)
        row[start : start + len(array)] = array
    return wrap(hosting.host_value(result, first._storage.value))


def pack_padded_sequence(
    input: Tensor,
    lengths: Tensor | Sequence[int],
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> PackedSequence:
    """Pack padded sequences. Unless `enforce_sorted` is false, the longest must come first."""
    steps = input.transpose(0, 1) if batch_first else input
    counts = np.array(
        [int(length) for length in (lengths.tolist() if isinstance(lengths, Tensor) else lengths)]
    )
    if (
        len(counts) != steps.shape[1]
        or not len(counts)
        or not 0 < counts.min() <= counts.max() <= len(steps)
    ):
        raise RuntimeError(
            f"pack_padded_sequence: expected {steps.shape[1]} lengths from 1 to {len(steps)}, "
            f"but got {counts.tolist()}"
        )
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise RuntimeError(
            "pack_padded_sequence: lengths must be sorted in decreasing order; "
            "pass enforce_sorted=False to lift that"
        )
    order = np.argsort(-counts, kind="stable")
    present = np.arange(counts.max())[:, None] < counts[order]
    rows = np.arange(counts.max())[:, None] * len(counts) + order
    data = steps.flatten(0, 1).index_select(0, _indices(rows[present]))
    permutations = () if enforce_sorted else (_indices(order), _indices(np.argsort(order)))
    return PackedSequence(data, _indices(present.sum(1)), *permutations)


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences."""
    lengths = [len(sequence) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Return packed sequences padded, in their first order, and their lengths."""
    data, sizes = sequence.data, sequence.batch_sizes.tolist()
    total_length = None if total_length is None else operator.index(total_length)
    if total_length is not None and total_length < len(sizes):
        raise ValueError(
            f"pad_packed_sequence: total_length {total_length} is less than the longest "
            f"sequence's, {len(sizes)}"
        )
    sizes += [0] * ((total_length or 0) - len(sizes))
    present = np.arange(sizes[0]) < np.array(sizes)[:, None]
    rows = np.where(present, present.cumsum().reshape(present.shape) - 1, len(data))
    if sequence.unsorted_indices is not None:
        rows = rows[:, sequence.unsorted_indices.tolist()]
    lengths = (rows < len(data)).sum(0)
    rows = rows.T if batch_first else rows
    filled = cat([data, data.new_full((1, *data.shape[1:]), padding_value)])
    return filled.index_select(0, _indices(rows.ravel())).unflatten(0, rows.shape), _indices(
        lengths
    )


def _indices(array: Array) -> Tensor:
    return tensor(array, dtype=dtypes.int64)

"""Packing tensors into few messages, and exchanging those as steps of the lazy graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np

from cldiff import dtypes
from cldiff.distributed.group import ProcessGroup
from cldiff.graph.host import Array
from cldiff.ops.tensor import Tensor
from cldiff.tape import primitives
from cldiff.tape.value import recording
from cldiff.tensors.core import unwrap, write
from cldiff.tensors.live import host_step, number_value

MESSAGE_BYTES = 25 << 20


class ReduceOp(Enum):
    """How `all_reduce` combines the processes' values."""

    SUM = "sum"
    AVG = "avg"
    PRODUCT = "product"
    MIN = "min"
    MAX = "max"


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]  # PyTorch names the members' class.
_MPI_NAMES = {"sum": "SUM", "avg": "SUM", "product": "PROD", "min": "MIN", "max": "MAX"}
_BOOLEAN_MPI_NAMES = {"sum": "LOR", "product": "LAND", "min": "LAND", "max": "LOR"}


@dataclass(frozen=True)
class Exchange:
    """A reduction, or a broadcast from the rank `how`. Equal ones share their plans.

    The processes compare `subject`, with each message's size and dtype, before they send it.
    """

    group: ProcessGroup
    how: ReduceOp | int
    subject: str
    message_bytes: int = MESSAGE_BYTES

    def __call__(self, message: Array) -> Array:
        """Exchange a bucket in place, a message at a time. It ends with the group's token."""
        group, data = self.group, message[:-1]
        how = self.how.value if isinstance(self.how, ReduceOp) else f"from {self.how}"
        group.agree(f"{self.subject} ({how}, {data.size} of {data.dtype})")
        length = max(self.message_bytes // data.itemsize, 1)
        for start in range(0, data.size, length):
            self._send(data[start : start + length])
        return message

    def _send(self, data: Array) -> None:
        mpi, communicator = self.group.mpi, self.group.communicator
        if not isinstance(self.how, ReduceOp):
            communicator.Bcast(data.view(np.uint8), self.how)
            return
        names = _BOOLEAN_MPI_NAMES if data.dtype == bool else _MPI_NAMES
        operation = getattr(mpi, names[self.how.value])
        if data.dtype.kind != "f" or self.how not in (ReduceOp.MIN, ReduceOp.MAX):
            communicator.Allreduce(mpi.IN_PLACE, data, operation)
            return
        # Whether MPI keeps a NaN depends on the rank, so it compares integers in the same order.
        missing, bits = np.isnan(data), data.view(f"i{data.itemsize}")
        limits = np.iinfo(bits.dtype)
        bits[bits < 0] ^= limits.max
        bits[missing] = limits.max if self.how is ReduceOp.MAX else limits.min
        communicator.Allreduce(mpi.IN_PLACE, bits, operation)
        bits[bits < 0] ^= limits.max

    def overwrite(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor's elements by the exchange's result, lazily."""
        if self.group.size > 1:
            with recording(False):
                for bucket in self._buckets(tensors):
                    self._overwrite_bucket(bucket)

    def _overwrite_bucket(self, bucket: Sequence[Tensor]) -> None:
        stored, token = bucket[0].dtype, self.group.token
        dtype = self._sent_as(stored)
        pieces = [primitives.reshape(x, (x.size,)).cast(dtype) for x in map(unwrap, bucket)]
        step = (
            self if dtype is stored else replace(self, subject=f"{self.subject} in {stored.name}")
        )
        link = unwrap(token).cast(dtype).alias()
        link.device = None  # The last message may have been on another device.
        message = host_step(step, primitives.concatenate([*pieces, link], 0))
        start = 0
        for tensor, piece in zip(bucket, pieces, strict=True):
            result = primitives.take_slice(message, 0, start, piece.size)
            if self.how is ReduceOp.AVG:
                result = result / number_value(self.group.size, dtype)
            write(tensor, primitives.reshape(result.cast(stored), tensor._shape))
            start += piece.size
        token._storage.replace(primitives.take_slice(message, 0, start, 1).cast(dtypes.float32))

    def _sent_as(self, dtype: dtypes.DType) -> dtypes.DType:
        """A narrow type is reduced in 32 bits, so it rounds once for any number of processes."""
        return dtype.wide if isinstance(self.how, ReduceOp) else dtype

    def _buckets(self, tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
        kinds: dict[object, list[Tensor]] = {}
        for tensor in tensors:
            kinds.setdefault((tensor.dtype, tensor.device), []).append(tensor)
        for alike in kinds.values():
            bucket: list[Tensor] = []
            filled = 0
            for tensor in alike:
                size = tensor.numel() * self._sent_as(tensor.dtype).itemsize
                if bucket and filled + size > self.message_bytes:
                    yield bucket
                    bucket, filled = [], 0
                bucket.append(tensor)
                filled += size
            yield bucket

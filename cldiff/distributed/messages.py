"""Packing tensors into few messages, and exchanging those as steps of the lazy graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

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

    def __call__(self, message: Array) -> Array:
        """Exchange one message in place. Its last element is the group's token."""
        group, data = self.group, message[:-1]
        how = self.how.value if isinstance(self.how, ReduceOp) else f"from {self.how}"
        group.agree(f"{self.subject} ({how}, {data.size} of {data.dtype})")
        if isinstance(self.how, ReduceOp):
            names = _BOOLEAN_MPI_NAMES if data.dtype == bool else _MPI_NAMES
            group.communicator.Allreduce(group.mpi.IN_PLACE, data, getattr(group.mpi, names[how]))
        else:
            group.communicator.Bcast(data, self.how)
        return message

    def overwrite(self, tensors: Sequence[Tensor], message_bytes: int = MESSAGE_BYTES) -> None:
        """Replace each tensor's elements by the exchange's result, lazily."""
        if self.group.size > 1:
            with recording(False):
                for bucket in _buckets(tensors, message_bytes):
                    self._overwrite_bucket(bucket)

    def _overwrite_bucket(self, bucket: Sequence[Tensor]) -> None:
        dtype, token = bucket[0].dtype, self.group.token
        pieces = [primitives.reshape(value, (value.size,)) for value in map(unwrap, bucket)]
        link = unwrap(token).cast(dtype).alias()
        link.device = None  # The last message may have been on another device.
        message = host_step(self, primitives.concatenate([*pieces, link], 0))
        start = 0
        for tensor, piece in zip(bucket, pieces, strict=True):
            result = primitives.take_slice(message, 0, start, piece.size)
            if self.how is ReduceOp.AVG:
                result = result / number_value(self.group.size, dtype)
            write(tensor, primitives.reshape(result, tensor._shape))
            start += piece.size
        token._storage.replace(primitives.take_slice(message, 0, start, 1).cast(dtypes.float32))


def _buckets(tensors: Sequence[Tensor], message_bytes: int) -> Iterator[list[Tensor]]:
    kinds: dict[object, list[Tensor]] = {}
    for tensor in tensors:
        kinds.setdefault((tensor.dtype, tensor.device), []).append(tensor)
    for alike in kinds.values():
        bucket: list[Tensor] = []
        filled = 0
        for tensor in alike:
            size = tensor.numel() * tensor.dtype.itemsize
            if bucket and filled + size > message_bytes:
                yield bucket
                bucket, filled = [], 0
            bucket.append(tensor)
            filled += size
        yield bucket

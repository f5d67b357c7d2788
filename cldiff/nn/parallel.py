"""Data parallelism: each process trains a copy of a model on its share of the batch."""

from __future__ import annotations

import contextlib
import weakref
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from cldiff.distributed.collectives import exchange_now
from cldiff.distributed.group import current_group
from cldiff.distributed.messages import MESSAGE_BYTES, Exchange, ReduceOp
from cldiff.nn.module import Module
from cldiff.ops.gradients import after_backward
from cldiff.ops.options import DeviceLike
from cldiff.ops.tensor import Tensor
from cldiff.runtime.devices import find_device
from cldiff.tensors.live import guard, stop_capture

__all__ = ["DistributedDataParallel"]


class DistributedDataParallel(Module):
    """A module that starts from rank 0's state, and whose gradients `backward` averages.

    With `find_unused_parameters`, the processes may use different parameters in a step.
    `gradient_as_bucket_view` and `static_graph` are only hints.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike = None,
        *,
        broadcast_buffers: bool = True,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        self._group = current_group()
        if not isinstance(module, Module):
            raise TypeError(f"DistributedDataParallel needs a Module, not {type(module).__name__}")
        named = {find_device(x) for x in (*(device_ids or ()), output_device) if x is not None}
        if named and len(named | {x.device for x in module.parameters()}) > 1:
            raise ValueError("device_ids and output_device must name the module's one device")
        self.module = module
        self.broadcast_buffers = broadcast_buffers
        self.find_unused_parameters = find_unused_parameters
        self._message_bytes = int(bucket_cap_mb * 2**20) if bucket_cap_mb else MESSAGE_BYTES
        self._paused = [False]
        state = [*module.parameters(), *(module.buffers() if broadcast_buffers else ())]
        subject = f"the start of model {_fingerprint([x.shape for x in state])}"
        exchange_now(Exchange(self._group, 0, subject), state)
        _models.add(self)

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        """Call the module."""
        return self.module(*arguments, **keywords)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Let gradients accumulate in each process, until the next `backward` outside the block."""
        before, self._paused[0] = self._paused[0], True
        try:
            yield
        finally:
            self._paused[0] = before

    def _average_gradients(self, changed: set[Tensor]) -> None:
        parameters, paused = list(self.module.parameters()), self._paused
        if self._group.size == 1 or changed.isdisjoint(parameters) or guard(lambda: paused[0]):
            return
        if self.find_unused_parameters:
            self._fill_in_gradients(parameters)
        found = {at: x.grad for at, x in enumerate(parameters) if x.grad is not None}
        if any(grad.requires_grad for grad in found.values()):
            raise NotImplementedError("DistributedDataParallel does not support create_graph=True")
        subject = f"the gradients of {len(found)} parameters, set {_fingerprint(list(found))}"
        average = Exchange(self._group, ReduceOp.AVG, subject, self._message_bytes)
        average.overwrite(list(found.values()))
        if self.broadcast_buffers:
            Exchange(self._group, 0, "the buffers").overwrite(list(self.module.buffers()))

    def _fill_in_gradients(self, parameters: Sequence[Tensor]) -> None:
        """Give zeros to the parameters that only other processes have gradients for."""
        stop_capture("find_unused_parameters asks the other processes at each step")
        self._group.meet("the search for unused parameters")
        used = self._group.communicator.allgather([x.grad is not None for x in parameters])
        for parameter, *flags in zip(parameters, *used, strict=True):
            if parameter.grad is None and any(flags):
                parameter.grad = parameter.new_zeros(parameter.shape)


def _fingerprint(description: object) -> str:
    return f"{zlib.crc32(repr(description).encode()):08x}"


class _Models:
    """The one listener to `backward`, so that all processes take their models in one order."""

    def __init__(self) -> None:
        self._models: weakref.WeakKeyDictionary[DistributedDataParallel, None]
        self._models = weakref.WeakKeyDictionary()

    def add(self, model: DistributedDataParallel) -> None:
        self._models[model] = None
        after_backward.add(self)

    def gradients_ready(self, tensors: list[Tensor]) -> None:
        changed = set(tensors)
        for model in list(self._models):
            model._average_gradients(changed)


_models = _Models()

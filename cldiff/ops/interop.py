"""Deciding where a tensor's memory exists, and sharing it with other OpenCL code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cldiff import dtypes
from cldiff.builder.ops import Op
from cldiff.execution import pending, submission
from cldiff.ops.arguments import require_tensor
from cldiff.runtime import exchange
from cldiff.runtime.buffers import Buffer
from cldiff.runtime.exchange import DeviceBuffer
from cldiff.runtime.exclusion import lock
from cldiff.tape import primitives
from cldiff.tape.regime import regime
from cldiff.tape.value import Value, recording
from cldiff.tensors.core import unwrap, wrap
from cldiff.tensors.live import stop_capture

if TYPE_CHECKING:
    from cldiff.ops.tensor import Tensor


def fusion_barrier(input: Tensor) -> Tensor:
    """Return the same elements, stored in memory and not fused into the kernels that use them."""
    require_tensor("fusion_barrier", input)
    return wrap(primitives.barrier(unwrap(input)))


def compute(input: Tensor) -> Tensor:
    """Start computing a tensor now and keep the result on its device; return the tensor.

    Under `compile`, which computes everything at once, it does nothing.
    """
    if regime.capture is None:
        _buffer_of("compute", input)
    return input


def device_buffer(input: Tensor) -> DeviceBuffer:
    """Compute a tensor, and return a buffer of its elements that outlives it."""
    buffer = _buffer_of("device_buffer", input)
    return DeviceBuffer(buffer, submission.queue_of(buffer), input.shape.numel(), input.dtype.numpy)


def to_pyopencl(input: Tensor) -> Any:
    """Return a `pyopencl.array.Array` on a tensor's memory. A view is first copied to its own."""
    # Work that reads this memory must be enqueued before other code can change it.
    pending.submit()
    buffer = _buffer_of("to_pyopencl", input)
    return exchange.lend(buffer, submission.queue_of(buffer), input._shape, input.dtype.numpy)


def from_pyopencl(array: Any) -> Tensor:
    """Return a tensor that reads the memory of a `pyopencl.array.Array`, and never writes it."""
    buffer, device = exchange.borrow(array)
    dtype = dtypes.from_numpy_dtype(array.dtype)
    return wrap(Value(Op.BUFFER, (), tuple(map(int, array.shape)), dtype, None, device, buffer))


def _buffer_of(operation: str, tensor: Tensor) -> Buffer:
    stop_capture(f"it needs a tensor's memory, for `{operation}`")
    with lock, recording(False):
        value = unwrap(tensor)
        if value.op not in (Op.BUFFER, Op.HOST):
            pending.compute(value)
        device = submission.device_of(value)
        if value.op is Op.HOST or value.data.pool is not device.queue.pool:
            submission.bring_to(device, value)
        buffer: Buffer = value.data
        return buffer

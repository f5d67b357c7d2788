"""Sharing device memory with other OpenCL code."""

from __future__ import annotations

import functools
import importlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from cldiff import errors
from cldiff.runtime.buffers import BorrowedBuffer, Buffer
from cldiff.runtime.devices import Device, devices, get_default_device
from cldiff.runtime.driver import cl, translating
from cldiff.runtime.exclusion import lock
from cldiff.runtime.faults import REPORT_LENGTH, Fault
from cldiff.runtime.queue import Array, Queue


class DeviceBuffer:
    """A tensor's elements on a device, in row-major order. Later writes to the tensor miss it.

    It starts with one reference. `retain` adds one; `release`, or the end of a `with` block, drops
    one. A buffer that is garbage collected is released.
    """

    def __init__(self, buffer: Buffer, queue: Queue, length: int, dtype: np.dtype[Any]) -> None:
        self._buffer: Buffer | None = buffer
        self._queue, self._length, self._dtype = queue, length, dtype
        self._references = 1
        with lock, translating():
            self._event = cl.enqueue_marker(queue.shared_handle())
            queue.handle.flush()

    @property
    def handle(self) -> Any:
        """The `pyopencl.Buffer`, which may be longer than the elements. Valid until released."""
        return self._held().handle

    @property
    def event(self) -> Any:
        """The `pyopencl.Event` after which the elements are there, or None once they are."""
        self._held()
        event = self._event
        with translating():
            if event and event.command_execution_status <= cl.command_execution_status.COMPLETE:
                # Only a wait shows the elements to other queues, and raises if the work failed.
                event.wait()
                self._event = None
        return self._event

    def retain(self) -> DeviceBuffer:
        """Add a reference, and return this buffer."""
        with lock:
            self._held()
            self._references += 1
        return self

    def release(self) -> None:
        """Drop a reference. The last one gives the memory back."""
        with lock:
            self._held()
            self._references -= 1
            if not self._references:
                self._buffer = self._event = None

    def read(self) -> Array:
        """Wait for the elements, and return them as a flat array."""
        with lock:
            return self._queue.read(self._held(), (self._length,), self._dtype)

    def read_async(self) -> Future[Array]:
        """Start reading, and return a future of the flat array. The buffer may be released."""
        array, report = np.empty(self._length, self._dtype), np.zeros(REPORT_LENGTH, np.int64)
        with lock, translating():
            handle = self._queue.handle
            copies = [(array, self._held()), (report, self._queue.fault_report)]
            events = [
                cl.enqueue_copy(handle, destination, source.handle, is_blocking=False)
                for destination, source in copies
                if destination.size
            ]
            handle.flush()
        return _waiter().submit(_finish_read, events, array, report)

    def __enter__(self) -> DeviceBuffer:
        self._held()
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    def _held(self) -> Buffer:
        if self._buffer is None:
            raise RuntimeError("this device buffer has been released")
        return self._buffer


@functools.cache
def _waiter() -> ThreadPoolExecutor:
    # Callbacks on the driver's own threads can deadlock with the interpreter's lock.
    return ThreadPoolExecutor(1, thread_name_prefix="cldiff-read")


def _finish_read(events: list[Any], array: Array, report: Array) -> Array:
    with translating():
        for event in events:
            event.wait()
    if report[0]:
        raise Fault(report[:1].view(np.int32)[0]).error(int(report[2]), int(report[3]))
    return array


def command_queue(device: Device | str | int | None = None) -> Any:
    """Return the `pyopencl.CommandQueue` on which a device's tensors compute, in order."""
    with lock:
        return (get_default_device() if device is None else Device(device)).queue.shared_handle()


def lend(buffer: Buffer, queue: Queue, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """Return a `pyopencl.array.Array` on a buffer.

    The buffer leaves its pool for good, since nothing says when the array's last view is gone.
    """
    with lock, translating():
        buffer.pool.disown(buffer)
        ready = [cl.enqueue_marker(queue.shared_handle())]
        queue.handle.flush()
        memory, offset = buffer.handle, 0
        if isinstance(buffer, BorrowedBuffer):
            memory, offset = buffer.whole, buffer.offset
        return _array_class()(queue.handle, shape, dtype, data=memory, offset=offset, events=ready)


def borrow(array: Any) -> tuple[Buffer, Device]:
    """Return the memory of a `pyopencl.array.Array`, and the device that it is on."""
    if not isinstance(array, _array_class()):
        raise TypeError(f"from_pyopencl: expected a pyopencl Array, not {type(array).__name__}")
    owners = [x for x in devices() if x._queue and x._queue.context == array.context]
    if not owners:
        raise ValueError(
            "from_pyopencl: the array is in another OpenCL context; make it on the queue that "
            "cldiff.command_queue() returns"
        )
    device, queue = owners[0], owners[0].queue
    with lock, translating():
        if array.size == 0:
            return queue.pool.allocate(0), device
        _check_layout(array, device)
        if array.queue is not None and array.queue != queue.handle:
            array.queue.finish()
        if array.events:
            _flush_sources(array.events)
            cl.enqueue_barrier(queue.handle, wait_for=array.events)
        return queue.pool.borrow(_region(array), array.base_data, array.offset), device


def _flush_sources(events: list[Any]) -> None:
    """A queue may hold its commands back for ever, even while another queue waits for them."""
    for event in events:
        if event.command_execution_status == cl.command_execution_status.QUEUED:
            event.command_queue.flush()


def _region(array: Any) -> Any:
    """Return a buffer that starts at an array's first element."""
    memory, offset = array.base_data, array.offset
    if not offset:
        return memory
    # A sub-buffer cannot have sub-buffers.
    if (parent := memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)) is not None:
        memory, offset = parent, offset + memory.get_info(cl.mem_info.OFFSET)
    return memory.get_sub_region(offset, array.nbytes)


def _check_layout(array: Any, device: Device) -> None:
    memory = array.base_data
    if not array.flags.c_contiguous or not array.dtype.isnative:
        raise ValueError("from_pyopencl: the array must be row-major, gapless and of native order")
    if not isinstance(memory, cl.Buffer) and (
        array.offset or not isinstance(memory, cl.MemoryObjectHolder)
    ):
        raise ValueError(f"from_pyopencl: this part of a {type(memory).__name__} cannot be shared")
    # Kernels load whole vectors, which need aligned addresses. Not every driver checks.
    alignment = device.handle.mem_base_addr_align // 8
    if offset := (array.offset + memory.get_info(cl.mem_info.OFFSET)) % alignment:
        raise errors.MisalignedSubBufferOffset(
            f"from_pyopencl: the array starts {offset} bytes past a multiple of {alignment} "
            "(MISALIGNED_SUB_BUFFER_OFFSET); copy it first"
        )
    flags = memory.get_info(cl.mem_info.FLAGS)
    if flags & cl.mem_flags.WRITE_ONLY:
        raise ValueError("from_pyopencl: kernels may not read a WRITE_ONLY buffer; copy it first")
    on_host = flags & cl.mem_flags.USE_HOST_PTR
    if on_host and memory.get_host_array((1,), np.uint8).ctypes.data % alignment:
        raise ValueError(f"from_pyopencl: host memory must be aligned to {alignment} bytes")


def _array_class() -> Any:
    # It is slow to import, and few programs need it.
    return importlib.import_module("pyopencl.array").Array

"""One device's in-order stream of launches and copies."""

from __future__ import annotations

import atexit
import contextlib
import os
import time
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from cldiff.runtime import direct, pocl_folder, pocl_twin, profiling
from cldiff.runtime.buffers import Buffer, Pool
from cldiff.runtime.driver import DriverError, check_process, cl, translate, translating
from cldiff.runtime.faults import REPORT_LENGTH, Fault
from cldiff.runtime.kernels import Kernel, program_text
from cldiff.runtime.programs import Programs
from cldiff.runtime.shortcut import Pace, Shortcut
from cldiff.runtime.uploads import SideQueue

Array = np.ndarray[Any, Any]


class Command:
    """A launch of a kernel, with whichever arguments it has when the command is enqueued."""

    __slots__ = ("direct", "kernel", "sizes", "work")

    def __init__(
        self, kernel: Kernel, items: int, group_size: int, work: profiling.Work, offset: int = 0
    ) -> None:
        self.kernel, self.work = kernel, work
        self.sizes = ((items,), (group_size,), (offset,) if offset else None)
        self.direct = direct.launch_arguments(kernel.handle, items, group_size, offset)


# The host may run this far ahead of the device, which bounds the driver's memory.
_LAUNCHES_PER_MILESTONE = 512
_MILESTONES_AHEAD = 2
_UPLOADS_AHEAD = 8
_ARRAYS_AHEAD = 128
_LARGEST_LIGHT_UPLOAD = 64 << 10
_SECONDS_AWAKE = 2e-4
_BYTE = np.dtype(np.uint8)

_give_way = getattr(os, "sched_yield", lambda: time.sleep(0))
# The queues of the devices that have been used.
open_queues: list[Queue] = []


class Queue:
    """A device's context, memory, kernels and commands. Callers serialise their use of it."""

    def __init__(self, device: Any) -> None:
        check_process()
        try:
            self.context = cl.Context(pocl_twin.with_twin(device))
            self._plain = self._current = cl.CommandQueue(self.context, device)
            twin = pocl_twin.twin_of(device)
            self._shortcut = Shortcut(self.context, twin) if twin else None
        except DriverError as error:
            raise translate(error) from None
        self._timed: Any = None
        # The shortcut, while the device's own queue is known to be idle.
        self._quick: Shortcut | None = None
        self.pool = Pool(self.context, device, lambda: (self._quick or self).handle, self._relieve)
        # A processor would copy with the very cores that compute.
        self.side = None if device.type & cl.device_type.CPU else SideQueue(self.context, self.pool)
        self.programs = Programs(self.context, device)
        self._uploads: deque[Any] = deque()
        # Arrays that copies with no event use, until the next wait.
        self._in_transit: list[Array] = []
        self._report = np.zeros(REPORT_LENGTH, np.int64)
        self._milestones: deque[Any] = deque()
        self._until_milestone = _LAUNCHES_PER_MILESTONE
        self._address = direct.pointer(self._plain)
        self.fault_report = self.table(self._report)
        self.may_have_faulted = False
        open_queues.append(self)

    @property
    def handle(self) -> Any:
        """The pyopencl queue. Profiles get their own, since timestamps slow launches down."""
        check_process()
        self._quick = None
        if profiling.active and self._timed is None:
            timed = cl.command_queue_properties.PROFILING_ENABLE
            self._timed = cl.CommandQueue(self.context, properties=timed)
        wanted = self._timed if profiling.active else self._plain
        if wanted is not self._current:
            self._current.finish()
            self._current = wanted
        return wanted

    def _relieve(self) -> None:
        """Each of a GPU's build workers holds some of its memory."""
        if self.side:
            self.programs.workers.dismiss()

    def shared_handle(self) -> Any:
        """Return the pyopencl queue for other code, whose commands may be on it at any time."""
        self._shortcut = None
        return self.handle

    def launch(self, commands: Iterable[Command], pace: Pace | None = None) -> None:
        """Enqueue kernels whose arguments are set. With a pace, short ones may run at once."""
        try:
            if pace and self._shortcut and self._shortcut.suits(pace):
                return self._run_at_once(self._shortcut, commands, pace)
            handle = self.handle
            enqueue = None if handle is self._timed else direct.enqueue
            address, countdown = self._address, self._until_milestone
            for command in commands:
                # The commands' generator may have waited for the ones so far.
                self._quick = None
                countdown -= 1
                # A launch that failed is tried again, for pyopencl's account of the failure.
                if enqueue is None or not countdown or enqueue(address, *command.direct):
                    self._launch_with_event(handle, command, is_milestone=not countdown)
                    countdown = countdown or _LAUNCHES_PER_MILESTONE
            self._until_milestone = countdown
            # Until then a driver may hold the commands back.
            handle.flush()
        except DriverError as error:
            raise translate(error) from None

    def _run_at_once(self, shortcut: Shortcut, commands: Iterable[Command], pace: Pace) -> None:
        check_process()
        if self._quick is None:
            self.drain()
        enqueue, address, start = direct.enqueue, shortcut.address, time.perf_counter()
        for command in commands:
            if enqueue is None or enqueue(address, *command.direct):
                self._launch_with_event(shortcut.handle, command, is_milestone=False)
        shortcut.handle.finish()
        pace.note(time.perf_counter() - start)

    def _launch_with_event(self, handle: Any, command: Command, *, is_milestone: bool) -> None:
        event = cl.enqueue_nd_range_kernel(handle, command.kernel.handle, *command.sizes)
        if handle is self._timed:
            source, is_interpreted = command.kernel.source, command.kernel.is_interpreted
            text, work = program_text([source]), command.work[:3]
            profiling.record(profiling.KernelRun(source.name, text, *work, event, is_interpreted))
        if is_milestone:
            self._milestones.append(event)
            if len(self._milestones) > _MILESTONES_AHEAD:
                self._milestones.popleft().wait()

    def upload(self, array: Array) -> Buffer:
        """Start copying an array, which must not change afterwards, into a new buffer."""
        try:
            is_light = self.side is None and array.nbytes <= _LARGEST_LIGHT_UPLOAD
            if is_light and not self._quick and (filled := self.pool.filled(array)):
                return filled
            if self.side and (started := self.side.upload(self.handle, array)):
                self._keep_until_done(started[1])
                return started[0]
        except DriverError as error:
            raise translate(error) from None
        buffer = self.pool.allocate(array.nbytes)
        self.write(buffer, array)
        return buffer

    def write(self, buffer: Buffer, array: Array) -> None:
        """Start copying an array, which must not change afterwards, into `buffer`."""
        if array.size == 0:
            return
        if self._quick:
            self._quick.elements(buffer, array.shape, array.dtype)[...] = array
            return
        try:
            source = np.ascontiguousarray(array)
            if source.nbytes <= _LARGEST_LIGHT_UPLOAD and len(self._in_transit) < _ARRAYS_AHEAD:
                self._in_transit.append(source)
                if direct.write(self.handle, buffer.handle, source, False):
                    return
            self._keep_until_done(
                cl.enqueue_copy(self.handle, buffer.handle, source, is_blocking=False)
            )
        except DriverError as error:
            raise translate(error) from None

    def _keep_until_done(self, copy: Any) -> None:
        """A copy's event keeps its array alive, and dropping the event waits for the copy."""
        self._uploads.append(copy)
        if len(self._uploads) > _UPLOADS_AHEAD:
            self._uploads.popleft()

    def copy(self, source: Buffer, destination: Buffer) -> None:
        """Start copying as much of one buffer as another holds."""
        count = min(source.handle.size, destination.handle.size)
        try:
            if self._quick:
                self.write(destination, self._quick.elements(source, (count,), _BYTE))
            else:
                cl.enqueue_copy(self.handle, destination.handle, source.handle, byte_count=count)
        except DriverError as error:
            raise translate(error) from None

    def table(self, array: Array) -> Buffer:
        """Return a small buffer, outside the pool, that holds `array`."""
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        try:
            return Buffer(cl.Buffer(self.context, flags, hostbuf=array), self.pool)
        except DriverError as error:
            raise translate(error) from None

    def window(self, array: Array) -> Buffer:
        """Return a buffer that a processor's driver keeps in `array` itself."""
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
        with translating():
            return Buffer(cl.Buffer(self.context, flags, hostbuf=array), self.pool)

    def mirror(self, buffer: Buffer, array: Array) -> None:
        """Start copying a buffer's first bytes into an array, and do not wait."""
        with translating():
            self._start_reading(self.handle, buffer, array)

    def read(self, buffer: Buffer, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Wait for the commands so far, and return a copy of a buffer's contents."""
        if self._shortcut:
            self.finish()
            return self._shortcut.elements(buffer, shape, dtype).copy()
        array = np.empty(shape, dtype)
        self._wait(buffer if array.size else None, array)
        return array

    def read_all(
        self, sources: Iterable[tuple[Buffer, tuple[int, ...], np.dtype[Any]]]
    ) -> list[Array]:
        """Like `read`, for several buffers in one round trip."""
        if self._shortcut:
            return [self.read(*source) for source in sources]
        arrays = []
        with translating():
            for buffer, shape, dtype in sources:
                arrays.append(array := np.empty(shape, dtype))
                if array.size:
                    self._start_reading(self.handle, buffer, array)
        self.finish()
        return arrays

    def drain(self) -> None:
        """Wait for the commands so far, and leave any fault that they report for a later read."""
        with translating():
            self.handle.finish()
        self._note_idle()

    def _note_idle(self) -> None:
        if self._shortcut:
            self._shortcut.note_idle()
            self._quick = self._shortcut

    def finish(self) -> None:
        """Wait for the commands so far."""
        self._wait(None, None)

    def _wait(self, source: Buffer | None, destination: Array | None) -> None:
        """Drain the queue in one round trip, and raise the fault that a kernel reported."""
        report = self._report
        try:
            if self._shortcut:
                self._wait_for_shortcut(self._shortcut)
            else:
                self._wait_for_copies(source, destination)
        except DriverError as error:
            raise translate(error) from None
        self._uploads.clear()
        self._in_transit.clear()
        self.may_have_faulted = False
        if report[0]:
            fault = Fault(report[:1].view(np.int32)[0]).error(int(report[2]), int(report[3]))
            report.fill(0)
            self.write(self.fault_report, report.copy())
            raise fault

    def _wait_for_shortcut(self, shortcut: Shortcut) -> None:
        check_process()
        if not self._quick:
            _wait_awake(self.handle)
            self._note_idle()
        shortcut.waits += 1
        if self.may_have_faulted:
            report = self._report
            report[:] = shortcut.elements(self.fault_report, report.shape, report.dtype)

    def _wait_for_copies(self, source: Buffer | None, destination: Array | None) -> None:
        handle = self.handle
        if self.may_have_faulted:
            self._start_reading(handle, self.fault_report, self._report)
        if self.side is None:
            if source is not None and destination is not None:
                self._start_reading(handle, source, destination)
            _wait_awake(handle)
        elif source is None:
            handle.finish()
        elif not direct.read(handle, source.handle, destination, True):
            cl.enqueue_copy(handle, destination, source.handle)

    def _start_reading(self, handle: Any, source: Buffer, destination: Array) -> None:
        self._in_transit.append(destination)
        if not direct.read(handle, source.handle, destination, False):
            copy = cl.enqueue_copy(handle, destination, source.handle, is_blocking=False)
            self._uploads.append(copy)


def _wait_awake(handle: Any) -> None:
    """Wait for a processor's queue, polling at first: a wake-up outlasts a small model."""
    end, deadline = cl.enqueue_marker(handle), time.perf_counter() + _SECONDS_AWAKE
    handle.flush()
    while end.command_execution_status > 0 and time.perf_counter() < deadline:
        _give_way()
    handle.finish()


@atexit.register
def _shut_down() -> None:
    """A driver that is unloaded while it still has commands can crash the process."""
    for queue in open_queues:
        queue.programs.workers.dismiss()
    with contextlib.suppress(RuntimeError, DriverError):
        for queue in open_queues:
            queue.handle.finish()
    pocl_folder.remove()

"""What OpenCL leaves undefined, optional or to the application."""

import dataclasses
import gc
import math
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from numpy.testing import assert_array_equal

import cldiff
from cldiff import errors
from cldiff import kernel as k
from cldiff.builder.assembly import KernelSource
from cldiff.compiler.extents import Extents
from cldiff.compiler.target import target_for
from cldiff.compiler.templates.cpu.blocking import Reach, cpu_blocking
from cldiff.runtime import discovery, exchange
from cldiff.runtime.kernels import Kernel

DATA = np.arange(1024, dtype=np.float32)
STATUS = cl.command_execution_status
SHARING = KernelSource(
    "share",
    (),
    "kernel void share(global int *x) { local int y[64]; y[x[0]] = 1; x[0] = y[x[1]]; }",
)


class Altered:
    """A pyopencl device with some other answers. An exception is raised."""

    def __init__(self, handle, **answers):
        self._handle, self._answers = handle, answers

    def __getattr__(self, name):
        answer = self._answers[name] if name in self._answers else getattr(self._handle, name)
        if isinstance(answer, Exception):
            raise answer
        return answer


def offer(monkeypatch, *handles):
    platform = SimpleNamespace(version="OpenCL 1.2", get_devices=lambda: list(handles))
    monkeypatch.setattr(discovery, "platforms", lambda: [platform])


def test_floats_out_of_range_convert_alike_in_scalars_vectors_and_constants():
    numbers = [math.nan, math.inf, -math.inf, 1e19, 3e9, -1.5, 300.7, 0.0]
    x = cldiff.tensor(numbers * 2).compute()
    expected = {
        cldiff.int32: [-(2**31)] * 5 + [-1, 300, 0],
        cldiff.int64: [-(2**63)] * 4 + [3 * 10**9, -1, 300, 0],
        cldiff.uint8: [0, 0, 0, 0, 0, 255, 44, 0],
    }
    for dtype, wanted in expected.items():
        vector, scalars = x.to(dtype), [x[at].to(dtype) for at in range(len(numbers))]
        assert vector.tolist() == wanted * 2
        assert [scalar.item() for scalar in scalars] == wanted
    folded = k.build([], [k.float32.code("NAN")], shape=(1,))()[0]
    assert folded.int().tolist() == [-(2**31)]


def test_a_byte_shifts_alike_in_scalars_and_vectors():
    for length in (1, 16):
        array = k.array(k.uint8).parameter("x", padding=0, shape=(length,))
        x = array.extract()
        shift = k.build([array], [(x << x) | (x >> x)], shape=(length,))
        (result,) = shift(cldiff.tensor([9] * length, dtype=cldiff.uint8))
        assert result.tolist() == [9 << 1 | 9 >> 1] * length


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ({"single_fp_config": cl.device_fp_config.ROUND_TO_NEAREST}, "infinity and NaN"),
        ({"single_fp_config": cl.device_fp_config.INF_NAN}, "round to nearest"),
        ({"max_parameter_size": 256}, "bytes of arguments"),
        ({"local_mem_size": 1024}, "local memory"),
        ({"profile": "EMBEDDED_PROFILE", "extensions": ""}, "64-bit integers"),
        ({"max_compute_units": cl.Error("lost")}, "does not answer"),
    ],
)
def test_a_device_that_offers_too_little_is_skipped(answers, message, monkeypatch):
    handle = cldiff.get_default_device().handle
    offer(monkeypatch, Altered(handle, **answers), handle)
    assert discovery.working_handles() == [handle]
    offer(monkeypatch, Altered(handle, **answers))
    with pytest.raises(errors.DeviceNotFound, match=message):
        discovery.working_handles()


def test_a_kernel_with_too_much_local_memory_gets_no_groups(monkeypatch):
    kernel = cldiff.get_default_device().queue.programs.kernels([SHARING])["share"]
    assert kernel.group_limit > 1
    # Some drivers count only local arguments, and report that this kernel uses nothing.
    monkeypatch.setattr(type(kernel.device), "local_mem_size", -1)
    assert Kernel(kernel.program, kernel.source, kernel.device).group_limit == 1


def test_a_failure_to_make_a_kernel_arrives_as_its_class():
    kernel = cldiff.get_default_device().queue.programs.kernels([SHARING])["share"]
    with pytest.raises(errors.InvalidKernelName):
        Kernel(kernel.program, KernelSource("absent", (), ""), kernel.device)


@pytest.mark.parametrize("status", [STATUS.COMPLETE, errors.OutOfResources.code])
def test_an_event_is_waited_for_before_it_is_dropped(status):
    waits = []
    buffer = cldiff.tensor(DATA).device_buffer()
    buffer._event = SimpleNamespace(command_execution_status=status, wait=lambda: waits.append(1))
    assert buffer.event is None and waits == [1]


def test_the_queue_of_an_awaited_event_is_flushed(monkeypatch):
    flushes = []
    source = SimpleNamespace(flush=lambda: flushes.append("flush"))
    array = cl.array.to_device(cldiff.command_queue(), DATA).with_queue(None)
    array.events[:] = [
        SimpleNamespace(command_execution_status=STATUS.QUEUED, command_queue=source)
    ]
    monkeypatch.setattr(exchange.cl, "enqueue_barrier", lambda *_, **__: flushes.append("wait"))
    cldiff.from_pyopencl(array)
    assert flushes == ["flush", "wait"]


def test_a_slice_of_a_sub_buffer_is_shared():
    queue = cldiff.command_queue()
    whole = cl.array.to_device(queue, np.concatenate([DATA * 0, DATA]))
    half = whole.data.get_sub_region(DATA.nbytes, DATA.nbytes)
    x = cldiff.from_pyopencl(cl.array.Array(queue, DATA.shape, DATA.dtype, data=half)[512:])
    assert_array_equal(x.numpy(), DATA[512:])
    assert_array_equal(x.to_pyopencl().get(), DATA[512:])


def test_a_buffer_that_kernels_may_not_read_is_refused():
    queue = cldiff.command_queue()
    memory = cl.Buffer(queue.context, cl.mem_flags.WRITE_ONLY, DATA.nbytes)
    with pytest.raises(ValueError, match="WRITE_ONLY"):
        cldiff.from_pyopencl(cl.array.Array(queue, DATA.shape, DATA.dtype, data=memory))


def test_a_host_array_outlives_the_tensor_on_it_and_the_commands_that_read_it():
    queue = cldiff.command_queue()
    room = np.empty(2 * DATA.nbytes, np.uint8)
    host = room[-room.ctypes.data % DATA.nbytes :][: DATA.nbytes].view(np.float32)
    host[:] = DATA
    memory = cl.Buffer(queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=host)
    x = cldiff.from_pyopencl(cl.array.Array(queue, DATA.shape, DATA.dtype, data=memory)[512:])
    alive = weakref.ref(room)
    del room, host, memory
    gc.collect()
    assert alive() is not None
    (x * 2).numpy()

    gate, seen = cl.UserEvent(queue.context), []

    def open_gate():
        seen.append(alive() is not None)
        gate.set_status(STATUS.COMPLETE)

    cl.enqueue_barrier(queue, wait_for=[gate])
    doubled, opener = (x * 2).compute(), threading.Timer(0.1, open_gate)
    opener.start()
    del x
    opener.join()
    assert seen == [True] and alive() is None
    assert_array_equal(doubled.numpy(), DATA[512:] * 2)


@pytest.mark.parametrize("reach", Reach)
@pytest.mark.parametrize("native_lanes", [1, 8, 16])
def test_a_contraction_fits_the_least_local_memory_that_a_device_may_have(reach, native_lanes):
    usual = target_for(cldiff.get_default_device())
    least = dataclasses.replace(usual, local_bytes=31 << 10, native_lanes=native_lanes)
    for sizes in [(5, 7, 9), (3000, 700, 5000), (2, 2, 2), (1000, 3, 17)]:
        blocking = cpu_blocking(least, Extents(1, *sizes), cldiff.float64, 1, reach)
        assert 8 * sum(lines * pitch for lines, pitch in blocking.shapes()) <= least.local_bytes

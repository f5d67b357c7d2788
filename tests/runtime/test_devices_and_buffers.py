import gc
import os
import pickle
import subprocess
import sys
from concurrent.futures import Future
from unittest import mock

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest
from numpy.testing import assert_array_equal

import cldiff
from cldiff import errors
from cldiff.builder.assembly import KernelSource
from cldiff.runtime.buffers import rounded_size
from cldiff.runtime.queue import Command, Queue, open_queues

DATA = np.arange(1024, dtype=np.float32)


def doubled():
    return cldiff.tensor(DATA) * 2


def run_python(*arguments, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_a_device_reports_what_its_driver_does():
    for device in cldiff.devices():
        handle = device.handle
        assert device.device_type in ("cpu", "gpu")
        assert (device.name, device.platform) == (handle.name.strip(), handle.platform.name.strip())
        assert device.max_compute_units == handle.max_compute_units
        assert device.max_work_group_size == handle.max_work_group_size
        assert len(device.max_work_item_sizes) == device.max_work_item_dimensions >= 3
        assert device.supports_float64 == bool(handle.double_fp_config)
        assert device.memory >= handle.max_mem_alloc_size


def test_the_table_marks_the_default_device():
    marked = [x for x in run_python("-m", "cldiff").stdout.splitlines()[:-1] if x.startswith("*")]
    assert len(marked) == 1 and cldiff.get_default_device().name in marked[0]
    refused = run_python("-m", "cldiff", CLDIFF_DEVICE="gpu:99")
    assert refused.returncode == 1 and refused.stderr.startswith("there is no device 'gpu:99'")


TWO_DEVICES = """
import cldiff
if len(cldiff.devices()) < 2:
    raise SystemExit("one device")
here, there = cldiff.devices()[:2]
x = cldiff.tensor([1.0, 2.0], device=here, requires_grad=True)
y = (x * 3).to(there)
(y * y).sum().backward()
assert (y.device, x.grad.device) == (there, here)
assert y.device_buffer().handle.context == cldiff.command_queue(there).context
assert cldiff.from_pyopencl(y.to_pyopencl()).device is there
print(x.grad.tolist())
"""


def test_gradients_cross_between_two_devices():
    run = run_python("-c", TWO_DEVICES, POCL_DEVICES="pthread basic")
    if run.stderr.strip() == "one device":
        pytest.skip("needs two devices, or a PoCL that can offer two")
    assert run.stdout.strip() == "[18.0, 36.0]", run.stderr


def test_a_buffer_outlives_its_tensor_and_misses_later_writes():
    x = doubled()
    with x.device_buffer() as buffer:
        x.mul_(2).compute()
        del x
        others = [(cldiff.tensor(DATA) * 3).compute() for _ in range(3)]
        assert_array_equal(buffer.read(), DATA * 2)
        assert buffer.event is None
        seen = np.empty_like(DATA)
        cl.enqueue_copy(cldiff.command_queue(), seen, buffer.handle)
    assert_array_equal(seen, DATA * 2)
    assert_array_equal(others[0].numpy(), DATA * 3)


def test_buffers_of_host_data_views_and_nothing():
    x = cldiff.tensor([[1, 2], [3, 4]])
    assert x.T.device_buffer().read().tolist() == [1, 3, 2, 4]
    assert x.device_buffer().read().tolist() == [1, 2, 3, 4]
    assert cldiff.zeros(0, 3).device_buffer().read_async().result().shape == (0,)


def test_the_event_and_the_future_wait_for_the_device():
    x, queue = doubled().compute(), cldiff.command_queue()
    gate = cl.UserEvent(queue.context)
    cl.enqueue_barrier(queue, wait_for=[gate])
    try:
        with x.device_buffer() as buffer:
            future = buffer.read_async()
            assert isinstance(buffer.event, cl.Event)
        assert isinstance(future, Future) and not future.done()
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert_array_equal(future.result(timeout=30), DATA * 2)


def test_a_future_raises_the_fault_that_a_kernel_found():
    with (cldiff.tensor([1, 2]).compute() // cldiff.tensor([1, 0]).compute()).device_buffer() as x:
        assert isinstance(x.read_async().exception(timeout=30), ZeroDivisionError)
        with pytest.raises(ZeroDivisionError):
            x.read()


def test_use_after_the_last_release_raises():
    buffer = doubled().device_buffer().retain()
    buffer.release()
    assert buffer.read()[1] == 2
    buffer.release()
    uses = [buffer.read, buffer.read_async, buffer.retain, buffer.release, buffer.__enter__]
    for use in (*uses, lambda: buffer.handle, lambda: buffer.event):
        with pytest.raises(RuntimeError, match="released"):
            use()


def test_memory_returns_as_soon_as_nothing_holds_it():
    gc.collect()
    cldiff.synchronize()
    before = cldiff.memory_allocated()
    cldiff.reset_peak_memory_stats()
    assert cldiff.max_memory_allocated() == before
    x = doubled()
    buffer = x.device_buffer()
    del x
    assert cldiff.memory_allocated() == before + DATA.nbytes
    buffer.release()
    assert cldiff.memory_allocated() == before <= cldiff.max_memory_allocated() - DATA.nbytes
    idle = cldiff.get_default_device().queue.pool.idle
    assert any(idle.values())
    cldiff.empty_cache()
    assert not any(idle.values())


def test_sizes_that_vary_settle_into_the_buffers_that_are_there(monkeypatch):
    queue = Queue(cldiff.get_default_device().handle)
    open_queues.remove(queue)
    pool, sizes = queue.pool, np.random.default_rng(0).integers(1 << 19, 3 << 19, 200).tolist()
    ask = mock.Mock(wraps=pool._ask_driver)
    monkeypatch.setattr(pool, "_ask_driver", ask)
    for step, size in enumerate(sizes):
        buffers = [pool.allocate(size) for _ in range(20)]
        assert pool.in_use == 20 * rounded_size(size) == sum(x.size for x in buffers)
        assert all(x.handle.size >= size for x in buffers)
        del buffers
        if step == 100:
            ask.reset_mock()
    assert ask.call_count < 20
    assert pool.peak == 20 * rounded_size(max(sizes))


def test_a_barrier_splits_a_kernel_and_compute_keeps_its_result():
    x = cldiff.tensor(DATA, requires_grad=True)
    with cldiff.profile() as profile:
        y = ((x * 2).fusion_barrier() * 2).compute()
        assert profile.launches == 2
        assert_array_equal(y.detach().numpy(), DATA * 4)
    assert profile.launches == 2
    assert cldiff.autograd.grad(y, x, cldiff.tensor(DATA))[0].tolist()[1] == 4


def test_other_code_writes_a_tensor_through_pyopencl():
    x = doubled().compute()
    earlier, array = x * 2, x.to_pyopencl()
    assert array.data == x.device_buffer().handle
    array.set(DATA + 1)
    assert_array_equal(x.numpy(), DATA + 1)
    assert_array_equal(earlier.numpy(), DATA * 4)
    part = array[512:]
    del x, array
    others = [doubled().compute() for _ in range(3)]
    assert_array_equal(part.get(), DATA[512:] + 1)
    assert_array_equal(others[-1].numpy(), DATA * 2)


def test_a_tensor_reads_a_pyopencl_array_and_never_writes_it():
    array = cl.array.to_device(cldiff.command_queue(), DATA)
    x, part = cldiff.from_pyopencl(array), cldiff.from_pyopencl(array[512:])
    assert x.device_buffer().handle == array.data
    assert_array_equal(x.mul_(2).numpy(), DATA * 2)
    assert_array_equal(array.get(), DATA)
    del array
    assert_array_equal((part * 2).numpy(), DATA[512:] * 2)


def test_a_replayed_update_leaves_buffers_and_shared_memory_alone():
    x = doubled().compute()
    grow = cldiff.compile(lambda: x.mul_(2).sum())
    for _ in range(3):
        grow()
    buffer = x.device_buffer()
    grow()
    array = x.to_pyopencl()
    for _ in range(3):
        grow()
    assert [buffer.read()[1], array.get()[1], x.tolist()[1]] == [16, 32, 256]


def test_arrays_that_cannot_be_shared_are_refused():
    queue = cldiff.command_queue()
    array = cl.array.to_device(queue, DATA)
    context = cl.Context([queue.device])  # Intel's runtime needs it to outlive its queue.
    elsewhere = cl.array.to_device(cl.CommandQueue(context), DATA)
    for mistake, kind, message in [
        (elsewhere, ValueError, "another OpenCL context"),
        (array[::2], ValueError, "gapless"),
        (array[1:], errors.MisalignedSubBufferOffset, "MISALIGNED"),
        (array.view(np.uint32), TypeError, "uint32"),
        (DATA, TypeError, "ndarray"),
    ]:
        with pytest.raises(kind, match=message):
            cldiff.from_pyopencl(mistake)


@pytest.mark.parametrize("code", [*range(-19, 0), *range(-68, -29), -1001])
def test_each_status_has_its_class(code):
    error = errors.from_error_code(code)
    status = "INVALID_PROPERTY" if code == -64 else cl.status_code.to_string(code)
    assert type(error).__name__ == status.title().replace("_", "")
    family = RuntimeError
    if status.startswith(("INVALID", "MISALIGNED", "EXEC_STATUS")):
        family = ValueError
    elif "NOT_FOUND" in status:
        family = LookupError
    assert isinstance(error, family) and isinstance(error, errors.OpenCLError)
    assert pickle.loads(pickle.dumps(error)).code == code


def test_an_unknown_status_keeps_its_code():
    error = pickle.loads(pickle.dumps(errors.from_error_code(-9999)))
    assert isinstance(error, errors.UnknownErrorCode) and error.code == -9999


def test_failures_of_the_driver_arrive_as_their_classes():
    device = cldiff.get_default_device()
    queue = device.queue
    with pytest.raises(errors.InvalidBufferSize):
        queue.table(DATA[:0])
    with pytest.raises(errors.InvalidValue):
        queue.read(queue.pool.allocate(4), (1 << 16,), DATA.dtype)
    text = "kernel void fill(global float *x) { x[0] = 1.0f; }"
    source = KernelSource("fill", (), text)
    kernel = queue.programs.kernels([source])["fill"].copy()
    with pytest.raises(errors.InvalidKernelArgs):
        queue.launch([Command(kernel, 1, 1, None)])
    buffer = queue.pool.allocate(4)
    kernel.set_buffer(0, buffer.handle)
    with pytest.raises(errors.InvalidWorkGroupSize):
        queue.launch([Command(kernel, 3, 2, None)])
    assert_array_equal(doubled().numpy(), DATA * 2)

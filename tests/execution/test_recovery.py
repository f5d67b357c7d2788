"""Limits are refused at once, and no failure costs a tensor or half an update."""

import contextlib
import signal
import time

import numpy as np
import pytest

import cldiff
from cldiff import errors, optim, tensor
from cldiff.runtime import buffers
from cldiff.runtime.build_workers import Workers

MEBIBYTE = 1 << 20


@pytest.fixture
def queue():
    cldiff.synchronize()
    cldiff.empty_cache()
    return cldiff.get_default_device().queue


@pytest.fixture
def small_device(queue, monkeypatch):
    monkeypatch.setattr(queue.pool, "capacity", queue.pool.in_use + MEBIBYTE)


def test_a_tensor_past_the_largest_buffer_is_refused_at_once(queue):
    column = cldiff.ones(10**6, 1)
    message = rf"\(1000000, 1000000\).*{queue.pool.largest_buffer:,}"
    for attempt in (lambda: cldiff.zeros(10**6, 10**6), lambda: column @ column.T):
        with pytest.raises(errors.InvalidBufferSize, match=message):
            attempt()


def test_too_many_dimensions_are_refused_at_once():
    most = cldiff.ones([1] * 64)
    for attempt in (lambda: cldiff.ones([1] * 65), lambda: most[None]):
        with pytest.raises(RuntimeError, match=r"at most 64 dimensions.*65"):
            attempt()
    assert (most * 2).item() == 2


def test_out_of_memory_loses_nothing(small_device):
    kept = tensor([1.0, 2.0]) * 2
    huge = kept[:, None] * cldiff.ones(MEBIBYTE)
    with pytest.raises(errors.MemObjectAllocationFailure, match="out of memory"):
        huge.numpy()
    cldiff.synchronize()
    with pytest.raises(errors.MemObjectAllocationFailure):
        huge.numpy()
    assert kept.tolist() == [2, 4]
    assert (kept * 2).tolist() == [4, 8]


def test_a_small_read_does_not_fail_for_a_large_result_that_shares_its_work(small_device):
    kept = tensor([1.0, 2.0]) * 2
    huge = kept[:, None] * cldiff.ones(MEBIBYTE)
    assert kept.tolist() == [2, 4]
    assert huge.shape == (2, MEBIBYTE)


def test_idle_buffers_make_room_when_the_driver_refuses(queue, monkeypatch):
    queue.pool.allocate(MEBIBYTE)
    ask = queue.pool._ask_driver

    def refuse_while_any_is_idle(size):
        if any(queue.pool.idle.values()):
            raise errors.OutOfResources("full")
        return ask(size)

    monkeypatch.setattr(queue.pool, "_ask_driver", refuse_while_any_is_idle)
    assert (tensor([1.0, 2.0]) * 2).tolist() == [2, 4]


def test_a_cards_build_workers_make_room_when_the_driver_refuses(queue, monkeypatch):
    ask, workers = queue.pool._ask_driver, Workers("", 1, 1.0)

    def refuse_while_they_can_work(size):
        if workers.can_work:
            raise errors.OutOfResources("full")
        return ask(size)

    monkeypatch.setattr(queue, "side", object())
    monkeypatch.setattr(queue.programs, "workers", workers)
    monkeypatch.setattr(queue.pool, "_ask_driver", refuse_while_they_can_work)
    queue.pool.trim()
    assert queue.pool.allocate(MEBIBYTE).size == MEBIBYTE


def training(compiled):
    """Return two weights, and a step that takes 1 off each of their elements."""
    weights = [tensor(np.zeros(shape, np.float32), requires_grad=True) for shape in [(1, 2), (3,)]]
    optimizer = optim.SGD(weights, lr=1, momentum=0.5, dampening=0.5)

    def step(x):
        optimizer.zero_grad()
        ((x * weights[0]).mean(0).sum() + weights[1].sum()).backward()
        optimizer.step()

    return weights, cldiff.compile(step, disable=not compiled)


def steps_taken(weights):
    (count,) = {-number for weight in weights for number in weight.flatten().tolist()}
    return count


@pytest.mark.parametrize("compiled", [False, True], ids=["plain", "compiled"])
def test_a_step_that_runs_out_of_memory_changes_nothing(compiled, small_device):
    weight = tensor([0.0, 0.0], requires_grad=True)
    optimizer = optim.Adam([weight], lr=1)

    def step(rows):
        optimizer.zero_grad()
        cldiff.fusion_barrier(weight.expand(rows, 2).exp()).square().mean().backward()
        optimizer.step()

    step = cldiff.compile(step, disable=not compiled)
    with pytest.raises(buffers.OUT_OF_MEMORY):
        step(MEBIBYTE)
    assert weight.tolist() == [0, 0]
    step(4)
    assert weight.tolist() == pytest.approx([-1, -1])


@pytest.fixture(autouse=True)
def interruptible():
    """A process started in the background inherits an ignored SIGINT."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@contextlib.contextmanager
def ctrl_c_after_a_launch(queue, monkeypatch):
    launch = queue.launch

    def interrupting(commands):
        for command in commands:
            yield command
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(queue, "launch", lambda commands, pace: launch(interrupting(commands), pace))
        yield


def test_a_read_that_ctrl_c_cut_short_can_be_repeated(queue, monkeypatch):
    x = tensor(np.full((3, 3), 2, np.float32)).compute()
    power = (x @ x @ x).sum()
    with ctrl_c_after_a_launch(queue, monkeypatch):
        power.item()
    assert power.item() == 9 * 72


@pytest.mark.parametrize("compiled", [False, True], ids=["plain", "compiled"])
def test_ctrl_c_between_launches_leaves_whole_updates(compiled, queue, monkeypatch):
    weights, step = training(compiled)
    step(tensor(np.ones((4, 2), np.float32)))
    with ctrl_c_after_a_launch(queue, monkeypatch):
        step(tensor(np.ones((4, 2), np.float32)))
    assert steps_taken(weights) == 2
    step(tensor(np.ones((4, 2), np.float32)))
    assert steps_taken(weights) == 3


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="the system has no interval timer")
@pytest.mark.parametrize("compiled", [False, True], ids=["plain", "compiled"])
# Python would report, and drop, an interrupt that landed in a finalizer.
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_at_any_moment_leaves_whole_updates(compiled):
    weights, step = training(compiled)
    x = tensor(np.ones((4, 2), np.float32))
    step(x)
    step(x)
    before = signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        for delay in np.random.default_rng(0).uniform(1e-5, 1e-3, 200):
            earlier, finished = steps_taken(weights), 0
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    step(x)
                    finished += 1
                time.sleep(0)  # An interrupt that is on its way arrives here.
            except KeyboardInterrupt:
                pass
            assert steps_taken(weights) - earlier in (finished, finished + 1)
            assert cldiff.is_grad_enabled()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def test_a_bad_index_on_the_device_raises_once_and_writes_nothing():
    table, index = tensor([1.0, 2.0, 3.0, 4.0, 5.0]), tensor([0, 7]) * 1
    table.index_add_(0, index, tensor([10.0, 20.0]))
    with pytest.raises(IndexError, match=r"7.*size 5"):
        table.tolist()
    assert table.tolist() == [11, 2, 3, 4, 5]
    assert (table * 2).tolist() == [22, 4, 6, 8, 10]

"""Short plans on pip's PoCL run in the calling thread, in order with all other work."""

import itertools
import threading

import numpy as np
import pytest
from child_processes import output_of, start

import cldiff
from cldiff.execution import pending
from cldiff.runtime import direct, pocl_twin, shortcut
from cldiff.runtime.shortcut import Pace

pytestmark = pytest.mark.skipif(
    pocl_twin.twin_of(cldiff.get_default_device().handle) is None,
    reason="the default driver is not the PoCL that pip installs",
)


@pytest.fixture
def routes(monkeypatch):
    """Whether each launch took the shortcut. Times are not noted, so only estimates decide."""
    device = cldiff.get_default_device()
    queue, taken, enqueue = device.queue, [], direct.enqueue
    own = shortcut.Shortcut(queue.context, pocl_twin.twin_of(device.handle))
    monkeypatch.setattr(queue, "_shortcut", own)
    monkeypatch.setattr(Pace, "note", lambda pace, seconds: None)
    monkeypatch.setattr(
        direct, "enqueue", lambda to, *rest: taken.append(to is own.address) or enqueue(to, *rest)
    )
    yield taken
    queue.handle.finish()


def small_product():
    x = cldiff.from_numpy(np.random.default_rng(0).standard_normal((7, 11), np.float32))
    return (x @ x.T).tanh().numpy()


def test_only_the_main_thread_takes_it_and_the_bits_are_the_same(routes):
    results = [small_product()]
    assert set(routes) == {True}
    routes.clear()
    thread = threading.Thread(target=lambda: results.append(small_product()))
    thread.start()
    thread.join()
    assert set(routes) == {False}
    assert results[0].tobytes() == results[1].tobytes()


@pytest.mark.parametrize("seems_done", [False, True])
def test_short_and_long_work_stay_in_order(seems_done, routes, monkeypatch):
    monkeypatch.setattr(shortcut, "perf_counter", itertools.count(1, seems_done).__next__)
    large, small = cldiff.zeros(1 << 22), cldiff.zeros(1)
    for _ in range(20):
        large += small + 1
        pending.submit()
        small = large[-1:] % 1000
        pending.submit()
    assert small.item() == (2**20 - 1) % 1000
    assert False in routes
    assert (True in routes[2:]) == seems_done


def test_it_is_given_up_once_other_code_has_the_queue(routes):
    cldiff.command_queue()
    small_product()
    assert set(routes) == {False}


def test_work_that_nobody_waits_for_is_left_to_the_driver(routes):
    queue, pace = cldiff.get_default_device().queue, Pace(1e-4)
    assert [queue._shortcut.suits(pace) for _ in range(2)] == [True, False]
    queue.finish()
    assert queue._shortcut.suits(pace)


def test_one_slow_run_is_forgiven_and_two_are_not():
    pace = Pace(1e-5)
    pace.note(1.0)
    assert pace.seconds == 1e-5
    pace.note(2.0)
    assert pace.seconds == 1.0


def test_other_code_sees_only_the_ordinary_device():
    script = """
import os, cldiff, pyopencl
device = cldiff.get_default_device().handle
assert device.platform.get_devices() == [device] and "POCL_DEVICES" not in os.environ
assert pyopencl.CommandQueue(cldiff.command_queue().context).device == device
"""
    assert output_of(start("-c", script)) == ""

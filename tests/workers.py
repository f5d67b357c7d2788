"""Handing a program to a build worker."""

import time

import cldiff
from cldiff.builder.assembly import KernelSource
from cldiff.runtime.programs import Programs


def fresh_programs(workers=1):
    """Return an empty store of the default device's kernels, with so many workers at most."""
    device = cldiff.get_default_device()
    programs = Programs(device.queue.context, device.handle)
    programs.workers._limit = workers
    programs.workers.niceness = 0  # The tests keep every core busy.
    return programs


def source_of(text):
    return KernelSource(text.split("(")[0].split()[-1], (), text)


def wait_until(holds):
    """The limit only ends a test that would hang."""
    for _ in range(6000):
        if holds():
            return
        time.sleep(0.05)
    raise AssertionError("it never came about")


def build_in_a_worker(text):
    programs, source = fresh_programs(), source_of(text)
    programs.order({source: 1.0})
    wait_until(lambda: programs.has_arrived(source) or not programs.workers.can_work)
    assert source.name in programs.at_hand([source]) and programs.is_stored(source)
    programs.workers.dismiss()

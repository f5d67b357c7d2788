"""Workers build beside the process, which never depends on them and never leaves them behind."""

import os
import signal
import sys
from pathlib import Path

import pytest
from child_processes import output_of, start
from workers import build_in_a_worker, fresh_programs, source_of, wait_until

from cldiff import errors
from cldiff.runtime import build_workers, building, disk_cache

# It has no `__main__` guard, and says when a worker has a program that takes long to build.
BUSY_SCRIPT = """
import signal, sys, time
import cldiff
from workers import source_of, wait_until
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits it ignored.
programs = cldiff.get_default_device().queue.programs
programs.workers._limit, programs.workers.niceness = 1, 0
lines = "".join(f"x[{n}] = tan(x[{n + 1}]) + pow(x[0], x[{n + 2}]);" for n in range(2000))
source = source_of("__attribute__((flatten)) kernel void slow(global float16 *x) {%s}" % lines)
programs.order({source: 1.0})
wait_until(lambda: programs._orders[source.name].due)
print(programs.workers._processes[0].pid, flush=True)
time.sleep(float(sys.argv[1]))
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CLDIFF_CACHE_DIR", str(tmp_path))


def large_sources(count, last="1"):
    """Return kernels that look long enough to share out, and are quick to build."""
    padding = " " * 200_000
    values = [*["1"] * (count - 1), last]
    return [
        source_of(f"kernel void k{n}(global int *x) {{ *x = {value}; {padding} }}")
        for n, value in enumerate(values)
    ]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[0] != "Z"
    except OSError:
        return False


def test_a_worker_builds_what_is_ordered(monkeypatch):
    monkeypatch.setattr(building, "from_source", None)
    build_in_a_worker("kernel void one(global int *x) { *x = 1; }")


@pytest.mark.parametrize("executable", ["/no/such/python", "/bin/false", "/bin/echo"])
def test_the_process_builds_if_no_worker_can(executable, monkeypatch):
    monkeypatch.setattr(sys, "executable", executable)
    store = fresh_programs()
    assert store.kernels(large_sources(3)).keys() == {"k0", "k1", "k2"}
    wait_until(lambda: not store.workers.can_work)


def test_the_process_builds_what_a_worker_is_late_with(monkeypatch):
    monkeypatch.setattr(build_workers, "_PATIENCE", 0.01)
    silent = "import pickle, sys; pickle.dump(0, sys.stdout.buffer); sys.stdout.flush(); input()"
    monkeypatch.setattr(
        build_workers, "_COMMAND", silent.replace("input()", "sys.stdin.buffer.read()")
    )
    store, (source,) = fresh_programs(), large_sources(1)
    store.order({source: 1.0})
    wait_until(lambda: store._orders[source.name].due)
    assert source.name in store.kernels([source])
    store.workers.dismiss()


def test_a_failure_in_a_worker_is_reported_with_its_log():
    store, (source,) = fresh_programs(), large_sources(1, last="misspelt")
    store.order({source: 1.0})
    wait_until(lambda: store._orders[source.name].due == 0)
    with pytest.raises(errors.BuildProgramFailure, match="misspelt"):
        store.kernels([source])
    store.workers.dismiss()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGKILL])
def test_a_process_that_ends_during_a_build_leaves_nothing(ending, tmp_path):
    cache = tmp_path / "child"  # This process's own workers may deliver at any time.
    process = start("-c", BUSY_SCRIPT, "1000" if ending else "0", CLDIFF_CACHE_DIR=cache)
    worker = int(process.stdout.readline())
    if ending:
        process.send_signal(ending)
    output_of(process, status=-ending if ending else 0)
    if ending is signal.SIGKILL:
        wait_until(lambda: not is_running(worker))
    assert not is_running(worker)
    # At most the note that the driver works, so the build was not waited for.
    assert sum(x.stat().st_size for x in cache.glob("programs/*")) < 100


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_worker_that_holds_the_interpreter_lock_ends_with_a_killed_parent(tmp_path):
    """pyopencl holds it while PoCL makes a binary, which is most of a build."""
    begun = tmp_path / "begun"
    stall = f"""
import itertools, pathlib
from cldiff.runtime.programs import Programs
def binary(self, text):
    if "slow" in text:
        pathlib.Path({str(begun)!r}).touch()
        sum(itertools.repeat(0))
Programs.binary = binary
"""
    patch = f"import cldiff.runtime.build_workers as w; w._COMMAND = {stall!r} + w._COMMAND"
    process = start("-c", patch + BUSY_SCRIPT, "1000")
    worker = int(process.stdout.readline())
    wait_until(begun.exists)
    process.kill()
    output_of(process, status=-signal.SIGKILL)
    try:
        wait_until(lambda: not is_running(worker))
    finally:
        if is_running(worker):
            os.kill(worker, signal.SIGKILL)


def test_what_a_killed_writer_left_is_removed(monkeypatch):
    disk_cache.store("kept", b"whole")
    left = disk_cache.directory() / "left.partial"
    left.write_bytes(b"half")
    os.utime(left, (0, 0))
    monkeypatch.setattr(disk_cache, "_writes", 0)
    disk_cache.store("other", b"whole")
    assert not left.exists() and disk_cache.load("kept") == b"whole"

"""The line that a long build prints."""

import io
import sys
import threading

import pytest

import cldiff
from cldiff.builder.assembly import KernelSource
from cldiff.runtime import building, notice, programs


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_run_of_long_builds_says_so_once_and_only_on_a_terminal(
    is_terminal, monkeypatch, tmp_path
):
    stream, compile, device = io.StringIO(), building.from_source, cldiff.get_default_device()
    stream.isatty = lambda: is_terminal

    def outlast_the_timer(*arguments):
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.join()
        return compile(*arguments)

    monkeypatch.setenv("CLDIFF_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(notice, "PATIENCE_SECONDS", 0.001)
    monkeypatch.setattr(notice, "_waited", 0.0)
    monkeypatch.setattr(building, "from_source", outlast_the_timer)
    fresh = programs.Programs(device.queue.context, device.handle)
    for name in "ab":
        fresh.kernels([KernelSource(name, (), f"kernel void {name}(global int *x) {{ *x = 1; }}")])
    assert stream.getvalue().count("cldiff: building kernels") == is_terminal

"""Random stateful programs give the same results compiled as plain, also under other tools.

`CLDIFF_TEST_STATEFUL_PROGRAMS` says how many to try.
"""

import bdb
import contextlib
import cProfile
import os
import pstats
import sys

import pytest
from coverage import Coverage
from replay_counts import as_data, counting
from stateful_programs import write_program

import cldiff

COUNT = int(os.environ.get("CLDIFF_TEST_STATEFUL_PROGRAMS", "16"))
FIRST = int(os.environ.get("CLDIFF_TEST_SEED", "0"))


def run(code, wrap):
    names = {"__name__": "program"}
    exec(code, names)
    return as_data(names["main"](wrap))


def check(numbers, tool=contextlib.nullcontext):
    """Return how many of some programs replayed, and how many were warned about."""
    replayed = warned = 0
    for number in numbers:
        source = write_program(number)
        code = compile(source, "<program>", "exec")
        expected = run(code, lambda function: function)
        with counting() as counts, tool():
            assert run(code, cldiff.compile) == expected, f"program {number}:\n{source}"
        assert len(counts.warnings) <= 1, f"program {number}"
        replayed, warned = replayed + (counts.replays > 0), warned + len(counts.warnings)
    return replayed, warned


def test_random_programs():
    replayed, warned = check(range(FIRST, FIRST + COUNT))
    print(f"{COUNT} programs: {replayed} replayed, {warned} warned")
    assert replayed > COUNT / 2 > warned > 0


@contextlib.contextmanager
def debugger():
    class Stepping(bdb.Bdb):
        def user_line(self, frame):
            stops.add(frame.f_code.co_name)

    stops, before = set(), sys.gettrace()
    stepping = Stepping(skip=["cldiff.*", "numpy.*", "pyopencl*"])
    stepping.reset()
    sys.settrace(hook := stepping.trace_dispatch)
    try:
        yield
        assert sys.gettrace() is hook
    finally:
        sys.settrace(before)
    assert "step" in stops


@contextlib.contextmanager
def profiler():
    with cProfile.Profile() as profile:
        hook = sys.getprofile()
        yield
        assert sys.getprofile() is hook
        write_program(0)
    assert "write_program" in pstats.Stats(profile).get_stats_profile().func_profiles


@contextlib.contextmanager
def both():
    with debugger(), profiler():
        yield


@contextlib.contextmanager
def coverage():
    measuring = Coverage(data_file=None, include=[__file__])
    measuring.start()
    try:
        hook = sys.gettrace()
        yield
        assert sys.gettrace() is hook
    finally:
        measuring.stop()


@pytest.mark.parametrize("tool", [debugger, profiler, both, coverage])
def test_other_tools_keep_their_hooks(tool):
    replayed, _ = check(range(6), tool)
    assert replayed >= 2

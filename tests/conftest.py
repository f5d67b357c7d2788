"""Tests of kernels and of running them use small data, which the host would compute by itself."""

import pytest

from cldiff.execution.context import context
from cldiff.graph.host import limits

KERNEL_FOLDERS = {
    *("capture", "compiler", "drivers", "execution", "interpreter", "kernel"),
    *("ops", "pitfalls", "properties", "runtime", "tensor_cores"),
}


def pytest_addoption(parser):
    parser.addoption("--on-host", action="store_true", help="let the host compute in every test")


@pytest.fixture(autouse=True)
def forget_what_earlier_tests_left_pending():
    """Their garbage would otherwise be computed, and counted, with this test's work."""
    context.pending.clear()
    context.hosted.clear()


@pytest.fixture(autouse=True)
def leave_small_data_to_kernels(request, monkeypatch):
    if request.path.parent.name in KERNEL_FOLDERS and not request.config.getoption("--on-host"):
        monkeypatch.setenv("CLDIFF_HOST", "0")  # For child processes.
        with limits.zeroed():
            yield
    else:
        yield

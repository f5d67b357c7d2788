"""Tests of kernels and of running them use small data, which the host would compute by itself."""

import gc
import os

import pytest

from cldiff.execution import executor, submission
from cldiff.execution.context import context
from cldiff.graph.host import limits
from cldiff.ops.neural import attention

KERNEL_FOLDERS = {
    *("capture", "compiler", "drivers", "execution", "interpreter", "kernel"),
    *("ops", "pitfalls", "properties", "runtime", "tensor_cores"),
}


def pytest_addoption(parser):
    parser.addoption("--on-host", action="store_true", help="let the host compute in every test")


def pytest_configure():
    # Hundreds of child processes import the package, and each would compile it again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Every core has a worker, from which the idle threads of NumPy's BLAS would take time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(5000)  # As `python -m cldiff run` has it.


@pytest.fixture(autouse=True, scope="module")
def spare_the_collector():
    """Each of its passes would visit all the plans and modules that earlier files left."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def without_builds(monkeypatch):
    """Interpret even compiled steps, here and in child processes, unless the run says otherwise."""
    monkeypatch.setenv("CLDIFF_INTERPRET", os.environ.get("CLDIFF_INTERPRET", "always"))


@pytest.fixture
def plan_for(monkeypatch):
    """Return a function that has every device's work planned for a given target."""

    def choose(target):
        for module in (submission, executor, attention):
            monkeypatch.setattr(module, "target_for", lambda device: target)

    return choose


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

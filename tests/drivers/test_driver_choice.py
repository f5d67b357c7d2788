"""Which driver is chosen, and what is said when none will do."""

import os
import pickle
import shutil
import sys
from typing import NamedTuple

import pyopencl as cl
import pytest
from child_processes import output_of, start

import cldiff
from cldiff import errors
from cldiff.runtime import advice, building, discovery

CPU, GPU, ACCELERATOR = cl.device_type.CPU, cl.device_type.GPU, cl.device_type.ACCELERATOR
POCL = "Portable Computing Language"
needs_pocl = pytest.mark.skipif(
    {x.platform for x in cldiff.devices()} != {POCL}, reason="needs PoCL as the only driver"
)


class Platform(NamedTuple):
    name: str


class Handle(NamedTuple):
    platform: Platform
    type: int
    driver_version: str
    max_compute_units: int
    global_mem_size: int = 8 << 30
    host_unified_memory: bool = True


BEST_FIRST = [
    Handle(Platform("NVIDIA CUDA"), GPU, "580.1", 132, 80 << 30, False),
    Handle(Platform("Intel(R) OpenCL Graphics"), GPU, "24.1", 512, 16 << 30, False),
    Handle(Platform(POCL), GPU, "7.0", 132, 80 << 30, False),
    Handle(Platform("Intel(R) OpenCL HD Graphics"), GPU, "24.1", 96, 100 << 30),
    Handle(Platform(POCL), CPU, "7.0", 2),
    Handle(Platform(POCL), CPU, "3.0-rc2", 2),
    Handle(Platform("Intel(R) OpenCL"), CPU, "2022.13", 2),
    Handle(Platform("rusticl"), CPU, "25.0.7", 8),
    Handle(Platform("Intel(R) FPGA Emulation Platform"), ACCELERATOR, "2022.13", 64),
]


def test_versions_and_compute_units_count_only_within_one_driver():
    assert sorted(BEST_FIRST, key=discovery._preference) == BEST_FIRST[::-1]
    assert [discovery.is_gpu(x) for x in BEST_FIRST] == [True] * 4 + [False] * 5


def test_a_driver_that_cannot_build_is_passed_over(monkeypatch):
    broken, working, last = BEST_FIRST[4], *BEST_FIRST[6:8]
    monkeypatch.setattr(building, "build_problem", {broken: "the broken one", working: None}.pop)
    with pytest.warns(UserWarning, match="skipping the broken one"):
        assert discovery._those_that_build([broken, working, last]) == [working, last]


@needs_pocl
def test_when_no_driver_builds_one_error_gives_the_command():
    broken = {"POCL_EXTRA_BUILD_FLAGS": "-Dvoid=broken"}
    check = start("-m", "cldiff", "check", **broken)
    script = start("-c", "import cldiff; cldiff.randn(2).exp().tolist()", **broken)
    for output in (output_of(check, status=1), output_of(script, status=1)):
        assert output.count("cannot build any kernel") == 1
        assert output.strip().endswith(advice.driver())


@pytest.mark.parametrize(
    ("system", "manager", "command"),
    [
        ("linux", "apt", "`apt install pocl-opencl-icd`"),
        ("linux", "dnf", "`dnf install pocl`"),
        ("linux", None, "pocl-cpu pyopencl`"),
        ("darwin", "apt", "pocl-cpu pyopencl`"),
    ],
)
def test_the_advice_suits_the_system(system, manager, command, monkeypatch):
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(shutil, "which", lambda program: program == manager)
    assert command in advice.driver()


@pytest.mark.parametrize("name", ["cuda:99", "mps"])
def test_an_absent_device_has_a_name_and_raises_when_used(name):
    device = cldiff.device(name)
    assert device.type == name.split(":")[0]
    assert device == cldiff.device(name) == pickle.loads(pickle.dumps(device))
    assert device != cldiff.ones(1).device
    for use in (
        lambda: cldiff.ones(1, device=device),
        lambda: cldiff.tensor([1], device=name),
        lambda: cldiff.ones(1).to(device),
        lambda: cldiff.nn.Linear(1, 1).to(name),
        lambda: cldiff.set_default_device(device),
        lambda: cldiff.memory_allocated(device),
        lambda: device.name,
    ):
        with pytest.raises(errors.DeviceNotFound, match="there is no device"):
            use()


@needs_pocl
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cores cannot be chosen here")
def test_only_the_allowed_cores_are_counted():
    script = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import cldiff
print(cldiff.get_num_threads(), cldiff.device("cpu").max_compute_units)
"""
    assert output_of(start("-c", script)).split() == ["1", "1"]

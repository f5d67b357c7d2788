"""The self-check, Oclgrind, a second driver, and machines with no driver."""

import os
import shutil
from types import SimpleNamespace

import pytest
from child_processes import ROOT, output_of, start

import cldiff
from cldiff import errors, selfcheck
from cldiff.compiler import target
from cldiff.execution import renting
from cldiff.execution.submission import interpreting
from cldiff.runtime import discovery, driver


def test_the_self_check_passes(capsys):
    assert selfcheck.main() == 0, capsys.readouterr().out
    report = capsys.readouterr().out
    assert cldiff.get_default_device().name in report
    assert all(case.name in report for case in selfcheck.CASES)


def test_the_self_check_notices_wrong_values_and_errors():
    cases = [
        selfcheck.Case("right", [(3,)], lambda x: x * 2),
        selfcheck.Case("wrong", [(3,)], lambda x: x * 2, lambda x: x * 2.001),
        selfcheck.Case("not a number", [(3,)], lambda x: x * cldiff.nan, lambda x: x),
        selfcheck.Case("broken", [(3,)], lambda x: x.view(2), lambda x: x),
    ]
    found = selfcheck.problems(cldiff.get_default_device(), cases)
    assert [name for name, problem in found.items() if problem] == [x.name for x in cases[1:]]


def test_with_no_driver_the_check_and_the_first_operation_say_what_to_install():
    no_driver = "import pyopencl; pyopencl.get_platforms = list; import cldiff.selfcheck; "
    attempts = ["raise SystemExit(cldiff.selfcheck.main())", "cldiff.ones(2).exp().tolist()"]
    for process in [start("-c", no_driver + attempt) for attempt in attempts]:
        output = output_of(process, status=1)
        assert "No usable OpenCL device" in output
        assert "install" in output.lower()


def test_broken_and_empty_platforms_are_skipped(monkeypatch):
    def fail():
        raise driver.DriverError("no devices")

    expected = discovery.working_handles()
    others = [SimpleNamespace(version="OpenCL 1.2", get_devices=x) for x in (fail, list)]
    monkeypatch.setattr(discovery, "platforms", lambda: others + driver.platforms() * 2)
    assert discovery.working_handles() == expected


def test_a_missing_linker_is_named_before_it_can_end_the_process(monkeypatch):
    if not all("PoCL 3.0" in x.handle.platform.version for x in cldiff.devices()):
        pytest.skip("only the PoCL that pip installs needs the system's linker")
    monkeypatch.setattr(shutil, "which", lambda program: None)
    with pytest.raises(errors.DeviceNotFound, match="install gcc"):
        discovery.working_handles()


@pytest.mark.parametrize("when", ["never", "always"])
def test_a_kernel_that_cannot_have_a_whole_group_falls_back_to_single_items(when, monkeypatch):
    programs = cldiff.get_default_device().queue.programs
    built = programs.kernels

    def limited(sources):
        kernels = {name: kernel.copy() for name, kernel in built(sources).items()}
        for kernel in kernels.values():
            kernel.group_limit = 1
        return kernels

    monkeypatch.setenv("CLDIFF_TARGET", "gpu")
    monkeypatch.setattr(target, "_single_item_devices", set())
    monkeypatch.setattr(programs, "kernels", limited)
    monkeypatch.setattr(renting, "_renting", renting.Renting)
    with interpreting(when):
        assert cldiff.tensor([2.0] * 1234).sum().item() == 2468
    assert not target.target_for(cldiff.get_default_device()).is_gpu


@pytest.mark.skipif(not shutil.which("oclgrind"), reason="Oclgrind is not installed")
@pytest.mark.parametrize(
    ("templates", "buffers"),
    [
        ("cpu", "margin"),
        ("cpu", "exact"),
        pytest.param("gpu", "exact", marks=pytest.mark.slow),
    ],
)
def test_oclgrind_reports_nothing(templates, buffers, tmp_path):
    log = tmp_path / "log"
    checks = ["--data-races", "--max-errors", "5", "--log", str(log)]
    # Oclgrind cannot see that the lanes which are read from a buffer's margin are thrown away.
    checks += ["--uninitialized"] * (buffers == "exact")
    process = start(
        ROOT / "tests" / "drivers" / "oclgrind_workload.py",
        buffers,
        # Oclgrind crashes on some optimised vector code, and exits with 0 whatever it finds.
        launcher=["oclgrind", *checks, "--build-options", "-cl-opt-disable"],
        CLDIFF_TARGET=templates,
        CLDIFF_DEVICE="cpu",
        CLDIFF_CACHE_DIR=tmp_path,
    )
    output = output_of(process)
    assert "Oclgrind" in output
    assert f"{templates.upper()} templates" in output
    assert log.read_text() == ""


@pytest.mark.skipif(
    "CLDIFF_TEST_SECOND_DRIVER" not in os.environ,
    reason="CLDIFF_TEST_SECOND_DRIVER does not name a folder with a second driver's .icd file",
)
def test_the_quick_tests_pass_on_a_second_driver():
    vendors = {"OCL_ICD_VENDORS": os.environ["CLDIFF_TEST_SECOND_DRIVER"]}
    version = "import cldiff; print(cldiff.get_default_device().handle.platform.version)"
    assert output_of(start("-c", version, **vendors)) != output_of(start("-c", version))
    quick = [
        ROOT / "tests" / x
        for x in ("pitfalls/test_pitfalls_values.py", "properties/test_programs.py")
    ]
    output_of(
        start("-m", "pytest", "-q", *quick, f"{__file__}::test_the_self_check_passes", **vendors)
    )

"""pip's PoCL: on processors that its LLVM takes for others, and with a shortened header."""

import pytest
from child_processes import ROOT, output_of, start

import cldiff
from cldiff.runtime import building, pocl_cpu

pytestmark = pytest.mark.skipif(
    "PoCL 3.0" not in cldiff.get_default_device().handle.platform.version,
    reason="the default driver is not the PoCL that pip installs",
)

# The driver's own `lgamma` calls much else, so it shows a library that does not fit the kernel.
COMPUTE = """
import math, cldiff
values = cldiff.tensor(range(3, 67)).float().lgamma().tolist()
assert all(math.isclose(y, math.lgamma(at), rel_tol=1e-6) for at, y in enumerate(values, 3))
"""
PRINT_NAME = """
import cldiff
from cldiff.runtime import pocl_cpu
print(pocl_cpu.name_field(cldiff.devices()[0].handle).value.decode())
"""
WITHOUT_THE_REMEDY = "import cldiff.runtime.pocl_cpu as p; p.correct_name = id"


def start_as(name, script, cache):
    folder = ROOT / "tests" / "drivers" / "forced_cpu"
    paths = f"{folder}:{ROOT}:{ROOT / 'tests'}"
    return start("-c", script, PYTHONPATH=paths, CLDIFF_TEST_CPU=name, CLDIFF_CACHE_DIR=cache)


def suitable_names():
    lanes = cldiff.get_default_device().handle.native_vector_width_float
    return [name.decode() for name in pocl_cpu.suitable_names(lanes)]


# Zen 5, Zen 4, Raptor Lake, and a virtual machine's made-up processor.
@pytest.mark.parametrize("name", ["generic", "znver3", "goldmont", "nocona"])
def test_a_misnamed_processor_computes(name, tmp_path):
    expected = name if name in suitable_names() else suitable_names()[0]
    assert output_of(start_as(name, COMPUTE + PRINT_NAME, tmp_path)).strip() == expected


def test_a_suitable_name_is_kept(tmp_path):
    name = suitable_names()[1]
    assert output_of(start_as(name, PRINT_NAME, tmp_path)).strip() == name


def test_the_forced_name_does_harm_without_the_remedy(tmp_path):
    output = output_of(start_as("generic", WITHOUT_THE_REMEDY + COMPUTE, tmp_path), status=1)
    assert "unknown target CPU" in output


def test_build_workers_correct_the_name_too(tmp_path):
    script = """
import cldiff
from workers import build_in_a_worker
build_in_a_worker("kernel void angle(global float16 *x) { x[0] = atan(x[0]); }")
"""
    output_of(start_as("generic", script, tmp_path))


@pytest.mark.parametrize(("call", "builds"), [("fabs", 1), ("JOIN(fa, bs)", 2)])
def test_the_whole_header_is_read_only_when_a_macro_hides_a_name(call, builds, monkeypatch):
    texts, build, device = [], building.build, cldiff.get_default_device()
    monkeypatch.setattr(building, "build", lambda *x: texts.append(x[2]) or build(*x))
    text = f"#define JOIN(a, b) a##b\nkernel void f(global float *x) {{ *x = {call}(*x); }}"
    building.from_source(device.queue.context, device.handle, text)
    assert len(texts) == builds
    assert "atan2" not in texts[0] and texts[0].count("\n") < 2000


@pytest.mark.parametrize("specialising", ["0", "1"])
def test_saved_programs_hold_no_bitcode_and_still_run(specialising, tmp_path):
    settings = {"CLDIFF_INTERPRET": "never", "POCL_WORK_GROUP_SPECIALIZATION": specialising}
    for _ in range(2):
        output_of(start("-c", COMPUTE, CLDIFF_CACHE_DIR=tmp_path, **settings))
    stored = [path.read_bytes() for path in (tmp_path / "programs").iterdir()]
    programs = [content for content in stored if b"poclbin" in content]
    assert programs and not any(b"program.bc" in content for content in programs)

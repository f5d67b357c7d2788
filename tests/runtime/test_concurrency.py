"""Threads, processes, and the caches that they share."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from child_processes import output_of, start

import cldiff
from cldiff import optim
from cldiff.builder.assembly import KernelSource
from cldiff.execution.submission import interpreting
from cldiff.runtime import building, disk_cache, kernels, programs

COMPUTE = "import cldiff; print((cldiff.tensor([1.0, 2.0]) * 2).tolist())"
ANSWER = "[2.0, 4.0]\n"


def fit(inputs, seed, compiled):
    truth = np.random.default_rng(seed).normal(size=(3, 2)).astype(np.float32)
    weight = cldiff.tensor(np.zeros_like(truth), requires_grad=True)
    optimizer = optim.SGD([weight], lr=0.3)
    targets = cldiff.tensor(inputs.numpy() @ truth)

    def step():
        optimizer.zero_grad()
        loss = (inputs @ weight - targets).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    step = cldiff.compile(step, disable=not compiled)
    losses = [step().item() for _ in range(150)]
    np.testing.assert_allclose(weight.detach().numpy(), truth, atol=1e-4)
    return losses


def test_four_threads_train_four_models_exactly_as_one_would():
    data = np.random.default_rng(0).normal(size=(32, 3)).astype(np.float32)
    jobs = [(seed, seed % 2 == 0) for seed in range(4)]
    shared = cldiff.tensor(data)
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(lambda job: fit(shared, *job), jobs))
    assert together == [fit(shared, *job) for job in jobs]


def test_eight_processes_share_one_cold_cache(tmp_path):
    processes = [start("-c", COMPUTE, CLDIFF_CACHE_DIR=tmp_path, TMPDIR=tmp_path) for _ in range(8)]
    assert [output_of(process) for process in processes] == [ANSWER] * 8
    assert list((tmp_path / "programs").iterdir())
    assert not list(tmp_path.rglob("cldiff-*"))


@pytest.mark.parametrize("doomed", ["cache", "temporary"])
def test_deleting_a_folder_during_a_run_costs_only_time(doomed, tmp_path):
    (tmp_path / "temporary").mkdir()
    script = f"""
import shutil, cldiff
x = cldiff.tensor([0.0, 0.0])
assert x.cos().tolist() == [1, 1]
shutil.rmtree({str(tmp_path / doomed)!r})
assert x.cos().tolist() == x.cosh().tolist() == [1, 1]
"""
    output_of(
        start("-c", script, CLDIFF_CACHE_DIR=tmp_path / "cache", TMPDIR=tmp_path / "temporary")
    )


def test_a_stored_kernel_is_found_in_any_company(tmp_path, monkeypatch):
    monkeypatch.setenv("CLDIFF_CACHE_DIR", str(tmp_path))
    device, compiled, build = cldiff.get_default_device(), [], building.from_source
    a, b, c = (KernelSource(x, (), f"kernel void {x}(global int *x) {{ *x = 1; }}") for x in "abc")
    programs.Programs(device.queue.context, device.handle).kernels([a, b])
    monkeypatch.setattr(building, "from_source", lambda *x: compiled.append(x[-1]) or build(*x))
    assert set(programs.Programs(device.queue.context, device.handle).kernels([c, b])) == {"b", "c"}
    assert compiled == [kernels.program_text([c])]


def test_a_damaged_cache_costs_only_time(tmp_path):
    caches = {"CLDIFF_CACHE_DIR": tmp_path, "XDG_CACHE_HOME": tmp_path}
    output_of(start("-c", COMPUTE, **caches))
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert files
    for path in files:
        path.write_bytes(path.read_bytes()[:-100] + bytes(50))
    assert output_of(start("-c", COMPUTE, **caches)) == ANSWER


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    # Permissions do not stop an administrator, but nobody can make a folder inside a file.
    (blocked := tmp_path / "file").touch()
    process = start("-c", COMPUTE, CLDIFF_CACHE_DIR=blocked, XDG_CACHE_HOME=blocked, HOME=blocked)
    assert output_of(process) == ANSWER


def test_the_disk_cache_drops_the_least_recently_used(tmp_path, monkeypatch):
    monkeypatch.setenv("CLDIFF_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(disk_cache, "LIMIT_BYTES", 3500)
    monkeypatch.setattr(disk_cache, "_WRITES_BETWEEN_PRUNES", 1)
    for age, key in enumerate("abc"):
        disk_cache.store(key, bytes(1000))
        os.utime(disk_cache._path(key), (age, age))
    disk_cache.load("a")
    # Like a file that another process renames, this is listed and then not found.
    (disk_cache.directory() / "gone").symlink_to(tmp_path / "nowhere")
    disk_cache.store("d", bytes(1000))
    assert [key for key in "abcd" if disk_cache.load(key)] == ["a", "c", "d"]


def test_kernels_in_memory_are_bounded(monkeypatch):
    queue = cldiff.get_default_device().queue
    monkeypatch.setattr(programs, "KERNELS_KEPT", 1)
    monkeypatch.setattr(queue.programs, "_kernels", queue.programs._kernels.copy())
    x = cldiff.tensor([2.0] * 4321)
    with interpreting("never"):
        assert ((x * 2)[-1].item(), x.sum().item()) == (4, 8642)
    assert len(queue.programs._kernels) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the system cannot fork")
def test_a_forked_child_raises_and_its_parent_goes_on():
    script = f"""
import os, cldiff
cldiff.devices()
if os.fork() == 0:
    try:
        {COMPUTE}
    except RuntimeError as error:
        print(error)
    raise SystemExit
os.wait()
{COMPUTE}
"""
    output = output_of(start("-c", script))
    assert "'spawn'" in output
    assert output.endswith(ANSWER)


def test_a_process_can_end_with_work_in_the_queue():
    script = """
import cldiff
from cldiff.execution.pending import submit
x = cldiff.tensor([1.0] * 100_000)
for _ in range(300):
    x = x * 2
    submit()
"""
    assert output_of(start("-c", script)) == ""

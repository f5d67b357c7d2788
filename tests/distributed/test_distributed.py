import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from mpi_launch import mpiexec, needs_mpi

import cldiff
from cldiff import distributed as dist
from cldiff.utils.data import DistributedSampler


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    run = mpiexec(Path(__file__).with_name("mpi_scenarios.py"), folder)
    assert run.returncode == 0, run.stderr
    return [cldiff.load(folder / rank) for rank in "01"]


@needs_mpi
def test_collectives(results):
    shared = {"SUM": [5, 9], "AVG": [2.5, 4.5], "PRODUCT": [6, 20], "MIN": [2, 4], "MAX": [3, 5]}
    shared |= {"large": 2**61 + 1, "flags": [True, False]}
    for rank, found in enumerate(results):
        assert found["collectives"] == shared | {"view": [[1, rank], [1, rank]]}


@needs_mpi
def test_narrow_types_are_reduced_in_32_bits(results):
    halves, integers = [1, "[-1.0, nan]", [1.5, 3], [0.5, 3]], [-2, -1, -1]
    expected = {"float16": halves, "bfloat16": halves, "int8": integers, "int16": integers}
    assert [found["narrow"] for found in results] == [expected, expected]


@needs_mpi
@pytest.mark.parametrize(
    ("how", "messages"), [("plain", 3), ("compiled", 3), ("small messages", 6)]
)
def test_steps_start_from_rank_0_and_use_the_mean_gradient(results, how, messages):
    assert [found[how] for found in results] == 2 * [([[-5, -4], [-3, -3], [0, 0]], messages)]


@needs_mpi
@pytest.mark.parametrize(
    ("scenario", "first", "second"),
    [
        ("accumulation", ([1, 0], [2, 2]), ([1, 2], [2, 2])),
        ("unused", ([0.5, 0.5], None), ([0.5, 0.5], None)),
        ("buffers", (5, 6), (5, 6)),
        ("order", ([1, 1], [2, 2], [[4, 4], [6, 6]]), ([1, 1], [2, 2], [[1, 2], [2, 4]])),
        ("extremes", *2 * [["[nan, nan, -2.0, 0.0, inf]", "[nan, nan, -3.0, -0.0, -inf]"]]),
        ("parts", *2 * [([1, 1], [4, 4])]),
        ("share", [0, 2, 4], [1, 3, 0]),
    ],
)
def test_each_rank_gets(results, scenario, first, second):
    assert [found[scenario] for found in results] == [first, second]


@needs_mpi
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("raise KeyError('lost sample')", "lost sample"),
        ("raise SystemExit('no data here')", "no data here"),
        ("raise SystemExit", "rank 1 is at the end of its program"),
        ("dist.all_reduce(cldiff.tensor([1.0, 2.0]))", "all_reduce (sum, 2 of float32)"),
    ],
)
def test_one_failing_process_ends_the_job_with_its_cause(line, cause):
    script = (
        "import cldiff, cldiff.distributed as dist\n"
        "dist.init_process_group()\n"
        f"if dist.get_rank(): {line}\n"
        "dist.barrier()\n"
        "print('went on')"
    )
    run = mpiexec("-c", script)
    assert run.returncode != 0
    assert cause in run.stderr
    assert "went on" not in run.stdout
    assert "TIMED OUT" not in (run.stdout + run.stderr).upper()


@needs_mpi
def test_the_script_in_the_manual_learns(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "distributed.md").read_text("utf-8")
    run = mpiexec("-c", re.search(r"```python\n(.*?)```", page, re.S)[1], folder=tmp_path)
    assert run.returncode == 0, run.stderr
    first, _, last = map(float, run.stdout.split())
    assert last < first
    assert list(cldiff.load(tmp_path / "model.safetensors")) == ["weight", "bias"]


@needs_mpi
def test_a_script_may_end_mpi_itself():
    script = (
        "import cldiff.distributed as dist\n"
        "from mpi4py import MPI\n"
        "dist.init_process_group()\n"
        "MPI.Finalize()\n"
        "assert not dist.is_initialized()"
    )
    run = mpiexec("-c", script)
    assert (run.returncode, run.stderr) == (0, "")


@needs_mpi
def test_slurm_tasks_that_mpi_did_not_join_are_refused():
    command = [sys.executable, "-c", "import cldiff; cldiff.distributed.init_process_group()"]
    environment = os.environ | {"SLURM_NTASKS": "2"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "Slurm runs 2 tasks" in run.stderr


@pytest.mark.parametrize(
    ("allowed", "share"), [([{0, 1, 2, 3}] * 2, "2"), ([{0, 1, 2}, {3, 4, 5}], "3")]
)
def test_processes_share_the_cores_that_they_may_use(monkeypatch, allowed, share):
    cldiff.get_default_device()
    monkeypatch.setattr(os, "environ", {"CLDIFF_DEVICE": "gpu:0"})
    dist.group._share_machine(0, allowed)
    assert os.environ["POCL_MAX_PTHREAD_COUNT"] == share


def test_mpi_is_imported_only_when_a_group_starts():
    script = (
        "import sys, cldiff\nsys.modules['mpi4py'] = None\ncldiff.distributed.init_process_group()"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "cldiff[distributed]" in run.stderr.splitlines()[-1]


@pytest.mark.parametrize("arguments", [("pigeon",), ("mpi", "file://shared")])
def test_other_ways_to_connect_are_refused(arguments):
    with pytest.raises(ValueError, match=r"unknown backend|drop init_method"):
        dist.init_process_group(*arguments)


def test_there_is_no_rank_without_a_group():
    assert not dist.is_initialized()
    with pytest.raises(ValueError, match="call init_process_group"):
        dist.get_rank()


@pytest.mark.parametrize(
    ("size", "drop_last", "length", "covered"),
    [(9, False, 3, 9), (10, False, 4, 10), (10, True, 3, 9), (1, False, 1, 1), (0, False, 0, 0)],
)
def test_the_samplers_share_the_data_evenly(size, drop_last, length, covered):
    samplers = [DistributedSampler(range(size), 3, rank, drop_last=drop_last) for rank in range(3)]
    assert {len(x) for x in samplers} == {len(list(x)) for x in samplers} == {length}
    assert len({index for sampler in samplers for index in sampler}) == covered


def test_the_order_changes_only_with_the_epoch():
    sampler = DistributedSampler(range(100), 2, 0)
    first = list(sampler)
    assert list(sampler) == first != sorted(first)
    sampler.set_epoch(1)
    assert list(sampler) != first

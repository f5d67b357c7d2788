"""Which kernels are interpreted, and when built ones take their place."""

import itertools

import numpy as np
import pytest
from child_processes import output_of, start
from workers import fresh_programs, source_of, wait_until

import cldiff
from cldiff import kernel
from cldiff.compiler.target import target_for
from cldiff.execution import renting, supply
from cldiff.execution.submission import interpreting

_exponents = itertools.count(1)
on_a_processor = pytest.mark.skipif(
    cldiff.get_default_device().device_type == "gpu", reason="this is little work for a card"
)


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    """The device's kernels, with the interpreters but an empty disk cache, and no workers."""
    device = cldiff.get_default_device()
    with interpreting("always"):
        cldiff.ones(5000).exp().sum().item()
    monkeypatch.setenv("CLDIFF_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(supply, "_SECONDS_BETWEEN_REVIEWS", 0.0)
    monkeypatch.setattr(device.queue.programs.workers, "_limit", 0)
    monkeypatch.setattr(device.queue.programs, "first_build_seconds", 0.0)
    return device.queue.programs


def new_function():
    """Return a function whose kernel no other test has built."""
    rounds = next(_exponents)

    def function(x):
        for _ in range(rounds):
            x = (x * x + x).tanh().abs().sqrt()
        return x

    return function


def interpreted(function, x):
    """Return whether a call was interpreted, and its result."""
    with cldiff.profile() as profile:
        result = function(x).numpy()
    (was_interpreted,) = {run.is_interpreted for run in profile.kernels}
    return was_interpreted, result


@pytest.mark.parametrize("wrap", [lambda f: f, cldiff.compile], ids=["plain", "compiled"])
def test_a_kernel_is_built_once_its_rent_nears_the_price(wrap, monkeypatch):
    function, x = wrap(new_function()), cldiff.randn(999).compute()
    for _ in range(4):
        was_interpreted, first = interpreted(function, x)
        assert was_interpreted
    monkeypatch.setattr(renting, "_SECONDS_A_LAUNCH", 1.0)
    was_interpreted, later = interpreted(function, x)
    assert not was_interpreted and np.array_equal(first, later)


def test_a_hot_kernel_is_built_behind_the_run(programs, monkeypatch):
    monkeypatch.setattr(programs, "workers", fresh_programs().workers)
    monkeypatch.setattr(programs, "_build_all", None)
    monkeypatch.setattr(renting, "_LEAST_RENT_FOR_AN_ORDER", 0.0)
    monkeypatch.setattr(renting.Lease, "is_due", lambda *arguments: False)
    function, x = new_function(), cldiff.randn(999).compute()
    was_interpreted, first = interpreted(function, x)
    assert was_interpreted
    wait_until(lambda: not interpreted(function, x)[0])
    assert np.array_equal(first, function(x).numpy())
    programs.workers.dismiss()


def test_rent_is_carried_over_to_the_next_run(programs, monkeypatch):
    counts, source = np.zeros(2, np.uint32), source_of("kernel void short_lived() {}")
    monkeypatch.setattr(renting, "_SECONDS_A_LAUNCH", 0.002)
    for run in range(2):
        lease = renting.Lease(source, programs, 0, counts, 0.0)
        assert not lease.is_due()
        counts[1] = 4
        assert lease.rent == pytest.approx(0.008 * (run + 1))
        lease.carry_over()
    assert renting.Lease(source, programs, 0, counts, 0.0).is_due()


@on_a_processor
def test_much_work_is_built_at_once():
    assert not interpreted(new_function(), cldiff.zeros(1 << 24).compute())[0]


@on_a_processor
def test_much_arithmetic_on_little_data_is_built_at_once():
    function, x = new_function(), cldiff.randn(9000).compute()
    assert not interpreted(lambda x: function(x[:, None] - x).sum(1), x)[0]


def test_a_card_waits_for_the_kernels_that_an_earlier_run_kept_interpreting(monkeypatch):
    device = cldiff.get_default_device()
    rental = renting.renting_for(device.queue, target_for(device))
    old, new = (rental.lease(source_of(f"kernel void {x}() {{}}")) for x in ("old", "new"))
    monkeypatch.setattr(old, "earlier", 0.01)
    monkeypatch.setattr(rental, "_is_on_a_card", True)
    assert rental._is_run_again({old: 0.9, new: 0.1})
    assert not rental._is_run_again({old: 0.5, new: 0.5})


def test_a_kernel_with_text_of_its_own_is_built():
    cube = kernel.build([], [kernel.float32.code("3.0f * 9.0f")], shape=(2,))
    was_interpreted, result = interpreted(lambda _: cube()[0], None)
    assert not was_interpreted and result.tolist() == [27, 27]


def test_kernels_are_built_where_the_interpreter_does_not_build(monkeypatch):
    monkeypatch.setattr(renting, "_renting", renting.Renting)
    for machine in (renting.CpuMachine, renting.GpuMachine):
        broken = [source_of("kernel void broken() { misspelt; }")] * len(machine.buffer_counts)
        monkeypatch.setattr(machine, "sources", lambda self, complete, broken=broken: broken)
    with interpreting("always"):
        was_interpreted, result = interpreted(abs, cldiff.full((999,), -3.0))
    assert not was_interpreted and set(result) == {3}


def test_the_profile_says_what_was_interpreted():
    x = cldiff.randn(999).compute()
    with cldiff.profile() as profile:
        new_function()(x).numpy()
    assert "(interpreted)" in profile.table()


def test_an_unknown_setting_is_refused(monkeypatch):
    monkeypatch.setenv("CLDIFF_INTERPRET", "yes")
    with pytest.raises(ValueError, match="'always' or 'never', not 'yes'"):
        new_function()(cldiff.ones(999).compute()).numpy()


def test_warm_leaves_nothing_to_build(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("import torch\nprint(torch.ones(9000).exp().sum().item())")
    assert str(tmp_path) in output_of(start("-m", "cldiff", "warm", script))
    later = """
import cldiff
from cldiff.runtime import building
building.from_source = None
with cldiff.profile() as profile:
    cldiff.ones(9000).exp().sum().item()
assert not any(run.is_interpreted for run in profile.kernels)
cldiff.randn(40, 30).matmul(cldiff.ones(30, 20)).double().sin().sum().item()
"""
    output_of(start("-c", later))


def test_warm_says_when_the_cache_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    process = start("-m", "cldiff", "warm", CLDIFF_CACHE_DIR=tmp_path / "file")
    assert "Not a directory" in output_of(process, status=1)

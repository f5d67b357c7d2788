"""A plan serves a range of sizes and later runs, and is the same plan whatever came before."""

import numpy as np
import pytest
from child_processes import output_of, start

import cldiff
from benchmarks import kernels
from benchmarks.kernels import given, request_of
from cldiff import nn
from cldiff.caching import Cache
from cldiff.compiler import emission, planning, recipes
from cldiff.nn import functional as F


def forget(monkeypatch):
    """Lose what this process has planned, as a new one would."""
    monkeypatch.setattr(recipes, "_families", Cache(recipes._BYTES_KEPT))
    monkeypatch.setattr(emission, "_written", Cache(emission._ROUTINES_KEPT))


@pytest.fixture
def passes(monkeypatch, tmp_path):
    """Empty caches, and a list that grows each time the compiler's passes run."""
    monkeypatch.setenv("CLDIFF_CACHE_DIR", str(tmp_path))
    forget(monkeypatch)
    runs, run = [], planning._run_passes
    monkeypatch.setattr(planning, "_run_passes", lambda *given: runs.append(1) or run(*given))
    return runs


def planned_afresh(request, target):
    with pytest.MonkeyPatch.context() as monkeypatch:
        forget(monkeypatch)
        monkeypatch.setattr(recipes, "reusing", lambda function, *given: function(*given))
        return planning.make_plan(request, target)


def normalised(rows):
    layers = nn.Linear(13, 24), nn.BatchNorm1d(24), nn.ReLU(), nn.Linear(24, 3)
    return kernels.training_step(nn.Sequential(*layers), given(rows, 13))


def views(length):
    x = given(6, length).requires_grad_()
    last, folded = x.exp()[:, -1], x.t().reshape(3, 2 * length).flip(1)
    total = last.sum() + F.pad(folded, (1, 2)).softmax(1).var() + x.cumsum(1).amax()
    return [total, *cldiff.autograd.grad(total, x)]


def attention(length):
    x = given(2, length, 16)
    mixed = F.scaled_dot_product_attention(x, x, x, is_causal=True)
    return [F.max_pool1d(F.conv1d(mixed.transpose(1, 2), given(8, 16, 3), padding=1), 2)]


@pytest.mark.parametrize("target", [kernels.CPU, kernels.GPU], ids=["cpu", "gpu"])
@pytest.mark.parametrize("program", [normalised, views, attention])
def test_a_reused_plan_is_the_one_that_the_passes_would_make(program, target, passes):
    requests = [request_of(program, size) for size in (47, 51, 53, 24, 3, 48, 55, 1001)]
    plans = [planning.make_plan(request, target) for request in requests]
    assert len(passes) < len(requests)
    assert plans == [planned_afresh(request, target) for request in requests]


def test_two_hundred_batch_sizes_need_few_plans_and_few_kernels(passes):
    plans = [planning.make_plan(request_of(normalised, n), kernels.CPU) for n in range(2, 202)]
    names = {step.assembly.source.name for plan in plans for step in plan.steps}
    assert len(passes) <= 20
    assert len(names) <= 3 * len(plans[-1].steps)


def test_a_gpu_builds_a_small_encoder_once_for_all_its_lengths(passes):
    lengths = (54, 47, 20, 32, 33, 40, 59)
    plans = [planning.make_plan(request_of(kernels.encoder, 16, n), kernels.GPU) for n in lengths]
    assert len({tuple(step.assembly.source for step in plan.steps) for plan in plans}) == 1
    assert len(passes) <= 3


def test_a_constant_tells_plans_apart_even_where_it_compares_equal(passes):
    def padded(number):
        return [F.pad(given(5).exp(), (1, 1), value=number)]

    requests = [request_of(padded, zero) for zero in (0.0, -0.0)]
    for request in requests:
        assert planning.make_plan(request, kernels.CPU) == planned_afresh(request, kernels.CPU)


def test_a_size_past_the_limit_is_refused_after_smaller_ones(passes):
    def plan(length):
        request = request_of(lambda: [given(1).expand(length).exp()])
        return planning.make_plan(request, kernels.CPU)

    plan(33), plan(35)
    with pytest.raises(cldiff.errors.InvalidBufferSize, match=r"\(4294967297,\)"):
        plan(2**32 + 1)


def test_stored_plans_serve_new_sizes_unless_damaged_or_outdated(passes, monkeypatch, tmp_path):
    def runs_in_a_new_process(*lengths):
        forget(monkeypatch)
        requests, before = [request_of(views, length) for length in lengths], len(passes)
        plans = [planning.make_plan(request, kernels.CPU) for request in requests]
        runs = len(passes) - before
        assert plans == [planned_afresh(request, kernels.CPU) for request in requests]
        return runs

    assert runs_in_a_new_process(37, 41) == 2
    assert runs_in_a_new_process(37, 43) == 0
    for path in (tmp_path / "programs").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert runs_in_a_new_process(37) == 1
    assert runs_in_a_new_process(37) == 0
    monkeypatch.setattr(recipes, "_SOURCE_DIGEST", "another release")
    assert runs_in_a_new_process(37) == 1


COUNT_PLANS = """
from benchmarks import kernels
from cldiff.compiler import planning
run = planning._run_passes
planning._run_passes = lambda *given: print("planning") or run(*given)
planning.make_plan(kernels.request_of(kernels.PROGRAMS["mlp"]), kernels.CPU)
"""


def test_a_second_run_plans_nothing(tmp_path):
    runs = [output_of(start("-c", COUNT_PLANS, CLDIFF_CACHE_DIR=tmp_path)) for _ in range(2)]
    assert runs == ["planning\n", ""]


def test_a_compiled_step_is_planned_once_for_all_runs(passes, monkeypatch):
    def train():
        weight = cldiff.tensor([1.0, 2.0], requires_grad=True)
        optimizer = cldiff.optim.Adam([weight], lr=0.5)

        @cldiff.compile
        def step():
            optimizer.zero_grad()
            weight.sum().backward()
            optimizer.step()

        step(), step()
        assert weight.tolist() == pytest.approx([0, 1], abs=1e-5)
        return len(passes)

    first = train()
    forget(monkeypatch)
    assert train() == first > 0


def test_the_count_in_a_mean_is_right_for_each_size_with_no_build():
    def check(rows):
        data = np.random.default_rng(rows).normal(size=(rows, 16)).astype(np.float32)
        mean, variance = cldiff.zeros(16), cldiff.zeros(16)
        result = F.batch_norm(
            cldiff.tensor(data), mean, variance, training=True, momentum=1, eps=0.5
        )
        expected = (data - data.mean(0)) / np.sqrt(data.var(0) + 0.5)
        np.testing.assert_allclose(result.numpy(), expected, atol=1e-5)
        np.testing.assert_allclose(variance.numpy(), data.var(0, ddof=1), rtol=1e-5)

    check(37)
    with cldiff.profile() as profile:
        check(41), check(43), check(45)
    assert profile.builds == 0

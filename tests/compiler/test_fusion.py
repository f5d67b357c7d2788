"""How many kernels the compiler launches and builds."""

import dataclasses

import numpy as np
import pytest
from training import compiled_step

import cldiff
from benchmarks import kernels, models
from benchmarks.workloads import NETWORKS
from cldiff import nn, optim
from cldiff.compiler.planning import make_plan


def launches_of_a_step(name):
    network = NETWORKS[name]
    step = compiled_step(network.build(cldiff))
    batch = [cldiff.tensor(array) for array in network.arrays()]
    first = step(*batch)
    with cldiff.profile() as profile:
        second = step(*batch)
    assert second.item() < first.item()
    assert profile.builds == 0
    return profile.launches


@pytest.mark.parametrize(
    ("name", "on_cpu", "on_gpu"),
    [
        ("mlp", 16, [8, 8]),
        ("cnn", 29, [14, 14]),
        ("gpt", 127, [73, 77]),
        ("mixer", 90, [43, 43]),
        ("encoder", 82, [46, 46]),
    ],
)
def test_the_launches_that_a_step_is_planned_as(name, on_cpu, on_gpu):
    """These are for fixed targets, and so exact. Lower them when the compiler gets better."""
    request = kernels.request_of(kernels.PROGRAMS[name])
    # A GPU's plain plan spares builds, which a replay's does not.
    targets = kernels.CPU, dataclasses.replace(kernels.GPU, spares_builds=False), kernels.GPU
    assert [len(make_plan(request, target).steps) for target in targets] == [on_cpu, *on_gpu]


def test_the_casts_of_autocast_add_no_launch():
    device = "cuda" if cldiff.cuda.is_available() else "cpu"
    program = cldiff.autocast(device, cldiff.bfloat16)(kernels.PROGRAMS["mlp"])
    assert len(make_plan(kernels.request_of(program), kernels.GPU).steps) == 8


def test_launches_of_the_mlp():
    assert launches_of_a_step("mlp") <= 16


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("mlp", 8),
        pytest.param("cnn", 16, marks=pytest.mark.slow),
        pytest.param("gpt", 76, marks=pytest.mark.slow),
    ],
)
def test_launches_with_the_gpu_templates(name, most, monkeypatch, without_builds):
    monkeypatch.setenv("CLDIFF_TARGET", "gpu")
    assert launches_of_a_step(name) <= most


def test_a_chain_and_both_its_gradients_take_two_launches():
    arrays = np.random.default_rng(0).uniform(0.1, 1.1, (2, 1 << 18)).astype(np.float32)
    x, y = (cldiff.tensor(array, requires_grad=True) for array in arrays)
    with cldiff.profile() as profile:
        value = models.chain(cldiff, x, y)
        value.backward()
        found = value.item(), x.grad.numpy(), y.grad.numpy()
    assert profile.launches <= 2
    wide_x, wide_y = arrays.astype(np.float64)
    np.testing.assert_allclose(found[0], models.chain(np, wide_x, wide_y), rtol=1e-6)
    upper_x = np.where(np.tanh(wide_x) * np.exp(-wide_y) > np.log(wide_y), np.exp(-wide_y), 0)
    root = np.sqrt(wide_x)
    lower_x = np.where(root < abs(wide_y - wide_x), 0.5 / root, np.sign(wide_x - wide_y))
    np.testing.assert_allclose(found[1], upper_x / np.cosh(wide_x) ** 2 + lower_x, atol=1e-5)


def test_reading_the_loss_before_backward_repeats_no_matmul():
    model = nn.Sequential(nn.Linear(24, 16), nn.Tanh(), nn.Linear(16, 8))
    x = cldiff.tensor(np.ones((12, 24), np.float32))
    cldiff.synchronize()
    with cldiff.profile() as profile:
        loss = model(x).square().sum()
        loss.item()
        loss.backward()
        cldiff.synchronize()
    first, second = 2 * 12 * 24 * 16, 2 * 12 * 16 * 8
    assert sum(kernel.flops for kernel in profile.kernels) == 2 * first + 3 * second


def test_a_read_leaves_unrelated_work_pending():
    x = cldiff.tensor([1.0, 2.0])
    unrelated, wanted = x.exp(), x + 1
    with cldiff.profile() as profile:
        assert wanted.tolist() == [2, 3]
    assert [kernel.operations for kernel in profile.kernels] == [("add",)]
    np.testing.assert_allclose(unrelated.numpy(), np.exp([1, 2]), rtol=1e-6)


def test_new_numbers_offsets_and_lengths_need_no_build():
    data = cldiff.tensor(np.arange(100, dtype=np.float32))
    (data[1:8] * 0.5).sum().item()
    with cldiff.profile() as profile:
        for start, length, factor in [(0, 7, 0.25), (13, 9, 3.0), (90, 10, -1.0)]:
            total = (data[start : start + length] * factor).sum().item()
            assert total == sum(range(start, start + length)) * factor
    assert profile.builds == 0


def test_a_write_into_a_large_tensor_does_not_copy_it():
    cache, row = cldiff.zeros(512, 64), cldiff.ones(64)
    cldiff.synchronize()
    with cldiff.profile() as profile:
        cache[7] = row
        cldiff.synchronize()
    assert [kernel.name.split("_")[0] for kernel in profile.kernels] == ["scatter"]
    assert np.flatnonzero(cache.numpy().any(1)).tolist() == [7]


@pytest.mark.slow
def test_a_transformer_on_every_length_builds_few_kernels():
    _, *layers = models.gpt(cldiff)
    words, positions = nn.Embedding(96, 128), nn.Embedding(128, 128)
    model = nn.Sequential(*layers)
    cldiff.synchronize()
    with cldiff.profile() as profile:
        for length in range(1, 101):
            tokens = cldiff.tensor(np.arange(2 * length).reshape(2, length) % 96)
            logits = model(words(tokens) + positions(cldiff.arange(length)))
            assert np.isfinite(logits.detach().numpy()).all()
    assert profile.builds <= 100


@pytest.mark.slow
def test_a_longer_lstm_builds_no_new_kernels(monkeypatch):
    # The GPU templates split the longer sum of the input weights' gradient, for one kernel more.
    monkeypatch.setenv("CLDIFF_TARGET", "cpu")
    lstm = nn.LSTM(8, 16)
    optimizer = optim.SGD(lstm.parameters(), lr=0.5)

    def step(x):
        optimizer.zero_grad()
        loss = (lstm(x)[0] - 0.5).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    short, long = cldiff.randn(100, 4, 8), cldiff.randn(1000, 4, 8)
    cldiff.synchronize()
    with cldiff.profile() as over_100:
        step(short)
    with cldiff.profile() as over_1000:
        losses = [step(long) for _ in range(2)]
    assert losses[1] < losses[0]
    names = [{kernel.name for kernel in run.kernels} for run in (over_100, over_1000)]
    assert over_1000.builds <= len(names[0])
    assert len(names[1]) <= len(names[0])

"""Memory stays flat over thousands of steps. Each loop runs in a process of its own."""

import sys
from pathlib import Path

import numpy as np
import pytest
from child_processes import output_of, start

import cldiff
from cldiff import nn, optim

STEPS, WARM_UP = 5000, 500
MOST_GROWTH = 20 << 20
STATUS = Path("/proc/self/statm")


def batch(rows=64):
    return cldiff.tensor(np.ones((rows, 256), np.float32))


def training(compiled=False):
    model = nn.Linear(256, 32)
    optimizer = optim.SGD(model.parameters(), lr=1e-4)

    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return cldiff.compile(step, disable=not compiled)


def never_read():
    step = training()
    while True:
        yield step(batch())


def replayed():
    step = training(compiled=True)
    while True:
        yield step(batch())


def total_with_history():
    step, total = training(), 0
    while True:
        yield (total := total + step(batch()))


def lazy_total():
    total = 0
    while True:
        yield (total := total + batch().sum())


def updates_by_hand():
    weight = cldiff.tensor(np.ones((256, 32), np.float32), requires_grad=True)
    while True:
        (batch() @ weight).mean().backward()
        with cldiff.no_grad():
            weight -= 1e-3 * weight.grad
        weight.grad = None
        yield weight


def changing_shapes():
    generator = np.random.default_rng(0)
    while True:
        x = cldiff.tensor(np.ones(generator.integers(100, 400, 2), np.float32))
        yield (x * 2).sum(1).numpy()


LOOPS = [never_read, replayed, total_with_history, lazy_total, updates_by_hand, changing_shapes]


def growth(loop):
    """Return the largest rise of resident memory after the warm-up."""
    import resource

    def resident():
        return int(STATUS.read_text().split()[1]) * resource.getpagesize()

    for _ in range(WARM_UP):
        next(loop)
    settled, sizes = resident(), []
    for number in range(STEPS):
        next(loop)
        if number % 100 == 99:
            sizes.append(resident())
    return max(sizes) - settled


@pytest.mark.skipif(not STATUS.exists(), reason="resident memory is read as Linux reports it")
@pytest.mark.parametrize(
    "name", ["never_read", *(pytest.param(x.__name__, marks=pytest.mark.slow) for x in LOOPS[1:])]
)
def test_memory_stays_flat(name):
    assert int(output_of(start(__file__, name))) < MOST_GROWTH


def test_a_lazy_total_does_not_keep_every_batch():
    double = cldiff.compile(lambda x: x * 2)
    fixed = batch(1024)

    def replayed_batch():
        return double(fixed)

    def batch_that_a_read_uploaded():
        x = batch(1024)
        (x * 2).numpy()
        return x

    for next_batch in (replayed_batch, batch_that_a_read_uploaded):
        cldiff.synchronize()
        cldiff.reset_peak_memory_stats()
        before = cldiff.memory_allocated()
        total = sum(next_batch().sum() for _ in range(40))
        assert cldiff.max_memory_allocated() - before < MOST_GROWTH
        assert total.item() >= 40 * 1024 * 256


if __name__ == "__main__":
    print(growth(globals()[sys.argv[1]]()))

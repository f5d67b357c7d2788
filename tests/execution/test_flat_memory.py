"""Memory stays flat over thousands of steps. Each loop runs in a process of its own."""

import gc
import itertools
import operator
import sys
from pathlib import Path

import numpy as np
import pytest
from child_processes import output_of, start

import cldiff
from cldiff import autograd, nn, optim
from cldiff.execution.context import context
from cldiff.tape.value import Value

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


def device_falls_behind():
    totals, square = lazy_total(), cldiff.ones(2048, 2048)
    for number in itertools.count():
        if number % 2000 == 0:
            for _ in range(8 if number else 1):
                (square @ square).compute()
        yield next(totals)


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


LOOPS = [
    *(never_read, replayed, total_with_history, lazy_total),
    *(device_falls_behind, updates_by_hand, changing_shapes),
]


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
    ("name", "when"),
    [
        ("never_read", "never"),
        pytest.param("never_read", "always", marks=pytest.mark.slow),
        *(pytest.param(x.__name__, "never", marks=pytest.mark.slow) for x in LOOPS[1:]),
    ],
)
def test_memory_stays_flat(name, when):
    # Left to itself, a process would load the driver's compiler once in the middle of the loop.
    assert int(output_of(start(__file__, name, CLDIFF_INTERPRET=when))) < MOST_GROWTH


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


KEPT = {
    "a column": lambda hidden: hidden[:, 0].clone(),
    "a norm": lambda hidden: hidden.norm(),
    "many rows": lambda hidden: hidden[:8] + 1,
}


@pytest.mark.parametrize("arrived", [0, 3 << 20, 7 << 20])
@pytest.mark.parametrize("part", KEPT)
def test_a_small_pending_result_does_not_keep_a_large_buffer(part, arrived):
    source, kept = batch(4096), []
    cldiff.synchronize()
    context.arrived_bytes = arrived
    cldiff.reset_peak_memory_stats()
    before = cldiff.memory_allocated()
    for number in range(40):
        hidden = (source * number).compute()
        kept.append(KEPT[part](hidden))
    assert cldiff.max_memory_allocated() - before < MOST_GROWTH
    assert kept[3].flatten()[0].item() == {"a column": 3, "a norm": 3 * 1024, "many rows": 4}[part]


@pytest.mark.parametrize("compiled", [False, True], ids=["plain", "compiled"])
def test_a_norm_kept_after_each_step_does_not_keep_the_old_weights(compiled):
    weight, norms = batch(4096).requires_grad_(), []
    optimizer = optim.SGD([weight], lr=1)

    def step():
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()

    step = cldiff.compile(step, disable=not compiled)
    step()
    cldiff.synchronize()
    cldiff.reset_peak_memory_stats()
    before = cldiff.memory_allocated()
    for _ in range(40):
        step()
        norms.append(weight.detach().norm())
    assert cldiff.max_memory_allocated() - before < MOST_GROWTH
    assert norms[3].item() == 4 * 1024


def add_to_an_element(total, loss):
    total[1] += loss
    return total


TOTALS = {
    "sum": operator.add,
    "in place": operator.iadd,
    "weighted": lambda total, loss: operator.iadd(total, loss * 8),
    "moving average": lambda total, loss: 0.9 * total + 0.1 * loss,
    "element": add_to_an_element,
}


def footprint():
    gc.collect()
    return cldiff.memory_allocated(), sum(type(x) is Value for x in gc.get_objects())


@pytest.mark.parametrize("form", TOTALS)
@pytest.mark.parametrize("before_backward", [False, True])
def test_a_total_over_released_graphs_keeps_none_of_them(form, before_backward):
    weight = cldiff.ones(4, requires_grad=True)
    optimizer = optim.SGD([weight], lr=0.01)
    accumulate, total, expected = TOTALS[form], cldiff.zeros(2), np.zeros(2)
    footprints, first_loss = [], None
    for number in range(30):
        optimizer.zero_grad()
        loss = (weight * weight).sum()
        first_loss = loss if first_loss is None else first_loss
        total = accumulate(total, loss) if before_backward else total
        loss.backward()
        optimizer.step()
        total = total if before_backward else accumulate(total, loss)
        expected = accumulate(expected, 4 * 0.98 ** (2 * number))
        if number in (9, 29):
            footprints.append(footprint())
    assert footprints[0] == footprints[1]
    np.testing.assert_allclose(total.tolist(), expected, rtol=1e-5)
    with pytest.raises(RuntimeError, match="a second time"):
        total.sum().backward()


def released_loss():
    loss = cldiff.ones(1, requires_grad=True).exp()
    loss.backward()
    return loss


def test_dropping_a_totals_history_spares_every_gradient_that_can_be_asked_for():
    x = cldiff.tensor([2.0], requires_grad=True)
    held = (x * x).compute()
    shared = (x * 3).compute()
    other_user, middle = shared * 5, (x * 7).compute() * 2
    total = (held + shared + middle + released_loss()).compute()
    del shared
    newer = (total * 1).compute()
    result = (((newer * newer).compute() * 2).compute() * 2).compute()
    assert [autograd.grad(y, x)[0].item() for y in (held, other_user, middle)] == [4, 15, 14]
    assert autograd.grad(result, newer, retain_graph=True)[0].item() == 8 * newer.item()
    with pytest.raises(RuntimeError, match="a second time"):
        autograd.grad(result, x)


def test_a_total_written_in_place_is_not_summed_again_from_its_start():
    x, total = cldiff.ones(2, requires_grad=True), cldiff.zeros(2)
    for _ in range(6):
        with cldiff.profile() as profile:
            total += x
            cldiff.synchronize()
    assert (profile.launches, profile.builds) == (1, 0)
    assert autograd.grad(total, x, cldiff.ones(2))[0].tolist() == [6, 6]


if __name__ == "__main__":
    print(growth(globals()[sys.argv[1]]()))

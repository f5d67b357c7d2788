"""The GPU templates within the limits of other vendors' cards, and uploads on a second queue."""

import dataclasses
import re

import numpy as np
import pytest
from training import compiled_step

import cldiff
from benchmarks.workloads import NETWORKS
from cldiff import nn
from cldiff.compiler import target
from cldiff.runtime.uploads import SideQueue

LOCAL_BYTES, ARGUMENT_BYTES = 32 << 10, 1024


@pytest.fixture
def portable(monkeypatch, plan_for):
    """Plan for the least that AMD, Intel, Apple and Mali report, with no vendor's features."""
    monkeypatch.setenv("CLDIFF_TARGET", "gpu")
    least = dataclasses.replace(
        target.target_for(cldiff.get_default_device()),
        compute_units=8,
        local_bytes=LOCAL_BYTES,
        argument_bytes=ARGUMENT_BYTES,
        tensor_cores=None,
        trusted_functions=False,
        takes_ptx=False,
        orders_groups=False,
    )
    plan_for(least)


class PlannedError(Exception):
    """Ends a step once its kernels are written, since building them all takes a minute."""


@pytest.mark.parametrize("name", NETWORKS)
def test_every_kernel_of_a_step_stays_within_the_limits(name, portable, monkeypatch):
    sources = []

    def collect(wanted):
        sources.extend(wanted)
        raise PlannedError

    step = compiled_step(NETWORKS[name].build(cldiff))
    cldiff.synchronize()
    with monkeypatch.context() as patch, pytest.raises(PlannedError):
        patch.setattr(cldiff.get_default_device().queue.programs, "kernels", collect)
        step(*map(cldiff.tensor, NETWORKS[name].arrays()))
    assert len(sources) >= 8
    for source in sources:
        parameters = source.definition.split(source.name)[1].split(")")[0]
        assert 8 * len(parameters.split(",")) <= ARGUMENT_BYTES
        local = re.findall(r"local uchar scratch\[(\d+)\]", source.definition)
        assert sum(map(int, local)) <= LOCAL_BYTES
        assert "mma.sync" not in source.definition


def weights_after_training():
    cldiff.manual_seed(0)
    layer = nn.TransformerEncoderLayer(40, 1, 24, dropout=0.0, batch_first=True)
    model = nn.Sequential(nn.Embedding(7, 40), layer, nn.Dropout(), nn.Flatten(), nn.Linear(400, 3))
    step, tokens = compiled_step(model), cldiff.randint(7, (6, 10))
    losses = [step(tokens, tokens[:, 0] % 3).item() for _ in range(3)]
    return losses, [parameter.detach().numpy() for parameter in model.parameters()]


@pytest.mark.slow
def test_training_within_the_limits_repeats_exactly_and_agrees(request):
    expected, _ = weights_after_training()
    request.getfixturevalue("portable")
    (losses, weights), (_, again) = weights_after_training(), weights_after_training()
    np.testing.assert_allclose(losses, expected, rtol=1e-3)
    for first, second in zip(weights, again, strict=True):
        np.testing.assert_array_equal(first, second)


def test_batches_that_arrive_on_the_second_queue_are_never_mixed_up(monkeypatch):
    queue = cldiff.get_default_device().queue
    monkeypatch.setattr(queue, "side", SideQueue(queue.context, queue.pool))
    total = cldiff.compile(lambda x: (x @ x).sum())
    results = [total(cldiff.from_numpy(np.full((512, 512), n, np.float32))) for n in range(8)]
    assert [x.item() for x in results] == [512.0**3 * n * n for n in range(8)]
    held = cldiff.memory_allocated()
    cldiff.empty_cache()
    assert held - cldiff.memory_allocated() == 512 * 512 * 4

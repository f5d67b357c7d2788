"""A loader's workers: order, seeds, errors and lifetimes."""

import contextlib
import gc
import multiprocessing
import os
import random
import time

import numpy as np
import pytest

import cldiff
from cldiff.utils.data import DataLoader, IterableDataset, get_worker_info

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the system cannot fork")


class Calls:
    """Ten samples, each made by a function of its index."""

    def __init__(self, function):
        self.function = function

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return self.function(index)


def loader(dataset, batch_size=2, **settings):
    return DataLoader(
        dataset, batch_size, num_workers=2, multiprocessing_context="fork", **settings
    )


def lists(batches):
    return [batch.tolist() for batch in batches]


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = multiprocessing.active_children()
    yield
    gc.collect()
    assert set(multiprocessing.active_children()) <= set(before)


def test_workers_take_turns_and_batches_keep_their_order():
    def sample(index):
        time.sleep(0.1 * (index == 0))
        return cldiff.full((40_000,), index) * 2, get_worker_info().id, os.getpid()

    values, ids, pids = map(cldiff.cat, zip(*loader(Calls(sample)), strict=True))
    assert values[:, -1].tolist() == [*range(0, 20, 2)]
    assert ids.tolist() == [0, 0, 1, 1, 0, 0, 1, 1, 0, 0]
    assert len({os.getpid(), *pids.tolist()}) == 3
    assert get_worker_info() is None


def draws(index):
    assert cldiff.initial_seed() == get_worker_info().seed
    return np.array([random.random(), np.random.rand(), cldiff.rand(1).item()])


@pytest.mark.parametrize("persistent", [False, True])
def test_every_worker_and_pass_draws_anew_but_a_run_repeats(persistent):
    def run():
        cldiff.manual_seed(5)
        batches = loader(Calls(draws), persistent_workers=persistent)
        return np.concatenate([*batches, *batches])

    first = run()
    assert len(np.unique(first.round(12))) == first.size == 60
    assert np.array_equal(first, run())


class Span(IterableDataset):
    start, stop, offset = 0, 9, 0

    def __iter__(self):
        for number in range(self.start, self.stop):
            yield number + (int(self.offset) if number > 6 else 0)


def share_out(worker_id):
    dataset = get_worker_info().dataset
    dataset.start, dataset.stop = [(0, 3), (3, 9)][worker_id]


def test_each_worker_has_a_stream_of_its_own():
    shared = loader(Span(), worker_init_fn=share_out, persistent_workers=True)
    next(iter(shared))
    assert lists(shared) == lists(shared) == [[0, 1], [3, 4], [2], [5, 6], [7, 8]]
    assert lists(loader(Span(), 9)) == [[*range(9)]] * 2


def test_a_data_set_that_needs_the_device_loads_in_the_calling_process():
    class Late(Span):
        @property
        def offset(self):
            with contextlib.suppress(RuntimeError):
                return cldiff.zeros(()).exp().item()
            return 0

    dataset = Late()
    batches = loader(dataset, worker_init_fn=share_out)
    with pytest.warns(UserWarning, match="calling process"):
        first = lists(batches)
    state = random.getstate()
    assert first == lists(batches) == [[0, 1], [3, 4], [2], [5, 6], [8, 9]]
    assert (dataset.start, dataset.stop, random.getstate()) == (0, 9, state)


def test_an_exception_arrives_at_its_batch_with_its_traceback():
    batches = iter(loader(Calls(lambda index: {0: 0, 1: 1, 2: 2}[index])))
    assert next(batches).tolist() == [0, 1]
    with pytest.raises(KeyError, match=r"(?s)worker process 1\.\n.*in <lambda>.*KeyError: 3"):
        next(batches)
    assert not multiprocessing.active_children()


def test_a_dead_or_stuck_worker_is_reported():
    with pytest.raises(RuntimeError, match="exited unexpectedly, with code 3"):
        list(loader(Calls(lambda index: os._exit(3))))
    with pytest.raises(RuntimeError, match="timed out"):
        list(loader(Calls(lambda index: time.sleep(60)), timeout=0.05))


@pytest.mark.parametrize("taken", [0, 1])
def test_an_abandoned_pass_ends_its_workers(taken):
    batches = iter(loader(Calls(int)))
    assert lists(next(batches) for _ in range(taken)) == [[0, 1]][:taken]
    assert len(multiprocessing.active_children()) == 2
    del batches
    assert not multiprocessing.active_children()


def test_spawned_workers():
    batches = DataLoader(range(5), 3, num_workers=1, multiprocessing_context="spawn")
    assert lists(batches) == [[0, 1, 2], [3, 4]]

"""Data sets, samplers, the loader, and the boilerplate that scripts start with."""

import os
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest

import cldiff
from cldiff.utils import data
from cldiff.utils.data import DataLoader, TensorDataset

FEATURES = np.arange(20, dtype=np.float32).reshape(10, 2)


@pytest.fixture
def dataset():
    return TensorDataset(cldiff.tensor(FEATURES), cldiff.tensor(range(10)))


def labels(loader):
    batches = list(loader)
    for x, y in batches:
        np.testing.assert_array_equal(x.numpy(), FEATURES[y.numpy()])
    assert len(batches) == len(loader)
    return [y.tolist() for _, y in batches]


def test_batches_come_in_order_with_no_kernel(dataset):
    with cldiff.profile() as profile:
        assert labels(DataLoader(dataset, 4)) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
        assert labels(DataLoader(dataset, 4, drop_last=True)) == [[0, 1, 2, 3], [4, 5, 6, 7]]
        assert labels(DataLoader(dataset + dataset, batch_sampler=[[9, 10, -1]])) == [[9, 0, 9]]
    assert profile.launches == 0


def test_shuffling_follows_the_seed_and_changes_each_pass(dataset):
    loader = DataLoader(dataset, 10, shuffle=True)
    cldiff.manual_seed(0)
    (first,), (second,) = labels(loader), labels(loader)
    cldiff.manual_seed(0)
    assert labels(loader) == [first] != [second]
    assert sorted(first) == list(range(10))


def test_rows_of_tensors_are_not_read_one_by_one(dataset, monkeypatch):
    monkeypatch.setattr(TensorDataset, "__getitem__", lambda *_: pytest.fail("read one sample"))
    parts = data.random_split(dataset, [0.65, 0.35])
    (large,), (small,) = (labels(DataLoader(part, 10)) for part in parts)
    assert (len(large), sorted(large + small)) == (7, list(range(10)))


def test_a_subclass_reads_its_own_samples():
    class Reversed(TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(9 - index)

    dataset = Reversed(cldiff.tensor(FEATURES), cldiff.tensor(range(10)))
    assert labels(DataLoader(data.Subset(dataset, [0, 3]), 2)) == [[9, 6]]


def test_a_data_set_on_the_device_is_gathered_there(dataset):
    cldiff.synchronize()
    assert labels(DataLoader(dataset, 2, sampler=[7, 1, 1, 0])) == [[7, 1], [1, 0]]


def test_collation_keeps_the_structure():
    Pair = namedtuple("Pair", "weight name")
    samples = [{"row": FEATURES[n], "pair": Pair(n / 2, str(n)), "more": (n, True)} for n in (1, 2)]
    (batch,) = DataLoader(samples, 2)
    assert batch["row"].tolist() == FEATURES[1:3].tolist()
    assert (batch["pair"].weight.dtype, batch["pair"].name) == (cldiff.float64, ("1", "2"))
    assert [x.dtype for x in batch["more"]] == [cldiff.int64, cldiff.bool]


def test_a_stream_is_cut_into_batches():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(3))

    assert [batch.tolist() for batch in DataLoader(Stream(), 2, pin_memory=True)] == [[0, 1], [2]]


def test_samplers():
    assert set(data.WeightedRandomSampler([0, 1, 0, 3], 50)) == {1, 3}
    assert sorted(data.SubsetRandomSampler([5, 9, 2])) == [2, 5, 9]
    assert sorted(data.RandomSampler(range(3), num_samples=6)) == [0, 0, 1, 1, 2, 2]


@pytest.mark.parametrize(
    "settings",
    [{"shuffle": True, "sampler": [0]}, {"batch_size": 0}, {"batch_size": 2, "batch_sampler": []}],
)
def test_conflicting_settings_raise(dataset, settings):
    with pytest.raises(ValueError, match=r"sampler|batch_size"):
        DataLoader(dataset, **settings)


def test_the_usual_choice_of_device_gives_the_default():
    chosen = cldiff.device("cuda" if cldiff.cuda.is_available() else "cpu")
    accelerator = cldiff.accelerator.current_accelerator() or cldiff.device("cpu")
    assert chosen is accelerator is cldiff.get_default_device()


def test_importing_and_seeding_touch_no_driver():
    script = (
        "import cldiff; from cldiff.runtime import devices\n"
        "cldiff.manual_seed(0); cldiff.cuda.manual_seed_all(0); cldiff.set_num_threads(1)\n"
        "cldiff.backends.cudnn.benchmark = True; cldiff.utils.data, cldiff.distributions\n"
        "assert not devices._devices"
    )
    subprocess.run(
        [sys.executable, "-c", script], check=True, cwd=os.path.dirname(cldiff.__path__[0])
    )

"""Containers keep their type and their meaning, and samplers draw only what is asked for."""

import itertools
import pickle
from collections import OrderedDict, UserDict, UserList, defaultdict, deque
from types import MappingProxyType

import numpy as np
import pytest

import cldiff
from cldiff import nn, tensor
from cldiff.nn.utils.rnn import PackedSequence, pad_packed_sequence, pad_sequence
from cldiff.utils import data


class Encoding(UserDict):
    def __init__(self, fields, language):
        super().__init__(fields)
        self.language = language


class Row(UserList):
    pass


ONE = np.array(1)
SAMPLES = [
    Encoding({0: ONE}, "en"),
    OrderedDict({0: ONE}),
    defaultdict(list, {0: ONE}),
    MappingProxyType({0: ONE}),
    Row([ONE]),
    deque([ONE]),
]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: type(sample).__name__)
def test_a_batch_comes_in_its_samples_container(sample):
    batch, converted = data.default_collate([sample, sample]), data.default_convert(sample)
    assert type(batch) is type(converted) is type(sample)
    assert batch[0].tolist() == [1, 1] and cldiff.is_tensor(converted[0])
    assert getattr(batch, "language", "en") == "en" and sample[0] is ONE


def test_a_container_that_cannot_hold_tensors_becomes_a_list():
    assert [x.tolist() for x in data.default_collate([range(2), range(2)])] == [[0, 0], [1, 1]]


def test_a_pass_over_a_loader_has_a_length():
    batches = iter(data.DataLoader(range(10), batch_size=4))
    assert next(batches).tolist() == [0, 1, 2, 3]
    assert len(batches) == 3 and len(list(batches)) == 2


def test_a_packed_sequence_finds_its_way_back_to_the_first_order():
    packed = PackedSequence(tensor([1, 2, 3, 4]), tensor([3, 1]), tensor([1, 2, 0]))
    padded, lengths = pad_packed_sequence(pickle.loads(pickle.dumps(packed)), batch_first=True)
    assert padded.tolist() == [[3, 0], [1, 4], [2, 0]] and lengths.tolist() == [1, 2, 1]
    assert type(packed.float()) is PackedSequence


def test_padded_sequences_have_the_dtype_of_the_first():
    assert pad_sequence([tensor([1, 2]), tensor([])]).dtype is cldiff.int64


def test_sizes_combine_into_sizes():
    shape = cldiff.Size([2, 3])
    assert [x.numel() for x in (shape + (4,), (4,) + shape, shape * 2)] == [24, 24, 36]  # noqa: RUF005


def test_a_slice_of_modules_keeps_their_containers_class():
    class Residual(nn.Sequential):
        def forward(self, x):
            return x + super().forward(x)

    class Fixed(nn.Sequential):
        def __init__(self, width):
            super().__init__(nn.Linear(width, width))

    assert type(Residual(nn.ReLU(), nn.Tanh())[1:]) is Residual
    assert type(Fixed(2)[:1]) is nn.Sequential


def test_a_subset_sampler_yields_keys_as_they_were_given():
    keys = [("a", 1), ("b", 2)]
    assert sorted(data.SubsetRandomSampler(keys)) == keys


@pytest.mark.parametrize("count", [10**12, np.int64(10**12), tensor(10**12)])
def test_samplers_draw_as_they_go(count):
    for sampler in (
        data.RandomSampler(range(3), replacement=True, num_samples=count),
        data.RandomSampler(range(3), num_samples=count),
        data.WeightedRandomSampler([1e308, 1e308, 1e308, 0], count),
    ):
        assert set(itertools.islice(sampler, 5000)) == {0, 1, 2} and len(sampler) == 10**12
        assert len(next(iter(data.DataLoader(range(4), 2, sampler=sampler)))) == 2

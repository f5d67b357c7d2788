"""Copies and pickles keep what tensors share, and a save that fails says so."""

import copy
import io
import os
import pickle

import numpy as np
import pytest

import cldiff
from cldiff import nn, tensor


def pickled(item):
    return pickle.loads(pickle.dumps(item))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
@pytest.mark.parametrize("rows", [2, 2000])
def test_copies_share_among_themselves_and_not_with_the_originals(duplicate, rows):
    a = tensor(np.zeros((rows, 2), "f"))
    whole, row, turned, alias = duplicate([a, a[1], a.t(), a.detach()])
    whole.fill_(1)
    assert row.tolist() == [1, 1] and turned.numpy().all() and alias.numpy().all()
    assert not a.numpy().any()
    assert turned.stride() == (1, 2)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_a_view_may_come_before_its_base(duplicate):
    a = tensor([1, 2, 3])
    front, whole = duplicate([a[:2], a])
    whole.zero_()
    assert front.tolist() == [0, 0]


def test_a_sample_does_not_bring_its_data_set_into_a_pickle():
    samples = tensor(np.arange(100_000).reshape(-1, 2))
    assert len(pickle.dumps(samples[3])) < 1000 and pickled(samples[3]).tolist() == [6, 7]


def test_a_shallow_copy_is_an_alias():
    a = tensor([1, 2])
    copy.copy(a).zero_()
    assert a.tolist() == [0, 0]


def test_copied_parameters_are_tied_only_if_they_were_one():
    weight = nn.Parameter(tensor([1.0]))
    first, same, other = copy.deepcopy([weight, weight, nn.Parameter(weight.data)])
    first.data.zero_()
    assert first is same and other.tolist() == weight.tolist() == [1]


class Trickle(io.RawIOBase):
    """A raw file that takes a few bytes at a time, until it has no room."""

    def __init__(self, room):
        self.content, self.room = b"", room

    def write(self, data):
        taken = bytes(data[: min(7, self.room - len(self.content))])
        self.content += taken
        return len(taken)


def test_a_raw_file_gets_everything_or_the_save_fails():
    cldiff.save([1, 2], file := Trickle(10_000))
    assert cldiff.load(io.BytesIO(file.content)) == [1, 2]
    with pytest.raises(OSError, match="did not take"):
        cldiff.save([1, 2], Trickle(20))


def test_a_buffer_does_not_hide_a_failed_save():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb", buffering=0) as raw, pytest.raises(BrokenPipeError):
        cldiff.save([1, 2], buffered := io.BufferedWriter(raw))
    assert buffered.closed


def test_a_header_that_could_not_be_read_is_refused_and_the_old_file_kept(tmp_path):
    cldiff.save("old", path := tmp_path / "checkpoint")
    with pytest.raises(ValueError, match="as arrays or tensors"):
        cldiff.save(bytes(51_000_000), path)
    assert cldiff.load(path) == "old"

"""`ctc_loss` against a sum over every path."""

import itertools

import numpy as np
import pytest

import cldiff
from cldiff.nn import functional as F


def over_all_paths(scores, target):
    def collapsed(path):
        return [label for label, _ in itertools.groupby(path) if label]

    paths = itertools.product(range(scores.shape[1]), repeat=len(scores))
    logs = [scores[range(len(scores)), path].sum() for path in paths if collapsed(path) == target]
    return -np.logaddexp.reduce(logs)


def test_every_alignment_counts_once():
    scores = cldiff.randn(5, 5, 3).log_softmax(2)
    scores[2, 0, 1] = -np.inf
    targets, durations = [[1, 2, 1], [2, 2], [], [1, 1, 1], [2]], [5, 4, 3, 4, 1]
    padded = cldiff.tensor([x + [1] * (3 - len(x)) for x in targets])
    found = F.ctc_loss(scores, padded, durations, [*map(len, targets)], reduction="none")
    rows = zip(scores.numpy().swapaxes(0, 1), durations, targets, strict=True)
    expected = [over_all_paths(row[:duration], target) for row, duration, target in rows]
    assert expected[3] == np.inf
    assert found.tolist() == pytest.approx(expected, rel=1e-5)


def test_launches_do_not_grow_with_the_time():
    def launches(time):
        scores = cldiff.randn(time, 2, 4).compute().requires_grad_()
        with cldiff.profile() as profile:
            F.ctc_loss(scores, cldiff.tensor([[1, 2], [3, 3]]), [time, 5], [2, 2]).backward()
            cldiff.synchronize()
        return profile.launches

    assert launches(10) == launches(40)

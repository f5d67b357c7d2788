"""Schedules whose optimizer gains a group of parameters."""

import pytest

import cldiff
from cldiff import optim


def stalled(**settings):
    optimizer = optim.SGD([cldiff.zeros(1)], lr=1)
    schedule = optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, **settings)
    optimizer.add_param_group({"params": [cldiff.zeros(1)], "lr": 4})
    for _ in range(2):
        schedule.step(1.0)
    return [group["lr"] for group in optimizer.param_groups]


def test_a_plateau_lowers_a_new_groups_rate_too():
    assert stalled(min_lr=0.75) == [0.75, 2]


def test_a_list_of_least_rates_must_grow_with_the_groups():
    with pytest.raises(RuntimeError, match="update `min_lrs`"):
        stalled(min_lr=[0.1])

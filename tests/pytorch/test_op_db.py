"""A seeded slice of PyTorch's operator database. `run_op_db.py` runs all of it.

Set OP_DB_SEED to draw other entries and samples.
"""

import functools
import os
import random

import pytest

pytest.importorskip("torch")
pytest.importorskip("expecttest")

import torch
from op_db_judge import HALVES, conclude, difference, judge, offered, start

import cldiff

SEED = int(os.environ.get("OP_DB_SEED", "0"))
ENTRIES_PER_BUILD = 24
NAMES = sorted(random.Random(SEED).sample(list(offered()), 120))


@functools.cache
def verdicts(batch):
    names = NAMES[batch * ENTRIES_PER_BUILD :][:ENTRIES_PER_BUILD]
    started = {name: start(name, most=1, seed=SEED) for name in names}
    return {name: conclude(*work) for name, work in started.items()}


def verdict_on(name):
    return verdicts(NAMES.index(name) // ENTRIES_PER_BUILD)[name]


@pytest.mark.parametrize("name", NAMES)
def test_entry_agrees_with_pytorch(name):
    assert verdict_on(name).wrong == []


@pytest.mark.parametrize("dtype", [*HALVES, torch.int8, torch.int16], ids=str)
def test_narrow_types_agree_with_pytorch(dtype):
    # The seed is fixed, since a rare sample has a tie, where PyTorch's choice is arbitrary.
    names = random.Random(str(dtype)).sample(list(offered()), ENTRIES_PER_BUILD)
    started = [start(name, dtype, most=1) for name in names]
    found = [conclude(*work) for work in started]
    assert {x.name: x.wrong for x in found if x.wrong} == {}
    assert sum(x.agreed for x in found) > len(names) // 3


def test_the_judge_notices_a_wrong_half_result():
    exact = torch.tensor([1.0, 2.0])
    assert difference(cldiff.tensor([1.0, 2.01]).half(), exact.half(), exact)
    assert difference(cldiff.tensor([1.0, 2.0]), exact.bfloat16(), exact)


def test_enough_is_offered_and_little_is_refused():
    found = [verdict_on(name) for name in NAMES]
    assert len(offered()) >= 440
    assert sum(len(x.refused) for x in found) < 0.05 * sum(x.samples for x in found)


def test_the_judge_notices_a_wrong_gradient(monkeypatch):
    monkeypatch.setattr(cldiff, "sin", lambda x: x.sin().detach() + (x - x.detach()))
    assert "gradient" in judge("sin").wrong[0]


@pytest.mark.parametrize("found", [[1.0, 2.001], [1.0, float("nan")], [1, 2], [[1.0, 2.0]]])
def test_the_judge_notices_a_wrong_result(found):
    assert difference(cldiff.tensor(found), torch.tensor([1.0, 2.0]))

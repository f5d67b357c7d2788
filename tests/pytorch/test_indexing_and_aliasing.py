"""Random subscripts, views and writes, done alike in PyTorch and in cldiff."""

import random

import numpy as np
import pytest

import cldiff

torch = pytest.importorskip("torch")

SHAPE = (2, 3, 4)
DATA = np.arange(24, dtype=np.float32).reshape(SHAPE)
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))]
VIEWS = [
    lambda x: x.transpose(0, -1),
    lambda x: x.movedim(0, -1),
    lambda x: x.reshape(-1),
    lambda x: x.reshape(2, -1),
    lambda x: x.view(-1, 2),
    lambda x: x.flatten(1),
    lambda x: x.unflatten(-1, (2, -1)),
    lambda x: x.contiguous(),
    lambda x: x.clone(),
    lambda x: x.detach(),
    lambda x: x.flip(0),
    lambda x: x.squeeze(),
    lambda x: x.unsqueeze(1),
    lambda x: x.expand(2, *x.shape)[1],
    lambda x: x.diagonal(0, -2, -1),
    lambda x: x.unfold(-1, 2, 2),
    lambda x: x.chunk(2, -1)[-1],
    lambda x: x[..., ::2],
    lambda x: x[1:],
    lambda x: x[-1],
    lambda x: x[:, 1],
    lambda x: x[[0]],
]


def random_key(choose, advanced):
    def item(axis):
        size = SHAPE[axis % 3]
        bounds = [None, *range(-size - 1, size + 2)]
        options = [
            choose.randrange(-size, size + 1),
            slice(choose.choice(bounds), choose.choice(bounds), choose.choice([None, 1, 2, 3])),
            slice(None),
            None,
        ]
        picks = [
            choose.sample(range(size), 2),
            np.array(choose.sample(range(-size, 0), 2))[:, None],
            np.array(choose.randrange(size)),
            np.array([choose.random() < 0.6 for _ in range(size)]),
            DATA[(0,) * (axis % 2)][..., 0 if axis % 2 == 0 else slice(None)] % 3 == 0,
            choose.choice([True, True, False, []]),
        ]
        return choose.choice(options + picks * advanced)

    key = [item(axis) for axis in range(choose.randint(1, 4))]
    if choose.random() < 0.3:
        key.insert(choose.randint(0, len(key)), ...)
    return key


def with_tensors(library, key):
    return tuple(library.tensor(item) if isinstance(item, np.ndarray) else item for item in key)


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (IndexError, RuntimeError) as error:
        return error


def check(programs):
    """Run each program, a function of a library, under both, and compare the tensors it returns."""
    runs = [(name, outcome(run, torch), outcome(run, cldiff)) for name, run in programs]
    cldiff.synchronize()
    assert not all(isinstance(expected, Exception) for _, expected, _ in runs)
    for name, expected, found in runs:
        if isinstance(expected, Exception):
            assert isinstance(found, type(expected)), (name, expected)
            continue
        assert not isinstance(found, Exception), (name, found)
        for theirs, ours in zip(expected, found, strict=True):
            assert ours.is_contiguous() == theirs.is_contiguous(), name
            np.testing.assert_array_equal(
                ours.detach().numpy(), theirs.detach().numpy(), name, strict=True
            )


@pytest.mark.parametrize("seed", SEEDS)
def test_basic_subscripts(seed):
    choose = random.Random(seed)
    for _ in range(2000):
        key = tuple(random_key(choose, advanced=False))
        expected, found = (outcome(x.tensor(DATA).__getitem__, key) for x in (torch, cldiff))
        if isinstance(expected, Exception):
            assert isinstance(found, type(expected)), key
        else:
            assert found.is_contiguous() == expected.is_contiguous(), key
            np.testing.assert_array_equal(found.numpy(), expected.numpy(), str(key), strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_reads_writes_and_gradients_with_index_tensors(seed):
    def program(key):
        def run(library):
            x = library.tensor(DATA, requires_grad=True)
            picked, written, filled = x[with_tensors(library, key)], x.clone(), x.detach().clone()
            written[with_tensors(library, key)] = picked * -2
            filled[with_tensors(library, key)] = 7
            written.backward(library.tensor(DATA + 1))
            return picked.contiguous(), written, filled, x.grad

        return str(key), run

    choose = random.Random(seed)
    check([program(random_key(choose, advanced=True)) for _ in range(30)])


@pytest.mark.parametrize("seed", SEEDS)
def test_writes_reach_the_same_aliases(seed):
    def program(chain, target):
        def run(library):
            tensors = [library.tensor(DATA)]
            for number in chain:
                tensors.append(VIEWS[number](tensors[-1]))
            tensors[target].mul_(-2)
            return [tensors[0], tensors[-1]]

        return f"{chain}, writing to {target}", run

    choose = random.Random(seed)
    chains = [choose.choices(range(len(VIEWS)), k=3) for _ in range(30)]
    check([program(chain, choose.choice([0, 2, 3, 3])) for chain in chains])

"""Small host data is made, indexed, written and joined with no launch, and keeps its semantics."""

import contextlib
import random
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import cldiff
from cldiff import nn, optim
from cldiff.builder.ops import Op
from cldiff.graph.host import evaluate, limits
from cldiff.nn import functional as F
from cldiff.utils.data import DataLoader


@contextlib.contextmanager
def no_launch():
    with cldiff.profile() as profile:
        yield
    assert (profile.launches, profile.builds) == (0, 0)


def on_device(array):
    with limits.zeroed():
        result = cldiff.tensor(array) + 0
        cldiff.synchronize()
    return result


def is_uploaded(tensor):
    return tensor._storage.value.op is Op.BUFFER


def count_up(z, i, j):
    z[i, j] += 1


def count_up_and_keep_parts(z, i, j):
    row, before = z[i], z[i, j].clone()
    z[i, j] = before + 1 + row[:5].max() * 0
    return row, before


def count_up_by_other_spellings(z, i, j):
    z[..., j][i].add_(0.5)
    z[[i], np.array([j])] += 0.25
    z.view(-1)[cldiff.tensor(i * len(z) + j)] += 0.25


@pytest.mark.parametrize("step", [count_up, count_up_and_keep_parts, count_up_by_other_spellings])
def test_a_write_costs_nothing_that_follows_the_size(step):
    z, expected = cldiff.zeros(1000, 1000), np.zeros((1000, 1000), np.float32)
    places = np.random.default_rng(0).integers(990, 1000, (300, 2)).tolist()
    np.add.at(expected, tuple(np.transpose([(0, 0), *places])), 1)
    with no_launch():
        kept = [step(z, 0, 0)]
        tracemalloc.start()
        try:
            kept += [step(z, i, j) for i, j in places]
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert np.array_equal(z.numpy(), expected)
    assert peak < z.nbytes / 4


def random_key(choice, shape):
    def part(size):
        start = choice.randrange(size)
        return choice.choice([start, start - size, slice(start, None, choice.randint(1, 2))])

    key = tuple(part(size) for size in shape[: choice.randint(1, len(shape))])
    return choice.choice([key, key, (None, *key), (..., part(shape[-1]))])


@pytest.mark.parametrize("seed", range(40))
def test_aliases_and_copies_behave_as_in_numpy(seed):
    choice, first = random.Random(seed), np.arange(60).reshape(3, 4, 5)
    starts = [(cldiff.tensor(first), first), (cldiff.zeros(3, 4, 5).long(), first * 0)]
    pool = [choice.choice(starts)]
    del starts
    with no_launch():
        for number in range(60):
            x, array = pool[choice.randrange(len(pool))]
            if not array.ndim or x.ndim > 5:
                x += 1
                array += 1
                continue
            key = random_key(choice, array.shape)
            part = array[key if ... in key else (*key, ...)]
            match choice.randrange(11):
                case 0:
                    pool.append((x[key], part))
                case 1:
                    pool.append((x.transpose(0, -1).detach(), array.swapaxes(0, -1)))
                case 2:
                    pool.append((x[key].clone(), part.copy()))
                case 3:
                    pool.append((x.neg().maximum(x % 7), np.maximum(-array, array % 7)))
                case 4:
                    x[key] = part[...] = number
                case 5:
                    x[key] *= x[key] - 2
                    part *= part - 2
                case 6:
                    x[1:], array[1:] = x[:-1], array[:-1].copy()
                case 7:
                    x[x % 3 == 0], array[array % 3 == 0] = -number, -number
                case 8:
                    pool.append((x[[0, -1]], array[[0, -1]]))
                case 9:
                    pool.append((cldiff.stack([x[0], x[-1]]), np.stack([array[0], array[-1]])))
                case 10:
                    cldiff.synchronize()
        for x, array in pool:
            assert x.tolist() == array.tolist()


def test_assigning_an_alias_copies_unless_it_is_the_same_view():
    x = cldiff.arange(8).view(2, 2, 2).clone()
    x[0, 1], x[1] = x[0, 1], x[1].t()
    x[0, 0], x[0, 1, 0] = x[1, 0], x[0, 1, 1]
    assert x.tolist() == [[[4, 6], [3, 3]], [[4, 6], [5, 7]]]


def test_arrays_that_come_and_go_are_copies():
    source = np.zeros(3, np.float32)
    x = cldiff.from_numpy(source)
    x[0] = 1
    taken = x.numpy()
    x[1], taken[2] = 2, 5
    assert (source.tolist(), x.tolist(), taken.tolist()) == ([0, 0, 0], [1, 2, 0], [1, 0, 5])


def test_a_gradient_sees_the_contents_that_were_used():
    weight, x = cldiff.ones(3, requires_grad=True), cldiff.zeros(3)
    x[1] = 2
    product = weight * x
    x[1] = 5
    product.backward(cldiff.ones(3))
    assert weight.grad.tolist() == [0, 2, 0]


def test_a_view_follows_a_history_that_its_base_gains():
    weight, x = cldiff.tensor([2.0, 3.0], requires_grad=True), cldiff.zeros(2, 2)
    x[0, 0] = 1
    row = x[1]
    x[1] = weight
    row[1].backward()
    assert weight.grad.tolist() == [0, 1]


def test_bad_writes_raise_and_change_nothing():
    x = cldiff.tensor([[1, 2], [3, 4]], dtype=cldiff.uint8)
    for error, key, value in [
        (IndexError, (2, 0), 1),
        (IndexError, [0, 2], 1),
        (RuntimeError, (0, 0), 300),
        (RuntimeError, 0, cldiff.tensor([1, 2, 3], dtype=cldiff.uint8)),
        (RuntimeError, [0, 1], cldiff.tensor([1, 2, 3], dtype=cldiff.uint8)),
    ]:
        with pytest.raises(error):
            x[key] = value
    with pytest.raises(RuntimeError, match="single memory location"):
        x[:1].expand(3, 2)[:, 0] += 1
    assert x.tolist() == [[1, 2], [3, 4]]


def test_samples_are_prepared_and_collated_with_no_launch():
    images = np.random.default_rng(0).integers(256, size=(6, 150, 150, 3), dtype=np.uint8)

    class Samples:
        def __len__(self):
            return 6

        def __getitem__(self, index):
            tokens = cldiff.zeros(8, dtype=cldiff.long)
            tokens[:index] = cldiff.arange(index) + 1
            image = cldiff.from_numpy(images[index]).permute(2, 0, 1).float() * 0.5 - 1
            padded = F.pad(tokens[:index], (0, 8 - index))
            return tokens, padded, image, F.one_hot(cldiff.tensor(index), 6), (tokens > 0).sum()

    with no_launch():
        ((tokens, padded, image, hot, lengths),) = DataLoader(Samples(), 6)
        assert tokens.tolist() == padded.tolist() == np.tril([np.arange(1, 9)] * 6, -1).tolist()
        assert np.array_equal(image.numpy(), images.transpose(0, 3, 1, 2) * 0.5 - 1)
        assert (hot.tolist(), lengths.tolist()) == (np.eye(6).tolist(), [*range(6)])


@pytest.mark.parametrize("dtype", [cldiff.int64, cldiff.bool, cldiff.bfloat16, cldiff.float32])
@pytest.mark.parametrize("value", [None, 1.3])
def test_a_sample_is_padded_at_once_as_a_kernel_would(dtype, value):
    rows = cldiff.tensor([[1, 0, 2], [3, 4, 0]]).to(dtype)
    padded = F.pad(rows, (1, 2), value=value)
    assert padded._storage.value.op is Op.HOST
    with limits.zeroed():
        assert padded.tolist() == F.pad(rows, (1, 2), value=value).tolist()


def test_a_reshaped_part_follows_later_writes_and_history():
    series, weight = cldiff.zeros(6), cldiff.ones(6, requires_grad=True)
    part = series[1:5].view(2, 2).unsqueeze(0)
    part[0, 1] = 7
    assert series.tolist() == [0, 0, 0, 7, 7, 0]
    series += 2 * weight
    assert part.tolist() == [[[2, 2], [9, 9]]]
    part.sum().backward()
    assert weight.grad.tolist() == [0, 2, 2, 2, 2, 0]


def test_a_replay_buffer_stays_on_the_host_while_a_model_trains():
    model, buffer, states = nn.Linear(4, 1), cldiff.zeros(50_000, 4), []
    optimizer = optim.SGD(model.parameters(), lr=0.01)
    for step in range(3):
        buffer[step] = cldiff.full((4,), step + 1.0)
        states.append(buffer[np.array([0, step])])
        optimizer.zero_grad()
        model(states[-1]).sum().backward()
        optimizer.step()
    assert all(map(is_uploaded, [*states, *model.parameters()])) and not is_uploaded(buffer)
    with no_launch():
        assert cldiff.cat(states)[:, 0].tolist() == [1, 1, 1, 2, 1, 3]


def test_many_tiny_results_are_joined_with_no_launch_for_each():
    rows = [cldiff.randn(1, 3).compute() for _ in range(40)]
    expected = np.concatenate([row.numpy() for row in rows])
    with no_launch():
        np.testing.assert_array_equal(cldiff.cat(rows).numpy(), expected)
    rows[7].exp_().compute()
    np.testing.assert_array_equal(cldiff.stack([x[0] for x in rows])[7].numpy(), rows[7].numpy()[0])


def test_the_host_does_not_spell_out_a_broadcast_to_sum_it():
    total = cldiff.tensor([1.0]).expand(1 << 20).sum()
    assert evaluate([total._storage.value]) is None


def test_data_that_is_only_read_moves_to_the_device():
    data = cldiff.tensor(np.ones((5000, 4), np.float32))
    data[0] = 2
    for _ in range(100):
        assert data[np.array([1, 0])].exp()[0, 0].item() == pytest.approx(np.e)
    assert is_uploaded(data)


def test_elements_of_device_tensors_index_with_no_launch():
    predictions, counts = on_device(np.array([2, 0, 2, 1])), cldiff.zeros(3, 3)
    with no_launch():
        for truth, predicted in zip(cldiff.tensor([2, 1, 2, 1]), predictions, strict=True):
            counts[truth, predicted] += 1
        assert counts.tolist() == [[0, 0, 0], [1, 1, 0], [0, 0, 2]]


def test_many_small_writes_bring_a_tensor_back(monkeypatch):
    monkeypatch.setattr(cldiff.tensors.hosting, "_WRITES_BEFORE_FETCHING", 2)
    z = on_device(np.zeros(4, np.int64))
    for _ in range(5):
        z[1] += 1
    with no_launch():
        z[2] += 1
        assert z.tolist() == [0, 5, 1, 0]


def test_the_host_copy_does_not_outlast_a_write_by_others():
    x = cldiff.tensor([1.0, 2.0])
    shared = x.to_pyopencl()
    assert x[1].item() == 2
    shared.set(np.float32([3, 4]))
    assert x.tolist() == [3, 4]


def test_compile_freezes_nothing_that_changes():
    state = cldiff.zeros(3)

    @cldiff.compile
    def step(x, number):
        fresh = cldiff.zeros(3)
        fresh[0], fresh[1] = number, x[0]
        fresh[2] += state[2] * 2
        state[2] += 1
        return cldiff.stack([fresh, cldiff.full((3,), number) * 2])

    for call in range(4):
        state[0] = call
        result = step(cldiff.tensor([call + 10.0]), call + 0.5)
        assert result.tolist() == [[call + 0.5, call + 10, 2 * call], [2 * call + 1] * 3]
        assert state.tolist() == [call, 0, call + 1]
    for _ in range(3):
        step(cldiff.tensor([0.0]), 0.5)
        count = state[2].item()
    assert count == 7


def test_synchronize_uploads_all_but_what_is_being_written():
    made, filled, written = cldiff.tensor([1.0] * 999), cldiff.ones(999), cldiff.zeros(999)
    written[0] = 1
    with no_launch():
        cldiff.synchronize()
        assert cldiff.cat([made, filled, written]).sum().item() == 1999
    assert [*map(is_uploaded, (made, filled, written))] == [True, True, False]


def test_making_and_indexing_start_no_driver():
    script = """
import pyopencl
del pyopencl.get_platforms
import cldiff
z = cldiff.zeros(1000, 1000)
z[3, 4] += 2
z[3, :2] = cldiff.tensor([1.0, 5.0]) * 2
print(cldiff.stack([z[3, :5], z[4, :5]])[[0], 1:].tolist(), (z[3] > 0).sum().item())
"""
    root = Path(cldiff.__file__).parents[1]
    output = subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True)
    assert output.strip() == "[[10.0, 0.0, 0.0, 2.0]] 3"

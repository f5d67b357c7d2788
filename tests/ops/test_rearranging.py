"""Operations that move elements, against NumPy: values, and gradients by probing the reference."""

import numpy as np
import pytest

import cldiff
from cldiff import tensor
from cldiff.ops.indexing.gathering import one_hot
from cldiff.ops.shaping.padding import pad

RANDOM = np.random.default_rng(0)
DATA = RANDOM.standard_normal((2, 3, 4)).astype(np.float32)
MASK = np.array([[True, False, True], [False, False, True]])
INDEX = RANDOM.integers(0, 3, (2, 5, 4))
ROWS = np.array([2, 0, 2])


def assigned(key, value):
    def case(x):
        result = x * 1
        result[key] = value(x)
        return result

    return case, case


def both(case):
    return case, case


def added_at(x, key, values):
    result = x.copy()
    np.add.at(result, key, values)
    return result


def padded(mode, numpy_mode):
    return lambda x: pad(x, (2, 3, 1, 0), mode), lambda x: np.pad(
        x, (*[(0, 0)], (1, 0), (2, 3)), numpy_mode
    )


CASES = {
    "slices": both(lambda x: x[1, ::2, None, 1:]),
    "ellipsis": both(lambda x: x[..., -1]),
    "repeated rows": both(lambda x: x[:, [2, 2, -3, 2]]),
    "separated indices": both(lambda x: x[np.array([[1], [0]]), :, [3, 0, 3]]),
    "mask": both(lambda x: x[MASK]),
    "write a slice": assigned(np.s_[:, 1, ::2], lambda x: x[0, 0, :2]),
    "write a number": assigned(MASK, lambda x: 7),
    "write rows": assigned(np.s_[:, [2, 0]], lambda x: x[:, :2] * 2),
    "write under a mask": assigned(MASK, lambda x: x[1]),
    "permute": (
        lambda x: x.permute(2, 0, 1).flatten(1),
        lambda x: x.transpose(2, 0, 1).reshape(4, 6),
    ),
    "expand": (
        lambda x: x[:, :1].expand(2, -1, 5, -1),
        lambda x: np.broadcast_to(x[:, :1], (2, 2, 5, 4)),
    ),
    "cat": (lambda x: cldiff.cat([x, x[:, :1]], 1), lambda x: np.concatenate([x, x[:, :1]], 1)),
    "stack": (lambda x: cldiff.stack(x.unbind(1), -1), lambda x: np.moveaxis(x, 1, -1)),
    "chunk": (lambda x: x.chunk(2, 1)[1], lambda x: x[:, 2:]),
    "flip": (lambda x: x.flip(0, 2), lambda x: np.flip(x, (0, 2))),
    "roll": (lambda x: x.roll((1, -5), (1, 2)), lambda x: np.roll(x, (1, -5), (1, 2))),
    "rot90": (lambda x: x.rot90(3, (1, 2)), lambda x: np.rot90(x, 3, (1, 2))),
    "repeat": (lambda x: x.repeat(2, 1, 2, 1), lambda x: np.tile(x, (2, 1, 2, 1))),
    "repeat each": (lambda x: x.repeat_interleave(2, 1), lambda x: x.repeat(2, 1)),
    "repeat by counts": (
        lambda x: x.repeat_interleave(tensor(ROWS), 1),
        lambda x: x.repeat(ROWS, 1),
    ),
    "tril": (lambda x: x.tril(1), lambda x: np.tril(x, 1)),
    "triu": (lambda x: x.triu(-1), lambda x: np.triu(x, -1)),
    "diagonal": both(lambda x: x.diagonal(1, 1, 2)),
    "diag": (lambda x: x[0, 0].diag(-1), lambda x: np.diag(x[0, 0], -1)),
    "unfold": (
        lambda x: x.unfold(2, 3, 1),
        lambda x: np.lib.stride_tricks.sliding_window_view(x, 3, 2),
    ),
    "pad": (
        lambda x: pad(x, (2, -1), value=5),
        lambda x: np.pad(x, ((0, 0), (0, 0), (2, 0)), constant_values=5)[..., :-1],
    ),
    "reflect": padded("reflect", "reflect"),
    "replicate": padded("replicate", "edge"),
    "circular": padded("circular", "wrap"),
    "gather": (lambda x: x.gather(1, tensor(INDEX)), lambda x: np.take_along_axis(x, INDEX, 1)),
    "index_select": (lambda x: x.index_select(2, tensor(ROWS)), lambda x: x[..., ROWS]),
    "index_add": (
        lambda x: x.index_add(1, tensor(ROWS), x, alpha=2),
        lambda x: added_at(x, np.s_[:, ROWS], 2 * x),
    ),
    "scatter_add": (
        lambda x: x.scatter_add(1, tensor(INDEX[:1, :2]), x),
        lambda x: added_at(x, (0, INDEX[0, :2], np.arange(4)), x[0, :2]),
    ),
    "index_put": (
        lambda x: x.index_put((tensor([1, 1, 0]), tensor(ROWS[[0, 2, 1]])), x[0], accumulate=True),
        lambda x: added_at(x, ([1, 1, 0], [2, 2, 0]), x[0]),
    ),
}


@pytest.fixture(scope="module")
def outcomes():
    found = {}
    for name, (case, _) in CASES.items():
        x = tensor(DATA, requires_grad=True)
        result = case(x)
        incoming = RANDOM.standard_normal(result.shape).astype(np.float32)
        result.backward(tensor(incoming))
        found[name] = result.detach().clone(), incoming, x.grad
    cldiff.synchronize()
    return found


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(outcomes, name):
    result, incoming, gradient = outcomes[name]
    reference = CASES[name][1]
    np.testing.assert_allclose(result.numpy(), reference(DATA), rtol=1e-6, atol=1e-6, strict=True)
    origin = reference(np.zeros(DATA.shape))
    probes = np.eye(DATA.size).reshape(-1, *DATA.shape)
    expected = [((reference(probe) - origin) * incoming).sum() for probe in probes]
    np.testing.assert_allclose(gradient.numpy().ravel(), expected, rtol=1e-5, atol=1e-6)


def test_writes_reach_views_but_not_copies():
    base = cldiff.zeros(2, 2)
    column, copy, earlier = base[:, 1], base.t().reshape(4), base + 1
    column.add_(5)
    base.diagonal()[0] = 3
    copy.fill_(9)
    cldiff.synchronize()
    assert base.tolist() == [[3, 5], [0, 5]]
    assert earlier.tolist() == [[1, 1], [1, 1]]


def test_nonzero_of_a_long_mask():
    mask = RANDOM.random((30, 41)) < 0.3
    np.testing.assert_array_equal(tensor(mask).nonzero().numpy(), np.argwhere(mask), strict=True)


def test_shapes_change_in_place_and_keep_their_aliases():
    base = tensor([[1, 2, 3]])
    row = base[0].unsqueeze_(1).t_()
    base[0, 1] = 9
    assert row.tolist() == [[1, 9, 3]]
    with pytest.raises(NotImplementedError, match=r"use squeeze\(\)"):
        base.squeeze_()


def test_one_hot():
    assert one_hot(tensor([2, 0]), 3).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_host_data_is_joined_without_a_kernel():
    x = tensor(DATA)
    with cldiff.profile() as profile:
        joined = cldiff.cat([cldiff.stack([x[1], x[0]]), x.double()]).numpy()
    assert profile.launches == 0
    np.testing.assert_array_equal(joined, np.concatenate([DATA[::-1], DATA]))


def test_stacking_windows_of_device_data_is_one_launch():
    data, starts = cldiff.arange(100) * 2, [7, 90, 0, 7, *range(20)]
    cldiff.synchronize()
    with cldiff.profile() as profile:
        batch = cldiff.stack([data[start : start + 5] for start in starts], 1).numpy()
    assert profile.launches == 1
    np.testing.assert_array_equal(batch, 2 * np.add.outer(np.arange(5), starts))


def test_a_masked_write_of_a_number_reads_nothing():
    @cldiff.compile
    def clip(x):
        x = x.clone()
        x[x < 0] = 0
        return x

    assert [clip(tensor(x)).tolist() for x in ([-1.0, 2.0], [3.0, -4.0])] == [[0, 2], [3, 0]]


@pytest.mark.parametrize("key", [3, -4, [0, 3], np.array([-4]), (0, 0), [True, False], 1.0])
def test_a_bad_index_on_the_host_raises_at_once(key):
    with pytest.raises(IndexError):
        tensor([1.0, 2.0, 3.0])[key]


def test_a_bad_index_on_the_device_raises_at_the_next_read_and_writes_nothing():
    x, index = tensor([1.0, 2.0, 3.0]), tensor([0, 2]) * 2
    x[index] = 9
    with pytest.raises(IndexError, match="index 4 is out of bounds for a dimension of size 3"):
        x.tolist()
    assert x.tolist() == [9, 2, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.view(5, -1), "invalid for input of size 24"),
        (lambda x: x.transpose(0, 1).view(-1), "use reshape"),
        (lambda x: x.expand(2, 5, 4), "cannot be expanded"),
        (lambda x: x[:1].expand(2, 3, 4).zero_(), "more than one element"),
        (lambda x: cldiff.cat([x, x[:, :, :1]]), "must match except in dimension 0"),
        (lambda x: x.split([1, 2]), "sum to 2"),
        (lambda x: x.__setitem__(0, x), "cannot be broadcast"),
        (lambda x: pad(x, (4, 0), "reflect"), "less than the dimension"),
    ],
)
def test_shapes_that_do_not_fit_are_named(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(tensor(DATA))

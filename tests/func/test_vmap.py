"""`vmap`: its arguments, its kernels, and all that it must refuse."""

import collections
import gc
import weakref

import numpy as np
import pytest
from graph_values import value_of
from replay_counts import counting

import cldiff
from cldiff import autograd, func, nn, vmap
from cldiff import kernel as k
from cldiff.nn import functional as F

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(2, 3, 4))
W = RANDOM.normal(size=(4, 2))
Pair = collections.namedtuple("Pair", "left right")


def assert_equal(tensor, expected):
    np.testing.assert_allclose(value_of(tensor), expected, 1e-12, 1e-12, strict=True)


def leaf(array):
    return cldiff.tensor(array, requires_grad=True)


@pytest.fixture
def x():
    return cldiff.tensor(X)


def test_containers_and_dimensions(x):
    def function(tree, scale, *, shift):
        total = tree["a"] * tree["b"][0] * scale + shift
        return Pair(total, {"shared": tree["b"][1] * 2, "repeated": shift, "text": "kept"})

    in_dims = ({"b": [-1, None], "a": 0}, None)
    out_dims = Pair(1, {"shared": None, "repeated": 0, "text": None})
    found = vmap(function, in_dims, out_dims)({"a": x, "b": [x.T, x]}, 3, shift=x[0])
    assert type(found) is Pair and found.right["text"] == "kept"
    assert_equal(found.left, (X * X * 3 + X[0]).T)
    assert_equal(found.right["shared"], X * 2)
    assert_equal(found.right["repeated"], np.tile(X[0], (3, 1)))


def test_nesting_chunks_and_no_examples(x):
    table = vmap(lambda a: vmap(lambda b: a @ b, chunk_size=2)(cldiff.tensor(Y)))(x)
    assert_equal(table, X @ Y.T)
    assert_equal(vmap(vmap(cldiff.sin), 1, 1, chunk_size=3)(x), np.sin(X))
    assert vmap(lambda a: a.cumsum(0).max())(x[:0]).shape == (0,)


def test_each_example_picks_its_own_elements(x):
    picks = cldiff.tensor([3, 0, -2])
    assert_equal(vmap(lambda a, i: a[i])(x, picks), X[range(3), [3, 0, 2]])
    assert_equal(vmap(lambda i: x[:, i])(picks), X.T[[3, 0, 2]])
    with pytest.raises(IndexError):
        vmap(lambda a, i: a[i])(x, picks + 1).tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: vmap(cldiff.add)(x, x.T), ValueError, r"one size, not \[3, 4\]"),
        (lambda x: vmap(cldiff.add)(x, 1), ValueError, "in_dims is 0 for a int"),
        (lambda x: vmap(cldiff.add, (0,))(x, x), ValueError, r"does not fit the form \(\*, \*\)"),
        (lambda x: vmap(cldiff.sin, None)(x), ValueError, "at least one"),
        (lambda x: vmap(cldiff.sin, 2)(x), ValueError, "out of range"),
        (lambda x: vmap(cldiff.sin, 0, 2)(x), IndexError, "out of range"),
        (lambda x: vmap(cldiff.sin, 0, None)(x), ValueError, "differs between examples"),
        (lambda x: vmap(cldiff.sin, randomness="any"), RuntimeError, "randomness must be"),
        (lambda x: vmap(cldiff.sin, chunk_size=0), ValueError, "chunk_size"),
    ],
)
def test_bad_arguments(x, call, error, message):
    with pytest.raises(error, match=message):
        call(x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, shared: a * a[0].item(), "needs the elements"),
        (lambda a, shared: a if (a * shared).sum() > 0 else -a, "needs the elements"),
        (lambda a, shared: cldiff.tensor(a.numpy()), "needs the elements"),
        (lambda a, shared: a[a > 0], "needs the elements"),
        (lambda a, shared: a.compute(), "needs the elements"),
        (lambda a, shared: shared.add_(a), "in place"),
        (lambda a, shared: shared[1:].copy_(a[1:]), "in place"),
        (
            lambda a, shared: F.batch_norm(a.view(4, 1), shared[:1], shared[1:2], training=True),
            "in place",
        ),
        (lambda a, shared: vmap(a.add_)(shared), "in place"),
        (lambda a, shared: F.dropout(a), "random"),
        (lambda a, shared: (a * leaf(X[0])).sum().backward(), "use grad"),
    ],
)
def test_what_cannot_be_batched_raises_and_leaves_nothing_behind(x, function, message):
    shared = cldiff.tensor(Y[0])
    with pytest.raises(RuntimeError, match=message) as caught:
        vmap(function, (0, None))(x, shared)
    assert "<lambda>" in [entry.name for entry in caught.traceback]
    cldiff.synchronize()
    assert shared.tolist() == Y[0].tolist()


def test_shared_tensors_can_be_read_and_examples_printed(x):
    kept = []

    def function(a):
        doubled = x * 2
        kept.append(a + doubled[0])
        cldiff.synchronize()
        assert "size=(4,)" in repr(a)
        return kept[0] * doubled[1, 1].item()

    assert_equal(vmap(function)(x), (X + 2 * X[0]) * 2 * X[1, 1])
    cldiff.synchronize()
    with pytest.raises(RuntimeError, match="past its end"):
        kept[0].tolist()


def test_writes_in_place(x):
    def function(a):
        made = cldiff.zeros(40, dtype=a.dtype)
        made[0] = a[0]
        for at in range(1, 40):
            made[at] = at
        a[1:].mul_(2)
        return made

    expected = np.tile(np.arange(40.0), (4, 1))
    expected[:, 0] = X[0]
    assert_equal(vmap(function, 1)(x), expected)
    assert_equal(x, X * [[1], [2], [2]])


def test_randomness(x):
    def draws(outer, inner):
        noise = vmap(lambda _: cldiff.randint(1 << 30, (2,)), randomness=inner)
        return value_of(vmap(noise, randomness=outer)(x))

    assert len(np.unique(draws("different", "different"))) == 3 * 4 * 2
    assert len(np.unique(draws("same", "same"))) == 2
    by_row, by_column = draws("different", "same"), draws("same", "different")
    assert len(np.unique(by_row)) == 3 * 2 and (by_row == by_row[:, :1]).all()
    assert len(np.unique(by_column)) == 4 * 2 and (by_column == by_column[:1]).all()
    both = func.grad_and_value(lambda a: F.dropout(a, 0.5).sum())
    masks, sums = vmap(both, randomness="different")(x.repeat(1, 8))
    assert len(np.unique(value_of(masks), axis=0)) == 3
    assert_equal(sums, (value_of(masks) * np.tile(X, 8)).sum(1))


def test_gradients_reach_what_the_function_closes_over():
    x, w, scale = leaf(X), leaf(W), leaf(2.0)
    earlier, seen = w * 3, []
    w.register_hook(seen.append)
    scale.register_hook(seen.append)
    found = vmap(
        lambda a: F.linear(a, earlier.T) + a @ w * scale.double().square() + a.detach()[0]
    )(x)
    found.sum().backward()
    assert_equal(x.grad, np.tile(7 * W.sum(1), (3, 1)))
    assert_equal(w.grad, np.tile(7 * X.sum(0), (2, 1)).T)
    assert value_of(scale.grad) == pytest.approx(4 * (X @ W).sum()) and len(seen) == 2
    with pytest.raises(RuntimeError, match="second time"):
        found.sum().backward()
    with cldiff.no_grad():
        assert not vmap(lambda a: a @ w)(x).requires_grad


def test_nothing_waits_for_the_garbage_collector():
    gc.disable()
    try:
        x = leaf(X)
        data = weakref.ref(x._storage.value.data)
        found = vmap(vmap(func.grad(cldiff.sin)))(x)
        autograd.grad(found.sum(), x, create_graph=True)
        del x, found
        assert data() is None
    finally:
        gc.enable()


def test_debug_mode(x):
    with cldiff.debug_mode():
        assert_equal(vmap(func.grad(lambda a: (a * a).sum()))(x), 2 * X)


def test_built_kernels(x):
    operand = k.array(k.float32).parameter("x", padding=0.0, shape=(4,))
    cubed = k.build([operand], [operand.extract() * operand.extract() * operand.extract()], (4,))
    found = vmap(func.jacfwd(lambda a: cubed(a)[0]))(x.float())
    np.testing.assert_allclose(value_of(found), 3 * X[:, None] ** 2 * np.eye(4), 1e-6)


def test_an_ensemble_trains_and_keeps_its_own_statistics(x):
    models = [nn.Sequential(nn.Linear(4, 2), nn.BatchNorm1d(2)).double() for _ in range(2)]
    parameters, buffers = func.stack_module_state(models)
    found = vmap(lambda *state: func.functional_call(models[0], state, x))(parameters, buffers)
    (found**3).sum().backward()
    for at, model in enumerate(models):
        output = model(x)
        (output**3).sum().backward()
        assert_equal(found[at], value_of(output))
        assert_equal(parameters["0.weight"].grad[at], value_of(model[0].weight.grad))
        assert_equal(buffers["1.running_var"][at], value_of(model[1].running_var))


class Mixed(nn.Module):
    """A layer for each kind of kernel."""

    def __init__(self):
        super().__init__()
        self.embed, self.convolve, self.recur = nn.Embedding(9, 4), nn.Conv1d(4, 4, 3), nn.RNN(4, 4)

    def forward(self, tokens):
        x = self.recur(self.convolve(self.embed(tokens).T).T)[0]
        return F.scaled_dot_product_attention(x, x, x).flatten().topk(2).values.sum()


def test_kernels_give_the_gradient_of_each_sample_and_compile_replays_them():
    cldiff.manual_seed(0)
    model, tokens = Mixed(), cldiff.tensor(RANDOM.integers(0, 9, (2, 5, 10)))
    parameters = {name: x.detach() for name, x in model.named_parameters()}
    of_one = func.grad(lambda parameters, x: func.functional_call(model, parameters, x))
    compiled = cldiff.compile(vmap(of_one, (None, 0)))
    with counting() as counts:
        found = [compiled(parameters, x.clone()) for x in tokens][-1]
    assert (counts.captures, counts.replays, counts.warnings) == (1, 1, [])
    for at, sample in enumerate(tokens[-1]):
        for name, grad in of_one(parameters, sample).items():
            np.testing.assert_allclose(found[name].numpy()[at], value_of(grad), 1e-3, 1e-5)


def test_a_compiled_function_can_be_mapped(x):
    compiled = cldiff.compile(lambda a: a * a)
    assert compiled(x[0]).tolist() == (X[0] * X[0]).tolist()
    assert_equal(vmap(func.grad(lambda a: compiled(a).sum()))(x), 2 * X)


def test_launches_do_not_grow_with_the_batch():
    def launches(size):
        x, w = cldiff.tensor(RANDOM.normal(size=(size, 4))), cldiff.tensor(W)
        with cldiff.profile() as profile:
            vmap(func.grad(lambda w, a: (a @ w).tanh().sum()), (None, 0))(w, x).tolist()
        return profile.launches

    assert 0 < launches(5) == launches(50)

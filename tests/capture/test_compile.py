"""`compile` gives what plain calls give, whatever changes between calls."""

import numpy as np
import pytest
from replay_counts import counting

import cldiff
from cldiff import nn, optim
from cldiff.caching import Cache
from cldiff.compiler import recipes
from cldiff.nn import functional as F

pytestmark = pytest.mark.filterwarnings("error")
GLOBAL_SCALE = 2.0


def trainer(optimizer_class=optim.Adam, **settings):
    cldiff.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(0.25), nn.Linear(16, 4))
    optimizer = optimizer_class(model.parameters(), **settings)

    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return model, optimizer, step


def train(wrap):
    model, optimizer, step = trainer(lr=0.01)
    step, random = wrap(step), np.random.default_rng(0)
    images = cldiff.tensor(random.standard_normal((96, 8), np.float32))
    labels = cldiff.tensor(random.integers(4, size=96))
    losses, snapshots = [], []
    for number in range(6):
        optimizer.param_groups[0]["lr"] = 0.01 / (number + 1)
        batch = slice(16 * number, 16 * number + 16)
        losses.append(step(images[batch], labels[batch]))
        if number == 2:
            snapshots = [model[0].weight.detach().clone(), model[0].weight.grad]
            model[3].bias.data.mul_(0.5)
    assert optimizer.state[model[0].weight]["step"] == 6
    return [x.detach().numpy() for x in (*losses, *snapshots, *model.parameters())]


def test_compiled_training_follows_plain_training():
    for compiled, plain in zip(train(cldiff.compile), train(lambda f: f), strict=True):
        np.testing.assert_allclose(compiled, plain, rtol=1e-5, atol=1e-6)


def test_a_plan_that_comes_from_the_disk_is_replayed(monkeypatch):
    x = cldiff.tensor([1.0, 2.0])
    cldiff.compile(lambda x: x * 2)(x)
    monkeypatch.setattr(recipes, "_families", Cache(1 << 20))
    doubled = cldiff.compile(lambda x: x * 2)
    with counting() as counts:
        assert [doubled(x).tolist() for _ in range(3)] == [[2, 4]] * 3
    assert counts.captures == 1


def test_a_float_argument_changes_without_a_capture_for_each_value():
    @cldiff.compile
    def scaled(x, factor, *, flip=False):
        return {"y": -x * factor if flip else x * (factor / 2), "n": len(x)}

    x = cldiff.tensor([1.0, 2.0])
    with counting() as counts:
        results = [scaled(x, 2.0 * number) for number in range(1, 6)]
        assert [result["y"].tolist() for result in results] == [[n, 2 * n] for n in range(1, 6)]
        assert (counts.captures, results[2]["n"]) == (2, 2)
        assert scaled(x, 3.0, flip=True)["y"].tolist() == [-3, -6]
        assert scaled(cldiff.tensor([5.0, 6.0]), 2.0)["y"].tolist() == [5, 6]
    assert (counts.captures, counts.warnings) == (3, [])


def test_a_branch_on_a_float_argument_is_guarded():
    signed = cldiff.compile(lambda x, t: x + 1 if t > 0.5 else x - 1)
    assert [signed(cldiff.tensor([0.0]), t).item() for t in (0.9, 0.1, 0.7)] == [1, -1, 1]


def test_named_numbers_and_tensors_are_guarded(monkeypatch):
    shift, settings, bias = 1.0, {"gain": 1.0}, cldiff.tensor([0.0])
    affine = cldiff.compile(lambda x: (x * GLOBAL_SCALE + shift) * settings["gain"] + bias)
    x = cldiff.tensor([1.0])
    assert affine(x).item() == 3
    shift = 5.0
    assert affine(x).item() == 7
    monkeypatch.setitem(globals(), "GLOBAL_SCALE", 3.0)
    assert affine(x).item() == 8
    settings["gain"] = 2.0
    assert affine(x).item() == 16
    bias = cldiff.tensor([1.0])
    assert affine(x).item() == 17


def test_train_and_eval_are_guarded():
    dropout = nn.Dropout(0.5)
    apply, ones = cldiff.compile(lambda x: dropout(x)), cldiff.ones(64)
    assert len({tuple(apply(ones).tolist()) for _ in range(3)}) == 3
    dropout.eval()
    assert apply(ones).tolist() == [1] * 64


def test_gradients_accumulate_across_calls():
    weight = cldiff.tensor([1.0, 2.0], requires_grad=True)
    accumulate = cldiff.compile(lambda x: (weight * x).sum().backward())
    for _ in range(3):
        accumulate(cldiff.tensor([1.0, 10.0]))
    assert weight.grad.tolist() == [3, 30]
    weight.grad = None
    accumulate(cldiff.tensor([2.0, 3.0]))
    assert weight.grad.tolist() == [2, 3]


def test_arguments_receive_writes_and_gradients():
    @cldiff.compile
    def update(total, x):
        total.add_(x.detach())
        (x * x).sum().backward()

    for start in (1.0, 2.0):
        totals, x = cldiff.zeros(2, 2), cldiff.tensor([start, 3.0], requires_grad=True)
        update(totals[1], x)
        assert (totals.tolist(), x.grad.tolist()) == ([[0, 0], [start, 3]], [2 * start, 6])


def test_an_argument_that_aliases_the_state_sees_its_writes():
    state = cldiff.tensor([1.0])

    @cldiff.compile
    def bump(x):
        state.add_(1)
        return x * 10

    assert bump(cldiff.tensor([5.0])).item() == 50
    assert (bump(state).item(), state.item()) == (30, 3)


def test_an_aliased_argument_at_the_first_call_runs_once():
    state = cldiff.tensor([1.0])
    bump = cldiff.compile(lambda x: (state.add_(1), x * 10)[1])
    assert (bump(state).item(), state.item()) == (20, 2)


def test_a_filter_can_make_the_warning_an_error():
    state = cldiff.tensor([1.0]) * 2
    with pytest.raises(cldiff.CompileWarning, match="needs a tensor's value"):
        cldiff.compile(lambda: (state + 1).item())()
    assert state.item() == 2


def test_state_that_is_rebound_falls_back_to_plain_calls():
    holder = nn.Module()
    holder.total = cldiff.zeros(1)

    @cldiff.compile
    def add(x):
        holder.total = holder.total + x

    with pytest.warns(UserWarning, match="without replay"):
        for _ in range(5):
            add(cldiff.ones(1))
    assert holder.total.item() == 5


def test_captures_are_bounded():
    with pytest.warns(UserWarning, match="captured 16 times"):
        tagged = cldiff.compile(lambda x, number: (x, number))
        assert [tagged(cldiff.ones(1), n)[1] for n in range(20)] == list(range(20))


def test_a_global_that_only_shares_a_methods_name_is_no_guard(monkeypatch):
    total = cldiff.compile(lambda x: x.cumsum(0))
    with counting() as counts:
        for count in range(3):
            monkeypatch.setitem(globals(), "cumsum", count)
            assert total(cldiff.tensor([1.0, 2.0])).tolist() == [1.0, 3.0]
    assert counts.captures == 1


def test_state_that_something_else_holds_is_updated_beside_its_old_value():
    total = cldiff.tensor([1.0, 2.0])
    add = cldiff.compile(lambda x: total.add_(x).sum())
    snapshots = []
    for number in range(5):
        if number >= 3:
            snapshots.append(total.clone())
        add(cldiff.tensor([1.0, 10.0]))
    assert [x.tolist() for x in (*snapshots, total)] == [[4, 32], [5, 42], [6, 52]]

"""What a repeated step, a new size or a new length costs, counted in plans, traces and builds."""

import collections
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cldiff
from cldiff import autograd, nn, optim
from cldiff.builder.ops import Op
from cldiff.caching import Cache
from cldiff.execution import executor, ownership, pending
from cldiff.graph.node import next_serial
from cldiff.graph.repeats import find_loops
from cldiff.graph.structure import walk
from cldiff.tensors.core import unwrap
from cldiff.transforms import tracing


@pytest.fixture
def made(monkeypatch):
    """Count the executors and the traces that are made."""
    counts = collections.Counter()

    def count(kind):
        original = kind.__init__

        def counted(*arguments):
            counts[kind.__name__] += 1
            original(*arguments)

        monkeypatch.setattr(kind, "__init__", counted)

    count(executor.Executor)
    count(tracing.Trace)
    return counts


def on_device(*shape, seed=0):
    return cldiff.tensor(np.random.default_rng(seed).normal(size=shape).astype("f")).compute()


def nodes_made_by(function):
    start = next_serial()
    function()
    return next_serial() - start


def test_a_repeated_backward_adds_no_node_for_each_operation():
    x = on_device(4).requires_grad_()

    def cost(depth):
        for _ in range(2):
            y = x
            for _ in range(depth):
                y = y.tanh() * y
            x.grad = None
            nodes = nodes_made_by(y.sum().backward)
        return nodes

    assert cost(2) == cost(7) < 8


def test_a_hook_leaves_the_rest_of_the_backward_pass_traced():
    x = on_device(4).requires_grad_()

    def cost(depth):
        for _ in range(2):
            y = x.sin()
            y.register_hook(lambda grad: grad * 2)
            for _ in range(depth):
                y = y.tanh()
            x.grad = None
            nodes = nodes_made_by(y.sum().backward)
        return nodes

    assert cost(2) == cost(12)
    cost(1)
    slope = 1 - np.tanh(np.sin(x.detach().numpy())) ** 2
    np.testing.assert_allclose(x.grad.numpy(), 2 * slope * np.cos(x.detach().numpy()), rtol=1e-5)


@pytest.mark.parametrize("hooked", [0, 1])
def test_a_hook_on_one_result_of_an_operation_leaves_the_other_alone(hooked):
    x = cldiff.tensor([1.0, 2.0, 6.0], requires_grad=True)
    results = cldiff.var_mean(x * 1)
    results[hooked].register_hook(lambda grad: grad * 0)
    (results[0] + results[1]).backward()
    assert x.grad.tolist() == pytest.approx([-2, -1, 3] if hooked else [1 / 3] * 3)


def test_a_long_join_has_a_second_derivative():
    x = on_device(40).requires_grad_()
    joined = cldiff.cat([x[at : at + 1] if at % 3 else cldiff.ones(1) for at in range(40)])
    (first,) = autograd.grad((joined.square() * cldiff.arange(40)).sum(), x, create_graph=True)
    assert autograd.grad(first.sum(), x)[0].tolist() == [2 * at * (at % 3 > 0) for at in range(40)]


def test_a_repeated_step_is_neither_traced_nor_planned_again(made):
    weight = on_device(4).requires_grad_()
    optimizer = optim.Adam([weight])
    for number in range(6):
        optimizer.zero_grad()
        (weight * weight).sum().backward()
        optimizer.step()
        if number == 2:
            made.clear()
    assert not made


def test_the_second_step_has_the_plan_of_the_first(made):
    model, x = nn.Sequential(nn.Linear(4, 9), nn.Tanh(), nn.Linear(9, 3)), on_device(5, 4)
    optimizer = optim.Adam(model.parameters())
    for _ in range(2):
        made.clear()
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
    assert not made


def test_two_hundred_recurring_sizes_all_keep_their_plans(made):
    weight = on_device(16).requires_grad_()
    for _ in range(2):
        made.clear()
        for rows in range(40, 240):
            (total,) = autograd.grad((on_device(rows, 16) * weight).sum(), weight)
            total.compute()
    assert not made


def test_a_cycle_slightly_too_long_for_a_cache_still_mostly_hits():
    cache, hits = Cache(100), 0
    for key in [*range(110)] * 20:
        hits += cache.get(key) is not None
        if cache.get(key) is None:
            cache.add(key, "item", 1)
    assert 1500 < hits < 2100


def test_loops_are_found_between_other_work():
    entries = [*"xy", *"abac" * 20, *"z", *"d" * 16, *"e" * 15]
    assert find_loops(entries) == [range(2, 82, 4), range(83, 99)]


@pytest.mark.parametrize("join", [cldiff.cat, sum], ids=["cat", "sum"])
def test_joining_any_number_of_tensors_needs_few_kernels(join):
    pieces = [on_device(1, seed=seed) for seed in range(130)]
    numbers = np.concatenate([piece.numpy() for piece in pieces])
    with cldiff.profile() as profile:
        for count in range(20, 130, 3):
            expected = numbers[:count] if join is cldiff.cat else numbers[:count].sum()
            np.testing.assert_allclose(join(pieces[:count]).numpy(), expected, atol=1e-5)
    assert len({kernel.name for kernel in profile.kernels}) <= 8


def test_a_python_loop_of_a_new_length_is_right_and_builds_nothing():
    weight = on_device(3).requires_grad_()

    def check(length):
        inputs = on_device(length, 3).requires_grad_()
        state, states = on_device(3), []
        for row in inputs:
            state = (state * weight + row).tanh()
            states.append(state)
        found = autograd.grad(cldiff.stack(states).sum(), (weight, inputs))

        w, history = weight.detach().numpy().astype("d"), [on_device(3).numpy()]
        for row in inputs.detach().numpy():
            history.append(np.tanh(history[-1] * w + row))
        flowing, by_weight, by_inputs = 0, 0, np.zeros((length, 3))
        for step in reversed(range(length)):
            by_inputs[step] = (flowing + 1) * (1 - history[step + 1] ** 2)
            flowing, by_weight = by_inputs[step] * w, by_weight + by_inputs[step] * history[step]
        np.testing.assert_allclose(found[0].numpy(), by_weight, rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(found[1].numpy(), by_inputs, rtol=1e-4, atol=1e-5)

    check(70)
    with cldiff.profile() as profile:
        check(102)
    assert profile.builds == 0


@pytest.mark.parametrize("compiled", [False, True], ids=["plain", "compiled"])
def test_overwriting_buffers_changes_no_result(compiled):
    def train():
        weight = on_device(4).requires_grad_()
        optimizer = optim.Adam([weight])

        def step():
            optimizer.zero_grad()
            (weight * weight).sum().backward()
            optimizer.step()

        step, memory = cldiff.compile(step, disable=not compiled), []
        for _ in range(5):
            step()
            memory.append(weight._storage.value.data.identity)
        return weight.tolist(), memory[-1] is memory[-2]

    with ownership.never_overwriting():
        copied, stayed = train()
    assert not stayed
    assert train() == (copied, True)


def test_a_sweep_computes_small_and_large_gradients_in_one_pass(made, monkeypatch):
    weight, bias = on_device(4, 512).requires_grad_(), on_device(512).requires_grad_()
    (weight * bias).backward(on_device(4, 512))
    monkeypatch.setattr(pending, "_MOST_HELD_BYTES", 0)
    pending.sweep(weigh=True)
    cldiff.synchronize()
    assert made["Executor"] == 1


def test_parameters_that_share_data_both_update_it():
    weight = nn.Parameter(cldiff.zeros(2, 2))
    transposed = nn.Parameter(weight.t())
    weight.grad, transposed.grad = cldiff.ones(2, 2), cldiff.tensor([[1.0, 2.0], [3.0, 4.0]])
    optim.SGD([weight, transposed], lr=1).step()
    assert weight.tolist() == [[-2, -4], [-3, -5]]


def test_one_result_of_a_trace_leaves_the_inputs_that_another_needs():
    x, w = (on_device(4, seed=seed).requires_grad_() for seed in (1, 2))
    grads = autograd.grad(x * w, [x, w], on_device(4))
    # Another thread has nothing pending, so it computes each gradient alone.
    with ThreadPoolExecutor(1) as pool:
        found = list(pool.map(cldiff.Tensor.tolist, grads))
    assert found == [(on_device(4) * other).tolist() for other in (w, x)]


def test_a_parameter_that_is_listed_twice_takes_two_steps():
    weight = nn.Parameter(cldiff.zeros(1))
    optimizer = optim.Adam([weight, weight], lr=1)
    weight.grad = cldiff.ones(1)
    optimizer.step()
    assert weight.item() == pytest.approx(-2)


def test_momentum_that_starts_late_starts_from_the_whole_gradient():
    weight = nn.Parameter(cldiff.zeros(1))
    optimizer = optim.SGD([weight], lr=1, dampening=0.5)
    weight.grad = cldiff.ones(1)
    optimizer.step()
    optimizer.param_groups[0]["momentum"] = 0.9
    optimizer.step()
    assert weight.item() == -2


class Speaker(nn.Module):
    """Predicts a token from those before it, through a graph of many nodes."""

    def __init__(self, depth):
        super().__init__()
        layers = [x for _ in range(depth) for x in (nn.Linear(4, 4), nn.Tanh())]
        self.embedding, self.layers = nn.Embedding(4, 4), nn.Sequential(*layers)

    def forward(self, tokens):
        return self.layers(self.embedding(tokens)).mean(0, keepdim=True).argmax(1)


def sampled(model, count, *, read):
    tokens = cldiff.tensor([1, 2]).compute()
    for _ in range(count):
        tokens = cldiff.cat([tokens[-1:], model(tokens)])
        if read:
            tokens.tolist()
    return tokens.tolist()


@pytest.mark.parametrize(("depth", "records"), [(16, False), (16, True), (1, False)])
def test_a_sampling_loop_that_never_reads_is_planned_once(made, depth, records):
    model = Speaker(depth)
    cldiff.synchronize()
    with cldiff.set_grad_enabled(records):
        assert sampled(model, 17, read=False) == sampled(model, 17, read=True)
        made.clear()
        sampled(model, 17 + 8 * 13, read=False)
    assert made["Executor"] == 0


def test_a_model_that_one_step_calls_three_times_stays_in_one_graph():
    model, tokens = Speaker(16), cldiff.tensor([1, 2])
    with cldiff.profile() as profile:
        results = [model(tokens) for _ in range(3)]
    assert (profile.launches, len(results)) == (0, 3)


def test_a_model_that_raises_leaves_later_loops_noticed():
    model, tokens = Speaker(16), cldiff.tensor([1, 2])
    with pytest.raises(TypeError):
        model()
    cldiff.synchronize()
    with cldiff.no_grad(), cldiff.profile() as profile:
        model(cldiff.cat([tokens[:1], model(tokens)]))
    assert profile.launches > 0


def test_many_parameters_are_updated_by_one_plan(made):
    weights = [on_device(3).requires_grad_() for _ in range(700)]
    for weight in weights:
        weight.grad = on_device(3)
    made.clear()
    optim.Adam(weights).step()
    assert made["Executor"] == 1


def test_a_total_that_reads_pass_over_stays_bounded():
    x, total = on_device(3), on_device(3)
    first = total.numpy()
    for _ in range(6000):
        total = total + 1
        (x * 2).numpy()
    assert len(walk([unwrap(total)])[0]) < 6000
    np.testing.assert_allclose(total.numpy(), first + 6000, rtol=1e-6)


def test_a_read_takes_along_what_shares_work_from_before_the_last_read():
    shared = on_device(3).exp()
    first, second = shared + 1, shared * 2
    del shared
    (on_device(3) * 2).numpy()
    first.numpy()
    assert unwrap(second).op is Op.BUFFER

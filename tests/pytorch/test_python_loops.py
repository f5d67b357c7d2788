"""Programs with long Python loops, whose tapes and graphs are cut between rounds."""

import numpy as np
import pytest

import cldiff

peer = pytest.importorskip("torch")


def given(torch, *shape, seed=0):
    array = np.random.default_rng(seed).normal(size=shape).astype(np.float32) * 0.5
    return torch.tensor(array, requires_grad=True)


def cell_over_columns(torch, steps):
    x, w = given(torch, 2, steps, 3), given(torch, 3, 3, seed=1)
    state, states = torch.zeros(2, 3), []
    for step in range(steps):
        state = torch.tanh(torch.nn.functional.linear(state, w) + x[:, step])
        states.append(state)
    torch.stack(states, 1).square().sum().backward()
    return x.grad, w.grad


def reads_hooks_and_kept_gradients(torch, steps):
    w = given(torch, 3)
    state, total, kept = w * 1, 0, []
    for step in range(steps):
        state = (state * w).sin() + 0.5
        if step == 20:
            state.register_hook(lambda grad: grad * 3)
        if step % 19 == 0:
            state.retain_grad()
            kept.append(state)
        total = total + state.sum() * float(state[0].item() > 0)
    total.backward()
    return w.grad, total, *(x.grad for x in kept)


def second_derivative(torch, steps):
    start = given(torch, 3)
    x = start
    for _ in range(steps):
        x = x - 0.05 * x.sin()
    (slope,) = torch.autograd.grad(x.sum(), start, create_graph=True)
    return slope, *torch.autograd.grad(slope.square().sum(), start)


def gradient_of_the_middle(torch, steps):
    x, states = given(torch, 3), []
    for _ in range(steps):
        x = x - 0.05 * x.sin()
        states.append(x)
    return torch.autograd.grad(x.sum(), [states[3], states[steps // 2]])


def rows_written_in_turn(torch, steps):
    w, table = given(torch, 3), torch.zeros(steps, 3)
    for step in range(1, steps):
        table[step] = table[step - 1].clone() * 0.5 + w
    table.square().sum().backward()
    return table, w.grad


def uneven_pieces_some_fixed(torch, steps):
    pieces = [given(torch, 2, 1 + step % 3, seed=step) for step in range(steps)]
    joined = torch.cat([x if at % 5 else x.detach() for at, x in enumerate(pieces)], 1)
    (joined * torch.arange(joined.shape[1])).sum().backward()
    assert pieces[5].grad is None
    return joined, pieces[1].grad, pieces[steps - 1 - (steps % 5 == 1)].grad


def repeated_lookups(torch, steps):
    table, total = given(torch, 7, 3), 0
    for step in range(steps):
        rows = torch.nn.functional.embedding(torch.tensor([step % 7, 2, 2]), table)
        total = total + rows.square().sum()
    total.backward()
    return total, table.grad


PROGRAMS = [
    *(cell_over_columns, reads_hooks_and_kept_gradients, second_derivative),
    *(gradient_of_the_middle, rows_written_in_turn, uneven_pieces_some_fixed, repeated_lookups),
]


@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_gradients(program):
    for steps in (41, 49):
        for ours, theirs in zip(program(cldiff, steps), program(peer, steps), strict=True):
            found, expected = ours.detach().numpy(), theirs.detach().numpy()
            np.testing.assert_allclose(found, expected, rtol=2e-4, atol=1e-5)

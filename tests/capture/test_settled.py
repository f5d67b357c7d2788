"""A replay that has settled into its buffers still notices whoever else could see a write."""

import numpy as np
import pytest

import cldiff
from cldiff import optim
from cldiff.capture.settled import Settled


def replace_data(weight):
    weight.data = weight.detach() * 2


def swap_gradient(weight):
    old, weight.grad = weight.grad, cldiff.ones(2048)
    return old


DISTURBANCES = {
    "nothing": lambda weight: None,
    "a pending result": lambda weight: weight.detach() * 3,
    "a copy": lambda weight: weight.detach().clone(),
    "the gradient": lambda weight: weight.grad,
    "an alias of the gradient": lambda weight: weight.grad.detach(),
    "a result of the gradient": lambda weight: weight.grad + 1,
    "another gradient": swap_gradient,
    "no gradient": lambda weight: setattr(weight, "grad", None),
    "a write": lambda weight: weight.detach().mul_(2),
    "other data": replace_data,
    "an emptied pool": lambda weight: cldiff.get_default_device().queue.pool.trim(),
}


def train(disturb, *, compiled, history=False):
    weight = cldiff.linspace(0, 1, 2048).requires_grad_()
    recent = cldiff.ones(2048)
    optimizer = optim.SGD([weight], lr=0.1, momentum=0.5)

    @cldiff.compile(disable=not compiled)
    def step(x):
        optimizer.zero_grad()
        loss = ((weight - x).softmax(0) * x).sum() + weight.square().mean()
        loss.backward()
        optimizer.step()
        if history:
            recent.copy_(recent.roll(1) / 2 + x)  # No kernel can do this in place.
        return loss

    kept = []
    for number in range(12):
        kept.append(step(cldiff.linspace(0, number, 2048)))
        if number == 7:
            kept.append(disturb(weight))
        if number == 4:
            kept.append(recent * 3)
            recent.add_(1)
    return [x.detach().numpy() for x in (*kept, recent, weight, weight.grad) if x is not None]


@pytest.mark.parametrize("history", [False, True])
@pytest.mark.parametrize("name", DISTURBANCES)
def test_a_disturbed_step_agrees_with_the_plain_one(name, history, monkeypatch):
    repeats, repeat = [], Settled.repeat
    monkeypatch.setattr(Settled, "repeat", lambda *given: repeats.append(1) or repeat(*given))
    found, plain = (train(DISTURBANCES[name], compiled=x, history=history) for x in (True, False))
    assert len(repeats) >= 3
    for ours, expected in zip(found, plain, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-7)

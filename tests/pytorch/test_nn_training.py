"""Optimizers, schedules and whole models follow PyTorch's, step by step."""

import functools
import pickle

import numpy as np
import pytest

import cldiff
from benchmarks import models

torch = pytest.importorskip("torch")


OPTIMIZERS = [
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.6), "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {"lr": 0.1, "weight_decay": 0.2}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    ("Adadelta", {}),
    ("Adadelta", {"lr": 0.5, "rho": 0.5, "weight_decay": 0.1}),
]


def optimized(library, name, settings):
    """Take steps with two groups, one parameter that rests at times, and a restart."""
    random = np.random.default_rng(0)

    def draw():
        return library.tensor(random.standard_normal(7).astype(np.float32))

    def fresh():
        groups = [{"params": weights[:2]}, {"params": weights[2:], "lr": 0.02}]
        return getattr(library.optim, name)(groups, **settings)

    weights = [draw().requires_grad_() for _ in range(3)]
    optimizer = fresh()
    for step in range(8):
        for number, weight in enumerate(weights):
            weight.grad = None if number == 1 and step % 3 == 0 else draw()
        optimizer.step()
        if step == 4:
            state, optimizer = optimizer.state_dict(), fresh()
            optimizer.load_state_dict(state)
    keys = {number: set(x) - {"step"} for number, x in optimizer.state_dict()["state"].items()}
    return [weight.tolist() for weight in weights], {n: x for n, x in keys.items() if x}


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS)
def test_an_optimizer_agrees(name, settings):
    (ours, our_keys), (theirs, their_keys) = (optimized(x, name, settings) for x in (cldiff, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6)
    assert our_keys == their_keys


SCHEDULES = {
    "step": lambda s, x: s.StepLR(x, 3, 0.5),
    "milestones": lambda s, x: s.MultiStepLR(x, [2, 7, 7, 11]),
    "exponential": lambda s, x: s.ExponentialLR(x, 0.9),
    "lambda": lambda s, x: s.LambdaLR(x, [lambda n: 1 / (n + 1), lambda n: 0.9**n]),
    "constant": lambda s, x: s.ConstantLR(x, 0.25, 9),
    "linear": lambda s, x: s.LinearLR(x, 0.2, 0.8, 9),
    "cosine": lambda s, x: s.CosineAnnealingLR(x, 5, 0.01),
    "restarts": lambda s, x: s.CosineAnnealingWarmRestarts(x, 3, 2, 0.01),
    "one cycle": lambda s, x: s.OneCycleLR(x, [1.0, 0.5], epochs=3, steps_per_epoch=5),
    "three phases": lambda s, x: s.OneCycleLR(
        x, 1.0, 15, anneal_strategy="linear", three_phase=True
    ),
    "warm-up": lambda s, x: s.SequentialLR(
        x, [s.LinearLR(x, 0.1, 1, 4), s.CosineAnnealingLR(x, 11)], [4]
    ),
    "plateau": lambda s, x: s.ReduceLROnPlateau(x, patience=1, cooldown=2, min_lr=1e-3),
}


def scheduled(library, name, optimizer_name, restart=None):
    def fresh():
        groups = [{"params": [library.ones(1, requires_grad=True)], "lr": x} for x in (0.4, 0.1)]
        optimizer = getattr(library.optim, optimizer_name)(groups)
        return optimizer, SCHEDULES[name](library.optim.lr_scheduler, optimizer)

    optimizer, schedule = fresh()
    seen = []
    for step in range(15):
        if step == restart:
            states = pickle.loads(pickle.dumps([optimizer.state_dict(), schedule.state_dict()]))
            optimizer, schedule = fresh()
            optimizer.load_state_dict(states[0])
            schedule.load_state_dict(states[1])
        for group, rate in zip(optimizer.param_groups, schedule.get_last_lr(), strict=True):
            seen.append([group["lr"], rate, group.get("betas", [group.get("momentum")])[0]])
        optimizer.step()
        schedule.step(*[abs(step - 3)] * (name == "plateau"))
    return seen


@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_agrees_across_a_restart(name, optimizer):
    ours, theirs = scheduled(cldiff, name, optimizer, restart=6), scheduled(torch, name, optimizer)
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)


def batches(name):
    random = np.random.default_rng(0)
    for _ in range(2):
        if name == "gpt":
            yield random.integers(96, size=(2, 128)), random.integers(96, size=256)
        else:
            shape = (32, 784) if name == "mlp" else (32, 1, 28, 28)
            yield random.random(shape, np.float32), random.integers(10, size=32)


def losses(library, model, name, wrapper):
    optimizer = library.optim.Adam(model.parameters(), lr=1e-3)

    @wrapper
    def step(x, labels):
        optimizer.zero_grad()
        loss = library.nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    return [step(*map(library.tensor, batch)).item() for batch in list(batches(name)) * 10]


def plain(function):
    return function


@functools.cache
def reference(name):
    torch.manual_seed(0)
    model = getattr(models, name)(torch)
    weights = {key: x.numpy().copy() for key, x in model.state_dict().items()}
    return weights, losses(torch, model, name, plain)


@pytest.mark.parametrize("wrapper", [plain, cldiff.compile], ids=["plain", "compiled"])
@pytest.mark.parametrize("name", ["mlp", "cnn", "gpt"])
def test_a_model_follows_pytorchs_losses(name, wrapper):
    weights, expected = reference(name)
    model = getattr(models, name)(cldiff)
    model.load_state_dict({key: cldiff.tensor(x) for key, x in weights.items()})
    assert expected[-1] < expected[0] - 0.1
    np.testing.assert_allclose(losses(cldiff, model, name, wrapper), expected, rtol=0, atol=1e-3)

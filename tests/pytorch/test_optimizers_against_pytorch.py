"""Every optimizer, schedule and average of PyTorch's, over 20 steps, with a restart halfway."""

import io
import operator
import warnings

import numpy as np
import pytest

import cldiff

torch = pytest.importorskip("torch")

STEPS = 20
OPTIMIZERS = [
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "weight_decay": 0.1, "initial_accumulator_value": 2}),
    ("Adamax", {"lr": 0.1, "weight_decay": 0.1, "eps": 0.1, "maximize": True}),
    ("ASGD", {"lambd": 0.5, "t0": 5, "weight_decay": 0.1}),
    ("NAdam", {"lr": 0.1, "weight_decay": 0.1, "momentum_decay": 0.3}),
    ("RAdam", {"lr": 0.1, "weight_decay": 0.1, "decoupled_weight_decay": True, "eps": 0.1}),
    ("Rprop", {"lr": 0.1, "step_sizes": (0.02, 0.2)}),
    ("Adafactor", {"lr": 0.3, "weight_decay": 0.1}),
    ("Muon", {"lr": 0.05, "ns_steps": 2}),
    ("SGD", {"lr": 0.01, "momentum": 0.9, "nesterov": True}),
    ("Adam", {"lr": 0.1, "amsgrad": True, "weight_decay": 0.1}),
    ("AdamW", {"lr": 0.1}),
    ("RMSprop", {"momentum": 0.5, "centered": True}),
    ("Adadelta", {"weight_decay": 0.1}),
]


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("f")


def stored(library, state):
    library.save(state, file := io.BytesIO())
    return library.load(io.BytesIO(file.getvalue()), weights_only=False)


def optimized(library, name, settings, wrap=lambda step: step):
    """Return the weights and the state after steps on given gradients, at a falling rate."""
    shapes = [(3, 2)] if name == "Muon" else [(3, 2), (4,)]
    weights = [library.tensor(random(*shape), requires_grad=True) for shape in shapes]
    optimizer = None
    for half in range(2):
        earlier, optimizer = optimizer, getattr(library.optim, name)(weights, **settings)
        if earlier:
            optimizer.load_state_dict(stored(library, earlier.state_dict()))

        @wrap
        def step(grads, optimizer=optimizer):
            for weight, grad in zip(weights, grads, strict=True):
                weight.grad = grad.clone()
            optimizer.step()
            optimizer.zero_grad()

        for at in range(STEPS // 2):
            step([library.tensor(random(*shape, seed=1 + 2 * at + half)) for shape in shapes])
            optimizer.param_groups[0]["lr"] *= 0.9
    state = {key: x for key, x in optimizer.state[weights[0]].items() if key != "step"}
    return dict(enumerate(weights)) | state


def assert_same(ours, theirs, tolerance=1e-5):
    assert ours.keys() == theirs.keys()
    for key in theirs:
        found, expected = (x[key].detach().numpy() for x in (ours, theirs))
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, tolerance, tolerance, err_msg=str(key))


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS, ids=[name for name, _ in OPTIMIZERS])
def test_optimizer(name, settings, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)  # Muon would round to it.
    assert_same(optimized(cldiff, name, settings), optimized(torch, name, settings))


@pytest.mark.parametrize(("name", "settings"), OPTIMIZERS[2:4], ids=["ASGD", "NAdam"])
def test_state_that_is_one_number_survives_a_replay(name, settings):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        found = optimized(cldiff, name, settings, cldiff.compile)
    assert_same(found, optimized(torch, name, settings))


@pytest.mark.parametrize("module", ["optim", "optim.lr_scheduler", "optim.swa_utils"])
def test_no_name_is_missing(module):
    ours, theirs = map(operator.attrgetter(module), (cldiff, torch))
    missing = set(theirs.__all__) - set(ours.__all__)
    assert missing <= {"swap_in_optimizer_params_and_state"}


def valley(library, **settings):
    """Return each point at which L-BFGS asks for the loss of Rosenbrock's function."""
    x, y = (
        library.tensor(x, dtype=library.float64, requires_grad=True) for x in ([-1.2] * 2, [1, 3])
    )
    optimizer, asked = library.optim.LBFGS([x, y], **settings), []

    def closure():
        optimizer.zero_grad()
        asked.append([*x.tolist(), *y.tolist()])
        (loss := (100 * (y - x * x) ** 2 + (1 - x) ** 2).sum()).backward()
        return loss

    for at in range(STEPS):
        optimizer.step(closure)
        if at == STEPS // 2:
            optimizer.load_state_dict(stored(library, optimizer.state_dict()))
    return asked


@pytest.mark.parametrize(
    "settings",
    [
        {"lr": 0.3, "max_iter": 2, "history_size": 3},
        {"max_iter": 2, "max_eval": 9, "line_search_fn": "strong_wolfe"},
        {"lr": 0.01, "max_iter": 1, "max_eval": 4, "line_search_fn": "strong_wolfe"},
        {"lr": 30, "max_iter": 1, "max_eval": 6, "line_search_fn": "strong_wolfe"},
    ],
)
def test_lbfgs_asks_for_the_same_points(settings):
    np.testing.assert_allclose(valley(cldiff, **settings), valley(torch, **settings), 1e-5, 1e-5)


def warmed_up(s, o):
    return s.SequentialLR(o, [s.LinearLR(o, 0.1, total_iters=4), s.PolynomialLR(o, 12, 2)], [4])


SCHEDULES = {
    "LambdaLR": lambda s, o: s.LambdaLR(o, [lambda t: 1 / (t + 1), lambda t: 0.9**t]),
    "MultiplicativeLR": lambda s, o: s.MultiplicativeLR(o, lambda t: 1 - 0.5 / t),
    "StepLR": lambda s, o: s.StepLR(o, 3, 0.5),
    "MultiStepLR": lambda s, o: s.MultiStepLR(o, np.array([3, 12, 12])),
    "ConstantLR": lambda s, o: s.ConstantLR(o, total_iters=12),
    "LinearLR": lambda s, o: s.LinearLR(o, 0.2, 0.7, 12),
    "ExponentialLR": lambda s, o: s.ExponentialLR(o, 0.9),
    "PolynomialLR": lambda s, o: s.PolynomialLR(o, 15, 0.9),
    "CosineAnnealingLR": lambda s, o: s.CosineAnnealingLR(o, 8, 0.01),
    "CosineAnnealingWarmRestarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2, 0.01),
    "OneCycleLR": lambda s, o: s.OneCycleLR(o, [1, 2], STEPS + 1, three_phase=True),
    "CyclicLR": lambda s, o: s.CyclicLR(o, 0.1, [1, 2], 3, 5, "triangular2"),
    "CyclicLR, fading": lambda s, o: s.CyclicLR(o, 0.1, 1, 3, mode="exp_range", gamma=0.9),
    "CyclicLR, scaled": lambda s, o: s.CyclicLR(o, 0.1, 1, 2, scale_fn=lambda x: 1 / x),
    "SequentialLR": warmed_up,
    "ChainedScheduler": lambda s, o: s.ChainedScheduler([s.ConstantLR(o), s.ExponentialLR(o, 0.9)]),
    "SWALR": lambda s, o: s.SWALR(o, [0.05, 0.5], 13),
    "SWALR, linear": lambda s, o: s.SWALR(o, 0.05, 4, "linear"),
    "SWALR, at once": lambda s, o: s.SWALR(o, 0.05, 0),
    "ReduceLROnPlateau": lambda s, o: s.ReduceLROnPlateau(o, patience=2, cooldown=1, min_lr=1e-4),
}


def scheduled(library, name, epochs=(None,) * STEPS):
    """Return the groups' rates and momenta at each step."""

    def start():
        groups = [{"params": [library.zeros(1)], "lr": rate} for rate in (0.1, 0.3)]
        optimizer = library.optim.SGD(groups, momentum=0.5)
        module = library.optim.swa_utils if "SWALR" in name else library.optim.lr_scheduler
        return optimizer, SCHEDULES[name](module, optimizer)

    (optimizer, schedule), seen = start(), []
    assert isinstance(schedule, library.optim.lr_scheduler.LRScheduler)
    for at, epoch in enumerate(epochs):
        seen.append([x[key] for x in optimizer.param_groups for key in ("lr", "momentum")])
        if at == STEPS // 2 and library is cldiff:
            states = stored(library, [optimizer.state_dict(), schedule.state_dict()])
            optimizer, schedule = start()
            for part, state in zip((optimizer, schedule), states, strict=True):
                part.load_state_dict(state)
        schedule.step(*[1.0] * ("Plateau" in name), *[epoch] * (epoch is not None))
        seen[-1] += schedule.get_last_lr()
    return seen


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule(name):
    np.testing.assert_allclose(scheduled(cldiff, name), scheduled(torch, name), 1e-9, 1e-12)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", list(SCHEDULES)[:12])
def test_a_schedule_goes_to_an_epoch(name):
    epochs = [7, 2, 12, 13, 1] + [2.5, 3.25, 9.75] * ("Restarts" in name)
    found, expected = (scheduled(library, name, epochs) for library in (cldiff, torch))
    np.testing.assert_allclose(found, expected, 1e-9, 1e-12)


def test_a_sequence_within_a_sequence_runs_as_it_would_alone(monkeypatch):
    """PyTorch's takes its milestones a step early."""

    def nested(s, o):
        return s.SequentialLR(o, [warmed_up(s, o), s.StepLR(o, 2)], [STEPS + 1])

    monkeypatch.setitem(SCHEDULES, "nested", nested)
    assert scheduled(cldiff, "nested") == scheduled(cldiff, "SequentialLR")


AVERAGES = {
    "even": lambda swa: {},
    "fading": lambda swa: {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.7)},
    "with buffers": lambda swa: {"avg_fn": swa.get_ema_avg_fn(0.5), "use_buffers": True},
}


def averaged(library, name):
    swa, model = library.optim.swa_utils, library.nn.BatchNorm1d(3)
    average = swa.AveragedModel(model, **AVERAGES[name](swa))
    for at in range(STEPS):
        for number, tensor in enumerate([*model.parameters(), model.running_mean]):
            tensor.data.copy_(library.tensor(random(3, seed=3 * at + number)))
        average.update_parameters(model)
    if name == "even":
        swa.update_bn([[library.tensor(random(4, 3, seed=at))] for at in range(3)], average.eval())
        assert not average.training and average.module.momentum == 0.1
    return dict(average.state_dict())


@pytest.mark.parametrize("name", AVERAGES)
def test_average(name):
    assert_same(averaged(cldiff, name), averaged(torch, name))

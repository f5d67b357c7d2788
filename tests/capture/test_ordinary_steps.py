"""What people usually compile is captured once, and the rest costs nothing that lasts."""

import argparse
import gc
import signal
import types

import gpt_model
import pytest
from replay_counts import counting

import cldiff
from benchmarks import workloads
from benchmarks.contestants.steps import make_step
from cldiff import nn, optim, tensor
from cldiff.capture import replay
from cldiff.capture.recorder import Recorder
from cldiff.nn import functional as F


@pytest.fixture
def no_kernels(monkeypatch):
    """Decide about replays as usual, but compute nothing."""
    monkeypatch.setattr(replay.Launched, "prepare", lambda self, effects: None)
    monkeypatch.setattr(replay.Launched, "is_current", lambda self: True)
    monkeypatch.setattr(replay.Launched, "run", lambda self, *_: self.matcher.advance_counts())


def assert_replays(function, *arguments, between=lambda: None):
    with counting() as counts:
        for _ in range(4):
            function(*arguments)
            between()
    assert (counts.captures, counts.replays, counts.warnings) == (1, 3, [])


DEVICE = "cuda" if cldiff.cuda.is_available() else "cpu"


class Trainer:
    def __init__(self):
        self.config = argparse.Namespace(smoothing=0.1, clip=1.0, verbose=False, epoch=0)
        self.model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 4))
        self.optimizer = optim.AdamW(self.model.parameters())
        self.schedule = optim.lr_scheduler.CosineAnnealingLR(self.optimizer, 10)
        self.scaler, self.losses = cldiff.GradScaler(DEVICE), []

    @cldiff.compile
    def step(self, batch):
        self.model.train()
        self.optimizer.zero_grad()
        with cldiff.autocast(DEVICE):
            logits = self.model(batch["x"])
        loss = F.cross_entropy(logits, batch["y"], label_smoothing=self.config.smoothing)
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self.model.parameters(), self.config.clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return {"loss": loss}

    def end_of_step(self):
        self.config.epoch += 1
        self.losses.append(0.0)
        self.schedule.step()


def test_a_trainer_with_a_schedule_clipping_and_a_config(no_kernels):
    trainer, batch = Trainer(), {"x": cldiff.zeros(16, 8), "y": cldiff.zeros(16).long()}
    assert_replays(trainer.step, batch, between=trainer.end_of_step)


@pytest.mark.parametrize("name", workloads.NETWORKS)
def test_the_benchmarks_networks(name, no_kernels):
    case = types.SimpleNamespace(workload=workloads.NETWORKS[name])
    case.contestant = types.SimpleNamespace(plain=False)
    step, arguments = make_step(cldiff, case)
    assert_replays(cldiff.compile(step), *arguments)


def test_the_benchmarks_operations(no_kernels):
    for workload in (x for x in workloads.OPERATIONS if x.name != "mask"):
        step, arguments = make_step(cldiff, types.SimpleNamespace(workload=workload))
        assert_replays(cldiff.compile(step), *arguments)


def test_the_examples_writer(no_kernels):
    writer = gpt_model.Writer(gpt_model.GPT(gpt_model.Config(10, 8, 8, 2, 1)), 8, 1.0)
    assert_replays(writer._replay, tensor([[1]]), tensor([0]))


def test_a_function_that_never_fits_settles_with_flat_memory():
    state = types.SimpleNamespace(factor=0.0)
    function, x = cldiff.compile(lambda x, _: x * state.factor), tensor([1.0, 2.0])

    def objects_after(calls):
        for _ in range(calls):
            state.factor += 1
            assert function(x, object()).tolist() == [state.factor, 2 * state.factor]
        gc.collect()
        return len(gc.get_objects())

    with counting() as counts:
        settled = objects_after(40)
        assert objects_after(300) - settled < 100
    assert (counts.captures, len(counts.warnings)) == (16, 1)


def test_ctrl_c_while_a_capture_is_undone_leaves_the_update_absent(monkeypatch):
    weights = [nn.Parameter(tensor([1.0, 2.0])) for _ in range(3)]
    optimizer, undo = optim.SGD(weights, lr=1, momentum=0.5), Recorder.undo

    class Interrupting(dict):
        def items(self):
            for item in super().items():
                yield item
                signal.raise_signal(signal.SIGINT)

    def interrupted(recorder):
        recorder.used = Interrupting(recorder.used)
        undo(recorder)

    for weight in weights:
        weight.grad = tensor([1.0, 1.0])
    step, before = cldiff.compile(optimizer.step), signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Recorder, "undo", interrupted)
            step()
    finally:
        signal.signal(signal.SIGINT, before)
    assert [(x.tolist(), optimizer.state[x]["step"]) for x in weights] == [([1, 2], 0)] * 3
    step()
    assert [x.tolist() for x in weights] == [[0, 1]] * 3

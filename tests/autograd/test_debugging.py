import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cldiff
from cldiff.autograd import detect_anomaly, set_detect_anomaly
from cldiff.nn import functional as F


def leaf(*numbers):
    return cldiff.tensor(numbers, requires_grad=True)


@pytest.mark.parametrize("compiled", [False, True])
def test_the_backward_pass_alone_can_be_searched(compiled):
    x, linear = leaf(1.0, 2.0), cldiff.compile(lambda x: F.linear(x, x), disable=not compiled)
    first, second = linear(x), linear(x)
    with detect_anomaly():
        second.backward()
        assert x.grad.tolist() == [2, 4]
        with pytest.raises(RuntimeError, match="NaN in the backward pass"):
            first.backward(cldiff.tensor(float("nan")))


def test_a_forward_nan_names_its_operation_and_line():
    x = leaf(1.0, -1.0)
    with detect_anomaly(), pytest.raises(RuntimeError, match=r"^log returned NaN") as caught:
        (x * 2).log().sum()
    assert f"{__file__}:" in str(caught.value) and "(x * 2).log().sum()" in str(caught.value)
    assert not cldiff.is_anomaly_enabled()


def test_a_composite_is_named_as_the_user_called_it():
    with detect_anomaly(), pytest.raises(RuntimeError, match=r"^softmax returned NaN"):
        F.softmax(leaf(float("inf"), 1.0), dim=0)


def test_a_backward_nan_names_the_forward_line():
    x = leaf(0.0, 4.0)
    with detect_anomaly():
        root = (x * x).sqrt()
        loss = (root * x).sum()
        with pytest.raises(RuntimeError, match=r"^the gradient of sqrt returned NaN") as caught:
            loss.backward()
    assert "root = (x * x).sqrt()" in str(caught.value) and "loss.backward()" in str(caught.value)


def test_a_function_is_blamed_for_its_own_backward():
    class Careless(cldiff.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, incoming: (incoming * -1).log())

    with detect_anomaly(), pytest.raises(RuntimeError, match=r"^the gradient of Careless returned"):
        Careless.apply(leaf(1.0, 2.0)).backward(cldiff.tensor([1.0, 2.0]))


def test_a_nan_that_an_operation_discards_is_no_anomaly():
    x = leaf(0.0, -2.0)
    with detect_anomaly():
        (x**3 + cldiff.atan2(x, x) + cldiff.nan_to_num(leaf(float("nan"), 1.0))).sum().backward()
    assert x.grad.tolist() == [0, 12]


def test_a_nan_in_the_data_is_reported_and_the_write_is_refused():
    x = cldiff.tensor([1.0, 2.0])
    set_detect_anomaly(True)
    try:
        with pytest.raises(RuntimeError, match=r"^add was given a NaN"):
            x += cldiff.tensor([float("nan"), 0.0])
        with set_detect_anomaly(False):
            assert not cldiff.is_anomaly_enabled()
        assert cldiff.is_anomaly_enabled()
    finally:
        set_detect_anomaly(False)
    assert x.tolist() == [1, 2]


def test_debug_mode_turns_fusion_and_replay_off():
    @cldiff.compile
    def chain(x):
        return ((x * 2).log() * 2).log()

    x = cldiff.tensor([1.0, 2.0])
    fused = [chain(x).tolist() for _ in range(3)][-1]
    with cldiff.debug_mode(), cldiff.profile() as profile:
        results = [chain(x), chain(x)]
    assert profile.launches == 8
    assert results[0].tolist() == fused


def test_debug_mode_agrees_with_fused_code():
    image = np.random.default_rng(0).normal(size=(3, 4, 8)).astype(np.float32)

    def gradient():
        x = cldiff.tensor(image, requires_grad=True)
        pooled = F.max_pool2d(x, 2)
        (pooled * pooled).backward(pooled.detach())
        return x.grad.numpy()

    with cldiff.debug_mode():
        unfused = gradient()
    assert_allclose(unfused, gradient(), rtol=1e-6)


def test_debug_mode_raises_a_fault_at_its_line():
    zero = cldiff.tensor([1, 0]).compute()
    with cldiff.debug_mode(), pytest.raises(ZeroDivisionError):
        zero // zero


def test_the_environment_switch_reaches_every_thread():
    script = """
import threading, cldiff
with cldiff.profile() as profile:
    thread = threading.Thread(target=lambda: cldiff.tensor([1.0, 2.0]).exp().log())
    thread.start()
    thread.join()
print(profile.launches)
"""
    environment = os.environ | {"CLDIFF_DEBUG": "1"}
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment)
    assert run.stdout.strip() == b"2", run.stderr

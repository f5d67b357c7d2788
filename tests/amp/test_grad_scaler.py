"""Loss scaling, steps that are skipped on the device, and optimizers on half parameters."""

import functools
import math

import numpy as np
import pytest
from replay_counts import counting

import cldiff
from cldiff import optim

RANDOM = np.random.default_rng(0)
START, *GRADS = RANDOM.standard_normal((9, 5), np.float32)
OVERFLOWS = {0: math.inf, 3: math.nan}
OPTIMIZERS = {
    "SGD": {"momentum": 0.9, "dampening": 0.5},
    "SparseAdam": {},
    "ASGD": {"t0": 2},
    "Adagrad": {"lr_decay": 0.1, "initial_accumulator_value": 0.5},
    **{name: {} for name in ("AdamW", "Adamax", "NAdam", "RAdam", "RMSprop", "Rprop", "Adafactor")},
}


def prepared(name, dtype=cldiff.float32):
    weight = cldiff.tensor(START).to(dtype).requires_grad_()
    return weight, getattr(optim, name)([weight], lr=0.1, **OPTIMIZERS[name])


def scaled_step(weight, optimizer, scaler, grad):
    optimizer.zero_grad()
    scaler.scale((weight * grad).sum()).backward()
    scaler.step(optimizer)
    scaler.update()


def spoiled_grads():
    for at, grad in enumerate(GRADS):
        yield cldiff.tensor(np.append(grad[:-1], np.float32(OVERFLOWS.get(at, grad[-1]))))


def without_the_overflows(name, decay=1.0):
    weight, optimizer = prepared(name)
    for at, grad in enumerate(GRADS):
        if at not in OVERFLOWS:
            weight.grad = cldiff.tensor(grad)
            optimizer.step()
        optimizer.param_groups[0]["lr"] *= decay
    return weight


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_skipped_step_leaves_no_trace(name):
    (weight, optimizer), scaler = prepared(name), cldiff.GradScaler("cpu", growth_interval=3)
    for grad in spoiled_grads():
        scaled_step(weight, optimizer, scaler, grad)
    cldiff.testing.assert_close(weight, without_the_overflows(name))
    assert optimizer.state_dict()["state"][0]["step"] == 6
    assert (scaler.get_scale(), scaler.state_dict()["_growth_tracker"]) == (2.0**15, 1)


def test_a_compiled_step_is_replayed_through_overflows_and_a_changing_rate():
    """A read on the host would prevent the replays."""
    (weight, optimizer), scaler = prepared("AdamW"), cldiff.GradScaler("cpu", growth_interval=3)
    step = cldiff.compile(functools.partial(scaled_step, weight, optimizer, scaler))
    with counting() as counts:
        for grad in spoiled_grads():
            step(grad)
            optimizer.param_groups[0]["lr"] *= 0.9
    assert (counts.captures, counts.replays, counts.warnings) == (1, 7, [])
    cldiff.testing.assert_close(weight, without_the_overflows("AdamW", 0.9))
    assert (scaler.get_scale(), optimizer.state[weight]["step"]) == (2.0**15, 6)


def test_parameters_that_miss_a_step_count_for_themselves():
    weights = [cldiff.tensor(START, requires_grad=True) for _ in range(2)]
    optimizer, scaler = optim.AdamW(weights), cldiff.GradScaler("cpu")
    scaled_step(weights[0] + weights[1], optimizer, scaler, 1.0)
    scaled_step(weights[0], optimizer, scaler, 1.0)
    optimizer.step()
    assert [x["step"] for x in optimizer.state_dict()["state"].values()] == [3, 1]


def test_the_order_of_calls_and_the_state_dict():
    (weight, optimizer), scaler = prepared("SGD"), cldiff.GradScaler("cpu", 8.0)
    with pytest.raises(RuntimeError, match="must follow step"):
        scaler.update()
    scaler.scale([weight.sum()])[0].backward()
    assert weight.grad.tolist() == [8.0] * 5
    scaler.unscale_(optimizer)
    with pytest.raises(RuntimeError, match="already been called"):
        scaler.unscale_(optimizer)
    scaler.step(optimizer)
    assert weight.grad.tolist() == [1.0] * 5
    with pytest.raises(RuntimeError, match="already been called"):
        scaler.step(optimizer)
    scaler.update(4.0)
    scaler.set_growth_interval(7)
    (other := cldiff.GradScaler("cpu")).load_state_dict(scaler.state_dict())
    assert (other.get_scale(), other.get_growth_interval()) == (4.0, 7)
    with pytest.raises(ValueError, match="float16 gradients"):
        scaled_step(*prepared("SGD", cldiff.float16), scaler, 1.0)


@pytest.mark.parametrize("name", ["AdamW", "NAdam", "Adafactor"])
@pytest.mark.parametrize("dtype", [cldiff.bfloat16, cldiff.float16])
def test_half_parameters_are_updated_in_float32_and_rounded_once(name, dtype):
    (half, on_half), (wide, on_wide) = prepared(name, dtype), prepared(name)
    wide.data, half.grad = half.detach().float(), (cldiff.tensor(GRADS[0]) * 1e-4).to(dtype)
    wide.grad = half.grad.float()
    on_half.step()
    on_wide.step()
    assert half.dtype is dtype
    assert half.tolist() == wide.to(dtype).tolist() != cldiff.tensor(START).to(dtype).tolist()

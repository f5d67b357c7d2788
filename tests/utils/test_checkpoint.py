"""Activation checkpoints give the plain gradients, in less memory."""

import pytest

import cldiff
from cldiff import nn
from cldiff.utils.checkpoint import checkpoint, checkpoint_sequential


def called(function, *arguments, **keywords):
    return function(*arguments, **keywords)


def nested(function, *arguments, **keywords):
    return checkpoint(checkpoint, function, *arguments, **keywords)


@pytest.mark.parametrize("call", [checkpoint, nested])
def test_gradients_of_two_orders_and_later_draws_are_the_plain_ones(call):
    def results(call):
        cldiff.manual_seed(0)
        weight = cldiff.tensor([1.0, 2.0, 3.0, 4.0], requires_grad=True)
        weight.register_hook(lambda grad: 2 * grad)
        first = weight * weight
        second = first * weight

        def block(x, *, shift):
            return {"y": x.add_(shift) * cldiff.rand(4) * first * second * weight, "old": first}

        found = call(block, weight + 1, shift=1)
        draw = cldiff.rand(4)
        (slope,) = cldiff.autograd.grad(sum(found.values()).sum(), weight, create_graph=True)
        slope.sum().backward()
        return cldiff.stack([slope, weight.grad, draw, cldiff.rand(4)])

    cldiff.testing.assert_close(results(call), results(called))


def test_a_deep_model_takes_less_memory():
    model = nn.Sequential(*(nn.Sequential(nn.Linear(16, 16), nn.Tanh()) for _ in range(48)))
    x = cldiff.randn(8192, 16)

    def step(segments):
        model.zero_grad()
        cldiff.synchronize()
        cldiff.reset_peak_memory_stats()
        before = cldiff.memory_allocated()
        checkpoint_sequential(model, segments, x).sum().backward()
        cldiff.synchronize()
        return cldiff.max_memory_allocated() - before, model[0][0].weight.grad

    (plain, expected), (saving, found) = step(1), step(16)
    assert saving < 0.75 * plain
    cldiff.testing.assert_close(found, expected, rtol=1e-4, atol=1e-3)


def test_a_function_that_changes_between_its_calls_is_refused():
    weights = [cldiff.ones(4, requires_grad=True) for _ in range(2)]
    with pytest.raises(RuntimeError, match="used other tensors"):
        checkpoint(lambda: weights.pop() * 2).sum().backward()
    with pytest.raises(ValueError, match="1 functions cannot form 2 segments"):
        checkpoint_sequential([abs], 2, 1)

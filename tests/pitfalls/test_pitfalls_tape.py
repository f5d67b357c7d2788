"""Gradients that a write, or a slope of zero, could drop from the tape."""

import pytest

import cldiff
from cldiff import tensor
from cldiff.autograd import grad
from cldiff.nn import functional as F

PIECEWISE_LINEAR = {
    **{x.__name__: x for x in (F.relu, F.relu6, F.leaky_relu, F.hardtanh, F.hardsigmoid)},
    **{x.__name__: x for x in (F.hardshrink, F.softshrink, cldiff.abs, cldiff.amax, cldiff.min)},
    "prelu": lambda x: F.prelu(x, tensor([0.25])),
    "threshold": lambda x: F.threshold(x, 0.1, 5),
    "clamp": lambda x: x.clamp(0, 1) + x.clamp(min=0) + x.clamp(max=1),
    "maximum": lambda x: x.maximum(-x),
    "max along a dimension": lambda x: x.max(1).values,
    "l1_loss": lambda x: F.l1_loss(x, cldiff.ones(1, 4)),
    "max_pool1d": lambda x: F.max_pool1d(x, 2),
    "adaptive_max_pool1d": lambda x: F.adaptive_max_pool1d(x, 2),
}


@pytest.fixture(scope="module")
def curvatures():
    found = {}
    for name, function in PIECEWISE_LINEAR.items():
        x = tensor([[-2.0, -0.25, 0.75, 4.0]], requires_grad=True)
        (slope,) = grad(function(x).sum(), x, create_graph=True)
        (found[name],) = grad(slope.sum(), x)
    cldiff.synchronize()
    return found


@pytest.mark.parametrize("name", PIECEWISE_LINEAR)
def test_a_piecewise_linear_function_has_a_second_derivative_of_zero(curvatures, name):
    assert curvatures[name].tolist() == [[0, 0, 0, 0]]


def test_a_flat_slope_still_passes_on_the_gradient_of_its_factor():
    x = tensor([-1.0, 2.0], requires_grad=True)
    (slope,) = grad((x.relu() ** 2).sum(), x, create_graph=True)
    assert grad(slope.sum(), x)[0].tolist() == [0, 2]


def computed():
    return tensor([-1.0, 2.0], requires_grad=True) * 1


@pytest.mark.parametrize("write", [cldiff.Tensor.relu_, lambda y: y[:1].zero_()])
def test_a_retained_gradient_is_that_of_the_latest_value(write):
    (y := computed()).retain_grad()
    before = y * 5
    write(y)
    (before + y).sum().backward()
    assert y.grad.tolist() == [1, 1]


def test_a_view_retains_its_gradient_after_a_write_to_its_base():
    y = computed()
    (view := y[:1]).retain_grad()
    y.mul_(2)
    (view * 3).sum().backward()
    assert view.grad.tolist() == [3]


def test_a_retained_gradient_is_not_that_of_the_tensor_written():
    y, source = computed(), computed()
    y.retain_grad()
    y[...] = source
    (y + source * 5).sum().backward()
    assert y.grad.tolist() == [1, 1]


def test_a_write_outside_the_tape_keeps_the_retained_gradient():
    (y := computed()).retain_grad()
    before = y * 5
    y.detach().zero_()
    (before + y).sum().backward()
    assert y.grad.tolist() == [6, 6]

"""A tiny `Sequential` of stock layers is one node, unless anything could tell."""

import numpy as np
import pytest

import cldiff
from cldiff import nn
from cldiff.execution.pending import held_values
from cldiff.graph.structure import walk


def model():
    shared = nn.Linear(4, 4)
    return nn.Sequential(nn.Linear(3, 4), nn.ReLU(True), shared, nn.Tanh(), shared, nn.SiLU())


def layer_by_layer(layers, x):
    for layer in layers:
        x = layer(x)
    return x


def test_it_is_one_node_with_the_same_results_and_second_derivatives():
    layers, x = model(), cldiff.randn(2, 5, 3).requires_grad_()
    cldiff.synchronize()
    with cldiff.no_grad():
        held = layers(x)
    assert sum(bool(node.inputs) for node in walk(held_values())[0]) == 1

    def derivatives(y):
        (slope,) = cldiff.autograd.grad(y.sum(), x, create_graph=True)
        found = cldiff.autograd.grad(slope.square().sum(), [*layers.parameters()])
        return [z.detach().numpy() for z in (y, slope, *found)]

    expected = derivatives(layer_by_layer(layers, x))
    for ours, theirs in zip(derivatives(layers(x)), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(held.numpy(), expected[0], rtol=1e-6)


CHANGES = {
    "a hook": lambda layers, _: layers[3].register_forward_hook(lambda *given: given[2] * 2),
    "a layer's forward": lambda layers, _: setattr(layers[3], "forward", cldiff.sin),
    "a class's forward": lambda _, patch: patch.setattr(nn.ReLU, "forward", lambda _, x: -x),
    "the function": lambda _, patch: patch.setattr(
        nn.functional, "linear", lambda x, w, b: x @ w.T
    ),
    "no bias": lambda layers, _: setattr(layers[0], "bias", None),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_a_user_changes_takes_effect(change, monkeypatch):
    layers, x = model(), cldiff.randn(5, 3)
    before = layers(x).tolist()
    CHANGES[change](layers, monkeypatch)
    assert before != layers(x).tolist() == layer_by_layer(layers, x).tolist()


def test_a_first_activation_still_writes_into_its_input():
    x = cldiff.tensor([-1.0, 2.0])
    nn.Sequential(nn.ReLU(True), nn.Linear(2, 2))(x)
    assert x.tolist() == [0, 2]

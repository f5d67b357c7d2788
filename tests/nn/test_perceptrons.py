"""A tiny `Sequential` of stock layers is one node under `no_grad`, unless anything could tell."""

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


@cldiff.no_grad()
def test_it_is_one_node_with_the_same_results():
    layers, x = model(), cldiff.randn(2, 5, 3)
    cldiff.synchronize()
    held = layers(x)
    assert sum(bool(node.inputs) for node in walk(held_values())[0]) == 1
    np.testing.assert_array_equal(held.numpy(), layer_by_layer(layers, x).numpy())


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
@cldiff.no_grad()
def test_what_a_user_changes_takes_effect(change, monkeypatch):
    layers, x = model(), cldiff.randn(5, 3)
    before = layers(x).tolist()
    CHANGES[change](layers, monkeypatch)
    assert before != layers(x).tolist() == layer_by_layer(layers, x).tolist()


@cldiff.no_grad()
def test_a_first_activation_still_writes_into_its_input():
    x = cldiff.tensor([-1.0, 2.0])
    nn.Sequential(nn.ReLU(True), nn.Linear(2, 2))(x)
    assert x.tolist() == [0, 2]

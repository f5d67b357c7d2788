"""The same transforms of the same models, in both libraries."""

import numpy as np
import pytest

import cldiff

torch = pytest.importorskip("torch")


def convolutional(nn):
    layers = nn.Conv1d(4, 4, 2, groups=2), nn.GroupNorm(2, 4), nn.GELU(), nn.AvgPool1d(2)
    return nn.Sequential(*layers, nn.Linear(1, 2))


def transformer(nn):
    return nn.TransformerEncoderLayer(4, 2, 4, dropout=0.0)


def per_sample(func, call, state, x):
    return func.vmap(func.grad(lambda *given: call(*given).sin().sum()), (None, 0))(state, x)


def tangent(func, call, state, x):
    return {"output": func.jvp(call, (state, x[0]), (state, x[1]))[1]}


def ensemble(func, call, state, x):
    stacked = {
        name: value[None] * x[0, 0, :2].view(2, *[1] * value.ndim) for name, value in state.items()
    }
    return func.grad(lambda given: func.vmap(call, (0, None))(given, x[0]).sin().sum())(stacked)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("transform", [per_sample, tangent, ensemble])
@pytest.mark.parametrize("make", [convolutional, transformer])
def test_transforms_of_models(make, transform):
    def run(library):
        model, random = make(library.nn).double(), np.random.default_rng(0)
        named = sorted(model.named_parameters())
        state = {name: library.tensor(random.normal(size=x.shape)) for name, x in named}
        x = library.tensor(random.normal(size=(3, 4, 4)))

        def call(state, x):
            return library.func.functional_call(
                model, state, x[None] if make is convolutional else x
            )

        return transform(library.func, call, state, x)

    # PyTorch's fused attention has no forward mode.
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = run(torch)
    found = run(cldiff)
    assert found.keys() == expected.keys()
    for name, value in found.items():
        np.testing.assert_allclose(value.numpy(), expected[name].numpy(), 1e-8, 1e-10, err_msg=name)

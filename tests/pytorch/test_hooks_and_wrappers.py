"""Hooks, lazy layers and weights computed by a norm: the same function runs in both libraries."""

import copy
import importlib

import numpy as np
import pytest

import cldiff

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:Full backward hook")

INPUT = [[1.0, -2.0, 0.5], [0.0, 3.0, 1.0]]


def alike(scenario):
    def test():
        assert scenario(cldiff) == scenario(torch)

    return test


@alike
def test_module_hooks(library):
    seen, layer = [], library.nn.Tanh()
    everywhere = library.nn.modules.module.register_module_forward_hook
    layer.register_forward_hook(lambda m, x, y: seen.append(y is None), always_call=True)
    layer.register_full_backward_pre_hook(lambda m, grads: (3 * grads[0],))
    x = library.zeros(2, requires_grad=True)
    with everywhere(lambda m, x, y: seen.append(type(m).__name__)):
        library.nn.Sequential(layer)(x).sum().backward()
    with pytest.raises(TypeError):
        layer()
    return seen, x.grad.tolist()


@alike
def test_state_dict_hooks_and_overrides(library):
    class Renamed(library.nn.Linear):
        def _load_from_state_dict(self, state, prefix, *others):
            state[f"{prefix}bias"] = state.pop(f"{prefix}shift")
            super()._load_from_state_dict(state, prefix, *others)

        def get_extra_state(self):
            return "extra"

        def set_extra_state(self, state):
            seen.append(state)

    def rename(module, state, prefix, metadata):
        state[f"{prefix}shift"] = state.pop(f"{prefix}bias")

    seen, model = [], library.nn.Sequential(Renamed(1, 1))
    model[0].register_state_dict_pre_hook(lambda m, prefix, keep: seen.append(prefix))
    model[0].register_state_dict_post_hook(rename)
    model.register_load_state_dict_pre_hook(lambda m, state, *_: state.pop("0.weight"))
    model.register_load_state_dict_post_hook(lambda m, keys: seen.append(copy.deepcopy(keys[:])))
    state = model.state_dict() | {"0.shift": library.tensor([7.0]), "0.stray": 1, "1.x": 2}
    model.load_state_dict(state, strict=False)
    return seen, list(state), model[0].bias.item()


@alike
def test_optimizer_and_accumulation_hooks(library):
    seen, x = [], library.tensor([3.0, 1.0], requires_grad=True)
    optimizer = library.optim.SGD([x], lr=0.5)
    handles = [
        x.register_post_accumulate_grad_hook(lambda x: seen.append(x.grad.tolist())),
        optimizer.register_step_pre_hook(lambda o, args, _: seen.append((len(args), x.tolist()))),
        optimizer.register_step_post_hook(lambda *_: seen.append(x.tolist())),
    ]
    for _ in range(3):
        x.sum().backward()
        optimizer.step()
        handles.pop(0).remove()
    optimizer.register_state_dict_post_hook(lambda o, state: state | {"note": 1})
    optimizer.register_load_state_dict_pre_hook(lambda o, state: seen.append(state["note"]))
    optimizer.load_state_dict(optimizer.state_dict())
    return seen


@alike
def test_lazy_layers(library):
    nn = library.nn

    def build():
        parts = nn.LazyConv2d(4, 3, groups=2), nn.LazyBatchNorm2d(), nn.LazyConvTranspose2d(2, 1)
        return nn.Sequential(*parts, nn.Flatten(), nn.LazyLinear(5)).double()

    called, loaded = build(), build()
    held = list(called.parameters())
    with pytest.raises((ValueError, RuntimeError)):
        nn.init.xavier_uniform_(held[0])
    called(library.zeros(2, 6, 4, 4, dtype=library.float64))
    loaded.load_state_dict(called.state_dict())
    assert all(
        x is y and type(x) is nn.Parameter for x, y in zip(held, called.parameters(), strict=True)
    )
    shapes = [
        [(key, *x.shape, x.element_size()) for key, x in m.state_dict().items()]
        for m in (called, loaded)
    ]
    return shapes, [type(layer).__name__ for layer in called], called[-1].in_features


@pytest.mark.parametrize("name", ["weight_norm", "spectral_norm"])
@pytest.mark.parametrize("place", ["nn.utils", "nn.utils.parametrizations"])
def test_a_normalised_weight(place, name):
    def results(library, state):
        layer = getattr(importlib.import_module(f"{library.__name__}.{place}"), name)(
            library.nn.Linear(3, 2)
        )
        for key, x in layer.state_dict().items():
            state.setdefault(key, np.random.default_rng(len(state)).normal(size=x.shape))
        layer.load_state_dict({key: library.tensor(x) for key, x in state.items()})
        layer(library.tensor(INPUT)).square().sum().backward()
        found = {key: x.grad.tolist() for key, x in layer.named_parameters()}
        found |= {key: x.tolist() for key, x in layer.named_buffers()}
        if place == "nn.utils":
            getattr(library.nn.utils, f"remove_{name}")(layer.eval())
        else:
            library.nn.utils.parametrize.remove_parametrizations(layer.eval(), "weight")
        assert type(layer) is library.nn.Linear
        return found | {f"plain {key}": x.tolist() for key, x in layer.state_dict().items()}

    state = {}
    expected, found = results(torch, state), results(cldiff, state)
    assert list(found) == list(expected)
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, rtol=1e-4, atol=1e-5)

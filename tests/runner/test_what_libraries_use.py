"""The corners of PyTorch that its libraries lean on."""

import numpy as np
import pytest

import cldiff
from cldiff import autograd, nn
from cldiff.utils import _pytree


def test_names_for_missing_features_import_and_raise_when_used(run):
    run("""
        import pytest, torch
        from torch.distributed.tensor import DTensor, Replicate
        from torch.overrides import TorchFunctionMode
        from torch.utils.flop_counter import FlopCounterMode
        assert not isinstance(torch.ones(1), DTensor)
        Replicate()
        for use in (DTensor, type("Own", (TorchFunctionMode,), {}), FlopCounterMode().__enter__):
            with pytest.raises(NotImplementedError, match="not in cldiff"):
                use()
        assert torch.finfo(torch.float8_e4m3fn).max == 448
        assert torch._C._nn._parse_to("cpu", torch.half)[:2] == (torch.device("cpu"), torch.half)
    """)


def test_a_model_made_on_meta_says_so_and_costs_nothing(run):
    run("""
        import torch
        with torch.profile() as profile:
            with torch.device("meta"):
                model = torch.nn.Linear(3000, 3000)
                assert model.weight.device == torch.tensor([]).device == torch.device("meta")
                assert torch.linspace(0, 1, 3, device="cpu").tolist() == [0, 0.5, 1]
            assert model(torch.empty(2, 3000, device="meta")).shape == (2, 3000)
        assert not [x for x in profile.kernels if x.bytes > 1000]
        assert model.to_empty(device="cpu").weight.device.type != "meta"
    """)


def test_safetensors_files_come_back_with_their_ties_and_types(run):
    run("""
        import torch
        from safetensors import safe_open
        from safetensors.torch import load, load_file, load_model, save, save_model

        def tied():
            model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
            model[1].weight = model[0].weight
            return model.bfloat16()

        first, second = tied(), tied()
        save_model(first, "model.safetensors")
        assert sorted(load_file("model.safetensors")) == ["0.bias", "0.weight", "1.bias"]
        load_model(second, "model.safetensors")
        assert torch.equal(first[1].weight, second[1].weight)
        with safe_open("model.safetensors", "pt") as file:
            assert torch.equal(file.get_tensor("0.weight"), first[0].weight)
        assert load(save({"x": torch.arange(6).view(2, 3).T}))["x"].tolist()[0] == [0, 3]
    """)


def test_a_custom_operator_takes_its_registered_gradient(run):
    run("""
        import torch

        @torch.library.custom_op("own::doubled", mutates_args=())
        def doubled(x):
            return torch.tensor(x.numpy() * 2)

        torch.library.register_autograd("own::doubled", lambda ctx, grad: grad * 2)
        x = torch.ones(2, requires_grad=True)
        doubled(x).sum().backward()
        assert x.grad.tolist() == [2, 2]
    """)


def test_a_backward_can_differentiate_by_what_was_saved():
    layer = nn.Linear(2, 2)

    class Recomputed(autograd.Function):
        @staticmethod
        def forward(ctx, x, *parameters):
            ctx.save_for_backward(x, *parameters)
            return layer(x).tanh()

        @staticmethod
        def backward(ctx, grad):
            x, *parameters = ctx.saved_tensors
            x = x.detach().requires_grad_(x.requires_grad)
            with cldiff.enable_grad():
                return autograd.grad(layer(x).tanh(), (x, *parameters), grad)

    x = cldiff.tensor([[1.0, -2.0]], requires_grad=True)
    inputs = x, *layer.parameters()
    found = autograd.grad(Recomputed.apply(x * 2, *layer.parameters()).sum(), inputs)
    for pair in zip(found, autograd.grad(layer(x * 2).tanh().sum(), inputs), strict=True):
        cldiff.testing.assert_close(*pair)


def test_a_registered_class_is_a_tree(monkeypatch):
    monkeypatch.setattr(_pytree, "SUPPORTED_NODES", _pytree.SUPPORTED_NODES.copy())
    _pytree.register_pytree_node(slice, lambda x: ([x.start, x.stop], None), lambda x, _: slice(*x))
    assert _pytree.tree_leaves({"a": [slice(1, 2)], "b": 3}) == [1, 2, 3]
    assert _pytree.tree_map(max, [slice(1, 5)], [slice(2, 3)]) == [slice(2, 5)]


def test_bits_are_viewed_in_another_width():
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    pieces = cldiff.tensor(array).mul(1).view(dtype=cldiff.uint8)
    np.testing.assert_array_equal(pieces.numpy(), array.view(np.uint8))
    np.testing.assert_array_equal(pieces.view(cldiff.float32).numpy(), array)
    with pytest.raises(RuntimeError, match="do not divide"):
        pieces.view(cldiff.float64)


def test_older_and_rarer_spellings():
    x = cldiff.tensor([-2.0, 3.0])
    assert cldiff.where(cldiff.tensor([2, 0], dtype=cldiff.uint8), x, 0).tolist() == [-2, 0]
    assert x.sgn_().multiply_(4).negative_() is x and x.tolist() == [4, -4]
    assert (nn.init.sparse_(cldiff.empty(10, 4), 0.25) == 0).sum(0).tolist() == [3] * 4
    weight = nn.Parameter(x)
    weight.grad = x.clone()
    nn.utils.clip_grads_with_norm_(weight, 1, cldiff.tensor(8.0))
    np.testing.assert_allclose(weight.grad.numpy(), [0.5, -0.5], rtol=1e-6)


@pytest.mark.parametrize("owner", [lambda x: x, lambda x: cldiff.optim.SGD(x.parameters())])
def test_a_gradient_that_is_a_view_is_zeroed(owner):
    layer, flat = nn.Linear(2, 2), cldiff.ones(4)
    layer.weight.grad = flat.view(2, 2)
    owner(layer).zero_grad(set_to_none=False)
    assert flat.tolist() == [0] * 4


def test_a_matrix_of_low_rank_is_rebuilt():
    matrix = cldiff.randn(6, 2) @ cldiff.randn(2, 5)
    left, values, right = cldiff.svd_lowrank(matrix, q=2)
    cldiff.testing.assert_close(left * values @ right.T, matrix, rtol=1e-4, atol=1e-4)


def test_a_distribution_may_define_its_own_shapes():
    class Own(cldiff.distributions.Distribution):
        batch_shape = property(lambda self: (7, *self._batch_shape))

    own = Own((2,), (3,))
    own._event_shape = (4,)
    assert own._extended_shape((5,)) == (5, 7, 2, 4)

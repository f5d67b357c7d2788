"""PyTorch's import paths, and the small names that its code touches."""

import pickle

import pytest

import cldiff
from cldiff import optim


def test_every_late_name_and_path_resolves(run):
    run("""
        from importlib import import_module
        from cldiff.everyday import places
        for owner, homes in places.LATE_NAMES.items():
            module = import_module(f"torch.{owner}".rstrip("."))
            assert all(hasattr(module, name) for names in homes.values() for name in names.split())
        for path in places.PATHS:
            assert not hasattr(import_module(f"torch.{path}"), "absent")
    """)


def test_paths_lead_to_the_same_objects(run):
    run("""
        import torch
        from torch import nn
        from torch.distributions.categorical import Categorical
        from torch.nn.modules.batchnorm import _BatchNorm
        from torch.nn.utils.weight_norm import weight_norm
        from torch.optim.adamw import AdamW
        from torch.utils.data.dataloader import default_collate
        assert (Categorical, AdamW) == (torch.distributions.Categorical, torch.optim.AdamW)
        assert default_collate is torch.utils.data.default_collate
        assert issubclass(nn.BatchNorm2d, _BatchNorm) and nn.modules.utils._pair(3) == (3, 3)
        for function in (weight_norm, nn.utils.weight_norm):
            assert "weight_g" in function(nn.Linear(2, 2)).state_dict()
    """)


def test_importing_the_package_imports_no_leaf(python):
    modules = python("-c", "import cldiff, sys; print(*sys.modules)")[1].split()
    leaves = (
        "amp",
        "distributions",
        "everyday",
        "hub",
        "jit",
        "runner",
        "vision",
        "checkpoints.torch",
    )
    assert "cldiff.nn" in modules
    assert not [x for x in modules if x.startswith(("PIL", *(f"cldiff.{y}" for y in leaves)))]


def test_out_is_written_and_returned():
    x, out = cldiff.tensor([3.0, 1.0]), cldiff.zeros(2, 2)
    row = out[1]
    assert cldiff.multiply(x, 2, out=row) is row
    assert out.tolist() == [[0, 0], [6, 2]]
    pair = cldiff.empty(0), cldiff.LongTensor()
    assert cldiff.max(x, 0, out=pair).indices is pair[1]
    assert [part.item() for part in pair] == [3, 0]
    assert cldiff.ones(2, out=cldiff.LongTensor()).dtype is cldiff.int64
    assert pickle.loads(pickle.dumps(cldiff.tanh)) is cldiff.tanh


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        (lambda: cldiff.zeros(2, 2), "only an empty out"),
        (lambda: cldiff.LongTensor(), "can't be cast"),
        (lambda: cldiff.zeros(2, requires_grad=True), "automatic differentiation"),
    ],
)
def test_an_unfit_out_is_refused(out, cause):
    with pytest.raises(RuntimeError, match=cause):
        cldiff.add(cldiff.ones(2), 1, out=out())


def test_a_step_with_disabled_mixed_precision_is_a_plain_step():
    weight = cldiff.autograd.Variable(cldiff.tensor([3.0, 1.0]), requires_grad=True)
    optimizer, scaler = optim.SGD([weight], lr=0.5), cldiff.cuda.amp.GradScaler(enabled=False)
    with cldiff.autocast("cpu", enabled=False):
        loss = cldiff.utils.checkpoint.checkpoint(cldiff.jit.script(cldiff.sum), weight)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    assert weight.tolist() == [2.5, 0.5]
    assert isinstance(weight, cldiff.autograd.Variable)


def test_events_and_memory_figures():
    start, end = (cldiff.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    with pytest.raises(RuntimeError, match="must be recorded"):
        start.elapsed_time(end)
    kept = cldiff.tensor([1.0] * 1000)
    end.record()
    assert start.elapsed_time(end) > 0
    assert cldiff.cuda.memory_reserved() >= cldiff.cuda.memory_allocated() >= kept.nbytes


def test_spawn_raises_when_a_process_fails(run):
    run("""
        import os, pytest, torch.multiprocessing as mp
        if __name__ == "__main__":
            with pytest.raises(RuntimeError, match="process 1 ended with status 1"):
                mp.spawn(os._exit, nprocs=2)
            assert mp.get_context("spawn").Queue and not mp.active_children()
    """)


def test_old_forms_of_methods(run):
    run("""
        import torch
        x, y = torch.tensor([1.0]), torch.tensor([3.0])
        assert x.add_(2, y).addcmul_(-1, y, y).sub(y, alpha=2).tolist() == [-8]
        assert torch.add(y, 2, y).item() == 9 and isinstance(None, torch.LongTensor | None)
        x.grad = y
        del x.grad
        assert x.grad is None
        assert x.unsqueeze(axis=1).squeeze(axis=0).shape == (1,) and not x.is_sparse
    """)


def test_text_and_numpy_are_as_in_pytorch(run):
    assert run("""
        import numpy as np, torch
        with torch.device("cpu"):
            x = torch.tensor([4.0, 1.0])
        print(x.shape, x.dtype, x.type(), np.sqrt(x), x.chunk(2, axis=0)[1])
        print(torch.max(x, other=5 - x))
        torch.set_printoptions(profile="short")
        print(x / 3)
    """).splitlines() == [
        "torch.Size([2]) torch.float32 torch.FloatTensor tensor([2., 1.]) tensor([1.])",
        "tensor([4., 4.])",
        "tensor([1.33, 0.33])",
    ]


def test_a_write_to_a_registry_reaches_the_attribute(run):
    run("""
        import copy, weakref, torch
        from torch import nn
        model = nn.Module()
        model._modules["layer"] = nn.Linear(1, 1)
        twin, weight = copy.deepcopy(model.layer), torch.ones(1, 1)
        twin._parameters["weight"] = weight
        assert twin.weight is weight is not model.layer.weight
        twin._parameters = {"weight": None}
        assert twin.weight is None and not hasattr(twin, "bias")
        layer = weakref.ref(model._modules.pop("layer"))
        assert layer() is None
    """)


def test_trees_keep_their_containers():
    from cldiff.utils import _pytree

    leaves, outline = _pytree.tree_flatten({"a": [1, (2,)], "b": None})
    assert leaves == [1, 2, None]
    assert _pytree.tree_unflatten("xyz", outline) == {"a": ["x", ("y",)], "b": "z"}
    with pytest.raises(ValueError, match="2 leaves for a tree of 3"):
        _pytree.tree_unflatten("xy", outline)


def test_a_product_never_makes_a_sparse_matrix_dense(run):
    run("""
        import torch
        huge = torch.sparse_coo_tensor([[1], [2]], [3.0], (10**6, 10**6))
        assert torch.mm(huge, torch.ones(10**6, 1))[:2].tolist() == [[0], [3]]
    """)


def test_the_flags_for_tf32_set_the_precision(run):
    run("""
        import torch
        matmul = torch.backends.cuda.matmul
        assert not matmul.allow_tf32
        matmul.allow_tf32 = True
        assert (torch.get_float32_matmul_precision(), matmul.fp32_precision) == ("high", "tf32")
        matmul.fp32_precision, matmul.allow_fp16_reduced_precision_reduction = "ieee", False
        assert torch.get_float32_matmul_precision() == "highest"
    """)

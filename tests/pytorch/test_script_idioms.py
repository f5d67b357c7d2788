"""Lines that public scripts rely on give what they give in PyTorch."""

import importlib

import numpy as np
import pytest

import cldiff

torch = pytest.importorskip("torch")

# Each line sets `y`, whose value and gradient for `x` are compared. `v` is `x` with no history.
LINES = """
y = (x.T * 2).as_strided((2, 2), (1, 2), 1) + T.as_strided(x[1:], (2, 2), (1, 1))
y = (x.T * 2).detach().clone(); y[1].as_strided((2,), (4,)).zero_()
a = T.sparse_coo_tensor([[0, 2, 0], [1, 0, 1]], x[0], (3, 3)); y = T.sparse.mm(a.t(), x)
a = T.sparse_coo_tensor([[0, 2, 0], [1, 0, 1]], v[0]).coalesce(); y = a.values() + a.indices()
a = v.triu().to_sparse(); y = T.mm(a, v); a._values().mul_(2); y += T.mm(a, v)
a = v.triu().to_sparse(); a.mul_(2); y = T.spmm(a, v) + T.mm(a, v) + a._nnz()
y = F.interpolate(x[None, None], (2, 4), mode="bicubic", antialias=True)
y = F.interpolate(v[None, None], scale_factor=0.7, mode="bilinear", antialias=True)
y = F.multi_head_attention_forward(v, v, v, 3, 1, v.repeat(3, 1), *[None] * 3, False, 0, v, v[0])[0]
y = nn.init.dirac_(T.ones(6, 2, 3), 2)
T._foreach_addcmul_([v], [v + 1], [v + 2], 3); y = T._foreach_mul([v, v], [2, 3])[1]
y = (x * 2 + v).grad_fn.next_functions[0][0].next_functions[0][0].variable
y = nn.Conv1d(3, 1, 3, [1], 1, padding_mode="circular")._conv_forward(v, v[None], None)
y = nn.modules.conv._ConvNd(2, 4, (3,), (1,), (0,), (1,), True, (0,), 2, True, "zeros").weight.shape
y = [x.numel() for group in nn.GRU(1, 2, 2, bidirectional=True).all_weights for x in group]
m = nn.Sequential(nn.Tanh()) * 2; m.set_submodule("1", nn.Flatten(0), True); y = m(v)
y = nn.LPPool2d(2, 2, 1)(x[None]) + nn.RReLU(0.5, 0.5)(x)[1:, 1:] + nn.RReLU().eval()(x)[1:, 1:]
y = nn.CircularPad2d(1)(v[None]) + nn.ReplicationPad3d((1, 1, 1, 1, 0, 0))(v[None, None])
y = T.zeros_like(v[1], layout=v.layout) + v[1].untyped_storage().nbytes()
y = T.cat(nn.AdaptiveMaxPool3d((1, 2, 2), True)(v[None, None]))
m = nn.Tanh(); m.register_forward_hook(print); y = len([*m._forward_hooks, *m._forward_pre_hooks])
y = T.utils.data.StackDataset(a=v, b=v.T)[1]["b"]
"""
VALUES = np.random.default_rng(3).uniform(-1.4, 1.4, (3, 3))


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("line", LINES.strip().splitlines())
def test_values_and_gradients(line):
    def results(T):
        x = T.tensor(VALUES, requires_grad=True)
        names = {"T": T, "nn": T.nn, "F": T.nn.functional, "x": x, "v": T.tensor(VALUES)}
        exec(line, names)
        y = T.as_tensor(names["y"])
        if y.requires_grad:
            y.square().sum().backward()
        return y.tolist(), [] if x.grad is None else x.grad.tolist()

    for found, expected in zip(results(cldiff), results(torch), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-9)


def test_a_view_outside_its_storage_is_refused():
    with pytest.raises(RuntimeError, match="cannot lie in a storage of 4 elements"):
        cldiff.ones(4).as_strided((2, 2), (3, 1))


def test_sparse_adam_moves_only_the_rows_in_use():
    def trained(T):
        table = T.nn.Embedding.from_pretrained(T.tensor(VALUES), freeze=False, sparse=True)
        optimizer = T.optim.SparseAdam(table.parameters(), lr=0.1)
        for step in range(20):
            optimizer.zero_grad()
            table(T.tensor([step % 3, 1])).square().sum().backward()
            optimizer.step()
        return table.weight.tolist()

    np.testing.assert_allclose(trained(cldiff), trained(torch), rtol=1e-7)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_sparse_tensors_cross_in_files(tmp_path):
    cldiff.save(cldiff.tensor(VALUES).triu().to_sparse(), tmp_path / "ours", format="torch")
    torch.save(torch.load(tmp_path / "ours").t(), tmp_path / "theirs")
    found = cldiff.load(tmp_path / "theirs")
    assert found.is_sparse and found.to_dense().tolist() == np.triu(VALUES).T.tolist()


def test_pruning_adds_up_and_can_be_made_lasting():
    def pruned(T):
        prune = importlib.import_module(f"{T.__name__}.nn.utils.prune")
        layer = T.nn.Linear(3, 3, dtype=T.float64)
        layer.load_state_dict({"weight": T.tensor(VALUES), "bias": T.tensor(VALUES[0] / 2)})
        prune.ln_structured(layer, "weight", 1, 2, 1)
        both = [(layer, "weight"), (layer, "bias")]
        prune.global_unstructured(both, prune.L1Unstructured, amount=0.4)
        layer(T.tensor(VALUES)).sum().backward()
        assert prune.is_pruned(layer)
        prune.remove(layer, "weight")
        return sorted(layer.state_dict()), [x.tolist() for x in (layer.weight, layer.weight.grad)]

    (keys, found), (expected_keys, expected) = pruned(cldiff), pruned(torch)
    assert keys == expected_keys
    np.testing.assert_allclose(found, expected)


def test_a_users_optimizer_gets_back_the_step_that_it_saved():
    class Own(cldiff.optim.Optimizer):
        pass

    optimizer = Own([weight := cldiff.ones(1)], {})
    optimizer.state[weight]["step"] = cldiff.tensor(2.0)
    optimizer.load_state_dict(optimizer.state_dict())
    assert optimizer.state[weight]["step"].item() == 2

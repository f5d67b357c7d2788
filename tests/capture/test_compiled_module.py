"""`compile(module)` is a module, and results that need a gradient replay in both directions."""

import base64
import copy
import pickle

import numpy as np
import pytest
from replay_counts import as_data, counting

import cldiff
from cldiff import nn, optim, tensor
from cldiff.nn import functional as F

pytestmark = pytest.mark.filterwarnings("error")


class Scaled(nn.Module):
    def __init__(self, first=2.0):
        super().__init__()
        self.weight, self.calls = nn.Parameter(tensor([first, 3.0])), 0

    def forward(self, x):
        return x * self.weight

    def train(self, mode=True):
        self.calls += 1
        return super().train(mode)


def same_as_plain(program, captures):
    expected = as_data(program(lambda function: function))
    with counting() as counts:
        assert as_data(program(cldiff.compile)) == expected
    assert (counts.captures, counts.warnings) == (captures, []) and counts.replays


def test_training_with_batch_norm_and_dropout_replays_both_passes():
    def train(wrap):
        cldiff.manual_seed(0)
        plain = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.25))
        model, optimizer = wrap(plain), optim.SGD(plain.parameters(), lr=0.1)
        x, labels = cldiff.randn(16, 8), cldiff.randint(16, (16,))
        for _ in range(4):
            optimizer.zero_grad()
            with cldiff.profile() as profile:
                loss = F.cross_entropy(model(x), labels)
                loss.backward()
                optimizer.step()
        return [loss, *model.state_dict().values()], profile

    with counting() as counts:
        found, profile = train(cldiff.compile)
    expected, plain_profile = train(lambda model: model)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), 1e-5, 1e-6)
    assert (counts.captures, counts.replays, counts.warnings) == (1, 3, [])
    assert profile.launches <= plain_profile.launches
    assert sum(x.flops for x in profile.kernels) == sum(x.flops for x in plain_profile.kernels)


def test_a_compiled_child_belongs_to_its_parent():
    def program(wrap):
        parent = nn.Sequential(Scaled(), wrap(Scaled(4.0)), Scaled())
        for number in range(3):
            parent(tensor([float(number), 1.0])).backward(tensor([1.0, 2.0]))
        parent.eval()
        grads = {name: x.grad for name, x in parent.named_parameters()}
        return grads, parent.state_dict(), parent[1].training, parent[1].calls

    same_as_plain(program, captures=1)


def test_changes_reach_the_original_and_the_replay():
    plain = nn.Sequential(Scaled())
    compiled, x = cldiff.compile(plain), tensor([1.0, 1.0])
    assert isinstance(compiled, nn.Module) and compiled.eval() is compiled and not plain.training
    assert compiled(x).tolist() == [2, 3]
    compiled[0] = Scaled(5.0)
    assert compiled(x).tolist() == [5, 3]
    compiled.last = Scaled(7.0)
    assert (compiled(x).tolist(), len(compiled), plain.last) == ([35, 9], 2, compiled[1])
    del compiled.last
    compiled.load_state_dict(nn.Sequential(Scaled(6.0)).state_dict())
    assert compiled(x).tolist() == plain(x).tolist() == [6, 3]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_compiled_and_has_its_own_parameters(duplicate):
    compiled, x = cldiff.compile(Scaled()), tensor([1.0, 1.0])
    compiled(x)
    twin = duplicate(compiled)
    twin.weight.data = tensor([7.0, 8.0])
    with counting() as counts:
        assert [twin(x).tolist(), twin(x).tolist(), compiled(x).tolist()] == [
            [7, 8],
            [7, 8],
            [2, 3],
        ]
    assert counts.replays == 2
    assert not Scaled().load_state_dict(twin.state_dict()).missing_keys


def test_a_module_can_be_compiled_in_place():
    module, x = Scaled(), tensor([1.0, 1.0])
    module.compile()
    twin = copy.deepcopy(module)
    twin.weight.data = tensor([7.0, 8.0])
    with counting() as counts:
        assert [each(x).tolist() for each in (module, twin) * 2] == [[2, 3], [7, 8]] * 2
    assert (counts.replays, list(module.state_dict())) == (2, ["weight"])


def test_the_first_releases_pickle_loads():
    compiled = pickle.loads(base64.b64decode(RELEASED_PICKLE))
    assert [compiled(tensor([1.0, 2.0])).tolist() for _ in range(2)] == [[1, 2], [1, 2]]


def test_each_result_has_the_history_that_it_would_have():
    def program(wrap):
        first, second, unused = (tensor([2.0, 3.0], requires_grad=True) for _ in range(3))
        function = wrap(lambda x: (h := x * first, h * h, x * second, unused.detach() * x))
        seen = []
        for number in range(3):
            x = tensor([float(number), 1.0])
            hidden, square, apart, fixed = function(x)
            hidden.retain_grad()
            square.backward(x)
            seen += [hidden.grad, fixed, first.grad * 1, second.grad is None]
            apart.backward(x)
            with pytest.raises(RuntimeError, match="a second time"):
                hidden.backward(x)
        return seen, second.grad, unused.grad

    same_as_plain(program, captures=1)


def test_gradients_can_be_differentiated_again():
    def program(wrap):
        weight = tensor([2.0, 3.0], requires_grad=True)
        function = wrap(lambda x, scale: x * x * weight * scale)
        for number in range(4):
            x = tensor([float(number), 1.0], requires_grad=True)
            (slope,) = cldiff.autograd.grad(function(x, number / 2), x, weight, create_graph=True)
            slope.backward(x.detach())
        return x.grad, weight.grad

    same_as_plain(program, captures=2)


def test_python_in_the_backward_pass_runs_each_time():
    seen = []

    def function(x):
        y = x * x
        y.register_hook(lambda grad: seen.append(grad.tolist()))
        return y

    compiled, x = cldiff.compile(function), tensor([1.0, 2.0], requires_grad=True)
    with pytest.warns(cldiff.CompileWarning, match="passes through a hook"):
        for number in range(3):
            compiled(x).backward(tensor([float(number), 1.0]))
    assert seen == [[0, 1], [1, 1], [2, 1]]


def test_gradients_inside_reach_what_an_argument_came_from():
    slope = cldiff.compile(lambda x, y: cldiff.autograd.grad(y, x, x.detach())[0])
    x = tensor([1.0, 2.0], requires_grad=True) * 1.0
    with pytest.warns(cldiff.CompileWarning, match="an argument has a history"):
        assert [slope(x, x * x).tolist() for _ in range(2)] == [[2, 8], [2, 8]]


# `compile(nn.Identity())`, after one call on a parameter.
RELEASED_PICKLE = """
gASVxAIAAAAAAACMF2NsZGlmZi5jYXB0dXJlLmNvbXBpbGVklIwIQ29tcGlsZWSUk5QpgZR9lCiMC19fd3JhcHBlZF9flIwXY2xk
aWZmLm5uLmxheWVycy5saW5lYXKUjAhJZGVudGl0eZSTlCmBlH2UKIwIdHJhaW5pbmeUiIwLX3BhcmFtZXRlcnOUfZSMCF9idWZm
ZXJzlH2UjAhfbW9kdWxlc5R9lIwbX25vbl9wZXJzaXN0ZW50X2J1ZmZlcnNfc2V0lI+UdWKMB19fZG9jX1+UjEhBIHBsYWNlaG9s
ZGVyIHRoYXQgcmV0dXJucyBpdHMgaW5wdXQuIEl0IHRha2VzLCBhbmQgZHJvcHMsIGFueSBzZXR0aW5ncy6UjAhfcmVwbGF5c5R9
lIwGX3BsYWlulI+UKCiMCGJ1aWx0aW5zlIwFdHVwbGWUk5ROToWUh5SJiIwWY2xkaWZmLnJ1bnRpbWUuZGV2aWNlc5SMBkRldmlj
ZZSTlIwDY3B1lEsAhpRSlGgAjAlfSWRlbnRpdHmUk5QpgZR9lIwGdGVuc29ylIwVY2xkaWZmLm9wcy5pbnNwZWN0aW9ulIwKX3Vu
cGlja2xlZJSTlCiME2NsZGlmZi5ubi5wYXJhbWV0ZXKUjAlQYXJhbWV0ZXKUk5SMFm51bXB5Ll9jb3JlLm11bHRpYXJyYXmUjAxf
cmVjb25zdHJ1Y3SUk5SMBW51bXB5lIwHbmRhcnJheZSTlEsAhZRDAWKUh5RSlChLAUsChZRoM4wFZHR5cGWUk5SMAmY0lImIh5RS
lChLA4wBPJROTk5K/////0r/////SwB0lGKJQwgAAIA/AAAAQJR0lGJOiHSUUpRzYnSUkIwNX2xlZnRfdGVuc29yc5SPlIwKX2Fs
bG93YW5jZZRHQC4AAAAAAACMB19mbG9hdHOUfZSMB193YXJuZWSUj5R1Yi4=
"""

"""How a Module registers, saves, converts and calls its parts."""

import copy
import pickle

import pytest
from replay_counts import counting

import cldiff
from cldiff import nn


class Scaled(nn.Module):
    def __init__(self, *values):
        super().__init__()
        self.weight = nn.Parameter(cldiff.tensor(values))
        self.register_buffer("count", cldiff.tensor([1]))
        self.register_buffer("cache", cldiff.tensor([0.0]), persistent=False)
        self.factor = 1.0

    def forward(self, x):
        return x * self.weight * (self.factor if self.training else -self.factor)


def names(pairs):
    return [name for name, _ in pairs]


def test_members_are_listed_in_order_and_tied_ones_once():
    model = nn.Sequential(Scaled(1.0), nn.ModuleDict({"inner": Scaled(2.0)}), Scaled(3.0))
    model[2].weight = model[0].weight
    assert names(model.named_parameters()) == ["0.weight", "1.inner.weight"]
    assert names(model.named_modules()) == ["", "0", "1", "1.inner", "2"]
    assert names(model[0].named_buffers()) == ["count", "cache"]
    assert list(model.state_dict())[-2:] == ["2.weight", "2.count"]
    assert model.get_parameter("1.inner.weight") is model[1]["inner"].weight


def test_assignment_keeps_the_registries_true():
    layer = Scaled(1.0)
    with pytest.raises(TypeError, match="cannot assign 'Tensor' as parameter 'weight'"):
        layer.weight = cldiff.tensor([2.0])
    layer.count = cldiff.tensor([5])
    assert layer.state_dict()["count"].tolist() == [5]
    layer.count = nn.Parameter(cldiff.tensor([6.0]))
    layer.weight = None
    del layer.cache
    assert names(layer.named_parameters()) == ["count"]
    assert not list(layer.buffers()) and not hasattr(layer, "cache")


def test_a_missing_initialiser_or_forward_is_named():
    class Careless(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match=r"before Module.__init__\(\)"):
        Careless()
    with pytest.raises(NotImplementedError, match='missing the required "forward"'):
        nn.ModuleList()(1)


def test_containers_act_like_lists_and_dicts():
    first, second, third = nn.ReLU(), nn.Tanh(), nn.GELU()
    layers = nn.ModuleList([first, third]).insert(1, second)
    assert list(layers[1:]) == [second, third] and layers[-1] is third
    assert layers.pop(0) is first and names(layers.named_children()) == ["0", "1"]
    with pytest.raises(TypeError, match="holds Modules"):
        layers.extend([first, "second"])
    assert len(layers) == 2
    table = nn.ParameterDict({"b": cldiff.tensor([1.0]), "a": cldiff.tensor([2.0])})
    assert names(table.named_parameters()) == list(table) == ["a", "b"] and "c" not in table


def test_loading_writes_in_place_and_can_swap():
    model = nn.Sequential(Scaled(1.0), Scaled(2.0))
    weight, state = model[0].weight, model.state_dict()
    state["0.weight"], state["1.weight"] = state["1.weight"], state["0.weight"]
    assert model.load_state_dict(state) == ([], [])
    assert model[0].weight is weight and weight.requires_grad
    assert [x.item() for x in model.parameters()] == [2, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("count"), "Missing key.*'count'"),
        (lambda state: state.update(extra=cldiff.tensor(1)), "Unexpected key.*'extra'"),
        (lambda state: state.update(count=cldiff.tensor([1, 2])), "size mismatch for count"),
        (lambda state: state.update(count=3), "'count' should be a Tensor"),
    ],
)
def test_a_bad_state_dict_changes_nothing(change, message):
    layer, state = Scaled(1.0), Scaled(2.0).state_dict()
    change(state)
    with pytest.raises(RuntimeError, match=message):
        layer.load_state_dict(state)
    assert layer.weight.item() == 1


def test_loose_loading_reports_the_keys():
    report = Scaled(1.0).load_state_dict({"other": cldiff.tensor(1)}, strict=False)
    assert (report.missing_keys, report.unexpected_keys) == (["weight", "count"], ["other"])


def test_conversion_keeps_identities_gradients_and_integers():
    layer = Scaled(1.0)
    weight, alias = layer.weight, layer.weight.detach()
    layer.float().to(weight.device)
    alias.copy_(cldiff.tensor([4.0]))
    weight.grad = cldiff.tensor([3.0])
    assert layer.double().weight is weight and weight.requires_grad
    assert (weight.item(), weight.grad.item()) == (4, 3)
    assert weight.dtype is weight.grad.dtype is layer.cache.dtype is cldiff.float64
    assert layer.count.dtype is cldiff.int64
    with pytest.raises(TypeError, match="floating point"):
        layer.to(cldiff.int64)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent_and_keeps_ties(duplicate):
    model = nn.Sequential(Scaled(1.0), Scaled(2.0), nn.ReLU())
    model[1].weight = model[0].weight
    twin = duplicate(model)
    nn.init.constant_(model[0].weight, 5)
    assert twin[0].weight is twin[1].weight is next(twin.parameters())
    assert isinstance(twin[0].weight, nn.Parameter) and twin[0].weight.item() == 1


def test_hooks_change_arguments_and_results_until_removed():
    layer = nn.Identity()
    before = layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    with layer.register_forward_hook(lambda module, args, output: output * args[0]):
        assert layer(2) == 9
    before.remove()
    assert layer(2) == 2


def test_a_backward_hook_sees_both_gradients_and_can_replace_one():
    layer, x, seen = Scaled(3.0), cldiff.tensor([1.0], requires_grad=True), []

    @layer.register_full_backward_hook
    def reverse(module, grad_input, grad_output):
        seen.append([grad if grad is None else grad.item() for grad in grad_input + grad_output])
        return None if grad_input[0] is None else (-grad_input[0],)

    layer(x).backward(cldiff.tensor([2.0]))
    layer(x.detach()).backward(cldiff.tensor([5.0]))
    assert seen == [[6, 2], [None, 5]] and x.grad.item() == -6


def test_apply_train_and_repr_reach_every_layer():
    model, visited = nn.Sequential(nn.Sequential(nn.Dropout(0.25))), []
    model.apply(visited.append).eval()
    assert visited == [model[0][0], model[0], model] and not model[0][0].training
    assert repr(model[0]) == "Sequential(\n  (0): Dropout(p=0.25, inplace=False)\n)"


def test_a_compiled_function_follows_changes_to_its_modules():
    layers, x = nn.ModuleList([Scaled(2.0)]), cldiff.tensor([1.0])

    @cldiff.compile
    def run(x):
        with cldiff.no_grad():
            return layers[0](x)

    assert run(x).item() == 2
    layers.eval()
    assert run(x).item() == -2
    layers.train()
    layers[0].factor = float("1")
    layers.load_state_dict(nn.ModuleList([Scaled(3.0)]).state_dict())
    with counting() as counts:
        assert run(x).item() == 3 and counts.replays == 1
    layers[0].factor = 2.0
    assert run(x).item() == 6
    layers[0] = Scaled(5.0)
    assert run(x).item() == 5


def test_a_schedule_reaches_a_compiled_step():
    weight = nn.Parameter(cldiff.tensor([0.0]))
    optimizer = cldiff.optim.SGD([weight], lr=1)
    schedule = cldiff.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    @cldiff.compile
    def step():
        optimizer.zero_grad()
        weight.sum().backward()
        optimizer.step()

    for _ in range(4):
        step()
        schedule.step()
    assert weight.item() == -1.875

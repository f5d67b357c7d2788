"""Aliases, histories and hooks, where a wrong answer would be silent. PyTorch agrees with each."""

import pytest

import cldiff
from cldiff import tensor


def leaf(*values):
    return tensor(values, dtype=cldiff.float32, requires_grad=True)


def test_an_update_through_data_reaches_earlier_aliases():
    weight = leaf(1, 2)
    alias, first = weight.detach(), weight[:1]
    weight.data -= 1
    assert (alias.tolist(), first.tolist()) == ([0, 1], [0])


def test_an_update_through_data_can_be_replayed(recwarn):
    weight = leaf(1, 2)

    @cldiff.compile
    def step():
        weight.data -= 1

    step()
    step()
    assert weight.tolist() == [-1, 0]
    assert not recwarn


def test_assigned_data_is_shared():
    weight, source = leaf(1, 2), tensor([3.0, 4.0, 5.0])
    weight.data = source[1:]
    source.add_(1)
    (weight * weight).sum().backward()
    assert (weight.tolist(), weight.grad.tolist()) == ([5, 6], [10, 12])


def test_a_view_keeps_the_data_that_its_base_left():
    base = tensor([1.0, 2.0])
    first = base[:1]
    base.data = tensor([7.0, 8.0])
    first.add_(1)
    assert (first.tolist(), base.tolist()) == ([2], [7, 8])


def test_a_leaf_refuses_integer_data():
    with pytest.raises(RuntimeError, match="cannot hold int64"):
        leaf(1).data = tensor([1])


def test_a_leaf_frozen_after_the_forward_pass_gets_no_gradient():
    frozen, other = leaf(1), leaf(2)
    loss = frozen * other
    frozen.requires_grad_(False)
    loss.backward()
    assert frozen.grad is None
    assert other.grad.tolist() == [1]


@pytest.mark.parametrize("same", [lambda x: x.view_as(x), lambda x: x[:], lambda x: x.clone()])
@pytest.mark.parametrize("source", [lambda x: x, lambda x: x * 1])
def test_an_operation_that_changes_nothing_has_its_own_gradient(source, same):
    x = source(leaf(1, 2))
    y = same(x)
    y.retain_grad()
    (x * 10 + y).sum().backward()
    assert y.grad.tolist() == [1, 1]


@pytest.mark.parametrize(
    "same", [lambda x: x.sum(0, True), lambda x: x.cumsum(0), lambda x: x.amax(0, True)]
)
def test_a_reduction_of_one_element_is_a_tensor_of_its_own(same):
    start = leaf(1)
    for x in (start, start * 1):
        with cldiff.no_grad():
            assert not same(x).requires_grad
        y = same(x)
        y.register_hook(lambda grad: grad * 2)
        assert cldiff.autograd.grad(x * 10 + y, start)[0].tolist() == [12]


def test_hooks_run_in_order_and_before_the_gradient_is_kept():
    y = leaf(1) * 1
    y.retain_grad()
    y.register_hook(lambda grad: grad + 1)
    y.register_hook(lambda grad: grad * 10)
    (y * 1).backward(retain_graph=True)
    assert y.grad.tolist() == [20]
    assert cldiff.autograd.grad(y * 1, y)[0].tolist() == [20]


def test_a_hook_cannot_change_the_shape():
    x = leaf(1, 2)
    x.register_hook(lambda grad: grad.sum())
    with pytest.raises(RuntimeError, match="a hook changed"):
        x.sum().backward()


def test_a_freed_branch_is_no_obstacle_to_a_later_tensor():
    old = leaf(1).exp()
    old.backward()
    new = old * 0 + 3
    assert cldiff.autograd.grad(new * new, new)[0].tolist() == [6]
    with pytest.raises(RuntimeError, match="a second time"):
        new.backward()


def test_gradients_that_were_one_value_change_separately():
    a, b = leaf(1), leaf(2)
    (a + b).backward()
    a.grad.mul_(5)
    assert (a.grad.tolist(), b.grad.tolist()) == ([5], [1])

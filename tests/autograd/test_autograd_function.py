import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cldiff
from cldiff.autograd import Function, GradcheckError, functional, grad, gradcheck, gradgradcheck
from cldiff.autograd.function import once_differentiable

POINT = np.array([0.5, -1.0, 2.0])


def leaf(data=POINT, dtype=np.float64):
    return cldiff.tensor(np.asarray(data, dtype), requires_grad=True)


def square_with(rule):
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, incoming):
            return rule(incoming, *ctx.saved_tensors)

    return Square.apply


class ScaledExp(Function):
    """Saves an output, takes a number, and has outputs of every kind."""

    @staticmethod
    def forward(x, factor=2.0):
        return (x * factor).exp(), x * x, x.floor(), "text"

    @staticmethod
    def setup_context(ctx, inputs, output):
        x, ctx.factor = inputs
        ctx.save_for_backward(x, None, output[0])
        ctx.mark_non_differentiable(output[2])

    @staticmethod
    def backward(ctx, first, second, third, fourth):
        x, nothing, result = ctx.saved_tensors
        assert (nothing, fourth, ctx.needs_input_grad) == (None, None, (True, False))
        return first * result * ctx.factor + second * x * 2, None


def test_a_function_with_several_outputs_differentiates_twice():
    outputs = ScaledExp.apply(leaf())
    assert [x.requires_grad for x in outputs[:3]] == [True, True, False] and outputs[3] == "text"
    assert gradcheck(ScaledExp.apply, leaf())
    assert gradgradcheck(ScaledExp.apply, leaf())


def test_a_saved_output_gives_a_third_derivative():
    x = leaf()
    y = ScaledExp.apply(x)[0]
    for _ in range(3):
        (y,) = grad(y.sum(), x, create_graph=True)
    assert_allclose(y.tolist(), 8 * np.exp(2 * POINT))


def test_the_context_is_freed_without_the_garbage_collector():
    contexts = []

    class Watched(ScaledExp):
        @staticmethod
        def setup_context(ctx, inputs, output):
            ScaledExp.setup_context(ctx, inputs, output)
            contexts.append(weakref.ref(ctx))

    gc.disable()
    try:
        outputs = Watched.apply(leaf())
        assert contexts[0]() is not None
        del outputs
        assert contexts[0]() is None
    finally:
        gc.enable()


def test_an_input_marked_dirty_takes_the_new_history():
    class DoubleInPlace(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            ctx.set_materialize_grads(False)
            return x.mul_(2), x + 1

        @staticmethod
        def backward(ctx, incoming, unused):
            assert unused is None
            return incoming * 2

    x = leaf()
    y = x + 0
    assert DoubleInPlace.apply(y)[0] is y
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([1, -2, 4], [2, 2, 2])


def test_nothing_is_recorded_without_grad():
    with cldiff.no_grad():
        assert not ScaledExp.apply(leaf())[0].requires_grad
    assert not ScaledExp.apply(leaf().detach())[0].requires_grad


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda g, x: (g, g), "expected 1, got 2"),
        (lambda g, x: g[:2], r"its shape is \(2,\)"),
        (lambda g, x: 1.0, "a float"),
    ],
)
def test_a_malformed_backward_is_named(rule, message):
    with pytest.raises(RuntimeError, match=f"Square.backward returned .*{message}"):
        square_with(rule)(leaf()).sum().backward()


def test_once_differentiable_refuses_a_second_derivative():
    class Once(ScaledExp):
        backward = staticmethod(once_differentiable(ScaledExp.backward))

    x = leaf()
    (first,) = grad(Once.apply(x)[0].sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="twice"):
        first.sum().backward()


@pytest.mark.parametrize("fast_mode", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_failed_check_names_the_input_the_element_and_both_values(dtype, fast_mode):
    wrong = square_with(lambda g, x: g * x * cldiff.tensor(np.array([2, 2, 3], dtype)))
    right, x = square_with(lambda g, x: g * x * 2), leaf(dtype=dtype)
    assert gradcheck(lambda _, x: right(x), (None, x), fast_mode=fast_mode)
    with pytest.raises(GradcheckError, match=r"input 1, element \(2,\): numerical 4, analytical 6"):
        gradcheck(lambda _, x: wrong(x), (None, x), fast_mode=fast_mode)
    assert x.tolist() == POINT.tolist() and x.grad is None


@pytest.mark.parametrize(
    "rule", [lambda g, x: g * g * x * 2, lambda g, x: g * x * np.nan, lambda g, x: None]
)
def test_subtler_mistakes_fail_too(rule):
    assert not gradcheck(square_with(rule), leaf(), raise_exception=False)


def test_only_the_second_check_sees_a_detached_backward():
    detached = square_with(lambda g, x: g * x.detach() * 2)
    assert gradcheck(detached, leaf())
    assert not gradgradcheck(detached, leaf(), raise_exception=False)
    assert not gradcheck(lambda x: x.detach() * 2, leaf(), raise_exception=False)


def test_a_check_sees_through_closures_and_builds_little():
    weight = leaf(np.linspace(-1, 1, 40))
    with cldiff.profile() as profile:
        assert gradcheck(lambda _: weight.tanh() * weight, weight)
    assert profile.builds <= 4
    assert gradcheck(lambda x: x * x, leaf() * 2)
    with pytest.raises(ValueError, match="requires grad"):
        gradcheck(abs, weight.detach())


def cubic(x, y):
    return (x * x * x * y).sum()


def test_jacobians_and_hessians():
    x, y = cldiff.tensor(POINT), cldiff.tensor(np.float64(3))
    (by_x, by_y), (unrelated, one) = functional.jacobian(lambda x, y: (x * x * y, y), (x, y))
    assert_allclose(by_x.numpy(), np.diag(6 * POINT))
    assert_allclose(by_y.numpy(), POINT**2)
    assert (unrelated.tolist(), one.tolist()) == ([0, 0, 0], 1)
    (xx, xy), (yx, yy) = functional.hessian(cubic, (x, y))
    assert_allclose(xx.numpy(), np.diag(18 * POINT))
    assert xy.tolist() == yx.tolist() == (3 * POINT**2).tolist() and yy.item() == 0
    assert gradcheck(lambda x: functional.jacobian(lambda x: x * x, x, create_graph=True), leaf())


def test_products_with_vectors():
    x, v = cldiff.tensor(POINT), cldiff.tensor(POINT + 1)

    def lopsided(x):
        return x * x[0]

    matrix = np.eye(3) * POINT[0] + np.outer(POINT, [1, 0, 0])
    assert_allclose(functional.vjp(lopsided, x, v)[1].numpy(), (POINT + 1) @ matrix)
    assert_allclose(functional.jvp(lopsided, x, v)[1].numpy(), matrix @ (POINT + 1))
    for product in (functional.hvp, functional.vhp):
        value, result = product(lambda x: cubic(x, 1.0), x, v)
        assert value.item() == (POINT**3).sum() and not value.requires_grad
        assert_allclose(result.numpy(), 6 * POINT * (POINT + 1))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: functional.hessian(abs, x), "one element"),
        (lambda x: functional.vjp(abs, x), "left out"),
        (lambda x: functional.jvp(abs, x, x[:2]), "shapes"),
        (lambda x: functional.jacobian(lambda a, b: a * 2, (x, x), strict=True), "independent"),
    ],
)
def test_functional_mistakes(mistake, message):
    with pytest.raises(RuntimeError, match=message):
        mistake(leaf())

"""The transforms' arguments and results, forward mode, and a `Function`'s own rules."""

import numpy as np
import pytest
from graph_values import value_of

import cldiff
from cldiff import autograd, func, linalg, nn, vmap
from cldiff.autograd import forward_ad, functional

RANDOM = np.random.default_rng(0)
X, V = RANDOM.normal(size=(2, 3))
W, ROWS = RANDOM.normal(size=(2, 2, 3))


def assert_equal(tensor, expected):
    np.testing.assert_allclose(value_of(tensor), expected, 1e-10, 1e-12, strict=True)


@pytest.fixture
def x():
    return cldiff.tensor(X)


def test_argnums_containers_and_aux(x):
    def function(tree, scale, unused, *, power):
        return (tree["a"] ** power * scale).sum(), {"twice": tree["a"] * 2, "text": "kept"}

    both = func.grad_and_value(function, (-1, 0), has_aux=True)
    (unused, tree), (value, aux) = both({"a": x}, 2, [x], power=3)
    assert_equal(tree["a"], 6 * X**2)
    assert_equal(unused[0], 0 * X)
    assert_equal(value, 2 * (X**3).sum())
    assert_equal(aux["twice"], 2 * X)
    assert aux["text"] == "kept"
    assert not any(t.requires_grad for t in (tree["a"], value, aux["twice"], x))


def test_results_stay_on_the_tape_only_for_what_was_on_it(x):
    scale = cldiff.tensor(2.0, dtype=x.dtype, requires_grad=True)
    slope = func.grad(lambda a: (a * a * scale).sum())
    slope(x).sum().backward()
    assert_equal(scale.grad, 2 * X.sum())
    with cldiff.no_grad():
        assert_equal(slope(x), 4 * X)
        assert not slope(x).requires_grad


def test_nested_transforms_keep_their_variables_apart(x):
    one = cldiff.ones((), dtype=x.dtype)

    def by_tangent(function):
        return lambda a: func.jvp(function, (a,), (one,))[1]

    for outer in (func.grad, by_tangent):
        for inner in (func.grad, by_tangent):
            found = outer(lambda a, inner=inner: a * inner(lambda b: a + b)(a))(x[0])
            assert_equal(found, 1.0)


@pytest.mark.parametrize(
    "jacobian", [func.jacfwd, func.jacrev, lambda *a, **k: func.jacrev(*a, **k, chunk_size=2)]
)
def test_jacobians_go_by_output_and_then_by_argument(x, jacobian):
    def function(w, a):
        return {"product": w @ a, "sum": a.sum()}, a * 2

    found, aux = jacobian(function, (0, 1), has_aux=True)(cldiff.tensor(W), x)
    assert_equal(found["product"][0], np.eye(2)[:, :, None] * X)
    assert_equal(found["product"][1], W)
    assert_equal(found["sum"][0], 0 * W)
    assert_equal(found["sum"][1], np.ones(3))
    assert_equal(aux, 2 * X)


@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_vectorized_jacobians_and_hessians(x, strategy):
    inputs, options = (cldiff.tensor(W), x.requires_grad_()), {"vectorize": True}
    by_w, by_x = functional.jacobian(cldiff.mv, inputs, True, strategy=strategy, **options)
    assert_equal(by_w, np.eye(2)[:, :, None] * X)
    assert_equal(by_x, W)
    assert_equal(autograd.grad(by_w.sum(), x)[0], np.full(3, 2.0))
    options["outer_jacobian_strategy"] = strategy
    assert_equal(functional.hessian(lambda a: (a**3).sum(), x, **options), np.diag(6 * X))


def test_batched_seeds(x):
    y, seeds = x.requires_grad_() ** 2, cldiff.tensor(ROWS)
    assert_equal(autograd.grad(y, x, seeds, is_grads_batched=True)[0], 2 * X * ROWS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: func.grad(cldiff.sin)(x), r"no dimensions, not shape \(3,\)"),
        (lambda x: func.grad(cldiff.sum)(x.long()), "floating point"),
        (lambda x: func.grad(cldiff.sum)(1.0), "only Tensors, not float"),
        (lambda x: func.grad(cldiff.sum, 1)(x), "among the 1 positional"),
        (lambda x: func.grad(cldiff.dot, (0, -2))(x, x), "twice"),
        (lambda x: func.grad(cldiff.sum, has_aux=True)(x), r"\(output, aux\)"),
        (lambda x: func.vjp(cldiff.sin, x)[1]((x,)), "must have the form"),
        (lambda x: func.jvp(cldiff.sin, x, x), "must be a tuple"),
        (lambda x: func.jvp(cldiff.sin, (x,), (x[1:],)), r"shape \(2,\), not \(3,\)"),
        (lambda x: func.jvp(lambda _: x, (x,), (x,), strict=True), "independent"),
        (lambda x: func.jacfwd(cldiff.rand_like)(x), "random"),
        (lambda x: functional.jacobian(cldiff.sin, x, strategy="forward-mode"), "vectorize=True"),
        (lambda x: forward_ad.make_dual(x, x), "no such dual level"),
    ],
)
def test_bad_arguments(x, call, message):
    with pytest.raises(RuntimeError, match=message):
        call(x)


def test_dual_tensors(x):
    w, tangent = cldiff.tensor(W, requires_grad=True), cldiff.tensor(V)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, tangent)
        hidden = (dual * dual).mul_(2)
        hidden.register_hook(lambda grad: grad * 100)
        primal, slope = forward_ad.unpack_dual(w @ hidden)
        for plain in (x, w @ x, dual.detach(), primal * 2, slope):
            assert forward_ad.unpack_dual(plain).tangent is None
        assert not forward_ad.unpack_dual(hidden).tangent.requires_grad
    assert_equal(primal, W @ (2 * X * X))
    assert_equal(slope, W @ (4 * X * V))
    assert_equal(autograd.grad(slope.sum(), w)[0], np.tile(4 * X * V, (2, 1)))
    assert forward_ad.unpack_dual(dual).tangent is None
    with cldiff.no_grad():
        with forward_ad.dual_level():
            assert_equal(forward_ad.unpack_dual(w @ forward_ad.make_dual(x, tangent))[1], W @ V)
        assert not cldiff.is_grad_enabled()


def test_a_tangent_ignores_the_branch_not_taken(x):
    found = func.jvp(lambda a: cldiff.where(a > 0, a.sqrt(), a), (x,), (cldiff.ones_like(x),))[1]
    assert (X < 0).any()
    assert_equal(found, np.where(X > 0, 0.5 / np.sqrt(abs(X)), 1))


class HostCube(autograd.Function):
    """NumPy does all the work, so no transform can see into it."""

    @staticmethod
    def forward(x, scale):
        return cldiff.tensor(scale * x.numpy(force=True) ** 3)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.save_for_forward(inputs[0])
        ctx.scale = inputs[1]

    @staticmethod
    def backward(ctx, grad):
        slope = 3 * ctx.scale * ctx.saved_tensors[0].numpy(force=True) ** 2
        return cldiff.tensor(grad.numpy(force=True) * slope), None


class Cube(HostCube):
    """The same, with a rule for each transform."""

    @staticmethod
    def backward(ctx, grad):
        return grad * 3 * ctx.scale * ctx.saved_tensors[0] ** 2, None

    @staticmethod
    def jvp(ctx, tangent, none):
        assert none is None
        return tangent * 3 * ctx.scale * ctx.saved_tensors[0] ** 2

    @staticmethod
    def vmap(info, in_dims, x, scale):
        assert in_dims == (0, None) and info.batch_size == len(x)
        return Cube.apply(x, scale).movedim(0, -1), -1


def test_a_functions_own_rules_compose():
    def cube(a):
        return Cube.apply(a, 2)

    rows = cldiff.tensor(ROWS, requires_grad=True)
    assert_equal(autograd.grad(vmap(vmap(cube))(rows).sum(), rows)[0], 6 * ROWS**2)
    for outer in (func.jacfwd, func.jacrev):
        for inner in (func.jacfwd, func.jacrev):
            found = vmap(outer(inner(lambda a: vmap(cube)(a).sum())))(rows)
            assert_equal(found, 12 * ROWS[:, None] * np.eye(3))


def test_a_function_without_rules_raises_or_is_taken_row_by_row(x):
    def cube(a):
        return HostCube.apply(a, 2)

    with pytest.raises(NotImplementedError, match="HostCube needs a jvp"):
        func.jvp(cube, (x,), (x,))
    with pytest.raises(RuntimeError, match="needs the elements"):
        vmap(cube)(x)
    assert_equal(functional.jacobian(cube, x, vectorize=True), np.diag(6 * X**2))
    assert autograd.gradcheck(cube, x.requires_grad_())
    with pytest.raises(autograd.GradcheckError, match="only under vmap"):
        autograd.gradcheck(cube, x, check_batched_grad=True)


def test_gradcheck_finds_the_rule_that_is_wrong(x):
    class WrongTangent(Cube):
        @staticmethod
        def jvp(ctx, tangent, none):
            return tangent

    class WrongBatch(Cube):
        @staticmethod
        def vmap(info, in_dims, x, scale):
            return x, 0

    def passes(function, **options):
        check = autograd.gradcheck
        return check(function.apply, (x.requires_grad_(), 2), raise_exception=False, **options)

    forward = {"check_forward_ad": True, "check_batched_forward_grad": True}
    assert passes(Cube, check_batched_grad=True, **forward)
    assert passes(WrongTangent) and not passes(WrongTangent, **forward)
    assert passes(WrongBatch) and not passes(WrongBatch, check_batched_grad=True)


def test_gradcheck_calls_a_function_that_can_be_batched_three_times():
    w, calls = cldiff.tensor(W, requires_grad=True), []

    def closing_over(_):
        calls.append(w * w)
        return calls[-1]

    assert autograd.gradcheck(closing_over, w)
    assert len(calls) == 3 and (w.tolist(), calls[-1].tolist()) == (W.tolist(), (W * W).tolist())


def test_linear_algebra_transforms():
    factors = RANDOM.normal(size=(2, 3, 3))
    matrices = factors @ factors.transpose(0, 2, 1) + np.eye(3)
    a, right, inverses = cldiff.tensor(matrices), cldiff.tensor(X), np.linalg.inv(matrices)
    assert_equal(vmap(func.grad(cldiff.logdet))(a), inverses)
    for jacobian in (func.jacfwd, func.jacrev):
        assert_equal(vmap(jacobian(linalg.solve, 1), (0, None))(a, right), inverses)


def test_functional_call_replaces_tied_tensors_and_puts_them_back(x):
    model = nn.Sequential(nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False)).double()
    model[1].weight = original = model[0].weight
    twice = 2 * cldiff.eye(3, dtype=x.dtype)
    assert_equal(func.functional_call(model, {"0.weight": twice}, x, strict=True), 4 * X)
    untied = func.functional_call(model, {"0.weight": twice}, (x,), tie_weights=False)
    assert_equal(untied, 2 * value_of(original) @ X)
    with pytest.raises(ValueError, match="are tied"):
        func.functional_call(model, {"0.weight": twice, "1.weight": twice * 1}, x)
    with pytest.raises(RuntimeError, match=r"unexpected keys \['0.gain'\]"):
        func.functional_call(model, {"0.weight": twice, "0.gain": x}, x, strict=True)
    with pytest.raises(RuntimeError):
        func.functional_call(model, {"0.weight": twice, "0.gain": x}, x[1:])
    assert model[0].weight is model[1].weight is original and not hasattr(model[0], "gain")
    assert [*map(id, model.parameters())] == [id(original)]


def test_tangents_pass_a_modules_backward_hooks_by(x):
    layer = nn.Tanh()
    layer.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 0,))
    assert_equal(func.grad(lambda a: layer(a).sum())(x), 0 * X)
    assert_equal(func.jvp(layer, (x,), (x,))[1], X / np.cosh(X) ** 2)


def test_a_dual_levels_results_can_be_transformed(x):
    def slope(a):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(forward_ad.make_dual(a, a) ** 2).tangent

    assert_equal(func.jvp(slope, (x,), (x,))[1], 4 * X**2)


def test_gradcheck_of_inputs_that_are_one_tensor(x):
    assert autograd.gradcheck(lambda a, b: a * b * b, (x.requires_grad_(), x))


def test_no_grad_within_forward_mode_says_that_it_stops_tangents():
    def doubled(x):
        with cldiff.no_grad():
            same = x * 1
        return x + same

    with pytest.warns(UserWarning, match="no_grad stops tangents") as caught:
        cldiff.func.jvp(doubled, (cldiff.ones(2),), (cldiff.ones(2),))
    assert caught[0].filename == __file__

"""Every primitive, under every sequence of up to three transforms.

Each transform is compared with plain calls of the function below it, which is checked in turn.
"""

import graph_values
import numpy as np
import pytest
from graph_values import value_of

import cldiff
from cldiff import func, nn
from cldiff.builder.ops import Op
from cldiff.graph.host import limits
from cldiff.nn import functional as F
from cldiff.tape.primitives import PRIMITIVES
from cldiff.transforms.batching_rules import BATCHING_RULES

SHAPE, ORDER, STEP = (2, 4), 3, 1e-6
RANDOM = np.random.default_rng(0)
POINT = RANDOM.permutation(np.linspace(0.21, 0.79, 16)).reshape(2, *SHAPE)
DIRECTIONS = RANDOM.uniform(-1, 1, (2, *SHAPE))
CELL = nn.RNN(2, 2, bias=False, bidirectional=True).double()


def total(names, x):
    return sum(getattr(cldiff, name)(x) for name in names.split())


def written(x, y):
    x = x * y
    x[:, 1:3] = y[:, ::2].square()
    x[0] *= x[1].clone()
    return x


def recurrent(x, y):
    weights = dict(zip(dict(CELL.named_parameters()), [*y.view(2, 2, 2)] * 2, strict=True))
    return func.functional_call(CELL, weights, x.view(2, 2, 2))[0]


def bitwise(x, y):
    left, right = (x * 101.3).int(), (y * 5).int()
    bits = (~left & right | left ^ right) + (left << right) + (left >> right)
    return bits * x * y * (x <= y)


CASES = {
    "exponential": lambda x, y: total("exp exp2 expm1 log log2 log10 log1p sqrt", x * y),
    "circular": lambda x, y: total("sin cos tan asin acos atan", x * y) + x.atan2(y),
    "hyperbolic": lambda x, y: total("sinh cosh tanh asinh atanh erf", x * y) + (y + 1).acosh(),
    "quotients": lambda x, y: x**y / y - (x * 7).fmod(y) * x.erfc(),
    "steps": lambda x, y: total("floor ceil trunc round abs", -x * 5) * x.copysign(-y) * y,
    "choices": lambda x, y: x.maximum(y) * x.minimum(y[0]) * cldiff.where(x < y, x, y * y),
    "bits": bitwise,
    "views": lambda x, y: (
        F.pad(x.T.flip(0), (1, 0))[1:] * y[:, :3].expand(3, 2, 3).sum(1) * x[0, 0]
    ),
    "windows": lambda x, y: (
        x.flatten().unfold(0, 3, 2) * cldiff.fusion_barrier(y * x).diagonal()[0]
    ),
    "reductions": lambda x, y: (x * y).prod(1) * x.amax(1) + (x * y).sum(),
    "scans": lambda x, y: x.cumprod(1) * y.cumsum(0) * y.cummax(1).values,
    "products": lambda x, y: x @ y.T @ x,
    "sorting": lambda x, y: (x * x).gather(1, y.argsort(1)) * y.sort(1).values,
    "scatters": lambda x, y: (x * y).view(8).scatter_add(0, (y.view(8) * 6).long(), x.view(8) ** 3),
    "writes": written,
    "own rules": lambda x, y: F.layer_norm(x * y, (4,)).softmax(1) * (x - y).relu(),
    "convolution": lambda x, y: F.max_pool1d(F.conv1d(x[None], y.view(2, 2, 2), padding=1), 2) ** 2,
    "attention": lambda x, y: F.scaled_dot_product_attention(x, y, x * y, is_causal=True),
    "loop": recurrent,
}


def tensors(arrays):
    return tuple(map(cldiff.tensor, arrays))


def weights_like(output):
    return np.cos(np.arange(np.prod(output.shape))).reshape(output.shape)


# The vectors depend on the point, so that later transforms see through them too.
def forward(function, depth):
    u, v = tensors(DIRECTIONS)
    return lambda x, y: func.jvp(function, (x, y), (u * y, v * x))[1]


def reverse(function, depth):
    def pulled(x, y):
        output, pull_back = func.vjp(function, x, y)
        return cldiff.stack(pull_back(cldiff.tensor(weights_like(output)) * x[0, 0]))

    return pulled


def mapped(function, depth):
    dims = [(0, None), (None, 1), (2, 0)][depth]

    def batch(*point):
        pairs = zip(point, dims, strict=True)
        stacked = (x if dim is None else cldiff.stack([x, 0.97 * x], dim) for x, dim in pairs)
        return func.vmap(function, dims)(*stacked)

    return batch


def check(function, depth=0, path=()):
    def at(point):
        return value_of(function(*tensors(point)))

    along = DIRECTIONS * POINT[::-1]
    slope = (at(POINT + STEP * along) - at(POINT - STEP * along)) / (2 * STEP)
    scales = np.reshape([(0.97, 1), (1, 0.97), (0.97, 0.97)][depth], (2, 1, 1))
    for transform in (forward, reverse, mapped):
        derived, names = transform(function, depth), (*path, transform.__name__)
        found = value_of(derived(*tensors(POINT)))
        if transform is reverse:
            found, expected = (found * along).sum(), (weights_like(slope) * slope).sum()
            expected *= POINT[0, 0, 0]
        else:
            expected = slope if transform is forward else [at(POINT), at(POINT * scales)]
        assert np.isfinite(found).all() and np.any(found), names
        np.testing.assert_allclose(
            found, expected, 1e-6, 1e-7 * abs(slope).max(), err_msg=str(names)
        )
        if depth + 1 < ORDER:
            check(derived, depth + 1, names)


@pytest.mark.parametrize("name", CASES)
def test_transforms_compose(name):
    with limits.zeroed():
        check(CASES[name])


def test_the_cases_hold_every_primitive_that_has_a_gradient():
    graph_values.met.clear()
    for function in CASES.values():
        with limits.zeroed():
            value_of(function(*tensors(POINT)))
    assert not {op for op, x in PRIMITIVES.items() if x.gradient} - graph_values.met


def test_every_primitive_with_inputs_has_a_batching_rule():
    leaves = {Op.CONSTANT, Op.SCALAR, Op.SIZE, Op.BUFFER, Op.HOST, Op.IOTA}
    assert PRIMITIVES.keys() - BATCHING_RULES.keys() == {*leaves, Op.RESULT}

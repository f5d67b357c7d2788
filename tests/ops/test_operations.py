"""Every row of the table against NumPy and SciPy, and against finite differences of those.

cldiff works in float32 and the references in float64. The derivatives are those of a random
quadratic of the result, so even a linear operation's rule is differentiated again.
"""

import functools

import numpy as np
import pytest
from operation_table import FAMILIES

import cldiff
from cldiff.tape.value import RULES
from cldiff.transforms.tracing import traces

STEP = 1e-4
TOLERANCE = 2e-5


def noise(shape, seed):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


class Tensors(dict):
    """One tensor for all equal arrays. Rows that share loads make smaller kernels."""

    def of(self, array, tracked=False):
        key = (array.tobytes(), array.shape, array.dtype, tracked)
        return self.setdefault(key, cldiff.tensor(array, requires_grad=tracked))


class Trial:
    """A row, with the random numbers that its derivatives are taken along."""

    def __init__(self, row):
        self.row = row
        self.floats = [at for at, x in enumerate(row.inputs) if x.dtype.kind == "f"]
        self.point = np.concatenate([[], *(row.inputs[at].ravel() for at in self.floats)])
        self.expected = np.asarray(self.reference(self.point))
        self.differentiable = self.expected.dtype.kind == "f"
        self.weights = noise(self.expected.shape, seed=1)
        self.direction = noise(self.point.shape, seed=2)

    def arguments(self, point):
        """Return the row's inputs, with the floating ones read from one flat array."""
        arguments, start = list(self.row.inputs), 0
        for at in self.floats:
            end = start + arguments[at].size
            arguments[at], start = point[start:end].reshape(arguments[at].shape), end
        return arguments

    def reference(self, point):
        return self.row.reference(*self.arguments(point))

    def numerical_gradient(self, point):
        def loss(at):
            result = self.reference(at)
            return np.sum(self.weights * result * (1 + result / 4))

        moves = STEP * np.eye(point.size)
        return np.array([loss(point + move) - loss(point - move) for move in moves]) / (2 * STEP)

    def numerical_curvature(self):
        ahead, behind = (self.point + step * self.direction.astype(float) for step in (STEP, -STEP))
        return (self.numerical_gradient(ahead) - self.numerical_gradient(behind)) / (2 * STEP)

    def start(self, tensors):
        """Ask for the result, the gradient, and the Hessian times the direction; read nothing."""
        inputs = [tensors.of(x, tracked=x.dtype.kind == "f") for x in self.row.inputs]
        self.result = self.row.ours(*inputs)
        if self.differentiable:
            sources = [inputs[at] for at in self.floats]
            incoming = tensors.of(self.weights) * (1 + self.result / 2)
            self.gradient = cldiff.autograd.grad(self.result, sources, incoming, create_graph=True)
            along = self.arguments(self.direction)
            moving = [
                (gradient, tensors.of(along[at]))
                for at, gradient in zip(self.floats, self.gradient, strict=True)
                if gradient.requires_grad
            ]
            self.curvature = [cldiff.zeros_like(x) for x in sources]
            if moving:
                outputs, incoming = zip(*moving, strict=True)
                self.curvature = cldiff.autograd.grad(
                    outputs, sources, incoming, materialize_grads=True
                )
        return self


@functools.cache
def trials(family):
    """Compute a whole family in one program, which is much quicker to build than many."""
    if family == "casts" and not cldiff.get_default_device().supports_float64:
        pytest.skip("the device has no float64")
    tensors = Tensors()
    started = {row.name: Trial(row).start(tensors) for row in FAMILIES[family]}
    cldiff.synchronize()
    return started


def cases(wanted=lambda row: True):
    return pytest.mark.parametrize(
        ("family", "name"),
        [(family, row.name) for family, rows in FAMILIES.items() for row in rows if wanted(row)],
    )


def assert_close(tensors, expected):
    found = np.concatenate([x.detach().numpy().ravel() for x in tensors])
    scale = max(np.abs(expected).max(), 1)
    np.testing.assert_allclose(found, expected.ravel(), rtol=0, atol=TOLERANCE * scale)


@cases()
def test_result_matches_the_reference(family, name):
    trial = trials(family)[name]
    found = trial.result.detach().numpy()
    assert found.shape == trial.expected.shape
    if trial.differentiable:
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, trial.expected, rtol=1e-5, atol=1e-6)
    else:
        np.testing.assert_array_equal(found, trial.expected, strict=True)


@cases(lambda row: Trial(row).differentiable)
def test_gradient_matches_finite_differences(family, name):
    trial = trials(family)[name]
    assert_close(trial.gradient, trial.numerical_gradient(trial.point))


@cases(lambda row: Trial(row).differentiable)
def test_second_derivative_matches_finite_differences(family, name):
    trial = trials(family)[name]
    assert_close(trial.curvature, trial.numerical_curvature())


def test_the_table_uses_every_gradient_rule(monkeypatch):
    used = set()

    def noting(op, rule, *arguments):
        used.add(op)
        return rule(*arguments)

    # A kept trace would hide the rules that it was made with.
    monkeypatch.setattr(traces, "get", lambda key: None)
    for op, rule in list(RULES.items()):
        monkeypatch.setitem(RULES, op, functools.partial(noting, op, rule))
    for rows in FAMILIES.values():
        for row in rows:
            Trial(row).start(Tensors())
    assert used == set(RULES)
